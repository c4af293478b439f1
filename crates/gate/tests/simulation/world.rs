//! All that is outside the gates' memory: time, the ledger's disk, the machines, and what has
//! happened so far.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use lychgate_core::Link;
use lychgate_gate::Sequencer;
use lychgate_ledger::leaf_hash;
use lychgate_store::{Changes, Order, Row};
use parking_lot::Mutex;
use serde_json::Value;

use crate::model::Model;
use crate::promises::Promises;
use crate::table::{DAY, HOUR, Request};

pub const GATES: usize = 3;
pub const MACHINES: usize = 2;
const START: u64 = 20_000 * DAY + 20 * HOUR;

/// How often each thing has happened.
pub type Tally = BTreeMap<String, u64>;

/// What the fakes share with whoever drives the gates.
pub struct Stage {
    pub world: Mutex<World>,
    pub sequencers: [Mutex<Option<Sequencer>>; GATES],
}

#[derive(Default)]
pub struct World {
    pub dice: Rng,
    /// True time, and how far every calendar clock is from it.
    pub now: u64,
    pub skew: i64,
    pub ledger: Ledger,
    /// What a power cut would leave, while that is not all that can be read.
    pub synced: Option<Ledger>,
    /// The gate that has the ledger's lock.
    pub writer: Option<usize>,
    /// As on PostgreSQL: the store has a clock, and a commit ends the lock.
    pub is_remote: bool,
    pub odds: Odds,
    pub weather: Weather,
    pub machines: [Machine; MACHINES],
    pub gates: [Process; GATES],
    pub promises: Promises,
    pub history: Vec<String>,
    pub tally: Tally,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub rows: Vec<Arc<Kept>>,
    pub keys: BTreeMap<Vec<u8>, u64>,
    pub orders: Vec<Order>,
    pub values: BTreeMap<String, Arc<[u8]>>,
    pub model: Model,
}

/// A row, and what the model made of it.
pub struct Kept {
    pub row: Row,
    pub link: Link,
    /// Unlike an id, it is not used again after a restore.
    pub serial: usize,
    /// The true time of its commit, and the time that it states.
    pub at: u64,
    pub time: u64,
    pub words: String,
    pub request: Option<Request>,
}

/// Each is out of a thousand.
#[derive(Clone, Copy, Default)]
pub struct Odds {
    pub read_fails: u32,
    pub write_fails: u32,
    pub anchor_fails: u32,
    /// Another gate takes a step between two of this one's reads or writes.
    pub overtaken: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Fine,
    Full,
    Failing,
    Unreachable,
}

#[derive(Default)]
pub struct Machine {
    /// The true time at which it started, which also names the boot.
    pub booted: u64,
    pub mark: Vec<u8>,
    pub older_mark: Vec<u8>,
    pub refusals: Vec<u8>,
}

#[derive(Default)]
pub struct Process {
    pub machine: usize,
    pub is_alive: bool,
    /// It dies after this many more reads and writes.
    pub fuse: Option<u32>,
    /// Something has been made to fail in its present step.
    pub is_troubled: bool,
}

impl Stage {
    /// Does nothing for a gate that is dead, or in the middle of a step.
    pub fn step(&self, gate: usize) -> bool {
        let Some(mut sequencer) = self.sequencers[gate].try_lock() else { return false };
        let is_alive = self.world.lock().gates[gate].is_alive;
        let Some(sequencer) = sequencer.as_mut().filter(|_| is_alive) else { return false };
        self.world.lock().gates[gate].is_troubled = false;
        sequencer.step();
        self.world.lock().end_step(gate);
        true
    }
}

impl World {
    pub fn new(seed: u64, ledger: Ledger) -> Self {
        Self { dice: Rng::with_seed(seed), now: START, ledger, ..Self::default() }
    }

    pub fn wall(&self) -> u64 {
        self.now.saturating_add_signed(self.skew)
    }

    pub fn chance(&mut self, in_a_thousand: u32) -> bool {
        self.dice.u32(..1_000) < in_a_thousand
    }

    pub fn pick<T>(&mut self, among: impl IntoIterator<Item = T>) -> Option<T> {
        self.dice.choice(Vec::from_iter(among))
    }

    pub fn note(&mut self, kind: &str, detail: impl std::fmt::Display) {
        self.history.push(format!("{:>10} {kind}: {detail}", self.now - START));
        match self.tally.get_mut(kind) {
            Some(count) => *count += 1,
            None => drop(self.tally.insert(kind.into(), 1)),
        }
    }

    pub fn trouble(&mut self, gate: usize, kind: &str) {
        self.gates[gate].is_troubled = true;
        self.note(kind, format_args!("gate {gate}"));
    }

    pub fn kill(&mut self, gate: usize, kind: &str) {
        (self.gates[gate].is_alive, self.gates[gate].fuse) = (false, None);
        self.writer.take_if(|writer| *writer == gate);
        self.trouble(gate, kind);
    }

    /// Puts a gate's commit on the disk, if the model and the promises let it.
    pub fn land(&mut self, gate: usize, changes: &Changes, is_synced: bool) {
        assert!(!changes.clears_all && changes.erasures.is_empty());
        let Ledger { values, .. } = &self.ledger;
        let is_new = |(name, value): &(String, Vec<u8>)| {
            values.get(name).is_none_or(|old| old[..] != value[..])
        };
        // SQLite does not sync a commit that changes no byte.
        if changes.rows.is_empty() && !changes.values.iter().any(is_new) {
            return;
        }
        let earlier = self.synced.take();
        self.synced = (!is_synced).then(|| earlier.unwrap_or_else(|| self.ledger.clone()));
        self.ledger.model.time_found = self.ledger.model.time;
        changes.rows.iter().for_each(|row| self.append(gate, row));
        self.ledger.keys.extend(changes.keys.iter().cloned());
        self.ledger.orders.extend(changes.orders.iter().cloned());
        let values = changes.values.iter().map(|(name, value)| (name.clone(), value[..].into()));
        self.ledger.values.extend(values);
        if !changes.rows.is_empty() {
            self.check_commit(gate, changes.rows.len());
        }
    }

    fn append(&mut self, gate: usize, row: &Row) {
        assert_eq!(row.id, self.ledger.rows.len() as u64, "a row is out of its place");
        let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
        let (record, payload) = (json(&row.record), row.payload.as_deref().map(json));
        let (link, before) =
            (Link { id: row.id, hash: leaf_hash(&row.record) }, self.ledger.model.time);
        let (words, request) =
            self.ledger.model.fold(&record, &payload.unwrap_or_default(), &link.hash.to_string());
        let time = self.ledger.model.time;
        let off = time.cast_signed() - self.now.cast_signed();
        let about = row.about.map(|id| format!(", about {id}")).unwrap_or_default();
        let detail = format!("record {} by gate {gate} at {off:+}{about}, {request:?}", row.id);
        self.note(&words, detail);
        let (row, serial, at) = (row.clone(), self.history.len(), self.now);
        self.ledger.rows.push(Kept { row, link, serial, at, time, words, request }.into());
        self.check_record(gate, before);
    }
}

impl Ledger {
    pub fn get(&self, id: u64) -> Option<&Arc<Kept>> {
        self.rows.get(usize::try_from(id).unwrap())
    }

    pub fn link(&self, id: u64) -> Link {
        self.get(id).unwrap().link
    }

    pub fn holds(&self, kept: &Arc<Kept>) -> bool {
        self.get(kept.link.id).is_some_and(|found| Arc::ptr_eq(found, kept))
    }
}
