//! Tags are made with a key that no export holds, so they cannot be recomputed. What can be checked
//! is all that a verdict relies on: equal values have equal tags, and different values do not.

use std::collections::{HashMap, HashSet};

use lychgate_core::{Decision, Digest, Governance, Tag, Tags};

#[derive(Default)]
pub struct TagBook {
    tags: HashMap<Digest, Tag>,
    subjects: HashMap<Tag, Digest>,
    kept_at_last_prune: usize,
}

impl TagBook {
    pub fn agrees(&self, tags: &Tags, subjects: &Tags<Digest>) -> bool {
        tags.map(|_| ()) == subjects.map(|_| ())
            && tags.iter().zip(subjects.iter()).all(|(tag, subject)| {
                self.tags.get(subject).is_none_or(|known| known == tag)
                    && self.subjects.get(tag).is_none_or(|known| known == subject)
            })
    }

    /// Notes the tags that this decision leaves in governance.
    pub fn note(&mut self, decision: &Decision, subjects: &Tags<Digest>, governance: &Governance) {
        let Some(tags) = &decision.tags else { return };
        let ruling = &decision.ruling;
        if ruling.hold.or(ruling.ends).is_none()
            && tags.action.is_none()
            && tags.by.is_empty()
            && tags.notes.is_empty()
        {
            return;
        }
        if self.tags.len() > 2 * self.kept_at_last_prune + 50_000 {
            let live: HashSet<&Tag> = governance.activity.live_tags().collect();
            self.tags.retain(|_, tag| live.contains(tag));
            self.subjects.retain(|tag, _| live.contains(tag));
            self.kept_at_last_prune = self.tags.len();
        }
        for (tag, subject) in tags.iter().zip(subjects.iter()) {
            self.tags.insert(*subject, *tag);
            self.subjects.insert(*tag, *subject);
        }
    }
}
