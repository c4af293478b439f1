//! Whether an allowed action that is still under way may go on.

use std::sync::Arc;

use lychgate_core::{Actor, Charter, Intent};
use lychgate_gate::Gate;
use serde_json::{Value, json};

pub struct Standing {
    pub gate: Gate,
    pub charter: Arc<Charter>,
    pub actor: Arc<Actor>,
    pub intent: Intent,
}

impl Standing {
    /// What policy is told of a call that a server's question may be about.
    pub fn summary(&self) -> Value {
        let (operation, args) = (self.intent.operation(), self.intent.args());
        let terms = self.charter.operation(self.intent.target(), operation).map(|(_, terms)| terms);
        let steers = terms.is_none_or(|terms| !terms.steering.is_empty());
        json!({ "operation": operation, "harm": terms.map(|terms| terms.harm_of(args)), "steers": steers })
    }

    /// A stop, revocation, refusal or new charter ends it. So does clearing the labels that it
    /// attached, since more of its result would come without them.
    pub async fn holds(self: &Arc<Self>) -> bool {
        let this = self.clone();
        let look = self.gate.read(move |governance, now| {
            let Self { charter, actor, intent, .. } = &*this;
            let (authority, target) = (&governance.authority, intent.target());
            let Some(surface) = authority.rulebook().surface(intent) else { return false };
            let bearers = surface.bearers(actor, intent.args());
            authority.charter.targets.get(target) == charter.targets.get(target)
                && authority.stasis_over(target).is_none()
                && governance.reach(actor.run, now).is_some()
                && surface.labels.is_subset(&governance.trail(actor.run).labels)
                && authority.refusals.covering(&bearers, actor, intent, now).is_none()
        });
        look.await.unwrap_or(false)
    }
}
