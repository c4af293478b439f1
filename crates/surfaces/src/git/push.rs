//! The `push` operation: exactly the updates that were judged, each only if its ref has not moved.

use std::path::Path;
use std::sync::Arc;

use lychgate_core::{Charter, Drift, Outcome, Proposal};
use lychgate_gate::{Permit, Surface};
use tokio::io::empty;
use tokio::process::Command;

use super::Fault;
use super::program::{Ran, TRACE, run};
use super::snapshot::Snapshot;
use super::wire::NO_ID;

const UNHEARD: &str = "the remote did not answer";

/// A side is `None` where the ref does not exist.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Update {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub struct Push<'a> {
    pub snapshot: &'a Snapshot,
    /// INVARIANT: it has no refs, or git could take an id for the name of one.
    pub quarantine: &'a Path,
    /// They are checked before they are proposed, so none can be an option or a pattern.
    pub updates: &'a [Update],
    pub must_be_atomic: bool,
}

pub struct Pushed {
    /// What the remote and git printed.
    pub said: String,
    /// For each update, why it was not made.
    pub refusals: Vec<Option<String>>,
}

impl Surface for Push<'_> {
    type Output = Pushed;

    /// What it changes was worked out against one remote, so it cannot go to another.
    async fn observe(
        &self,
        charter: &Arc<Charter>,
        proposal: Proposal,
    ) -> (Proposal, Option<Drift>) {
        let now = charter.targets.get(&self.snapshot.name).map(|target| target.endpoint.git());
        let has_changed = now.is_some_and(|now| now != Some(&self.snapshot.target));
        let drift = (has_changed && proposal.is_ok()).then_some(Drift::Changed);
        (proposal, drift)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, Pushed) {
        let ran = match permit.redeem() {
            Some(_) => self.send().await,
            None => Err(crate::EXPIRED.into()),
        };
        let (report, errors) = match ran {
            Ok(Ran { output, errors, .. }) => (String::from_utf8_lossy(&output).into(), errors),
            Err(Fault(why)) => (String::new(), why),
        };
        let unheard = if self.was_sent() { UNHEARD } else { "it was not sent" };
        let status = |update| status(&report, update).unwrap_or(Some(unheard));
        let refusals = Vec::from_iter(self.updates.iter().map(status));
        let outcome = if refusals.iter().all(Option::is_none) {
            Outcome::Done
        } else if refusals.iter().all(|refusal| refusal.is_some_and(|why| why != UNHEARD)) {
            Outcome::Failed
        } else {
            Outcome::Unknown
        };
        // The agent's git puts `remote:` back, and has its own words for a refusal.
        let said = errors.lines().filter(|line| !line.starts_with("error: failed to push"));
        let said = said.map(|line| line.strip_prefix("remote: ").unwrap_or(line));
        let refusals = refusals.into_iter().map(|refusal| refusal.map(Into::into)).collect();
        (outcome, Pushed { said: Vec::from_iter(said).join("\n"), refusals })
    }
}

impl Push<'_> {
    async fn send(&self) -> Result<Ran, Fault> {
        if self.updates.len() > 1 {
            let ran = run(self.command("push --porcelain --atomic"), empty(), None).await?;
            let is_unable = ran.errors.contains("does not support --atomic") && !self.was_sent();
            if self.must_be_atomic || !is_unable {
                return Ok(ran);
            }
        }
        run(self.command("push --porcelain"), empty(), None).await
    }

    fn command(&self, words: &str) -> Command {
        let side = |id: &Option<String>| id.clone().unwrap_or_default();
        let leases =
            self.updates.iter().map(|u| format!("--force-with-lease={}:{}", u.name, side(&u.old)));
        let mut command = self.snapshot.remote(self.quarantine, words, &Vec::from_iter(leases));
        command.args(self.updates.iter().map(|u| format!("{}:{}", side(&u.new), u.name)));
        command.env("GIT_TRACE_PACKET", self.quarantine.join(TRACE));
        command
    }

    /// Git ends alike whether it was turned away at the door or cut off later. Its trace tells which.
    fn was_sent(&self) -> bool {
        let trace = std::fs::read(self.quarantine.join(TRACE)).unwrap_or_default();
        self.updates.iter().any(|Update { old, new, .. }| {
            let command = [old, new].map(|id| id.as_deref().unwrap_or(NO_ID)).join(" ");
            memchr::memmem::find(&trace, command.as_bytes()).is_some()
        })
    }
}

/// What git's porcelain says of an update, if anything: why it was refused, if it was.
fn status<'a>(report: &'a str, update: &Update) -> Option<Option<&'a str>> {
    report.lines().find_map(|line| {
        let (flag, rest) = line.split_once('\t')?;
        let (refspec, summary) = rest.split_once('\t')?;
        let why = summary.split_once(" (").and_then(|(_, why)| why.strip_suffix(')'));
        (refspec.split_once(':')?.1 == update.name).then(|| match (flag, why) {
            (" " | "+" | "-" | "*" | "=", _) => None,
            _ if summary.starts_with("[rejected] (stale info") => Some("it has moved; fetch first"),
            (_, Some(why)) if summary.contains("rejected]") => Some(why),
            _ => Some(UNHEARD),
        })
    })
}
