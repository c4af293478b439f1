//! A held call waiting for a person.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use lychgate_core::Id;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::docket::{Docket, Heard};
use crate::pipeline::Hearing;
use crate::{Abandoned, Caller, Gate, GateError, Surface};

/// How many calls in this process wait on each pending item.
pub type Waiters = Mutex<BTreeMap<Id, usize>>;

impl Gate {
    /// The new decision, or `None` if there is none by the time that waiting ends.
    pub(crate) async fn await_person<S: Surface>(
        &self,
        surface: &S,
        caller: &Caller,
        mut docket: Box<Docket>,
        item: Id,
        patience: Duration,
        abandoned: impl Future<Output = Abandoned>,
    ) -> Result<Option<Hearing>, GateError> {
        let (until, mut abandoned) = (Instant::now() + patience, pin!(abandoned));
        let mut news = self.0.shared.news.subscribe();
        let seat = Seat::take(&self.0.waiters, item);
        loop {
            // The first round catches an answer that came before we were listening.
            let held_on = docket.known_state();
            let heard = self.hear(surface, caller, docket.proposal, Some(item), held_on).await?;
            docket = match heard.result {
                Heard::StillHeld if self.is_leaving() => return Ok(None),
                Heard::StillHeld => heard.docket,
                Heard::ItemEnded => return Ok(None),
                _ => return Ok(Some(heard)),
            };
            tokio::select! {
                biased;
                how = &mut abandoned => {
                    if how == Abandoned::Cancelled && seat.is_alone() {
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
