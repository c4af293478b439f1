//! Labels: what a run has been shown, kept with whatever could remember it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Decision, Governance, Id, Kind, Tag, Verdict, is_default};

/// Past this many labelled notes, a further one's labels go on all notes.
const NOTES_MAX: usize = 100_000;
const NOTES: &str = "notes";

pub type Labels = BTreeSet<String>;

#[derive(Default, Serialize, Deserialize)]
pub struct Trails {
    /// For a run that shares its memory with no other.
    runs: BTreeMap<Id, Trail>,
    shared: BTreeMap<String, Trail>,
    notes: BTreeMap<Tag, Labels>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trail {
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// The latest proposal that was allowed or held. A gate that missed it has lost track of origins.
    pub last: Option<Id>,
}

impl Governance {
    /// The trail of a run and its sub-agents, which other runs may share.
    pub fn trail(&self, run: Id) -> &Trail {
        static NONE: Trail = Trail { labels: Labels::new(), last: None };
        let (trails, (root, shared)) = (&self.activity.trails, self.holder(run));
        shared
            .map_or_else(|| trails.runs.get(&root), |name| trails.shared.get(name))
            .unwrap_or(&NONE)
    }

    pub(crate) fn trail_mut(&mut self, run: Id) -> &mut Trail {
        match self.holder(run) {
            (_, Some(name)) => {
                let name = name.to_owned();
                self.activity.trails.shared.entry(name).or_default()
            }
            (root, None) => self.activity.trails.runs.entry(root).or_default(),
        }
    }

    pub(crate) fn record_labels(&mut self, id: Id, decision: &Decision) {
        if decision.ruling.verdict == Verdict::Deny {
            return;
        }
        let trail = self.trail_mut(decision.run);
        trail.labels.extend(decision.ruling.attaches.iter().cloned());
        if decision.is_agents_own() {
            trail.last = Some(id);
        }
        let writes = decision.ruling.verdict == Verdict::Allow
            && decision.kind == Some(Kind::Memory)
            && decision.operation == "write";
        let Trails { shared, notes, .. } = &mut self.activity.trails;
        for tag in decision
            .tags
            .iter()
            .flat_map(|tags| &tags.notes)
            .filter(|_| writes && !decision.labels.is_empty())
        {
            let has_room = notes.len() < NOTES_MAX || notes.contains_key(tag);
            let labels = if has_room {
                notes.entry(*tag).or_default()
            } else {
                &mut shared.entry(NOTES.into()).or_default().labels
            };
            labels.extend(decision.labels.iter().cloned());
        }
    }

    fn holder(&self, run: Id) -> (Id, Option<&str>) {
        let root = self.activity.root_of(run);
        (root, self.activity.runs.get(&root).and_then(|run| run.memory.as_deref()))
    }
}

impl Trails {
    /// The labels on each holder that has any, by the name under which they are cleared.
    pub fn list(&self) -> BTreeMap<String, Labels> {
        let runs = self.runs.iter().map(|(id, trail)| (format!("run:{id}"), &trail.labels));
        let shared = self.shared.iter().map(|(name, trail)| (name.clone(), &trail.labels));
        let mut all = BTreeMap::<String, Labels>::new();
        for (name, labels) in
            runs.chain(shared).chain(self.notes.values().map(|labels| (NOTES.into(), labels)))
        {
            if !labels.is_empty() {
                all.entry(name).or_default().extend(labels.iter().cloned());
            }
        }
        all
    }

    /// What reading a note attaches. The last tag is the note's own, or for a list its notebook's.
    pub(crate) fn of_note(&self, tags: &[Tag]) -> impl Iterator<Item = &String> {
        let on_all = tags.last().and_then(|_| self.shared.get(NOTES)).map(|trail| &trail.labels);
        tags.last().and_then(|tag| self.notes.get(tag)).into_iter().chain(on_all).flatten()
    }

    pub(crate) fn assume_note(&mut self, tags: &[Tag], labels: &Labels) {
        self.notes = tags.last().map(|tag| (*tag, labels.clone())).into_iter().collect();
    }

    pub(crate) fn clear(&mut self, holder: &str) {
        let run = holder.strip_prefix("run:").and_then(|id| self.runs.get_mut(&id.parse().ok()?));
        run.into_iter().chain(self.shared.get_mut(holder)).for_each(|trail| trail.labels.clear());
        if holder == NOTES {
            self.notes.clear();
        }
    }

    pub(crate) fn prune(&mut self, keeps_run: impl Fn(Id) -> bool) {
        self.runs.retain(|run, _| keeps_run(*run));
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = &Tag> {
        self.notes.keys()
    }
}
