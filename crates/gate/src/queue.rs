//! What waits for the sequencer. People's acts go first, and agents' work is bounded.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use lychgate_core::Id;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::batch::Batch;
use crate::{GateError, Workload};

const AGENT_JOBS_MAX: usize = 8_192;
const BATCH_JOBS_MAX: usize = 512;
const FOLLOW_TIME_MAX: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// People's acts and reads. They may use the reserved part of the disk.
    First,
    /// Outcomes. They are like `First`, but no one waits for them, so they wait a moment to share a
    /// commit with the caller's next proposal instead of holding it up with one of their own.
    Follow,
    Agent,
}

/// What a job will read, so that a batch can fetch all of that at once.
#[derive(Default)]
pub struct Want {
    pub id: Option<Id>,
    pub key: Option<Vec<u8>>,
    /// Whose share of the agents' lane it takes. None may hold more of it than is left free.
    pub party: Option<Id>,
}

pub trait Job: Send {
    fn lane(&self) -> Lane;
    fn wants(&self) -> &Want;
    /// Fails if the store left it half done, in which case the batch must not be committed.
    fn run(&mut self, batch: &mut Batch<'_>) -> Result<(), GateError>;
    /// Gives the caller the result, or the error that kept it from being durable.
    fn finish(self: Box<Self>, committed: Result<(), GateError>);
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    ready: Condvar,
}

#[derive(Default)]
struct State {
    first: VecDeque<Box<dyn Job>>,
    agent: VecDeque<Box<dyn Job>>,
    /// How many of `agent` each party has.
    shares: BTreeMap<Id, usize>,
    closed: bool,
    totals: Workload,
    /// When the batch that is being decided was taken.
    taken: Option<Instant>,
}

struct Task<T, W> {
    lane: Lane,
    want: Want,
    work: Option<W>,
    result: Result<T, GateError>,
    caller: oneshot::Sender<Result<T, GateError>>,
}

impl Queue {
    pub fn push<T: Send + 'static>(
        &self,
        lane: Lane,
        want: Want,
        work: impl FnOnce(&mut Batch<'_>) -> Result<T, GateError> + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<T, GateError>>, GateError> {
        let ((caller, receiver), party) = (oneshot::channel(), want.party);
        let job = Box::new(Task {
            lane,
            want,
            work: Some(work),
            result: Err(GateError::Stopped),
            caller,
        });
        let mut state = self.state.lock();
        match lane {
            _ if state.closed => return Err(GateError::Stopped),
            Lane::First | Lane::Follow => state.first.push_back(job),
            Lane::Agent => {
                let own = party.and_then(|party| state.shares.get(&party)).copied();
                if own.unwrap_or_default() + state.agent.len() >= AGENT_JOBS_MAX {
                    state.totals.refused += 1;
                    return Err(GateError::Busy);
                }
                state.shares.extend(party.map(|party| (party, own.unwrap_or_default() + 1)));
                state.agent.push_back(job);
            }
        }
        drop(state);
        self.ready.notify_one();
        Ok(receiver)
    }

    /// Waits for work, or for `patience` to run out. `false` once it is closed and empty.
    pub fn wait(&self, patience: Option<Duration>) -> bool {
        let mut state = self.state.lock();
        if let Some(taken) = state.taken.take() {
            state.totals.busy += taken.elapsed();
        }
        if state.is_empty() && !state.closed {
            match patience {
                Some(patience) => drop(self.ready.wait_for(&mut state, patience)),
                None => self.ready.wait(&mut state),
            }
        }
        let until = Instant::now() + FOLLOW_TIME_MAX;
        while state.only_follows() && !self.ready.wait_until(&mut state, until).timed_out() {}
        !(state.closed && state.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().is_empty()
    }

    pub fn take(&self) -> Vec<Box<dyn Job>> {
        let state = &mut *self.state.lock();
        let first = state.first.len().min(BATCH_JOBS_MAX);
        let agent = state.agent.len().min(BATCH_JOBS_MAX - first / 2);
        state.totals.batches += 1;
        state.totals.jobs += (first + agent) as u64;
        state.taken = Some(Instant::now());
        for party in state.agent.iter().take(agent).filter_map(|job| job.wants().party) {
            match state.shares.get_mut(&party) {
                Some(own @ 2..) => *own -= 1,
                _ => drop(state.shares.remove(&party)),
            }
        }
        state.first.drain(..first).chain(state.agent.drain(..agent)).collect()
    }

    pub fn workload(&self) -> Workload {
        let state = self.state.lock();
        Workload {
            waiting_first: state.first.len(),
            waiting_agent: state.agent.len(),
            ..state.totals
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.ready.notify_one();
    }
}

impl State {
    fn only_follows(&self) -> bool {
        let few = (1..BATCH_JOBS_MAX).contains(&self.first.len());
        few && !self.closed
            && self.agent.is_empty()
            && self.first.iter().all(|job| job.lane() == Lane::Follow)
    }
    fn is_empty(&self) -> bool {
        self.first.is_empty() && self.agent.is_empty()
    }
}

impl<T: Send, W: FnOnce(&mut Batch<'_>) -> Result<T, GateError> + Send> Job for Task<T, W> {
    fn lane(&self) -> Lane {
        self.lane
    }

    fn wants(&self) -> &Want {
        &self.want
    }

    fn run(&mut self, batch: &mut Batch<'_>) -> Result<(), GateError> {
        let first = batch.next_id();
        batch.is_for_agent = self.lane == Lane::Agent;
        if let Some(work) = self.work.take() {
            self.result = work(batch);
        }
        match &self.result {
            Err(error @ GateError::Store(_)) if batch.next_id() > first => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn finish(self: Box<Self>, committed: Result<(), GateError>) {
        // The caller may have gone away; what it asked for is recorded all the same.
        let _ = self.caller.send(committed.and(self.result));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_run_fills_half_of_the_agents_lane_and_none_of_the_first() {
        let queue = Queue::default();
        let push =
            |lane, run| queue.push(lane, Want { party: Some(run), ..Want::default() }, |_| Ok(()));
        let fill = |run| std::iter::from_fn(|| push(Lane::Agent, run).ok()).count();
        assert_eq!([1, 2].map(fill), [AGENT_JOBS_MAX / 2, AGENT_JOBS_MAX / 4]);
        assert!(push(Lane::First, 1).is_ok() && queue.take()[0].lane() == Lane::First);
        while !queue.take().is_empty() {}
        assert!(queue.state.lock().shares.is_empty());
    }
}
