//! The recorded history under another charter. See `docs/replay.md`.
//!
//! [`history`] reads the records, [`lens`] restates each call as the new charter would have met it,
//! and [`shadow`] decides it with the gate's own `decide` and folds that verdict in place of the
//! recorded one.

pub mod budgets;
pub mod history;
pub mod lens;
pub mod recent;

mod items;
mod shadow;

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::{Assessment, Charter, Decision, Id, Millis, Payload, Rulebook, Verdict};

pub use self::shadow::Shadow;
use crate::fail::Result;
use crate::project::config::Config;
use crate::project::{PolicyFiles, pins};

/// What a decision comes to under the new charter.
pub enum Finding {
    Same,
    Changed(Box<Change>),
    /// It took up a held action that would not have been held.
    Moot,
    NotReplayable(Gap),
}

pub struct Change {
    pub time: Millis,
    pub was: Decision,
    pub now: Decision,
    /// With the recorded rules.
    pub payload: Payload,
    pub assessment: Option<Assessment>,
}

/// What a verdict would depend on that the record does not hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    Payload,
    Form,
    State,
    Origins,
    Judge,
    Budget,
    Earlier,
}

#[derive(Default)]
pub struct Totals {
    pub same: u64,
    /// By the old verdict and the new. They are equal where just the reason changes.
    pub changed: BTreeMap<(Verdict, Verdict), u64>,
    pub moot: u64,
    pub gaps: BTreeMap<Gap, u64>,
}

/// Who founded a ledger, and its latest charter.
#[derive(Default)]
pub struct Ratified {
    pub founder: String,
    pub charter: Arc<Charter>,
}

/// Told of each decision, in the ledger's order.
pub type Listener<'a> = &'a mut dyn FnMut(Id, Finding);

impl Ratified {
    /// The charter that these files describe, with the ratified tool pins.
    pub fn amended(&self, config: &Config, policy: PolicyFiles) -> Result<Arc<Charter>> {
        let pins = pins::kept(config, &self.charter);
        let charter = Arc::new(config.charter(&self.founder, &pins, policy)?);
        Rulebook::new(charter.clone(), Default::default()).check()?;
        Ok(charter)
    }
}

impl Gap {
    pub fn words(self) -> &'static str {
        match self {
            Self::Payload => "the payload is erased or withheld",
            Self::Form => "the gate would have read the call in another form",
            Self::State => "the state that it needs was not recorded",
            Self::Origins => "the origins that it needs were not recorded",
            Self::Judge => "no judge was asked",
            Self::Budget => "a budget's total rests on an amount that is not known",
            Self::Earlier => "it rests on an earlier decision that was not replayed",
        }
    }
}

impl Totals {
    pub fn add(&mut self, finding: &Finding) {
        *match finding {
            Finding::Same => &mut self.same,
            Finding::Changed(change) => {
                let kind = (change.was.ruling.verdict, change.now.ruling.verdict);
                self.changed.entry(kind).or_default()
            }
            Finding::Moot => &mut self.moot,
            Finding::NotReplayable(gap) => self.gaps.entry(*gap).or_default(),
        } += 1;
    }

    pub fn changes(&self) -> u64 {
        self.changed.values().sum()
    }

    pub fn not_replayable(&self) -> u64 {
        self.gaps.values().sum()
    }

    pub fn decisions(&self) -> u64 {
        self.same + self.changes() + self.moot + self.not_replayable()
    }
}
