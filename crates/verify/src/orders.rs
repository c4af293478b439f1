//! Checking each claim against the order that it names.

use std::collections::HashMap;

use lychgate_core::{
    Claim, Decision, Fate, Governance, Id, Lease, Link, Millis, Payload, Withheld, claim,
    possible_lease,
};

/// The orders that the export says are followed up, until they are. No other takes memory.
#[derive(Default)]
pub struct OrderBook(HashMap<Id, (Link, Decision, Option<Payload>)>);

impl OrderBook {
    pub fn note(&mut self, at: Link, decision: &Decision, payload: Option<&Payload>) {
        self.0.insert(at.id, (at, decision.clone(), payload.cloned()));
    }

    pub fn close(&mut self, order: Id) {
        self.0.remove(&order);
    }

    /// Gives whether its fate was recomputed, which takes the order's payload; or `None` if it is wrong.
    pub fn check(
        &mut self,
        governance: &Governance,
        recorded: &Claim,
        time: Millis,
    ) -> Option<bool> {
        let (link, decision, payload) = self.0.get(&recorded.order.id)?;
        let lease = if let Fate::Leased(lease) = recorded.fate { Some(lease) } else { None };
        let mut again = claim(
            governance,
            *link,
            decision,
            payload.as_ref(),
            lease.map_or(0, |lease| lease.worker),
            time,
        )?;
        let is_unread =
            again.fate == Fate::Withheld(Withheld::Erased) && recorded.fate != Fate::Lost;
        if is_unread {
            let possible = |told: Lease| possible_lease(governance, decision, told.worker, time);
            again.fate =
                lease.map_or(Some(recorded.fate), |told| possible(told).map(Fate::Leased))?;
        }
        if lease.is_none_or(|lease| lease.again_until.is_none()) {
            self.close(recorded.order.id);
        }
        (again == *recorded).then_some(!is_unread)
    }
}
