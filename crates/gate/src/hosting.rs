//! What the gate checks for agents on other machines, and for the hosts that start them.

use std::time::Duration;

use lychgate_core::{Event, Id, Scope};

use crate::{Caller, Gate, GateError};

/// An expiry makes no news, so a lasting connection is also looked at this often.
const RECHECK: Duration = Duration::from_secs(60);

impl Gate {
    /// What an application's runs can reach. Fails if its delegation is no longer in force.
    pub async fn reach_of_application(&self, delegation: Id) -> Result<Scope, GateError> {
        let scope = self.read(move |governance, now| {
            Some(governance.authority.delegation_in_force(delegation, now)?.terms.scope.clone())
        });
        scope.await?.ok_or(GateError::BadToken)
    }

    /// Whether that delegation itself opened the run, which may have ended long ago.
    pub async fn is_opener(&self, delegation: Id, run: Id) -> Result<bool, GateError> {
        let event = self.look_up(move |archive| archive.entry(run)).await?.record.event;
        Ok(matches!(event, Event::Run(terms) if terms.under == delegation && !terms.sub_agent))
    }

    /// Completes when the caller's token is no longer in force, or the gate has stopped.
    pub async fn until_ended(&self, caller: &Caller) {
        let mut news = self.0.shared.news.subscribe();
        // Any other fault passes, and while it lasts nothing is allowed.
        while !matches!(self.reach(caller).await, Err(GateError::BadToken | GateError::Stopped)) {
            let _ = tokio::time::timeout(RECHECK, news.changed()).await;
        }
    }
}
