//! How far one receiver has got, kept beside the ledger where every gate finds it.

use std::collections::BTreeMap;

use lychgate_core::{Digest, Id, Millis, airlock};
use lychgate_gate::{Archive, GateError};
use serde::{Deserialize, Serialize};

use super::outbox::Outbox;

/// It holds ids, and nothing that an erasure would have to reach.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first record that has not been scanned.
    pub next: Id,
    /// The digest of the record before that, by which a restored ledger is noticed.
    pub seen: Option<Digest>,
    /// The latest ratification that a courier has worked under.
    pub ratification: Id,
    /// By decision: when its outcome becomes unknown, which no record will say.
    pub deadlines: BTreeMap<Id, Millis>,
    pub outbox: Outbox,
}

/// The job of notifying one receiver, which one courier at a time has.
pub struct Post(String);

impl Post {
    pub fn of(receiver: &str) -> Self {
        Self(format!("notify {receiver}"))
    }

    /// `false` if another courier has it.
    pub fn take(&self, archive: &mut Archive) -> Result<bool, GateError> {
        archive.take_post(&self.0)
    }

    /// One that is missing or damaged starts again, which repeats messages but loses none.
    pub fn read(&self, archive: &mut Archive) -> Result<Cursor, GateError> {
        Ok(serde_json::from_slice(&archive.memo(&self.0)?.unwrap_or_default()).unwrap_or_default())
    }

    /// Only while it is taken.
    pub fn write(&self, archive: &mut Archive, cursor: &Cursor) -> Result<(), GateError> {
        archive.leave_memo(&self.0, airlock::to_bytes(cursor))
    }
}
