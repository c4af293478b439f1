//! Keeps a run whose proposals are costly to assess from holding up the others.
//!
//! An assessment usually takes microseconds, and is made on the thread that serves its connection.
//! Once a run's costly ones add up, its next are made on threads of their own, a few at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use lychgate_core::Id;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Of processor time, since a thread that was only descheduled says nothing about the run.
const COSTLY: Duration = Duration::from_millis(1);
/// A costly assessment is held against its run for this many times as long as it took.
const DEBT_FACTOR: u32 = 10;
/// A run may owe this much and not be set apart, so that a stray slow one costs it nothing.
const DEBT_ALLOWED: Duration = Duration::from_millis(250);
/// Counts as costly with no look at processor time.
const SURELY_COSTLY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pace {
    is_any_apart: AtomicBool,
    debts: Mutex<BTreeMap<Id, Debt>>,
}

pub type Turn = Option<OwnedSemaphorePermit>;

struct Debt {
    until: Instant,
    turns: Arc<Semaphore>,
}

thread_local! {
    /// Whether this thread's last assessment was slow. Only then is its processor time read: Linux
    /// may reschedule at that call, which made batches a quarter of their size.
    static IS_WATCHFUL: Cell<bool> = const { Cell::new(false) };
}

impl Pace {
    /// While the turn is kept, it counts among that run's few.
    pub async fn assess<T>(&self, run: Id, work: impl FnOnce() -> T) -> (T, Turn) {
        let Some(turns) = self.turns_of(run) else {
            return (self.timed(run, IS_WATCHFUL.get(), work), None);
        };
        let turn = Box::pin(turns.acquire_owned()).await.ok();
        (tokio::task::block_in_place(|| self.timed(run, true, work)), turn)
    }

    fn turns_of(&self, run: Id) -> Option<Arc<Semaphore>> {
        if !self.is_any_apart.load(Relaxed) {
            return None;
        }
        let (mut debts, now) = (self.debts.lock(), Instant::now());
        self.settle(&mut debts, now);
        let turns = debts.get(&run).filter(|debt| debt.sets_apart(now))?.turns.clone();
        let has_threads =
            Handle::try_current().ok()?.runtime_flavor() == RuntimeFlavor::MultiThread;
        has_threads.then_some(turns)
    }

    fn timed<T>(&self, run: Id, is_watched: bool, work: impl FnOnce() -> T) -> T {
        let (before, began) = (is_watched.then(processor_time), Instant::now());
        let (done, took) = (work(), began.elapsed());
        IS_WATCHFUL.set(took > COSTLY);
        let used = match before {
            Some(before) if took > COSTLY => processor_time().saturating_sub(before),
            None if took > SURELY_COSTLY => took,
            _ => Duration::ZERO,
        };
        if used > COSTLY {
            self.owe(run, used * DEBT_FACTOR);
        }
        done
    }

    fn owe(&self, run: Id, time: Duration) {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| available_parallelism().map_or(1, usize::from));
        let (mut debts, now) = (self.debts.lock(), Instant::now());
        let new = || Debt { until: now, turns: Semaphore::new(*CORES).into() };
        let debt = debts.entry(run).or_insert_with(new);
        // It does not pile up, so a run that mends its ways is soon back.
        debt.until = debt.until.max(debt.until.clamp(now, now + DEBT_ALLOWED) + time);
        self.settle(&mut debts, now);
    }

    fn settle(&self, debts: &mut BTreeMap<Id, Debt>, now: Instant) {
        debts.retain(|_, debt| now < debt.until || Arc::strong_count(&debt.turns) > 1);
        self.is_any_apart.store(debts.values().any(|debt| debt.sets_apart(now)), Relaxed);
    }
}

impl Debt {
    fn sets_apart(&self, now: Instant) -> bool {
        now + DEBT_ALLOWED < self.until
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
