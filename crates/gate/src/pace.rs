//! Keeps a run whose proposals are costly to assess from holding up the others.
//!
//! An assessment usually takes microseconds, and is made on the thread that serves its connection.
//! After a costly one, that run's next are made on threads of their own, a few at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lychgate_core::Id;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Of processor time, since a thread that was only descheduled says nothing about the run.
const COSTLY: Duration = Duration::from_millis(1);
/// A run stays apart for this many times as long as its costly assessment took.
const APART_FACTOR: u32 = 10;
/// Reading a thread's processor time is a system call, so one reading serves for this long.
const READING_LIFE: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Pace {
    is_any_apart: AtomicBool,
    apart: Mutex<BTreeMap<Id, Apart>>,
}

pub type Turn = Option<OwnedSemaphorePermit>;

struct Apart {
    until: Instant,
    turns: Arc<Semaphore>,
}

thread_local! {
    static READING: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

impl Pace {
    /// While the turn is kept, it counts among that run's few.
    pub async fn assess<T>(&self, run: Id, work: impl FnOnce() -> T) -> (T, Turn) {
        let Some(turns) = self.turns_of(run) else { return (self.timed(run, work), None) };
        let turn = Box::pin(turns.acquire_owned()).await.ok();
        (tokio::task::block_in_place(|| self.timed(run, work)), turn)
    }

    fn turns_of(&self, run: Id) -> Option<Arc<Semaphore>> {
        if !self.is_any_apart.load(Relaxed) {
            return None;
        }
        let (mut apart, now) = (self.apart.lock(), Instant::now());
        apart.retain(|_, run| now < run.until || Arc::strong_count(&run.turns) > 1);
        self.is_any_apart.store(!apart.is_empty(), Relaxed);
        let turns = apart.get(&run).filter(|run| now < run.until)?.turns.clone();
        let has_threads =
            Handle::try_current().ok()?.runtime_flavor() == RuntimeFlavor::MultiThread;
        has_threads.then_some(turns)
    }

    fn timed<T>(&self, run: Id, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let recent = READING.get().filter(|(at, _)| began - *at < READING_LIFE);
        let reading @ (_, before) = recent.unwrap_or_else(|| (began, processor_time()));
        READING.set(Some(reading));
        let (done, took) = (work(), began.elapsed());
        if took > COSTLY && processor_time().saturating_sub(before) > COSTLY {
            let (mut apart, until) = (self.apart.lock(), Instant::now() + took * APART_FACTOR);
            let entry = apart.entry(run).or_insert_with(|| {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                Apart { until, turns: Semaphore::new(cores).into() }
            });
            entry.until = entry.until.max(until);
            self.is_any_apart.store(true, Relaxed);
        }
        done
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
