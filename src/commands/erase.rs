//! `lychgate erase`.

use std::collections::BTreeSet;

use lychgate_core::{Act, Id};
use lychgate_gate::{Entry, GateError};
use lychgate_server::Submitted;

use super::export::Selection;
use crate::fail::{Result, fail};
use crate::show;
use crate::signing::Signing;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("chosen").required(true).multiple(true).args(["ids", "from", "to", "conditions", "finish"]))]
pub struct Erase {
    /// The decisions or runs whose payloads to erase, with every identical retry of them
    #[arg(conflicts_with_all = ["from", "to", "conditions"])]
    ids: Vec<Id>,
    #[command(flatten)]
    selection: Selection,
    /// Only clear the database's log, after an erasure that a reader kept from finishing
    #[arg(long, exclusive = true)]
    finish: bool,
    #[command(flatten)]
    signing: Signing,
}

impl Erase {
    pub async fn run(self) -> Result {
        let desk = self.signing.reach.desk().await?;
        let mut archive = desk.require_local()?.1.archive()?;
        if self.finish {
            return finished(archive.scrub()?);
        }
        let mut records = BTreeSet::new();
        for id in &self.ids {
            let entry = archive.entry(*id)?;
            entry.record.payload.ok_or(GateError::NotFound("payload", *id))?;
            records.extend(entry.row.payload.map(|_| *id));
        }
        // A retry, and the decision after an approval, hold the same arguments again.
        let request = |entry: Entry| Some(entry.decision().ok()?.tags.as_ref()?.request);
        let requests =
            BTreeSet::from_iter(records.iter().filter_map(|id| request(archive.entry(*id).ok()?)));
        if !requests.is_empty() {
            archive.each_row(0..Id::MAX, |row| {
                let (id, has_payload) = (row.id, row.payload.is_some());
                records.extend(
                    request(Entry::new(row)?)
                        .filter(|tag| has_payload && requests.contains(tag))
                        .map(|_| id),
                );
                Ok::<_, GateError>(())
            })?;
        }
        if self.ids.is_empty() {
            archive.each_row(self.selection.ids(), |row| {
                let id = row.id;
                records.extend(
                    (row.payload.is_some() && Entry::new(row)?.meets(&self.selection.conditions))
                        .then_some(id),
                );
                Ok::<_, GateError>(())
            })?;
        }
        // What a worker reported goes with its order.
        for id in records.clone() {
            let reports =
                archive.following(id)?.into_iter().filter(|later| later.result().is_some());
            records.extend(reports.map(|report| report.record.id));
        }
        if records.is_empty() {
            out!("No payload is left to erase there.");
            return Ok(());
        }
        note!(
            "Payloads to erase: {} (records {})",
            records.len(),
            show::brief(&show::json(&records), 200)
        );
        self.signing.confirm("Their verdicts can never be recomputed again. Erase them?")?;
        self.signing.enact(&desk, Act::Erase { records }).await?.as_ref().map_or(Ok(()), report)
    }
}

pub fn report(submitted: &Submitted) -> Result {
    out!("Recorded as {}.", submitted.accepted.record.id);
    finished(submitted.scrubbed)
}

fn finished(scrubbed: bool) -> Result {
    if scrubbed {
        out!(
            "The payloads are gone from the database and its log. Backups and earlier exports still have them."
        );
        return Ok(());
    }
    let help = "when it has finished, run `lychgate erase --finish`";
    Err(fail(
        "erasure-unfinished",
        "a reader of the database is keeping old copies of the payloads on disk",
        help,
    ))
}
