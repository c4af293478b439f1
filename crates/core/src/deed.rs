//! What each run has done, of the operations that an assistant may report.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{DAY_MS, Id, Millis, Outcome};

/// How long an outcome may take to be known.
const WAIT_MS_MAX: Millis = 120 * DAY_MS;

/// A target and one of its operations.
pub type Deed = (String, String);

/// By root run.
#[derive(Default, Serialize, Deserialize)]
pub struct Deeds {
    /// By the decision that allowed it: its time, run and operation.
    begun: BTreeMap<Id, (Millis, Id, Deed)>,
    done: BTreeMap<Id, BTreeSet<Deed>>,
}

impl Deeds {
    pub fn is_done(&self, run: Id, deed: &Deed) -> bool {
        self.done.get(&run).is_some_and(|done| done.contains(deed))
    }

    pub(crate) fn begin(&mut self, decision: Id, run: Id, deed: &Deed, time: Millis) {
        if !self.is_done(run, deed) {
            self.begun.insert(decision, (time, run, deed.clone()));
        }
    }

    pub(crate) fn end(&mut self, decision: Id, result: Outcome) {
        let ended = (result != Outcome::Unknown).then(|| self.begun.remove(&decision)).flatten();
        if let Some((_, run, deed)) = ended.filter(|_| result == Outcome::Done) {
            self.done.entry(run).or_default().insert(deed);
        }
    }

    pub(crate) fn assume(&mut self, run: Id, done: BTreeSet<Deed>) {
        self.done.insert(run, done);
    }

    pub(crate) fn prune(&mut self, time: Millis, keeps_run: impl Fn(Id) -> bool) {
        self.begun.retain(|_, (since, run, _)| keeps_run(*run) && time < *since + WAIT_MS_MAX);
        self.done.retain(|run, _| keeps_run(*run));
    }
}
