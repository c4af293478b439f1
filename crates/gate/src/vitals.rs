//! What whoever runs a gate needs of it: how much it does, and an end to waiting when it is to stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use lychgate_core::{Decision, Reason, Verdict};

use crate::Gate;

#[derive(Default)]
pub struct Vitals {
    decisions: [[AtomicU64; Reason::ALL.len()]; Verdict::ALL.len()],
    is_leaving: AtomicBool,
}

/// The sequencer's queue now, and its totals since this gate was opened.
#[derive(Clone, Copy, Default)]
pub struct Workload {
    pub waiting_first: usize,
    pub waiting_agent: usize,
    /// Jobs that found the agents' lane full.
    pub refused: u64,
    pub batches: u64,
    pub jobs: u64,
    /// Spent deciding and committing, without the wait for the ledger's lock.
    pub busy: Duration,
}

impl Gate {
    pub fn workload(&self) -> Workload {
        self.0.shared.queue.workload()
    }

    /// How many committed decisions this process has given its callers, for every pair.
    pub fn decisions_made(&self) -> impl Iterator<Item = (Verdict, Reason, u64)> {
        Verdict::ALL.iter().zip(&self.0.vitals.decisions).flat_map(|(verdict, counts)| {
            let counts = Reason::ALL.iter().zip(counts);
            counts.map(|(reason, count)| (*verdict, *reason, count.load(Ordering::Relaxed)))
        })
    }

    /// Has every call that waits, now or later, return as if its time had run out.
    pub fn stop_waiting(&self) {
        // INVARIANT: a waiter subscribes to the news before it looks at this, so none misses both.
        self.0.vitals.is_leaving.store(true, Ordering::SeqCst);
        self.0.shared.news.send_replace(());
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.0.vitals.is_leaving.load(Ordering::SeqCst)
    }

    pub(crate) fn count(&self, Decision { ruling, .. }: &Decision) {
        let counts = self.0.vitals.decisions.get(ruling.verdict as usize);
        if let Some(count) = counts.and_then(|counts| counts.get(ruling.reason as usize)) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
}
