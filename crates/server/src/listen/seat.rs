//! One connection's place, and what it holds of its doors' allowances.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use tokio::sync::oneshot;

use super::{DoorLoad, Hall};
use crate::Door;
use crate::door::ByDoor;

/// The open connections, oldest first. Dropping one's sender tells it to go.
#[derive(Default)]
pub struct Roster {
    next: u64,
    lobby: BTreeMap<u64, oneshot::Sender<()>>,
    seated: BTreeMap<u64, oneshot::Sender<()>>,
}

pub struct Seat {
    pub hall: Arc<Hall>,
    pub progress: Progress,
    /// Its number in the roster. A tunnel has none, since the connection around it is counted.
    id: Option<u64>,
    door: OnceLock<Door>,
    body_bytes: ByDoor<AtomicUsize>,
}

/// How far a connection has come, for the one timer that watches it.
#[derive(Default)]
pub struct Progress {
    pub begun: AtomicU64,
    pub ended: AtomicU64,
    pub awaits_body: AtomicBool,
    pub is_late: AtomicBool,
}

impl Roster {
    pub fn dismiss_all(&mut self) {
        self.lobby.clear();
        self.seated.clear();
    }
}

impl Seat {
    /// In a full lobby the oldest gives way, so that silent connections keep no one out.
    pub fn in_lobby(hall: Arc<Hall>) -> (Arc<Self>, oneshot::Receiver<()>) {
        let ((dismiss, dismissed), mut roster) = (oneshot::channel(), hall.roster.lock());
        if roster.lobby.len() >= hall.load.limits.lobby(&hall.doors) {
            roster.lobby.pop_first();
            hall.load.crowded_out.fetch_add(1, Relaxed);
        }
        let id = roster.next;
        roster.next += 1;
        roster.lobby.insert(id, dismiss);
        drop(roster);
        let (progress, door, body_bytes) = Default::default();
        (Arc::new(Self { hall, progress, id: Some(id), door, body_bytes }), dismissed)
    }

    pub fn in_tunnel(hall: Arc<Hall>) -> Arc<Self> {
        let (progress, body_bytes) = Default::default();
        Arc::new(Self { hall, progress, id: None, door: Door::Agent.into(), body_bytes })
    }

    pub fn is_seated(&self) -> bool {
        self.door.get().is_some()
    }

    /// Leaves the lobby for `door` if it has room. A connection keeps its first door.
    pub fn sit(&self, door: Door) -> bool {
        if !self.is_seated() && self.load(door).connections.take(1) {
            self.door.get_or_init(|| door);
            let roster = &mut *self.hall.roster.lock();
            roster.seated.extend(self.id.and_then(|id| roster.lobby.remove_entry(&id)));
        }
        self.is_seated()
    }

    pub fn load(&self, door: Door) -> &DoorLoad {
        self.hall.load.doors.at(door)
    }

    pub fn hold_bytes(&self, door: Door, bytes: usize) -> bool {
        let fits = self.load(door).body_bytes.take(bytes);
        if fits {
            self.body_bytes.at(door).fetch_add(bytes, Relaxed);
        }
        fits
    }

    pub fn release_bytes(&self, door: Door) {
        let held = self.body_bytes.at(door).swap(0, Relaxed);
        if held > 0 {
            self.load(door).body_bytes.give_back(held);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        Door::ALL.into_iter().for_each(|door| self.release_bytes(door));
        let Some(id) = self.id else { return };
        if let Some(door) = self.door.get() {
            self.load(*door).connections.give_back(1);
        }
        let mut roster = self.hall.roster.lock();
        roster.lobby.remove(&id);
        roster.seated.remove(&id);
    }
}
