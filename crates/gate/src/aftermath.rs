//! What follows a decision: a model call's bill, the end of a lasting action, word of a stop.

use std::time::Duration;

use lychgate_core::{Decision, Event, Id, Reason, Verdict};
use tokio::sync::broadcast;

use crate::docket::Docket;
use crate::queue::Lane;
use crate::{Gate, Released, Reply};

/// A delegation's expiry makes no news, so a lasting action is also looked at this often.
const RECHECK: Duration = Duration::from_secs(60);

impl Gate {
    /// Settles a model call's reservation, if a budget made one.
    pub fn record_usage(&self, decision: Id, tokens: u64) {
        drop(self.submit(Lane::Follow, move |batch| {
            let is_awaited = batch.governance().activity.awaits_usage(decision, batch.now());
            is_awaited
                .then(|| batch.append(Event::Usage { decision, tokens }, None))
                .transpose()
                .map(drop)
        }));
    }

    /// Completes when a refusal, stasis or revocation covers an action that is still going on, or
    /// when the gate can no longer tell.
    pub async fn until_blocked(&self, action: &Released) {
        let mut news = self.0.shared.news.subscribe();
        loop {
            let (actor, intent) = (action.actor.clone(), action.intent.clone());
            let reason = self.submit(Lane::First, move |batch| {
                let rulebook = batch.governance().authority.rulebook().clone();
                let in_force = batch.governance().is_in_force(actor.run, batch.now());
                let mut docket = Docket::prepare(
                    actor,
                    Ok(intent),
                    rulebook,
                    Default::default(),
                    batch.tagger,
                    batch.now(),
                );
                Ok(if in_force { docket.preview(batch).1 } else { Reason::NoAuthority })
            });
            if reason
                .await
                .map_or(true, |reason| reason.is_a_block() || reason == Reason::Unregistered)
            {
                return;
            }
            let _ = tokio::time::timeout(RECHECK, news.changed()).await;
        }
    }

    pub(crate) fn announce(&self, id: Id, decision: &Decision, docket: &Docket) {
        if decision.ruling.verdict != Verdict::Allow && self.0.stops.receiver_count() > 0 {
            let _ = self
                .0
                .stops
                .send((Reply::of_docket(id, decision, docket), decision.clone().into()));
        }
    }

    /// Hears of each proposal in this process that is not allowed.
    pub fn stops(&self) -> broadcast::Receiver<(Reply, Box<Decision>)> {
        self.0.stops.subscribe()
    }
}
