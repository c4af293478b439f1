//! Counts for an overview, kept by the fold so that no one has to read the history for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DAY_MS, Decision, Id, Kind, Millis, Verdict};

const KEPT_MS: Millis = 30 * DAY_MS;

/// No verdict depends on it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    /// By the start of each hour: allows, holds and denials.
    pub hours: BTreeMap<Millis, [u64; 3]>,
    /// The latest sandbox that was allowed to start.
    pub launch: Option<Id>,
}

impl Tally {
    pub const HOUR_MS: Millis = DAY_MS / 24;

    pub(crate) fn add(&mut self, id: Id, decision: &Decision, time: Millis) {
        let [allows, holds, denials] = self.hours.entry(time - time % Self::HOUR_MS).or_default();
        *match decision.ruling.verdict {
            Verdict::Allow => allows,
            Verdict::Hold => holds,
            Verdict::Deny => denials,
        } += 1;
        if decision.kind == Some(Kind::Sandbox) && decision.ruling.verdict == Verdict::Allow {
            self.launch = Some(id);
        }
    }

    pub(crate) fn prune(&mut self, time: Millis) {
        self.hours = self.hours.split_off(&time.saturating_sub(KEPT_MS));
    }
}
