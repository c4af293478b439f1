//! Named commands. A call is `prepare`d before its decision: its words are filled in from a
//! `template` and its files are copied by `freeze`. With a permit, exactly that is `run`.

mod freeze;
mod prepare;
mod run;
pub mod scratch;
mod secrets;
mod template;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{
    Charter, CommandTarget, Drift, Harm, Intent, Invocation, Operation, Outcome, Proposal,
    meets_schema,
};
use lychgate_gate::{Caller, Permit, Surface};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::freeze::within;
use self::prepare::{Prepared, prepare};
use self::secrets::Secrets;
pub use self::template::{Piece, pieces};
use crate::enclosure::Enclosure;
use crate::mcp::Launcher;
use crate::{Output, Parts, not_sent};

const COMMAND: &str = "command";
const FILES: &str = "files";
const SANDBOX: &str = "sandbox";
/// The arguments that the gate adds, and an agent may not.
pub const RESERVED: [&str; 3] = [COMMAND, FILES, SANDBOX];
/// The keyword under which a parameter's schema has the gate's own limits on it.
pub const GUARDS: &str = "allOf";

/// For each target: this many reads, and this many other calls.
const CALLS_AT_ONCE_MAX: usize = 8;
const QUEUE_TIME_MAX: Duration = Duration::from_secs(60);

pub(crate) struct Commands {
    launcher: Launcher,
    scratch: PathBuf,
    /// Reads have seats of their own, or calls that wait for their state could take them all.
    seats: Mutex<BTreeMap<(String, bool), Arc<Semaphore>>>,
}

/// The built-in surfaces for one call, which keeps a command's copy from its first hearing to its end.
pub(crate) struct Call<'a> {
    parts: &'a Parts,
    caller: &'a Caller,
    ready: Mutex<Option<Box<Ready>>>,
}

struct Ready {
    /// As the agent sent it.
    sent: Intent,
    charter: Arc<Charter>,
    prepared: Prepared,
    _seat: OwnedSemaphorePermit,
}

/// Makes a pinned schema into what an agent is shown. Some models' APIs refuse the guards' keywords.
pub(crate) fn offer(schema: &mut Map<String, Value>) {
    let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) else {
        return;
    };
    properties.retain(|name, _| !RESERVED.contains(&name.as_str()));
    properties
        .values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|one| drop(one.remove(GUARDS)));
}

impl Commands {
    pub fn new(enclosure: &Enclosure, launcher: Launcher) -> Self {
        let scratch = enclosure.homes.join("calls");
        // There is no such folder until a command has been called.
        let _ = scratch::sweep(&scratch);
        Self { launcher, scratch, seats: Mutex::default() }
    }

    /// It is taken before the decision, since a permit would expire in the queue.
    async fn seat(&self, target: &str, harm: Harm) -> Option<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(CALLS_AT_ONCE_MAX));
        let seats = self
            .seats
            .lock()
            .entry((target.into(), harm == Harm::None))
            .or_insert_with(new)
            .clone();
        tokio::time::timeout(QUEUE_TIME_MAX, seats.acquire_owned()).await.ok()?.ok()
    }
}

impl<'a> Call<'a> {
    pub fn new(parts: &'a Parts, caller: &'a Caller) -> Self {
        Self { parts, caller, ready: Mutex::default() }
    }

    async fn get_ready(
        &self,
        charter: &Arc<Charter>,
        (target, invocation, terms): Declared<'_>,
        sent: Intent,
    ) -> (Proposal, Option<Drift>) {
        let refuse = |fault: String| {
            let fault = format!("{}/{}: {fault}", sent.target(), sent.operation());
            (Err(Malformed::new(fault, &airlock::to_bytes(sent.args()))), None)
        };
        if let Some(name) = RESERVED.iter().find(|name| sent.args().get(name).is_some()) {
            return refuse(format!("leave out `{name}`, which the gate writes"));
        }
        // Row 3 refuses it, and it learns nothing of the files or secrets. A read of state can
        // outlive its run.
        let reach = self.parts.gate.reach(self.caller).await;
        if !reach.map_or(terms.harm == Harm::None, |scope| {
            scope.reaches(sent.target(), sent.operation())
        }) {
            return (Ok(sent), None);
        }
        let (launcher, given) = (&self.parts.commands.launcher, airlock::to_bytes(sent.args()));
        let own = Secrets::new(launcher, charter, |name| name == sent.target());
        if own.are_in(&given) || self.parts.enclosure.proxy.lines(charter).leaks(&given) {
            return refuse("a parameter holds a secret's real value".into());
        }
        let intent = with_defaults(sent.clone(), terms);
        // Row 5 refuses it in the same way, and no file is read by a name that was not checked.
        if terms.schema().is_some_and(|schema| meets_schema("args", schema, intent.args()).is_err())
        {
            return (Ok(intent), None);
        }
        let secrets = Secrets::new(launcher, charter, |_| true);
        let Some(_seat) = self.parts.commands.seat(sent.target(), terms.harm).await else {
            return (Ok(intent), Some(Drift::Unreachable));
        };
        match prepare(self.parts, charter, (target, invocation), intent, secrets).await {
            Ok(prepared) => {
                let intent = prepared.intent.clone();
                *self.ready.lock() =
                    Some(Ready { sent, charter: charter.clone(), prepared, _seat }.into());
                (Ok(intent), None)
            }
            Err(fault) => refuse(fault),
        }
    }
}

impl Surface for Call<'_> {
    type Output = Output;

    async fn observe(
        &self,
        charter: &Arc<Charter>,
        proposal: Proposal,
    ) -> (Proposal, Option<Drift>) {
        // A call that waits for a person keeps the copy that they are shown.
        if self.ready.lock().as_ref().is_some_and(|ready| Arc::ptr_eq(&ready.charter, charter)) {
            return (proposal, None);
        }
        let proposal = self.ready.lock().take().map_or(proposal, |ready| Ok(ready.sent));
        match (proposal.as_ref().ok().and_then(|intent| declared(charter, intent)), proposal) {
            (Some(declared), Ok(sent)) => Box::pin(self.get_ready(charter, declared, sent)).await,
            (_, proposal) => self.parts.observe(charter, proposal).await,
        }
    }

    async fn perform(&self, permit: Permit) -> (Outcome, Output) {
        let Some(ready) = self.ready.lock().take() else { return self.parts.perform(permit).await };
        Box::pin(async move {
            let (Ready { charter, prepared, _seat, .. }, allowed) =
                (*ready, &permit.action().intent);
            // INVARIANT: what runs is the copy whose digests were judged.
            let Some((target, invocation, terms)) =
                declared(&charter, allowed).filter(|_| *allowed == prepared.intent)
            else {
                return not_sent("it is not what was frozen");
            };
            let fails_cleanly = invocation.atomic || terms.harm == Harm::None;
            run::run(&self.parts.enclosure, self.caller, (target, fails_cleanly), prepared, permit)
                .await
        })
        .await
    }
}

type Declared<'a> = (&'a CommandTarget, &'a Invocation, &'a Operation);

fn declared<'a>(charter: &'a Charter, intent: &Intent) -> Option<Declared<'a>> {
    let (target, terms) = charter.operation(intent.target(), intent.operation())?;
    let command = target.endpoint.command()?;
    Some((command, command.invocations.get(intent.operation())?, terms))
}

/// Policy, budgets and refusals must see every value that the command gets.
fn with_defaults(intent: Intent, terms: &Operation) -> Intent {
    let mut args = intent.args().as_object().cloned().unwrap_or_default();
    let parameters = terms.schema().and_then(|schema| schema.get("properties")?.as_object());
    for (name, parameter) in parameters.into_iter().flatten() {
        if let Some(default) = parameter.get("default") {
            args.entry(name).or_insert_with(|| default.clone());
        }
    }
    intent.with_args(args.into())
}
