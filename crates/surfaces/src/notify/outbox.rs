//! Which message goes next, and when one that failed goes again.
//!
//! Messages go in order, each waiting for the one before. One that the receiver keeps rejecting is
//! set aside: it is still tried, but nothing waits for it. Nor does stasis wait for one that failed.

use lychgate_core::{DAY_MS, Id, Millis};
use lychgate_gate::random;
use serde::{Deserialize, Serialize};

use super::sender::{Failure, Fault};

/// Scanning stops here, and the rest waits in the ledger.
const ITEMS_MAX: usize = 1_000;
const STRIKES_MAX: u32 = 3;
/// A receiver that is busy for this many tries, about an hour, may be so for this message alone.
const BUSY_TRIES_MAX: u32 = 20;
const DELAY_MS_MAX: Millis = 5 * 60_000;
const ASIDE_DELAY_MS_MAX: Millis = DAY_MS / 4;
const REJECTED_MS_MAX: Millis = 3 * DAY_MS;

/// What a message is to be about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cue {
    pub record: Id,
    /// The record is a decision whose outcome did not come in time.
    pub is_overdue: bool,
    pub is_stasis: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    items: Vec<(Cue, Tries)>,
    given_up: u64,
    last_error: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Tries {
    count: u32,
    /// The failures that may be the message's own.
    strikes: u32,
    /// The failures in which the receiver may have seen it.
    seen: u32,
    rejected_since: Option<Millis>,
    retry_at: Millis,
}

/// What has been scanned and not delivered.
pub struct Backlog {
    pub waiting: usize,
    pub given_up: u64,
    pub retry_at: Option<Millis>,
    pub last_error: Option<String>,
}

impl Outbox {
    pub fn has_room(&self) -> bool {
        self.items.len() < ITEMS_MAX
    }

    pub fn push(&mut self, cue: Cue) {
        self.items.push((cue, Tries::default()));
    }

    pub fn keep_before(&mut self, record: Id) {
        self.items.retain(|(cue, _)| cue.record < record);
    }

    /// Ends every delay.
    pub fn hasten(&mut self) {
        self.items.iter_mut().for_each(|(_, tries)| tries.retry_at = 0);
    }

    pub fn due(&self, now: Millis) -> Option<Cue> {
        // No delay is as long as a day, so such a one means that the clock was set back.
        let is_due = |tries: &Tries| tries.retry_at <= now || tries.retry_at > now + DAY_MS;
        let first = self.items.iter().find(|(_, tries)| !tries.is_aside());
        let stasis = self.items.iter().find(|(cue, tries)| cue.is_stasis && !tries.is_aside());
        let aside = self.items.iter().filter(|(_, tries)| tries.is_aside());
        first
            .into_iter()
            .chain(stasis)
            .chain(aside)
            .find(|(_, tries)| is_due(tries))
            .map(|(cue, _)| *cue)
    }

    /// An agent writes the arguments, and could choose some that the receiver always refuses.
    pub fn may_have_arguments(&self, cue: Cue) -> bool {
        self.items.iter().all(|(other, tries)| *other != cue || tries.seen < STRIKES_MAX)
    }

    /// For a fault that is no message's.
    pub fn note(&mut self, why: String) {
        self.last_error = Some(why);
    }

    pub fn delivered(&mut self, cue: Cue) {
        self.items.retain(|(other, _)| *other != cue);
        self.last_error.take_if(|_| self.items.is_empty());
    }

    /// Whether it will be tried again.
    pub fn failed(&mut self, cue: Cue, failure: Failure, now: Millis) -> bool {
        let item = self.items.iter_mut().find(|(other, _)| *other == cue);
        let goes_again = item.is_some_and(|(_, tries)| tries.add(&failure, now));
        if !goes_again {
            self.items.retain(|(other, _)| *other != cue);
            self.given_up += 1;
        }
        self.last_error = Some(failure.why);
        goes_again
    }

    pub fn backlog(&self) -> Backlog {
        let retries = self.items.iter().map(|(_, tries)| tries.retry_at).filter(|at| *at > 0);
        Backlog {
            waiting: self.items.len(),
            given_up: self.given_up,
            retry_at: retries.min(),
            last_error: self.last_error.clone(),
        }
    }
}

impl Tries {
    fn is_aside(&self) -> bool {
        self.strikes >= STRIKES_MAX
    }

    /// Counts a failure, and says whether to go on.
    fn add(&mut self, failure: &Failure, now: Millis) -> bool {
        self.count = self.count.saturating_add(1);
        self.seen = self.seen.saturating_add((failure.fault != Fault::Unreached).into());
        let is_rejected = failure.fault == Fault::Rejected;
        if is_rejected || (failure.fault == Fault::Busy && self.count > BUSY_TRIES_MAX) {
            self.strikes = self.strikes.saturating_add(1);
        }
        let (failures, longest) = if self.is_aside() {
            (self.strikes, ASIDE_DELAY_MS_MAX)
        } else {
            (self.count, DELAY_MS_MAX)
        };
        let delay = 2_u64.saturating_pow(failures).saturating_mul(500).min(longest);
        let [chance] = random::<1>().0;
        self.retry_at = now + (delay + delay * Millis::from(chance) / 1_024).max(failure.wait_ms);
        self.rejected_since = self.rejected_since.or(Some(now)).filter(|_| is_rejected);
        !self.is_aside() || self.rejected_since.is_none_or(|since| now < since + REJECTED_MS_MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten days in which the first of two messages always fails: when the second was delivered,
    /// how often the first was tried, and what is left.
    fn ten_days_of(fault: Fault) -> (Option<Millis>, usize, Backlog) {
        let (mut outbox, mut second, mut tries) = (Outbox::default(), None, 0);
        [1, 2]
            .into_iter()
            .for_each(|record| outbox.push(Cue { record, is_overdue: false, is_stasis: false }));
        for now in (0..10 * DAY_MS).step_by(1_000) {
            match outbox.due(now) {
                Some(cue) if cue.record == 1 => {
                    tries += 1;
                    outbox.failed(cue, Failure::new(fault, "no"), now);
                }
                Some(cue) => {
                    second = Some(now);
                    outbox.delivered(cue);
                }
                None => {}
            }
        }
        (second, tries, outbox.backlog())
    }

    #[test]
    fn a_receiver_that_is_away_loses_nothing_and_keeps_its_order() {
        let (second, tries, left) = ten_days_of(Fault::Unreached);
        assert_eq!((second, left.waiting, left.given_up), (None, 2, 0));
        assert!((2_000..3_000).contains(&tries), "{tries}");
    }

    #[test]
    fn stasis_passes_a_message_that_has_failed_and_no_other() {
        let [hold, stasis] =
            [1, 2].map(|record| Cue { record, is_overdue: false, is_stasis: record == 2 });
        let mut outbox = Outbox::default();
        [hold, stasis].into_iter().for_each(|cue| outbox.push(cue));
        assert_eq!(outbox.due(1), Some(hold));
        outbox.failed(hold, Failure::new(Fault::Busy, "no"), 1);
        assert_eq!(outbox.due(1), Some(stasis));
    }

    #[test]
    fn a_rejected_message_is_passed_in_seconds_and_given_up_in_days() {
        let (second, tries, left) = ten_days_of(Fault::Rejected);
        assert!(second.unwrap() < 10_000 && (20..30).contains(&tries), "{second:?} {tries}");
        assert_eq!((left.waiting, left.given_up), (0, 1));
    }

    #[test]
    fn a_message_that_always_finds_it_busy_is_passed_in_time_and_kept() {
        let (second, _, left) = ten_days_of(Fault::Busy);
        assert!((DAY_MS / 24..DAY_MS / 12).contains(&second.unwrap()), "{second:?}");
        assert_eq!((left.waiting, left.given_up), (1, 0));
    }
}
