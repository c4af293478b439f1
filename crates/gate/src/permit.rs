//! Permission, as a value that must be held.

use std::sync::Arc;

use lychgate_core::{Actor, Charter, Id, Intent, Millis};

use crate::Clock;

/// How long after its decision a permit can be redeemed.
const LIFE_MS: Millis = 5_000;

/// An action that was allowed and whose record is durable.
///
/// It has private fields and one constructor, and cannot be cloned, defaulted or deserialised. It
/// owns the canonical action, so what runs is what was judged, once.
#[must_use]
pub struct Permit {
    action: Released,
    clock: Arc<dyn Clock>,
    expires: Millis,
}

/// The action inside a redeemed permit. Like the permit, only the gate can make one.
#[non_exhaustive]
pub struct Released {
    pub decision: Id,
    pub actor: Arc<Actor>,
    pub intent: Intent,
    /// The charter that it was judged under, which says where its target is.
    pub charter: Arc<Charter>,
}

impl Permit {
    /// INVARIANT: called only by the pipeline, with an allow whose batch has been committed.
    pub(crate) fn new(action: Released, decided: Millis, clock: Arc<dyn Clock>) -> Self {
        Self { action, clock, expires: decided + LIFE_MS }
    }

    /// What it is for, so that a surface can get ready before it redeems.
    pub fn action(&self) -> &Released {
        &self.action
    }

    /// Call this just before the effect. `None` if it has expired, say over a laptop's sleep.
    pub fn redeem(self) -> Option<Released> {
        (self.clock.elapsed().1 < self.expires).then_some(self.action)
    }
}
