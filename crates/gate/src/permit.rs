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
///
/// A surface can redeem one that it is given:
///
/// ```
/// fn perform(permit: lychgate_gate::Permit) -> Option<u64> { Some(permit.redeem()?.decision) }
/// ```
///
/// but not twice, and it cannot copy, make or forge one, or the action inside:
///
/// ```compile_fail,E0382
/// fn perform(permit: lychgate_gate::Permit) { permit.redeem(); permit.redeem(); }
/// ```
/// ```compile_fail,E0599
/// fn perform(permit: lychgate_gate::Permit) { permit.clone(); }
/// ```
/// ```compile_fail,E0624
/// let make = lychgate_gate::Permit::new;
/// ```
/// ```compile_fail,E0451
/// fn extend(permit: lychgate_gate::Permit) { lychgate_gate::Permit { expires: 0, ..permit }; }
/// ```
/// ```compile_fail,E0277
/// let permit: lychgate_gate::Permit = Default::default();
/// ```
/// ```compile_fail,E0277
/// let permit = serde_json::from_str::<lychgate_gate::Permit>("{}");
/// ```
/// ```compile_fail,E0639
/// fn forge(action: lychgate_gate::Released) { lychgate_gate::Released { decision: 0, ..action }; }
/// ```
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
