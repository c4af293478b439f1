//! Recorded holds, and the answers that people gave to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lychgate_core::{
    Answer, Cause, DAY_MS, Decision, Governance, Id, Millis, Payload, Reason, Ruling,
};

/// An agent, and its key.
type Key = (String, String);

#[derive(Default)]
pub struct Items {
    /// Items before this record are not known.
    pub start: Id,
    /// The recorded items that the replay did not open, until each expires.
    unopened: BTreeMap<Id, (Unopened, Millis)>,
    /// Approvals and grants of items that are not known.
    unknown_approvals: BTreeSet<Id>,
    /// The agents' idempotency keys that only the replay has bound.
    bound: BTreeSet<Key>,
    /// The same, with when each lapses, earliest first.
    lapsing: VecDeque<(Millis, Key)>,
}

/// What became of an action in place of being held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unopened {
    Allowed,
    Stopped,
    Unknown,
}

impl Items {
    pub fn starting_at(start: Id) -> Self {
        Self { start, ..Self::default() }
    }

    /// If decision `id` takes up an item that the replay did not open: why it did not.
    pub fn taken_up(&self, id: Id, recorded: &Decision) -> Option<Unopened> {
        let joined = recorded.ruling.hold.filter(|item| *item != id);
        self.fate(recorded.ruling.ends.or(joined).or(recorded.evidence.serves)?)
    }

    /// Notes what the replay made of a decision, unless it was held again.
    pub fn note(&mut self, id: Id, recorded: &Ruling, fate: Option<Unopened>, time: Millis) {
        recorded.ends.map(|item| self.unopened.remove(&item));
        if let Some(fate) = fate.filter(|_| recorded.hold == Some(id)) {
            self.unopened.insert(id, (fate, recorded.expires_at.unwrap_or(time)));
        }
        while let Some(first) = self.unopened.first_entry().filter(|first| first.get().1 <= time) {
            first.remove();
        }
    }

    /// For a call that is allowed only now.
    pub fn bind(&mut self, payload: Option<&Payload>, time: Millis) {
        let key = key_of(payload).filter(|key| self.bound.insert(key.clone()));
        self.lapsing.extend(key.map(|key| (time + DAY_MS, key)));
    }

    /// Whether the gate would have answered it with an earlier allow, and decided nothing.
    pub fn is_repeat(&mut self, payload: Option<&Payload>, time: Millis) -> bool {
        let lapsed = self.lapsing.partition_point(|(lapses, _)| *lapses <= time);
        for (_, key) in self.lapsing.drain(..lapsed) {
            self.bound.remove(&key);
        }
        key_of(payload).is_some_and(|key| self.bound.contains(&key))
    }

    pub fn note_approval(&mut self, id: Id, item: Id) {
        if self.fate(item) == Some(Unopened::Unknown) {
            self.unknown_approvals.insert(id);
        }
    }

    pub fn lacks_approvals_of(&self, recorded: &Ruling) -> bool {
        recorded.approvals.iter().any(|id| *id < self.start || self.unknown_approvals.contains(id))
    }

    fn fate(&self, item: Id) -> Option<Unopened> {
        let unopened = self.unopened.get(&item).map(|(fate, _)| *fate);
        if item < self.start { Some(Unopened::Unknown) } else { unopened }
    }
}

fn key_of(payload: Option<&Payload>) -> Option<Key> {
    let key = payload?.proposal.as_ref().ok()?.key()?;
    Some((payload?.actor.agent.clone(), key.into()))
}

/// Gives an action that is held both times the recorded item, which is what people answered.
///
/// INVARIANT: the item has only the causes that they were shown, so no approval covers a new one.
pub fn align(
    now: &mut Decision,
    rules: Option<&Answer>,
    (recorded, recorded_rules): (&Ruling, Option<&Answer>),
    governance: &Governance,
    (id, time): (Id, Millis),
) {
    let is_there = |item: &Id| *item == id || governance.activity.holds.get(*item, time).is_some();
    if now.ruling.reason != Reason::NeedsApproval || !recorded.hold.as_ref().is_some_and(is_there) {
        return;
    }
    (now.ruling.hold, now.ruling.ends) = (recorded.hold, recorded.ends);
    let tags = now.tags.iter().flat_map(|tags| &tags.asks);
    let asked = tags.zip(rules.iter().flat_map(|rules| &rules.ask));
    let shown = asked.filter(|(_, reason)| recorded_rules.is_some_and(|r| r.ask.contains(reason)));
    let shown = Vec::from_iter(shown.map(|(tag, _)| Cause::Ask(*tag)));
    now.ruling.causes.retain(|cause| shown.contains(cause) || recorded.causes.contains(cause));
}
