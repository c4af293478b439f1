//! Each door's limits, how much of them is in use, and what it has answered.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::http::StatusCode;
use lychgate_core::Id;
use lychgate_surfaces::metered::Room;
use lychgate_surfaces::share::{Pool, Share};
use tokio::sync::Semaphore;

use crate::Door;
use crate::door::ByDoor;

/// Also all that the monitor has at an address of its own, since probes and scrapers need few.
const LOBBY_CONNECTIONS_MIN: usize = 64;
const STRANGERS_AT_ONCE_MAX: usize = 64;
/// The upper ends of the buckets of a request's duration. One more takes the rest.
const DURATION_MICROS: [u64; 14] = [
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    5_000_000,
    30_000_000,
    300_000_000,
];

/// What each door may hold at once.
#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub requests: usize,
    pub body_bytes: usize,
    /// For a handshake with the first request's head, for each body, and for a reply to be read on.
    pub read_timeout: Duration,
}

pub struct Load {
    pub limits: Limits,
    pub doors: ByDoor<DoorLoad>,
    /// Connections that gave way, in a full lobby or at a full door.
    pub crowded_out: AtomicU64,
    /// Connections that did not send a request or its body, or read a reply, in time.
    pub too_slow: Arc<AtomicU64>,
}

pub struct DoorLoad {
    pub connections: Arc<Pool>,
    pub requests: Arc<Pool>,
    pub body_bytes: Arc<Pool>,
    pub reply_bytes: Arc<Pool>,
    pub(super) strangers: Arc<Semaphore>,
    /// One at a time, since a large statement takes much memory to parse.
    pub(super) large_strangers: Arc<Semaphore>,
    /// Apart from those, so that a refusal waits for no page or query.
    pub(super) acts: Arc<Semaphore>,
    statuses: [AtomicU64; 600],
    durations: [AtomicU64; DURATION_MICROS.len() + 1],
    micros: AtomicU64,
}

/// One party's part of one door.
pub struct Shares {
    pub door: Door,
    pub party: Id,
    pub connections: Arc<Share>,
    pub requests: Arc<Share>,
    pub body_bytes: Arc<Share>,
    pub reply_bytes: Arc<Share>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 4_096,
            requests: 2_048,
            body_bytes: 256 << 20,
            read_timeout: Duration::from_secs(30),
        }
    }
}

impl Load {
    pub fn new(limits: Limits) -> Self {
        let doors = ByDoor::new(|_| DoorLoad {
            connections: Pool::new(limits.connections),
            requests: Pool::new(limits.requests),
            body_bytes: Pool::new(limits.body_bytes),
            reply_bytes: Pool::new(limits.body_bytes),
            strangers: Semaphore::new(STRANGERS_AT_ONCE_MAX).into(),
            large_strangers: Semaphore::new(1).into(),
            acts: Semaphore::new(STRANGERS_AT_ONCE_MAX).into(),
            statuses: [const { AtomicU64::new(0) }; _],
            durations: Default::default(),
            micros: AtomicU64::new(0),
        });
        Self { limits, doors, crowded_out: AtomicU64::new(0), too_slow: Arc::default() }
    }

    pub(super) fn shares(&self, door: Door, party: Id) -> Shares {
        let load = self.doors.at(door);
        let [connections, requests, body_bytes, reply_bytes] =
            [&load.connections, &load.requests, &load.body_bytes, &load.reply_bytes]
                .map(|pool| pool.share(party));
        Shares { door, party, connections, requests, body_bytes, reply_bytes }
    }

    /// For the messages in a party's tunnels, which are the agent door's.
    pub fn room(&self, party: Id) -> Room {
        Room {
            bytes: self.doors.at(Door::Agent).body_bytes.share(party),
            read_timeout: self.limits.read_timeout,
            too_slow: self.too_slow.clone(),
        }
    }
}

impl Limits {
    /// How many connections may be strangers, where these doors are.
    pub(super) fn lobby(&self, doors: &[Door]) -> usize {
        let wanted = if doors == [Door::Monitor] { 0 } else { self.connections };
        wanted.max(LOBBY_CONNECTIONS_MIN)
    }
}

impl DoorLoad {
    pub fn answered(&self, status: StatusCode, took: Duration) {
        let micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        let bucket = self.durations.get(DURATION_MICROS.partition_point(|end| *end < micros));
        for count in [bucket, self.statuses.get(usize::from(status.as_u16()))].into_iter().flatten()
        {
            count.fetch_add(1, Relaxed);
        }
        self.micros.fetch_add(micros, Relaxed);
    }

    /// Each status that it has answered with, and how often.
    pub fn statuses(&self) -> impl Iterator<Item = (usize, u64)> {
        let counts = self.statuses.iter().map(|count| count.load(Relaxed));
        counts.enumerate().filter(|(_, count)| *count > 0)
    }

    /// Its total of seconds, and the requests in each bucket by that bucket's upper end.
    pub fn durations(&self) -> (f64, Vec<(f64, u64)>) {
        let seconds = |micros| micros as f64 / 1e6;
        let ends = DURATION_MICROS.into_iter().map(seconds).chain([f64::INFINITY]);
        let counts = self.durations.iter().map(|count| count.load(Relaxed));
        (seconds(self.micros.load(Relaxed)), ends.zip(counts).collect())
    }
}
