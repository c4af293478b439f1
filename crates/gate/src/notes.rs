//! Agents' notes. A note is the payload of the allow that wrote it, so erasing that erases the note.

use lychgate_core::{Actor, Decision, Id, Intent, Kind, Labels, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::queue::Lane;
use crate::secret::Tagger;
use crate::{Archive, Entry, Gate, GateError, Released};

pub(crate) const PREFIX: &[u8] = b"n";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    /// The decision that wrote this version.
    pub id: Id,
    pub agent: String,
    pub name: String,
    pub content: Value,
}

impl Note {
    pub fn of(entry: &Entry) -> Option<Self> {
        let decision = entry
            .decision()
            .ok()
            .filter(|d| d.kind == Some(Kind::Memory) && d.operation == "write")?;
        let intent = entry
            .payload()
            .ok()
            .filter(|_| decision.ruling.verdict == Verdict::Allow)?
            .proposal
            .ok()?;
        let (name, content) =
            (intent.args().get("name")?.as_str()?.into(), intent.args().get("content")?.clone());
        Some(Self { id: entry.record.id, agent: decision.agent.clone(), name, content })
    }
}

impl Archive {
    /// The latest version of every agent's notes.
    pub fn notes(&mut self) -> Result<Vec<Note>, GateError> {
        self.notes_under(PREFIX)
    }

    fn notes_under(&mut self, prefix: &[u8]) -> Result<Vec<Note>, GateError> {
        let ids = self.store.keyed(prefix)?;
        ids.into_iter()
            .filter_map(|id| self.entry(id).map(|entry| Note::of(&entry)).transpose())
            .collect()
    }
}

impl Gate {
    /// The notes that a released read may see: all of its agent's, or the one of that name.
    pub async fn notes(&self, read: &Released, name: Option<&str>) -> Result<Vec<Note>, GateError> {
        let prefix = key(&self.0.shared.tagger, &read.actor, read.intent.target(), name);
        let notes = self.look_up(move |archive| archive.notes_under(&prefix)).await?;
        // INVARIANT: a note that was written since the read's decision brings its labels too.
        let newer =
            Vec::from_iter(notes.iter().map(|note| note.id).filter(|id| *id > read.decision));
        let run = read.actor.run;
        if !newer.is_empty() {
            let labelled = self.submit(Lane::Agent, move |batch| {
                let mut labels = Labels::new();
                for id in newer {
                    labels.extend(batch.entry(id)?.decision()?.labels.iter().cloned());
                }
                batch.label(run, labels)
            });
            labelled.await?;
        }
        Ok(notes)
    }
}

/// The look-up key that an allowed `write` or `forget` points at its own record.
pub(crate) fn key_written(
    tagger: &Tagger,
    decision: &Decision,
    actor: &Actor,
    intent: &Intent,
) -> Option<Vec<u8>> {
    (decision.kind == Some(Kind::Memory) && matches!(intent.operation(), "write" | "forget"))
        .then_some(())?;
    Some(key(tagger, actor, intent.target(), Some(intent.args().get("name")?.as_str()?)))
}

/// Notes are kept apart by run attributes, so that one customer's never reach another's run.
fn key(tagger: &Tagger, actor: &Actor, target: &str, name: Option<&str>) -> Vec<u8> {
    let owner = tagger.tag_of(&("notes", target, &actor.agent, &actor.attributes));
    let name = name.map(|name| tagger.tag_of(&("note", name)).0);
    [PREFIX, &owner.0, name.as_ref().map_or(&[], |name| name)].concat()
}
