//! `lychgate people`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use lychgate_core::{Act, PersonKey, Rejection, Role, Scope, Visible};
use lychgate_gate::{Query, Standing};
use serde_json::json;

use super::token::{ScopeArgs, check_scope};
use crate::desk::{Desk, Reach};
use crate::fail::Result;
use crate::key::public_key;
use crate::show::{self, Format};
use crate::signing::Signing;

#[derive(clap::Subcommand)]
pub enum People {
    /// Enrol a person, or set the roles of one who is enrolled. The scope limits what they approve
    Add {
        name: String,
        /// Their SSH public key. Not needed for someone who is enrolled
        #[arg(long, value_name = "FILE")]
        public_key: Option<PathBuf>,
        /// ratifier, approver, bearer, witness or auditor. May be repeated
        #[arg(long = "role", required = true, value_name = "ROLE", value_delimiter = ',')]
        roles: Vec<Role>,
        #[command(flatten)]
        scope: ScopeArgs,
        #[command(flatten)]
        signing: Signing,
    },
    /// Take away every role, which ends their delegations and approvals. Their refusals stand
    Remove {
        name: String,
        #[command(flatten)]
        signing: Signing,
    },
    /// List people, their roles and their keys
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        reach: Reach,
    },
}

impl People {
    pub async fn run(self) -> Result {
        match self {
            Self::Add { name, public_key: file, roles, scope, signing } => {
                let (desk, approves) = (signing.reach.desk().await?, scope.scope()?);
                check_scope(&desk, &approves).await?;
                let key = match file {
                    Some(file) => public_key(&file)?,
                    None => enrolled_key(&desk, &name).await?,
                };
                confirm_and_enact(
                    &desk,
                    &signing,
                    Act::Enrol { name, key, roles: roles.into_iter().collect(), approves },
                )
                .await
            }
            Self::Remove { name, signing } => {
                let desk = signing.reach.desk().await?;
                let key = enrolled_key(&desk, &name).await?;
                confirm_and_enact(
                    &desk,
                    &signing,
                    Act::Enrol { name, key, roles: BTreeSet::new(), approves: Scope::default() },
                )
                .await
            }
            Self::List { format, reach } => {
                let standing: Standing = reach.desk().await?.ask(Query::Standing).await?;
                let rows = standing.people.iter().map(|(name, person)| {
                    let recovery = person.recovery.as_ref().map(|(id, key, ready)| {
                        format!("record {id}: {} from {}", key.fingerprint(), show::time(*ready))
                    });
                    let approves = person.roles.contains(&Role::Approver).then(|| show::act::scope(&person.approves));
                    json!({
                        "name": name, "roles": person.roles, "approves": approves, "key": person.key,
                        "fingerprint": person.key.fingerprint(), "recovery": recovery,
                    })
                });
                format.list(
                    rows,
                    &["name", "roles", "approves", "fingerprint", "recovery"],
                    "No one is enrolled.",
                );
                Ok(())
            }
        }
    }
}

/// For an act whose one line says all that there is to say.
pub async fn confirm_and_enact(desk: &Desk, signing: &Signing, act: Act) -> Result {
    let (kind, text) = show::act::act(&act);
    note!("{kind}: {}", Visible(&text));
    signing.confirm("Sign this?")?;
    signing
        .enact(desk, act)
        .await?
        .iter()
        .for_each(|submitted| out!("Recorded as {}.", submitted.accepted.record.id));
    Ok(())
}

async fn enrolled_key(desk: &Desk, name: &str) -> Result<PersonKey> {
    let mut standing: Standing = desk.ask(Query::Standing).await?;
    Ok(standing
        .people
        .remove(name)
        .ok_or_else(|| {
            Rejection::Missing(format!("person `{name}`; a new one needs `--public-key`"))
        })?
        .key)
}
