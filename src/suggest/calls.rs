//! Finding the calls that a run was denied, or that a person approved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lychgate_core::{
    Act, Charter, Decision, Event, Id, Link, Millis, Payload, Reason, Tag, Verdict,
};
use lychgate_gate::{Archive, Entry, GateError, Past};

use crate::fail::{Result, fail};

pub const CALLS_MAX: usize = 200;
const RECORDS_PER_READ: u64 = 256;

pub struct Call {
    pub id: Id,
    pub time: Millis,
    /// The run whose budgets it shares.
    pub root: Id,
    pub decision: Decision,
    pub payload: Payload,
    /// The one that it was decided under.
    pub charter: Arc<Charter>,
}

#[derive(Default)]
pub struct Found {
    /// The latest ones, oldest first.
    pub calls: Vec<Call>,
    pub left_out: usize,
    pub erased: usize,
}

/// The run of the latest such call.
pub fn latest_run(archive: &mut Archive) -> Result<Option<Id>> {
    let mut end = archive.size()?;
    while end > 0 {
        let (start, mut latest) = (end.saturating_sub(RECORDS_PER_READ), None);
        archive.each_row(start..end, |row| {
            latest = wanted(&Entry::new(row)?).or(latest);
            Ok::<_, GateError>(())
        })?;
        if let Some(id) = latest {
            let run = archive.entry(id)?.decision()?.run;
            return root_of(archive, run).map(Some);
        }
        end = start;
    }
    Ok(None)
}

/// Those of a run and its sub-agents. Identical retries count once.
pub fn of_run(archive: &mut Archive, run: Id, ratification: Option<Link>) -> Result<Found> {
    let size = archive.size()?;
    let opening = (run < size).then(|| archive.entry(run)).transpose()?;
    if !opening.is_some_and(|entry| is_run(&entry)) {
        return Err(fail(
            "no-run",
            format!("there is no run {run}"),
            "`lychgate log --json` gives each decision's `run`",
        ));
    }
    let (mut runs, mut found) = (BTreeSet::from([run]), Found::default());
    // By decision, with the request of each that an identical retry would repeat.
    let (mut chosen, mut held) = (BTreeMap::<Id, Option<Tag>>::new(), BTreeSet::new());
    archive.each_row(run..size, |row| {
        let entry = Entry::new(row)?;
        let id = entry.record.id;
        match &entry.record.event {
            Event::Run(terms) if terms.sub_agent && runs.contains(&terms.under) => {
                runs.insert(id);
            }
            Event::Decision(decision) if runs.contains(&decision.run) => {
                decision.ruling.ends.map(|item| held.remove(&item));
                held.extend(decision.ruling.hold);
                if wanted(&entry).is_some() {
                    let request = decision.tags.as_ref().map(|tags| tags.request);
                    let stands_for = |earlier: &Id, other: &Option<Tag>| {
                        decision.ruling.ends == Some(*earlier)
                            || other.is_some() && *other == request
                    };
                    chosen.retain(|earlier, other| !stands_for(earlier, other));
                    chosen
                        .insert(id, request.filter(|_| decision.ruling.verdict != Verdict::Allow));
                }
            }
            _ => chosen.extend(wanted(&entry).filter(|id| held.contains(id)).map(|id| (id, None))),
        }
        if chosen.len() > CALLS_MAX {
            chosen.pop_first();
            found.left_out += 1;
        }
        Ok::<_, GateError>(())
    })?;
    let (past, root) = (Past::default(), root_of(archive, run)?);
    for id in chosen.into_keys() {
        let entry = archive.entry(id)?;
        if entry.row.payload.is_none() {
            found.erased += 1;
            continue;
        }
        let (charter, time) = (past.charter_at(archive, ratification, id)?, entry.record.time.ms);
        let (decision, payload) = (entry.decision()?.clone(), entry.payload()?);
        found.calls.push(Call { id, time, root, decision, payload, charter });
    }
    Ok(found)
}

/// The decision that this record shows to have been stopped, or approved.
fn wanted(entry: &Entry) -> Option<Id> {
    if let Some(Act::Approve(approval)) = entry.act() {
        return Some(approval.hold.id);
    }
    let ruling = &entry.decision().ok()?.ruling;
    let is_plain = (ruling.verdict, ruling.reason) == (Verdict::Allow, Reason::Policy);
    (!is_plain && ruling.reason != Reason::NeedsApproval).then_some(entry.record.id)
}

/// A token's standing run has its delegation's id.
fn is_run(entry: &Entry) -> bool {
    matches!(entry.record.event, Event::Run(_)) || matches!(entry.act(), Some(Act::Delegate(_)))
}

fn root_of(archive: &mut Archive, mut run: Id) -> Result<Id> {
    loop {
        match archive.entry(run)?.record.event {
            Event::Run(terms) if terms.sub_agent && terms.under < run => run = terms.under,
            _ => return Ok(run),
        }
    }
}
