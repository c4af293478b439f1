//! Each door's limits, how much of them is in use, and what it has answered.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use axum::http::StatusCode;
use lychgate_surfaces::metered::Room;

use crate::Door;
use crate::door::ByDoor;

/// Probes and scrapers need few.
const MONITOR_CONNECTIONS_MAX: usize = 64;
const LOBBY_CONNECTIONS_MIN: usize = 64;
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
    /// For a handshake with the first request's head, and for each body.
    pub read_timeout: Duration,
}

pub struct Load {
    pub limits: Limits,
    pub doors: ByDoor<DoorLoad>,
    /// Connections that lost their place in a full lobby.
    pub crowded_out: AtomicU64,
    /// Connections that did not send a request, or its body, in time.
    pub too_slow: AtomicU64,
}

pub struct DoorLoad {
    pub connections: Allowance,
    pub requests: Allowance,
    pub body_bytes: Allowance,
    statuses: [AtomicU64; 600],
    durations: [AtomicU64; DURATION_MICROS.len() + 1],
    micros: AtomicU64,
}

#[derive(Default)]
pub struct Allowance {
    pub max: usize,
    pub used: AtomicUsize,
    pub refused: AtomicU64,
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
        let up_to = |max| Allowance { max, ..Allowance::default() };
        let doors = ByDoor::new(|door| DoorLoad {
            connections: up_to(limits.connections_at(door)),
            requests: up_to(limits.requests),
            body_bytes: up_to(limits.body_bytes),
            statuses: [const { AtomicU64::new(0) }; _],
            durations: Default::default(),
            micros: AtomicU64::new(0),
        });
        Self { limits, doors, crowded_out: AtomicU64::new(0), too_slow: AtomicU64::new(0) }
    }
}

/// Tunnels are the agent door's.
impl Room for Load {
    fn take(&self, bytes: usize) -> bool {
        self.doors.at(Door::Agent).body_bytes.take(bytes)
    }

    fn give_back(&self, bytes: usize) {
        self.doors.at(Door::Agent).body_bytes.give_back(bytes);
    }

    fn read_timeout(&self) -> Duration {
        self.limits.read_timeout
    }

    fn count_too_slow(&self) {
        self.too_slow.fetch_add(1, Relaxed);
    }
}

impl Limits {
    /// How many connections may be yet to name their door, where these doors are.
    pub(super) fn lobby(&self, doors: &[Door]) -> usize {
        let widest = doors.iter().map(|door| self.connections_at(*door)).max();
        widest.unwrap_or_default().max(LOBBY_CONNECTIONS_MIN)
    }

    fn connections_at(&self, door: Door) -> usize {
        if door == Door::Monitor { MONITOR_CONNECTIONS_MAX } else { self.connections }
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

impl Allowance {
    #[must_use]
    pub fn take(&self, amount: usize) -> bool {
        let fits = self.used.fetch_add(amount, Relaxed) + amount <= self.max;
        if !fits {
            self.give_back(amount);
            self.refused.fetch_add(1, Relaxed);
        }
        fits
    }

    pub fn give_back(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }
}
