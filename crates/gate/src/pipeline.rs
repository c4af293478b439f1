//! The one path to an effect: observe, decide, record, and only then perform.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use lychgate_core::{Charter, Drift, Event, Id, Intent, Outcome, Proposal, Reason, Verdict};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::docket::{Docket, Heard};
use crate::queue::Lane;
use crate::{Caller, Gate, GateError, Permit, Released, Reply};

/// Performs what the gate allows. It never decides.
pub trait Surface: Sync {
    type Output: Send;

    /// Why the target cannot be shown to be what `charter` pinned, if it cannot.
    fn observe(
        &self,
        charter: &Charter,
        intent: &Intent,
    ) -> impl Future<Output = Option<Drift>> + Send;

    fn perform(&self, permit: Permit) -> impl Future<Output = (Outcome, Self::Output)> + Send;
}

/// How long a held call waits for a person.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    For(Duration),
    /// As long as the charter lets a proxied call wait.
    AsProxied,
}

pub struct Called<T> {
    pub reply: Reply,
    /// What the surface gave back, if this call performed something and it answered in time.
    pub output: Option<T>,
}

/// How many calls in this process wait on each pending item.
pub type Waiters = Mutex<BTreeMap<Id, usize>>;

impl Gate {
    /// Takes a proposal to its verdict and, for an allow on a built-in surface, to its outcome.
    ///
    /// If `cancelled` completes while the call is held, its pending item is cancelled. Dropping the
    /// future after an allow leaves the outcome unknown, so doors run it as a task of its own.
    pub async fn call<S: Surface>(
        &self,
        surface: &S,
        caller: &Caller,
        proposal: Proposal,
        wait: Wait,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Called<S::Output>, GateError> {
        let mut heard = self.hear(surface, caller, proposal, None).await?;
        let patience = match wait {
            Wait::For(patience) => patience,
            Wait::AsProxied => {
                Duration::from_millis(heard.docket.rulebook.charter.settings.wait_ms)
            }
        };
        if let Some((held, item)) = heard.held().filter(|_| !patience.is_zero()) {
            match self
                .await_person(surface, caller, heard.docket.proposal, item, patience, cancelled)
                .await?
            {
                Some(again) => heard = again,
                None => {
                    return Ok(Called {
                        reply: self.decision(caller, held, Duration::ZERO).await?,
                        output: None,
                    });
                }
            }
        }
        let Hearing { docket, result, at } = heard;
        let (id, decision) = match result {
            Heard::Decided { id, decision, earlier } => {
                if decision.ruling.verdict != Verdict::Allow || decision.ruling.deadline.is_none() {
                    let mut reply = Reply::of_docket(id, &decision, &docket);
                    if let Some(earlier) = earlier {
                        reply.recall(&self.story(earlier).await?);
                    }
                    return Ok(Called { reply, output: None });
                }
                (id, decision)
            }
            Heard::Repeat(entry) => {
                let reply =
                    Reply { repeat: true, ..Reply::of_story(&self.story(entry.record.id).await?) };
                return Ok(Called { reply, output: None });
            }
            Heard::Stale | Heard::StillHeld | Heard::ItemEnded => return Err(GateError::Stopped),
        };

        let mut reply = Reply::of_docket(id, &decision, &docket);
        let Docket {
            actor, proposal: Ok(intent), rulebook, assessed: Some((assessment, _)), ..
        } = docket
        else {
            return Err(GateError::Stopped);
        };
        let limit = Duration::from_millis(
            assessment.surface.and_then(|s| s.timeout_ms).unwrap_or_default(),
        );
        let action = Released { decision: id, actor, intent, charter: rulebook.charter.clone() };
        let permit = Permit::new(action, at, self.0.shared.clock.clone());
        let (result, output) = match timeout(limit, surface.perform(permit)).await {
            Ok((result, output)) => (result, Some(output)),
            Err(_) => (Outcome::Unknown, None),
        };
        // The reply need not wait for this commit: if it is lost, the outcome is unknown.
        drop(self.submit(Lane::First, move |batch| {
            batch.append(Event::Outcome { decision: id, result }, None).map(drop)
        }));
        reply.performed(result);
        Ok(Called { reply, output })
    }

    async fn hear<S: Surface>(
        &self,
        surface: &S,
        caller: &Caller,
        mut proposal: Proposal,
        waiting_on: Option<Id>,
    ) -> Result<Hearing, GateError> {
        let shared = &self.0.shared;
        loop {
            let rulebook = shared.rulebook.read().clone();
            let drift = match &proposal {
                Ok(intent) => surface.observe(&rulebook.charter, intent).await,
                Err(_) => None,
            };
            let mut docket = Docket::prepare(
                caller.actor.clone(),
                proposal,
                rulebook,
                &shared.tagger,
                shared.clock.wall(),
            );
            docket.evidence.drift = drift;
            let heard = self.submit(Lane::Agent, move |batch| {
                Ok(Hearing { result: docket.hear(batch, waiting_on)?, docket, at: batch.elapsed })
            });
            match heard.await? {
                Hearing { result: Heard::Stale, docket, .. } => proposal = docket.proposal,
                heard => return Ok(heard),
            }
        }
    }

    /// The new decision, or `None` if there is none by the time that waiting ends.
    async fn await_person<S: Surface>(
        &self,
        surface: &S,
        caller: &Caller,
        mut proposal: Proposal,
        item: Id,
        patience: Duration,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Option<Hearing>, GateError> {
        let (until, mut cancelled) = (Instant::now() + patience, pin!(cancelled));
        let mut news = self.0.shared.news.subscribe();
        let seat = Seat::take(&self.0.waiters, item);
        loop {
            // The first round catches an answer that came before we were listening.
            let heard = self.hear(surface, caller, proposal, Some(item)).await?;
            proposal = match heard.result {
                Heard::StillHeld => heard.docket.proposal,
                Heard::ItemEnded => return Ok(None),
                _ => return Ok(Some(heard)),
            };
            tokio::select! {
                biased;
                () = &mut cancelled => {
                    if seat.is_alone() {
                        // If a person has answered in the meantime, there is nothing left to cancel.
                        let _ = self.cancel(caller, item).await;
                    }
                    return Ok(None);
                }
                () = sleep_until(until) => return Ok(None),
                _ = news.changed() => {}
            }
        }
    }
}

struct Hearing {
    docket: Docket,
    result: Heard,
    /// The machine's elapsed time at the decision.
    at: lychgate_core::Millis,
}

impl Hearing {
    /// The decision and its pending item, if it is waiting for an approval.
    fn held(&self) -> Option<(Id, Id)> {
        let Heard::Decided { id, decision, .. } = &self.result else { return None };
        decision
            .ruling
            .hold
            .filter(|_| decision.ruling.reason == Reason::NeedsApproval)
            .map(|item| (*id, item))
    }
}

/// Counts one waiting call, so that its cancellation does not end an item that a retry waits on.
struct Seat<'a>(&'a Waiters, Id);

impl<'a> Seat<'a> {
    fn take(waiters: &'a Waiters, item: Id) -> Self {
        *waiters.lock().entry(item).or_default() += 1;
        Self(waiters, item)
    }

    fn is_alone(&self) -> bool {
        self.0.lock().get(&self.1) == Some(&1)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut waiters = self.0.lock();
        if let Some(others) =
            waiters.remove(&self.1).map(|count| count - 1).filter(|others| *others > 0)
        {
            waiters.insert(self.1, others);
        }
    }
}
