//! Delegations: `lychgate token`, `delegate` and `revoke`.

use lychgate_core::{Act, Charter, DAY_MS, Digest, Holder, Id, Role, Scope, Terms};
use lychgate_gate::{Clock, Delegated, Query, Standing, SystemClock};
use serde_json::json;

use super::{pair, pairs};
use crate::desk::{Desk, Reach};
use crate::fail::{Result, fail};
use crate::project::config::Length;
use crate::show::{self, Format};
use crate::signing::Signing;

const LIFE_MS_DEFAULT: u64 = 365 * DAY_MS;

#[derive(clap::Subcommand)]
pub enum Token {
    /// Delegate to an agent, application or adapter, and print its token and nothing else
    Create(Create),
    /// List tokens and other delegations in force
    List(List),
    /// End a token, and every run opened with it
    Revoke(Revoke),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("holder").required(true))]
pub struct Create {
    /// An agent, which proposes actions
    #[arg(long, group = "holder", value_name = "NAME")]
    agent: Option<String>,
    /// A host application, which opens runs whose agent has this name
    #[arg(long, visible_alias = "app", group = "holder", value_name = "NAME")]
    application: Option<String>,
    /// A worker for this adapter target
    #[arg(long, group = "holder", value_name = "TARGET")]
    adapter: Option<String>,
    #[command(flatten)]
    terms: Giving,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("holder").required(true))]
pub struct Delegate {
    /// An enrolled person, who can then make tokens and delegations within the scope
    #[arg(long, group = "holder", value_name = "NAME")]
    person: Option<String>,
    /// An agent that runs on the gate's own machine, through `lychgate mcp --agent NAME`
    #[arg(long, group = "holder", value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    terms: Giving,
}

#[derive(clap::Args)]
struct Giving {
    #[command(flatten)]
    scope: ScopeArgs,
    /// How long it lasts [default: a year, or as long as your own delegation]
    #[arg(long, value_name = "TIME")]
    expires: Option<Length>,
    /// The delegation of yours to pass on [default: none for a ratifier, else your newest]
    #[arg(long, value_name = "ID")]
    under: Option<Id>,
    #[command(flatten)]
    signing: Signing,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scope")]
pub struct ScopeArgs {
    /// Limit it to this target. May be repeated
    #[arg(long = "target", value_name = "TARGET")]
    targets: Vec<String>,
    /// Limit it to this operation. May be repeated
    #[arg(long = "operation", value_name = "OPERATION")]
    operations: Vec<String>,
    /// Limit it to runs with this attribute. An agent's token has just these
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = pair)]
    attributes: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct List {
    /// Include those that have expired or been revoked
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    reach: Reach,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// Its id, or the token itself
    #[arg(value_name = "ID")]
    what: String,
    #[command(flatten)]
    signing: Signing,
}

impl Token {
    pub async fn run(self) -> Result {
        match self {
            Self::Create(Create { agent, application, adapter, terms }) => {
                let token = lychgate_gate::Token::generate();
                let holders = [
                    (Holder::Agent, agent),
                    (Holder::Application, application),
                    (Holder::Adapter, adapter),
                ];
                terms.give(holders, Some(token.digest())).await?;
                out!("{}", token.reveal());
                Ok(())
            }
            Self::List(list) => list.run().await,
            Self::Revoke(revoke) => revoke.run().await,
        }
    }
}

impl Delegate {
    pub async fn run(self) -> Result {
        let id = self
            .terms
            .give([(Holder::Person, self.person), (Holder::Agent, self.agent)], None)
            .await?;
        id.into_iter().for_each(|id| out!("Delegated as record {id}."));
        Ok(())
    }
}

impl Giving {
    async fn give<const N: usize>(
        self,
        holders: [(Holder, Option<String>); N],
        token: Option<Digest>,
    ) -> Result<Option<Id>> {
        let chosen = holders.into_iter().find_map(|(holder, name)| Some((holder, name?)));
        let (holder, name) = chosen.ok_or_else(|| fail("usage", "no one is named", ""))?;
        let (desk, mut scope) = (self.signing.reach.desk().await?, self.scope.scope()?);
        if holder == Holder::Adapter {
            scope.targets = [name.clone()].into();
        }
        check_scope(&desk, &scope).await?;
        let mut expires_at =
            SystemClock.wall() + self.expires.map_or(LIFE_MS_DEFAULT, |length| length.0);
        let parent = self.parent(&desk).await?;
        if let Some(Delegated { delegation, .. }) = &parent {
            scope = scope.inheriting(&delegation.terms.scope);
            expires_at = expires_at.min(
                delegation.terms.expires_at.filter(|_| self.expires.is_none()).unwrap_or(u64::MAX),
            );
        }
        let parent = parent.map(|parent| parent.id).or(self.under);
        let act = Act::Delegate(Terms {
            holder,
            name,
            parent,
            scope,
            expires_at: Some(expires_at),
            token,
        });
        Ok(self.signing.enact(&desk, act).await?.map(|submitted| submitted.accepted.record.id))
    }

    async fn parent(&self, desk: &Desk) -> Result<Option<Delegated>> {
        if self.signing.prepare.is_some() {
            return Ok(None);
        }
        let (name, standing): (_, Standing) =
            (desk.name().await?, desk.ask(Query::Standing).await?);
        if self.under.is_none()
            && standing.people.get(&name).is_some_and(|me| me.roles.contains(&Role::Ratifier))
        {
            return Ok(None);
        }
        let all: Vec<Delegated> = desk.ask(Query::Delegations).await?;
        Ok(all.into_iter().rfind(|held| {
            let terms = &held.delegation.terms;
            held.in_force
                && terms.holder == Holder::Person
                && terms.name == name
                && self.under.is_none_or(|id| id == held.id)
        }))
    }
}

impl ScopeArgs {
    pub fn scope(&self) -> Result<Scope> {
        let [targets, operations] =
            [&self.targets, &self.operations].map(|names| names.iter().cloned().collect());
        Ok(Scope { targets, operations, attributes: pairs(&self.attributes)? })
    }
}

/// Catches a misspelt name, where the charter is ours to read.
pub async fn check_scope(desk: &Desk, scope: &Scope) -> Result {
    if desk.local().is_none() || (scope.targets.is_empty() && scope.operations.is_empty()) {
        return Ok(());
    }
    let charter: Charter = desk.ask(Query::Charter).await?;
    let target = scope
        .targets
        .iter()
        .find(|name| !charter.targets.contains_key(*name))
        .map(|name| format!("target `{name}`"));
    let offered = |name: &String| {
        charter
            .surfaces()
            .any(|(target, _, operation, _)| scope.reaches_target(target) && operation == name)
    };
    match target.or_else(|| {
        scope
            .operations
            .iter()
            .find(|name| !offered(name))
            .map(|name| format!("operation `{name}`"))
    }) {
        Some(unknown) => Err(fail(
            "not-found",
            format!("there is no {unknown}"),
            "`lychgate surfaces` lists them",
        )),
        None => Ok(()),
    }
}

impl List {
    async fn run(self) -> Result {
        let all: Vec<Delegated> = self.reach.desk().await?.ask(Query::Delegations).await?;
        let rows = all.iter().filter(|held| held.in_force || self.all).map(|Delegated { id, delegation, in_force }| {
            let terms = &delegation.terms;
            json!({
                "id": id, "holder": terms.holder, "name": terms.name, "token": terms.token.is_some(), "by": delegation.by,
                "under": terms.parent, "scope": terms.scope, "reaches": show::act::scope(&terms.scope),
                "expires_at": terms.expires_at, "in_force": in_force,
            })
        });
        let columns = ["id", "holder", "name", "token", "reaches", "by", "expires_at", "in_force"];
        self.format.list(rows, &columns, "No delegation is in force.");
        Ok(())
    }
}

impl Revoke {
    pub async fn run(self) -> Result {
        let desk = self.signing.reach.desk().await?;
        let id = match self.what.parse() {
            Ok(id) => id,
            Err(_) => {
                let (all, token): (Vec<Delegated>, _) =
                    (desk.ask(Query::Delegations).await?, Digest::of(self.what.as_bytes()));
                let found = all.iter().find(|held| held.delegation.terms.token == Some(token));
                found
                    .ok_or_else(|| {
                        fail(
                            "not-found",
                            "that is neither an id nor a known token",
                            "`lychgate token list` shows ids",
                        )
                    })?
                    .id
            }
        };
        if self.signing.enact(&desk, Act::Revoke { id }).await?.is_some() {
            out!("Revoked {id}.");
        }
        Ok(())
    }
}
