//! One recorded decision: decided again if the record allows that, and otherwise left standing.

use lychgate_core::{
    Answer, Assessment, Case, Cause, Charge, Decision, Digest, Event, Id, Kind, Labels, Millis,
    Payload, Reason, Record, SpeechTarget, Tags, Verdict, decide,
};

use super::{Prepared, Shadow, damaged};
use crate::fail::Result;
use crate::replay::history::Step;
use crate::replay::items::{Unopened, align};
use crate::replay::lens::tags_of;
use crate::replay::{Change, Finding, Gap};

/// A recorded decision, with what the new charter makes of its call.
struct Call {
    id: Id,
    time: Millis,
    was: Decision,
    payload: Option<Payload>,
    assessment: Option<Assessment>,
    tags: Option<Tags>,
    gap: Option<Gap>,
}

impl Shadow {
    pub(super) fn decide_again(&mut self, step: Step, prepared: Prepared) -> Result<Finding> {
        let Step { record, hash, payload, is_followed } = step;
        let Record { id, time: stamp, governance, event: Event::Decision(was), .. } = record else {
            return Err(damaged(record.id, &"it is not a decision"));
        };
        let (Prepared { assessment, gap }, time) = (prepared, stamp.ms);
        let mut call = Call { id, time, was: *was, payload, assessment, tags: None, gap };
        self.bring_up_to_date(&mut call);
        let was_allowed = call.was.ruling.verdict == Verdict::Allow;
        let was_order = call.was.ruling.order.is_some();
        let (finding, folded) = self.hear(call);

        let allowed = folded.as_ref().filter(|now| now.ruling.verdict == Verdict::Allow);
        match allowed {
            None if was_allowed => self.stop(id),
            Some(now) if was_order && is_followed => {
                self.orders.insert(id, now.tags.as_ref().and_then(|tags| tags.action));
            }
            _ => {}
        }
        match folded {
            None => self.governance.activity.size = id + 1,
            Some(now) => {
                let event = Event::Decision(Box::new(now));
                let record = Record { id, time: stamp, governance, payload: None, event };
                self.governance.apply(&record, hash).map_err(|cause| damaged(id, &cause))?;
            }
        }
        Ok(finding)
    }

    /// INVARIANT: policy has seen the labels that the run would have had.
    fn bring_up_to_date(&mut self, call: &mut Call) {
        call.tag();
        if let Some(mut carried) = self.carried.take() {
            let charges = self.charges(call).unwrap_or_default();
            carried.take_from(&call.was, charges, &mut self.governance);
            self.carried = Some(carried);
        }
        let labels = &self.governance.trail(call.was.run).labels;
        if *labels != call.was.labels {
            self.relabelled.insert(call.was.run);
        }
        if let Some(payload) = call.payload.as_mut().filter(|p| p.observed.labels != *labels) {
            payload.observed.labels.clone_from(labels);
            call.assessment = self.lens.assess(payload, call.time);
            call.tag();
        }
    }

    /// The finding, and the decision to fold in place of the recorded one, if any.
    fn hear(&mut self, call: Call) -> (Finding, Option<Decision>) {
        let (id, time, was) = (call.id, call.time, &call.was);
        let is_repeat = self.items.is_repeat(call.payload.as_ref(), time);
        let item = if is_repeat { Some(Unopened::Allowed) } else { self.items.taken_up(id, was) };
        let is_moot = item == Some(Unopened::Allowed)
            || (item == Some(Unopened::Stopped) && !was.is_agents_own());
        if is_moot {
            self.items.note(id, &was.ruling, item, time);
            // The action has been charged already, but its outcome is recorded for this decision.
            let is_done = item == Some(Unopened::Allowed) && was.ruling.verdict == Verdict::Allow;
            return (Finding::Moot, is_done.then(|| self.standing(&call, Vec::new())));
        }
        let mut now = match self.rule(&call, item) {
            Ok(now) => now,
            Err(gap) => {
                self.items.note(id, &was.ruling, Some(Unopened::Unknown), time);
                let is_allowed = was.ruling.verdict == Verdict::Allow;
                let charges = if is_allowed { self.debits(&call) } else { Vec::new() };
                return (Finding::NotReplayable(gap), Some(self.standing(&call, charges)));
            }
        };
        let fate = match (now.ruling.verdict, now.ruling.reason) {
            (Verdict::Hold, Reason::NeedsApproval) => None,
            (Verdict::Hold | Verdict::Deny, _) => Some(Unopened::Stopped),
            (Verdict::Allow, _) => Some(Unopened::Allowed),
        };
        self.items.note(id, &was.ruling, fate, time);
        let is_same =
            (now.ruling.verdict, now.ruling.reason) == (was.ruling.verdict, was.ruling.reason);
        let shown = (!is_same).then(|| now.clone());
        let recorded = (&was.ruling, call.recorded_rules());
        align(&mut now, call.rules(), recorded, &self.governance, (id, time));
        if now.ruling.verdict == Verdict::Allow && was.ruling.verdict != Verdict::Allow {
            // It was never performed, so the lack of an outcome does not make that unknown.
            now.ruling.deadline = None;
            self.items.bind(call.payload.as_ref(), time);
            if was.evidence.is_blind {
                *self.unread.entry(was.run).or_default() += 1;
            }
        }
        if self.carried.is_some() && was.kind == Some(Kind::Memory) && is_same {
            // The note may have been written, and labelled, before the replay began.
            now.ruling.attaches.extend(was.ruling.attaches.iter().cloned());
        }
        let Call { was, payload, assessment, .. } = call;
        let finding = shown.zip(payload).map_or(Finding::Same, |(now, payload)| {
            Finding::Changed(Box::new(Change { time, was, now, payload, assessment }))
        });
        (finding, Some(now))
    }

    fn rule(&mut self, call: &Call, item: Option<Unopened>) -> std::result::Result<Decision, Gap> {
        let (was, payload) = (&call.was, call.payload.as_ref().ok_or(Gap::Payload)?);
        if item == Some(Unopened::Unknown) {
            return Err(Gap::Earlier);
        }
        let mut evidence = was.evidence;
        evidence.state = evidence.state.filter(|reading| !self.is_stopped(reading.decision));
        let action = payload.proposal.as_ref().ok().zip(call.assessment.as_ref());
        let action = action.zip(call.tags.as_ref()).map(|((a, b), tags)| (a, b, tags));
        // No order is handed out, so any digest will do.
        let case = Case { actor: &payload.actor, action, evidence, order: Some(Digest::ZERO) };
        let now = decide(&self.governance, &case, call.id, call.time);
        let would_be_read =
            was.ruling.reason == Reason::StateUnavailable && self.take_read(was.run);
        let gap = match now.ruling.reason {
            Reason::Malformed | Reason::Stasis | Reason::NoAuthority | Reason::Unregistered => None,
            _ if call.gap == Some(Gap::Form) => call.gap,
            Reason::InvalidArgs | Reason::BearerUnknown | Reason::Refused => None,
            Reason::StateUnavailable => {
                (would_be_read || call.gap == Some(Gap::State)).then_some(Gap::State)
            }
            _ => call.gap.or_else(|| self.gap_past_policy(call, payload, &now)),
        };
        gap.map_or(Ok(now), Err)
    }

    /// What is missing for a verdict that policy had a say in.
    fn gap_past_policy(&self, call: &Call, payload: &Payload, now: &Decision) -> Option<Gap> {
        let (was, start) = (&call.was, self.items.start);
        let mut sources = payload.observed.origins.iter().filter_map(|traced| traced.decision);
        if sources.any(|id| self.is_stopped(id)) {
            return Some(Gap::Origins);
        }
        let is_unaccepted = |rules: Option<&Answer>| {
            rules.is_some_and(|r| r.deny.iter().any(|why| why.ends_with(SpeechTarget::UNACCEPTED)))
        };
        if is_unaccepted(call.rules()) && !is_unaccepted(call.recorded_rules()) {
            let judge = payload.proposal.as_ref().ok().and_then(|said| said.args().get("judge"));
            if judge.is_some_and(serde_json::Value::is_null) {
                return Some(Gap::Judge);
            }
        }
        let is_in_doubt = |charge: &Charge| {
            self.doubts.covers(charge, was)
                || self.carried.as_ref().is_some_and(|c| c.lacks(charge, &self.lens.then, start))
        };
        if now.ruling.charges.iter().any(is_in_doubt) {
            return Some(Gap::Budget);
        }
        // An open action keeps its recorded tag only if its payload is gone.
        let action = was.tags.as_ref().and_then(|tags| tags.action);
        let is_unread = |cause: &Cause| {
            let Cause::Unknown(id) = cause else { return false };
            let open = self.governance.activity.open.get(id);
            *id < start || open.is_some_and(|open| Some(open.action) == action)
        };
        let rests_on_earlier = match now.ruling.reason {
            Reason::NeedsApproval => self.items.lacks_approvals_of(&was.ruling),
            Reason::StateConflict => {
                let judged = call.assessment.as_ref().and_then(|a| a.judgement.as_ref().ok());
                judged.is_some_and(|judged| !judged.deeds.is_empty())
                    && self.governance.activity.root_of(was.run) < start
            }
            _ => now.ruling.verdict == Verdict::Allow && was.ruling.causes.iter().any(is_unread),
        };
        rests_on_earlier.then_some(Gap::Earlier)
    }

    /// The recorded verdict, with what the new charter would charge and attach for it.
    fn standing(&self, call: &Call, mut charges: Vec<Charge>) -> Decision {
        let (mut now, governance) = (call.was.clone(), &self.governance);
        charges.iter_mut().for_each(|c| c.spent = governance.activity.total_before(c));
        (now.ruling.charges, now.ruling.hold) = (charges, None);
        now.labels.clone_from(&governance.trail(now.run).labels);
        now.tags = call.tags.clone().or(now.tags);
        if now.kind != Some(Kind::Memory) {
            now.ruling.attaches = Labels::new();
        }
        if now.ruling.verdict == Verdict::Allow && !now.evidence.is_blind {
            let surface = governance.authority.charter.operation(&now.target, &now.operation);
            now.ruling.attaches.extend(surface.iter().flat_map(|(_, terms)| terms.labels.clone()));
        }
        now
    }

    /// What an allow that stands draws on the new budgets.
    fn debits(&mut self, call: &Call) -> Vec<Charge> {
        self.charges(call).unwrap_or_else(|| {
            self.doubts.charge_unread(&call.was, &self.lens.rulebook, &self.governance, call.time)
        })
    }

    /// `None` if its amounts cannot be read.
    fn charges(&self, call: &Call) -> Option<Vec<Charge>> {
        let Assessment { surface, judgement, .. } = call.assessment.as_ref()?;
        let root = self.governance.activity.root_of(call.was.run);
        let (judged, tags) = (judgement.as_ref().ok()?, call.tags.as_ref()?);
        Some(surface.as_ref()?.charges(judged, tags, root, call.time).map(|(_, c)| c).collect())
    }

    fn take_read(&mut self, run: Id) -> bool {
        let Some(count) = self.unread.remove(&run) else { return false };
        self.unread.extend((count > 1).then(|| (run, count - 1)));
        true
    }
}

impl Call {
    /// A note keeps its recorded tags, so that one whose payload is gone still passes on labels.
    fn tag(&mut self) {
        self.tags = self.assessment.as_ref().map(tags_of);
        if let Some((tags, recorded)) = self.tags.as_mut().zip(self.was.tags.as_ref())
            && tags.notes.len() == recorded.notes.len()
        {
            tags.notes.clone_from(&recorded.notes);
        }
    }

    fn rules(&self) -> Option<&Answer> {
        self.assessment.as_ref()?.rules()
    }

    fn recorded_rules(&self) -> Option<&Answer> {
        self.payload.as_ref()?.rules.as_ref()
    }
}
