//! Held actions that go ahead with no caller waiting, but need a permit or fresh state to do so.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::{Event, Governance, Hold, Id, Intent, Kind, Outcome, Reason, Verdict};
use tokio::task::JoinSet;

use crate::acts::reopen;
use crate::docket::Heard;
use crate::pipeline::Hearing;
use crate::queue::Lane;
use crate::{Called, Caller, Gate, GateError, Surface};

const RETRY_MIN: Duration = Duration::from_secs(1);
const RETRY_MAX: Duration = Duration::from_secs(300);

impl Gate {
    /// The verdict that an action would get now, with its reason and rules. It is not recorded and
    /// releases nothing: it only tells a surface how best to divide its work into proposals.
    pub async fn foresee(
        &self,
        caller: &Caller,
        intent: Intent,
    ) -> Result<(Verdict, Reason, Vec<String>), GateError> {
        let rulebook = self.0.shared.rulebook.read().clone();
        let mut docket = self.docket(caller, Ok(intent), rulebook);
        self.submit(Lane::Agent, move |batch| {
            let (verdict, reason) = docket.preview(batch);
            let rules = docket.assessed.as_ref().and_then(|(assessment, _)| assessment.rules());
            let rules =
                rules.map(|rules| if verdict == Verdict::Deny { &rules.deny } else { &rules.ask });
            Ok((verdict, reason, rules.cloned().unwrap_or_default()))
        })
        .await
    }

    /// Decides a held action again, and performs it, if its approvals now cover it.
    pub async fn resume<S: Surface>(
        &self,
        surface: &S,
        item: Id,
    ) -> Result<Option<Called<S::Output>>, GateError> {
        let heard = self.submit(Lane::First, move |batch| {
            let Some(hold) = batch.governance().activity.holds.get(item, batch.now()) else {
                return Ok(None);
            };
            let (is_detached, is_answered) = (hold.detached, !hold.approvals.is_empty());
            let has_grants = !batch.governance().activity.holds.grants.is_empty();
            if !is_detached || !(is_answered || has_grants) {
                return Ok(None);
            }
            let mut docket = Box::new(reopen(batch, item)?);
            docket.evidence.resumed = true;
            let reason = docket.preview(batch).1;
            Ok((reason == Reason::Approved || (is_answered && reason != Reason::NeedsApproval))
                .then_some(docket))
        });
        let Some(docket) = heard.await? else { return Ok(None) };
        let caller =
            Caller { serves: Some(item), ..Caller::new(docket.actor.clone(), docket.actor.run) };
        match self.try_docket(&caller, docket, Some(item)).await? {
            heard @ Hearing { result: Heard::Decided { .. }, .. } => {
                self.conclude(surface, &caller, heard).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Resumes each adapter's action that has an approval and waits for its state to be read again.
    pub async fn resume_orders<S: Surface + Send + 'static>(&self, surface: Arc<S>) -> Infallible {
        let (mut news, mut resuming) = (self.0.shared.news.subscribe(), JoinSet::new());
        let mut busy = BTreeSet::new();
        loop {
            let answered = self.read(|Governance { authority, activity, .. }, now| {
                let granted =
                    BTreeSet::from_iter(activity.holds.grants.values().map(|grant| &grant.target));
                let is_due = |hold: &Hold| {
                    let is_order = authority
                        .charter
                        .targets
                        .get(&hold.target)
                        .is_some_and(|target| target.endpoint.kind() == Kind::Adapter);
                    hold.state.is_some()
                        && is_order
                        && (!hold.approvals.is_empty() || granted.contains(&hold.target))
                };
                Vec::from_iter(
                    activity.holds.pending(now).filter(|(_, hold)| is_due(hold)).map(|(id, _)| id),
                )
            });
            for item in answered.await.unwrap_or_default() {
                let (gate, surface) = (self.clone(), surface.clone());
                if busy.insert(item) {
                    resuming.spawn(async move { gate.resume_patiently(&*surface, item).await });
                }
            }
            // News that comes while an item is busy may be its next approval.
            let _ = tokio::time::timeout(
                if busy.is_empty() { RETRY_MAX } else { RETRY_MIN },
                news.changed(),
            )
            .await;
            while let Some(Ok(item)) = resuming.try_join_next() {
                busy.remove(&item);
            }
        }
    }

    async fn resume_patiently<S: Surface>(&self, surface: &S, item: Id) -> Id {
        let mut pause = RETRY_MIN;
        while let Ok(Some(Reason::StateUnavailable)) =
            self.resume(surface, item).await.map(|called| called.map(|called| called.reply.reason))
        {
            tokio::time::sleep(pause).await;
            pause = RETRY_MAX.min(pause * 2);
        }
        item
    }

    /// Ends a pending item of `target`, if it is still open, so that an approval would run nothing.
    pub async fn end_item(&self, item: Id, target: &'static str) -> Result<(), GateError> {
        self.submit(Lane::First, move |batch| {
            let hold = batch.governance().activity.holds.get(item, batch.now());
            if hold.is_some_and(|hold| hold.target == target) {
                batch.append(Event::Cancelled { hold: item }, None)?;
            }
            Ok(())
        })
        .await
    }

    /// Records the outcome of an action whose gate was killed, if it is still not known.
    pub async fn report(&self, decision: Id, result: Outcome) -> Result<(), GateError> {
        self.submit(Lane::First, move |batch| {
            if batch.governance().activity.open.contains_key(&decision) {
                batch.append(Event::Outcome { decision, result, lease: None }, None)?;
            }
            Ok(())
        })
        .await
    }
}
