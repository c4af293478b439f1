//! The records of one commit, while they are being decided.

use lychgate_core::{
    Act, Digest, Event, Governance, Id, Link, Millis, Record, Signed, Stamp, TimeSource, airlock,
};
use lychgate_ledger::leaf_hash;
use lychgate_store::{Row, Store};

use crate::archive::{self, Entry};
use crate::chain::Chain;
use crate::secret::Tagger;
use crate::{GateError, Keyring};

pub struct Batch<'a> {
    pub chain: &'a mut Chain,
    pub store: &'a mut dyn Store,
    pub keyring: &'a Keyring,
    pub tagger: &'a Tagger,
    pub recalls: &'a parking_lot::Mutex<crate::recall::Recalls>,
    pub stamp: Stamp,
    /// What the clock reads, which `stamp` leaves while the clock is in doubt.
    pub wall: Millis,
    /// The machine's elapsed time, from which permits expire.
    pub elapsed: Millis,
    pub writes: Writes,
}

#[derive(Default)]
pub struct Writes {
    pub rows: Vec<Row>,
    pub keys: Vec<(Vec<u8>, Id)>,
    /// Each order's target, id and expiry.
    pub orders: Vec<(String, Id, Millis)>,
    pub erasures: Vec<Id>,
    /// For the copy outside the database.
    pub refusals: Vec<Signed>,
    pub withdrawals: Vec<Signed>,
}

/// A payload, hashed before it reaches the sequencer.
pub struct Sealed {
    digest: Digest,
    bytes: Vec<u8>,
}

impl Sealed {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }
}

impl Batch<'_> {
    pub fn governance(&self) -> &Governance {
        &self.chain.governance
    }

    pub fn now(&self) -> Millis {
        self.stamp.ms
    }

    pub fn next_id(&self) -> Id {
        self.chain.tree.size()
    }

    /// How many records there were before this batch.
    pub fn committed(&self) -> u64 {
        self.next_id() - self.writes.rows.len() as u64
    }

    /// Adds a record if the fold accepts it. On an error the batch is as it was.
    pub fn append(
        &mut self,
        event: Event,
        payload: Option<Sealed>,
    ) -> Result<(Link, Record), GateError> {
        let accepted_clock = Stamp { ms: self.wall, source: TimeSource::System, error_ms: 1 };
        let record = Record {
            id: self.next_id(),
            time: if self.governance().resets_time(&event) { accepted_clock } else { self.stamp },
            governance: self.governance().authority.head,
            payload: payload.as_ref().map(|payload| payload.digest),
            event,
        };
        let bytes = airlock::to_bytes(&record);
        let link = Link { id: record.id, hash: leaf_hash(&bytes) };
        let nodes = self.chain.extend(&record, link.hash)?;
        self.stamp = record.time;
        if let Event::Act(signed) = &record.event {
            match signed.act() {
                Act::Refuse(_) => self.writes.refusals.push((**signed).clone()),
                Act::Withdraw { .. } => self.writes.withdrawals.push((**signed).clone()),
                Act::Erase { records } => self.writes.erasures.extend(records),
                _ => {}
            }
        }
        if let Event::Decision(decision) = &record.event
            && let Some(expires_at) = decision.ruling.order.and(decision.ruling.expires_at)
        {
            self.writes.orders.push((decision.target.clone(), link.id, expires_at));
        }
        let (payload, about) = (payload.map(|payload| payload.bytes), record.event.about());
        self.writes.rows.push(Row {
            id: link.id,
            record: bytes,
            payload,
            nodes,
            checkpoint: None,
            about,
        });
        Ok((link, record))
    }

    /// A record of this batch or an earlier one.
    /// Records whichever of these the run does not have yet.
    pub fn label(&mut self, run: Id, labels: lychgate_core::Labels) -> Result<(), GateError> {
        let labels = &labels - &self.governance().trail(run).labels;
        if !labels.is_empty() {
            self.append(Event::Labelled { run, labels }, None)?;
        }
        Ok(())
    }

    pub fn entry(&mut self, id: Id) -> Result<Entry, GateError> {
        match self.writes.rows.iter().rfind(|row| row.id == id) {
            Some(row) => Entry::new(row.clone()),
            None => archive::entry(self.store, id),
        }
    }

    pub fn keyed(&mut self, key: &[u8]) -> Result<Option<Id>, GateError> {
        match self.writes.keys.iter().rfind(|(set, _)| set == key) {
            Some((_, id)) => Ok(Some(*id)),
            None => Ok(self.store.keyed(key)?.pop()),
        }
    }
}
