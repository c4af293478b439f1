//! For a surface that the gate performs with no caller waiting, such as staged files.

use lychgate_core::{Event, Id, Intent, Outcome, Reason, Verdict};

use crate::acts::reopen;
use crate::docket::{Docket, Heard};
use crate::pipeline::Hearing;
use crate::queue::Lane;
use crate::{Called, Caller, Gate, GateError, Surface};

impl Gate {
    /// The verdict that an action would get now, with its reason and rules. It is not recorded and
    /// releases nothing: it only tells a surface how best to divide its work into proposals.
    pub async fn foresee(
        &self,
        caller: &Caller,
        intent: Intent,
    ) -> Result<(Verdict, Reason, Vec<String>), GateError> {
        let shared = &self.0.shared;
        let rulebook = shared.rulebook.read().clone();
        let docket = Docket::prepare(
            caller.actor.clone(),
            Ok(intent),
            rulebook,
            &shared.tagger,
            shared.clock.wall(),
        );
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
            if !is_answered && docket.preview(batch).1 != Reason::Approved {
                return Ok(None);
            }
            let result = docket.hear(batch, Some(item))?;
            Ok(matches!(result, Heard::Decided { .. }).then(|| Hearing {
                result,
                docket,
                at: batch.elapsed,
            }))
        });
        match heard.await? {
            Some(heard) => self.conclude(surface, heard).await.map(Some),
            None => Ok(None),
        }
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
                batch.append(Event::Outcome { decision, result }, None)?;
            }
            Ok(())
        })
        .await
    }
}
