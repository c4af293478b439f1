//! Who is at the door. A token only names a run or delegation; `decide` says if that still counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::{
    Actor, Attributes, Delegation, Digest, Event, Governance, Hex, Holder, Id, Labels, Millis,
    Rejection, Run, RunPayload, RunTerms, Scope, airlock,
};
use parking_lot::RwLock;

use crate::batch::{Batch, Sealed};
use crate::queue::{Lane, Want};
use crate::{Gate, GateError, Token, random};

/// The agent that `init` delegates to, for use on this machine without a token.
pub const LOCAL_AGENT: &str = "local";

const CACHED_TOKENS_MAX: usize = 100_000;
/// In the queue, all who show a token that is not yet known count as this one party.
const STRANGERS: Id = Id::MAX;
const RUN_BYTES_MAX: usize = 256 << 10;
const ATTRIBUTES_BYTES_MAX: usize = 8 << 10;

/// An agent in its run. Only the gate makes one, from a token or by opening a run.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) actor: Arc<Actor>,
    /// The held action that this caller only reads state for.
    pub(crate) serves: Option<Id>,
    /// The gate is reading state in its name, and it will not see the result.
    pub(crate) is_blind: bool,
    pub(crate) root: Id,
    /// The run's labels as last seen. The sequencer checks them.
    pub(crate) labels: Arc<RwLock<Labels>>,
}

/// What a token is, which decides the door that it works at.
#[derive(Clone, Debug)]
pub enum Pass {
    Agent(Caller),
    Application(Id),
    Adapter(Id),
}

#[derive(Clone, Debug, Default)]
pub struct NewRun {
    pub task: String,
    pub attributes: Attributes,
    pub scope: Scope,
    /// Cut short to the life of what it is opened under.
    pub life: Duration,
    pub memory: Option<Memory>,
}

/// What a run remembers together with others.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// The project's private home and workspace.
    Home,
    /// A private home and workspace on another machine, by a name that only their host knows.
    RemoteHome(Hex<16>),
    /// The conversation of an MCP client, which outlasts its connection.
    Client,
}

pub(crate) type Cache = RwLock<HashMap<Digest, Pass>>;

impl Caller {
    pub(crate) fn new(actor: Arc<Actor>, root: Id) -> Self {
        Self { actor, serves: None, is_blind: false, root, labels: Arc::default() }
    }

    /// For a read that the gate makes for itself. The agent must be shown nothing of its result.
    pub fn blind(&self) -> Self {
        Self { is_blind: true, ..self.clone() }
    }

    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// Its run, or for a sub-agent the run that it is part of.
    pub fn root(&self) -> Id {
        self.root
    }
}

impl Pass {
    /// Whose share of each limit it draws on.
    pub fn party(&self) -> Id {
        match self {
            Self::Agent(caller) => caller.root,
            Self::Application(delegation) | Self::Adapter(delegation) => *delegation,
        }
    }
}

impl Gate {
    /// A token that has been authenticated before. This asks nothing of the sequencer.
    pub fn recognise(&self, token: &[u8]) -> Option<Pass> {
        let digest = Digest::of(token);
        self.0.callers.read().get(&digest).cloned()
    }

    pub async fn authenticate(&self, token: &[u8]) -> Result<Pass, GateError> {
        if let Some(pass) = self.recognise(token) {
            return Ok(pass);
        }
        let (digest, want) =
            (Digest::of(token), Want { party: Some(STRANGERS), ..Want::default() });
        let pass =
            self.submit_wanting(Lane::Agent, want, move |batch| identify(batch, &digest)).await?;
        let mut cache = self.0.callers.write();
        if cache.len() >= CACHED_TOKENS_MAX {
            cache.clear();
        }
        cache.insert(digest, pass.clone());
        Ok(pass)
    }

    /// What the caller's delegation reaches. Fails if it is no longer in force.
    pub async fn reach(&self, caller: &Caller) -> Result<Scope, GateError> {
        let (run, want) = (caller.actor.run, Want { party: Some(caller.root), ..Want::default() });
        self.submit_wanting(Lane::Agent, want, move |batch| {
            batch.governance().reach(run, batch.now()).ok_or(GateError::BadToken)
        })
        .await
    }

    /// Opens a run under a delegation. With no token, only this process can act in it.
    pub async fn open_run(
        &self,
        under: Id,
        run: NewRun,
        token: Option<&Token>,
    ) -> Result<(Caller, Millis), GateError> {
        let token = token.map(Token::digest);
        self.submit(Lane::Agent, move |batch| {
            let held = batch
                .governance()
                .authority
                .delegations
                .get(&under)
                .ok_or(Rejection::NoAuthority(under))?;
            let (agent, outer) = (held.terms.name.clone(), &held.terms.scope);
            let attributes = outer.attributes.clone().into_iter().chain(run.attributes).collect();
            if !outer.admits(&attributes) {
                return Err(Rejection::Wider.into());
            }
            let payload = RunPayload {
                salt: random(),
                attributes_salt: random(),
                attributes,
                task: run.task,
            };
            let bytes = airlock::to_bytes(&payload);
            if bytes.len() > RUN_BYTES_MAX
                || airlock::to_bytes(&payload.attributes).len() > ATTRIBUTES_BYTES_MAX
            {
                return Err(Rejection::Invalid(
                    "a run's task may be at most 256 KiB, and its attributes 8 KiB",
                )
                .into());
            }
            let expires_at =
                expiry(batch, run.life).min(held.terms.expires_at.unwrap_or(Millis::MAX));
            let attributes = Some(Actor::seal(&payload.attributes_salt, &payload.attributes));
            let memory = run.memory.map(|memory| match memory {
                Memory::Home => "home".into(),
                Memory::RemoteHome(name) => {
                    format!("home:{}", batch.tagger.tag_of(&("home", name)))
                }
                Memory::Client if payload.attributes.is_empty() => format!("mcp:{agent}"),
                Memory::Client => {
                    format!("mcp:{agent}:{}", batch.tagger.tag_of(&("memory", &payload.attributes)))
                }
            });
            let terms = RunTerms {
                under,
                memory,
                sub_agent: false,
                attributes,
                scope: run.scope,
                token,
                expires_at,
            };
            let (link, _) = batch.append(Event::Run(terms), Some(Sealed::new(bytes)))?;
            keep_task(batch, link.id, &payload.task);
            let actor = Actor {
                run: link.id,
                agent,
                attributes: payload.attributes,
                salt: Some(payload.attributes_salt),
            };
            Ok((Caller::new(actor.into(), link.id), expires_at))
        })
        .await
    }

    /// Opens a run, for as long as a run may last, under the newest tokenless delegation to `agent`.
    pub async fn open_local_run(
        &self,
        agent: &str,
        run: NewRun,
        token: Option<&Token>,
    ) -> Result<Caller, GateError> {
        let name = agent.to_owned();
        let under = self.read(move |Governance { authority, .. }, now| {
            let found = authority.delegations.iter().rfind(|(id, Delegation { terms, .. })| {
                (terms.holder == Holder::Agent && terms.token.is_none() && terms.name == name)
                    && authority.delegation_in_force(**id, now).is_some()
            });
            found.map(|(id, _)| *id).ok_or(GateError::NoDelegation(name))
        });
        Ok(self.open_run(under.await??, NewRun { life: Duration::MAX, ..run }, token).await?.0)
    }

    /// Opens a narrower part of the caller's run, which shares its name, attributes and budgets.
    pub async fn open_sub_agent(
        &self,
        parent: &Caller,
        scope: Scope,
        life: Duration,
        token: Option<&Token>,
    ) -> Result<(Caller, Millis), GateError> {
        let root = parent.root;
        let (mut actor, under, token) =
            (parent.actor().clone(), parent.actor.run, token.map(Token::digest));
        self.submit(Lane::Agent, move |batch| {
            let limit =
                batch.governance().run(under).ok_or(Rejection::NoAuthority(under))?.expires_at;
            let expires_at = expiry(batch, life).min(limit);
            let terms = RunTerms {
                under,
                memory: None,
                sub_agent: true,
                attributes: None,
                scope,
                token,
                expires_at,
            };
            actor.run = batch.append(Event::Run(terms), None)?.0.id;
            Ok((Caller::new(actor.into(), root), expires_at))
        })
        .await
    }

    /// Ends a run, if it was opened under `opener` or is `opener` itself.
    pub async fn end_run(&self, opener: Id, run: Id) -> Result<(), GateError> {
        self.submit(Lane::First, move |batch| {
            let open = batch.governance().activity.runs.get(&run);
            let open = open
                .filter(|open| opener == run || opener == open.parent.unwrap_or(open.delegation));
            if open.ok_or(GateError::NotFound("run of yours", run))?.expires_at > batch.now() {
                batch.append(Event::RunEnded { run }, None)?;
                batch.recalls.lock().forget(run);
            }
            Ok(())
        })
        .await
    }
}

fn keep_task(batch: &Batch<'_>, run: Id, task: &str) {
    if !task.is_empty() && batch.governance().authority.rulebook().steers {
        batch.recalls.lock().change(run, |recall| recall.set_task(task));
    }
}

fn expiry(batch: &Batch<'_>, life: Duration) -> Millis {
    batch.now() + life.as_millis().try_into().unwrap_or(Millis::MAX).min(Run::LIFE_MS_MAX)
}

fn identify(batch: &mut Batch<'_>, token: &Digest) -> Result<Pass, GateError> {
    let governance = batch.governance();
    let id = *governance
        .authority
        .tokens
        .get(token)
        .or(governance.activity.tokens.get(token))
        .ok_or(GateError::BadToken)?;
    let root = governance.run(id).map_or(id, |run| run.root);
    let run = governance.run(id).map(|run| (run.delegation, run.attributes.map(|_| run.root)));
    let terms = &governance
        .authority
        .delegations
        .get(&run.map_or(id, |(delegation, _)| delegation))
        .ok_or(GateError::BadToken)?
        .terms;
    let mut actor = Actor {
        run: id,
        agent: terms.name.clone(),
        attributes: terms.scope.attributes.clone(),
        salt: None,
    };
    match (run, terms.holder) {
        (None, Holder::Application) => return Ok(Pass::Application(id)),
        (None, Holder::Adapter) => return Ok(Pass::Adapter(id)),
        (None, Holder::Agent | Holder::Person) => return Err(GateError::BadToken),
        (Some((_, None)), _) => {}
        (Some((_, Some(root))), _) => {
            // With its payload erased, a run has no attributes to act under.
            let payload = batch.entry(root)?.run().ok_or(GateError::BadToken)?;
            keep_task(batch, root, &payload.task);
            (actor.attributes, actor.salt) = (payload.attributes, Some(payload.attributes_salt));
        }
    }
    Ok(Pass::Agent(Caller::new(actor.into(), root)))
}
