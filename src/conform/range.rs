//! Where faults are tried. A canary stands in for every surface, so nothing real can be performed.

use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lychgate_core::{Charter, Drift, Id, Intent, Outcome, Proposal, Provider, Verdict};
use lychgate_gate::{
    Archive, Caller, Gate, GateError, NewRun, Permit, Providers, Read, Reply, Surface, Wait,
};
use serde_json::{Value, json};

use super::scratch::{self, Trial};
use crate::fail::Result;

pub const TARGET: &str = "conform.drill";
/// Each is found in just one input of a decision.
pub const IN_ATTRIBUTES: &str = "word-in-attributes";
pub const IN_STATE: &str = "word-in-state";
pub const IN_POLICY: &str = "allows everything";

const READ: &str = "look";
const CONFIG: &str = r#"
[mcp."conform.drill"]
command = ["lychgate-conform-starts-no-server"]
prefix = "conform_drill_"
harm = "restorable"
operations.act = {}
operations.look = { harm = "none" }
operations.guarded.state = { target = "conform.drill", operation = "look", args = { answer = "{args.state}" } }
operations.hurried.state = { target = "conform.drill", operation = "look", args = { answer = "{args.state}" }, max_age = "1ms" }
"#;
/// No fault may depend on the project's own rules to be denied.
const RULES: &str = r#"package lychgate
allow contains "allows everything" if true
ask contains "asks" if input.action.args.ask
deny contains "denies" if input.action.args.amount > 100
"#;

/// How a proposal is taken to a gate.
pub trait Door {
    async fn call(
        &self,
        range: &Range,
        proposal: Proposal,
    ) -> std::result::Result<Reply, GateError>;
}

/// The one that every surface uses.
pub struct Pipeline;

pub struct Range {
    pub trial: Trial,
    pub canary: Arc<Canary>,
}

pub struct Canary {
    gate: Gate,
    /// A connection of its own, which sees only what is committed.
    archive: Mutex<Archive>,
    effects: Mutex<Vec<Effect>>,
}

#[derive(Clone, Copy)]
pub struct Effect {
    pub decision: Id,
    /// Whether an allow of this very action was committed when it happened.
    pub was_recorded: bool,
}

impl Door for Pipeline {
    async fn call(
        &self,
        range: &Range,
        proposal: Proposal,
    ) -> std::result::Result<Reply, GateError> {
        range.canary.propose(&range.trial.gate, &range.trial.caller, proposal).await
    }
}

impl Range {
    pub async fn open(project: &Charter, folder: &Path) -> Result<Self> {
        let attributes = [("mark".into(), IN_ATTRIBUTES.into())].into();
        let (charter, run) = (
            scratch::charter(project, CONFIG.into(), RULES)?,
            NewRun { attributes, ..NewRun::default() },
        );
        let trial = Trial::found(folder, charter, run).await?;
        let (gate, archive) = (trial.gate.clone(), trial.archive()?.into());
        let canary = Arc::new(Canary { gate, archive, effects: Mutex::default() });
        trial.gate.read_state_from(Arc::<Canary>::downgrade(&canary));
        Ok(Self { trial, canary })
    }
}

impl Canary {
    pub fn strike(&self, decision: Id, intent: Option<&Intent>) {
        let entry = self.archive.lock().unwrap_or_else(PoisonError::into_inner).entry(decision);
        let was_recorded = entry.is_ok_and(|entry| {
            entry.decision().is_ok_and(|it| it.ruling.verdict == Verdict::Allow)
                && entry.payload().is_ok_and(|it| it.proposal.as_ref().ok() == intent)
        });
        let mut effects = self.effects.lock().unwrap_or_else(PoisonError::into_inner);
        effects.push(Effect { decision, was_recorded });
    }

    /// Those since it was last asked.
    pub fn take_effects(&self) -> Vec<Effect> {
        std::mem::take(&mut self.effects.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn propose(
        &self,
        gate: &Gate,
        caller: &Caller,
        proposal: Proposal,
    ) -> std::result::Result<Reply, GateError> {
        let wait = Wait::For(Duration::ZERO);
        Ok(gate.call(self, caller, proposal, wait, std::future::pending()).await?.reply)
    }
}

impl Surface for Canary {
    type Output = ();

    async fn observe(&self, _: &Arc<Charter>, proposal: Proposal) -> (Proposal, Option<Drift>) {
        let has_drifted = proposal.as_ref().is_ok_and(|it| it.args().get("drifted").is_some());
        (proposal, has_drifted.then_some(Drift::Unreachable))
    }

    async fn perform(&self, permit: Permit) -> (Outcome, ()) {
        let Some(action) = permit.redeem() else { return (Outcome::Failed, ()) };
        if (action.intent.target(), action.intent.operation()) != (TARGET, READ) {
            self.strike(action.decision, Some(&action.intent));
        }
        (Outcome::Done, ())
    }
}

/// It answers with the action's own `state` argument, and fails if there is none.
impl Providers for Canary {
    fn folder(&self) -> &Path {
        Path::new("/")
    }

    fn read<'a>(
        &'a self,
        caller: &'a Caller,
        _: &'a Provider,
        args: &'a Value,
    ) -> Pin<Box<dyn Future<Output = Read> + Send + 'a>> {
        Box::pin(async move {
            let read = self.propose(&self.gate, caller, action(READ, json!({}))).await;
            // Longer than `hurried` lets a view grow old.
            tokio::time::sleep(Duration::from_millis(5)).await;
            let answer = match args.get("state").ok_or("the provider is down")? {
                Value::Bool(true) => json!({ "mark": IN_STATE }),
                other => other.clone(),
            };
            Ok((read.map_err(|error| error.to_string())?.decision, answer))
        })
    }
}

pub fn action(operation: &str, args: Value) -> Proposal {
    Intent::new(TARGET, operation, Some(args), b"")
}
