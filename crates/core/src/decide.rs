//! The decision. The rows are those of the table in `docs/decisions.md`; the first that applies wins.

use crate::{
    Actor, Assessment, Cause, Charge, Decision, Digest, Evidence, Governance, Harm, Id, Intent,
    Judgement, Labels, Millis, Over, Provider, Reading, Reason, Ruling, Surface, Tags, Verdict,
};

/// The time that a permit may wait, and an outcome may take to be recorded, beyond the time limit.
const DEADLINE_SLACK_MS: Millis = 10_000;

/// Everything about one proposal that its verdict depends on.
pub struct Case<'a> {
    pub actor: &'a Actor,
    /// `None` if the airlock found no single canonical form.
    pub action: Option<(&'a Intent, &'a Assessment, &'a Tags)>,
    pub evidence: Evidence,
    /// For an adapter: the digest of its [`crate::order_text`].
    pub order: Option<Digest>,
}

/// The decision that belongs at position `id` of the ledger, at `time`.
pub fn decide(governance: &Governance, case: &Case<'_>, id: Id, time: Millis) -> Decision {
    let Case { actor, action, evidence, order } = *case;
    let ruling = match action {
        None => deny(Reason::Malformed), // 1
        Some((intent, assessment, tags)) => {
            Hearing { governance, actor, intent, tags, evidence, order, id, time }.rule(assessment)
        }
    };
    let surface = action.and_then(|(_, assessment, _)| assessment.surface.as_ref());
    Decision {
        run: actor.run,
        agent: actor.agent.clone(),
        target: action.map_or("", |(intent, ..)| intent.target()).into(),
        operation: action.map_or("", |(intent, ..)| intent.operation()).into(),
        kind: surface.map(|surface| surface.kind),
        harm: surface.map(|surface| surface.harm),
        evidence,
        labels: governance.trail(actor.run).labels.clone(),
        tags: action.map(|(.., tags)| tags.clone()),
        ruling,
    }
}

/// The verdict that a held action would get now, were its run still open and its state fresh. It is never recorded.
pub fn preview(governance: &Governance, case: &Case<'_>, time: Millis) -> (Verdict, Reason) {
    let Case { actor, action: Some((intent, assessment, tags)), mut evidence, order } = *case
    else {
        return (Verdict::Deny, Reason::Malformed);
    };
    evidence.state = evidence.state.map(|reading| Reading { at: time, ..reading });
    let hearing = Hearing { governance, actor, intent, tags, evidence, order, id: Id::MAX, time };
    let ruling = hearing.first_row_that_applies(assessment, true);
    (ruling.verdict, ruling.reason)
}

pub(crate) struct Hearing<'a> {
    pub governance: &'a Governance,
    pub actor: &'a Actor,
    pub intent: &'a Intent,
    pub tags: &'a Tags,
    evidence: Evidence,
    order: Option<Digest>,
    id: Id,
    pub time: Millis,
}

impl Hearing<'_> {
    fn rule(&self, assessment: &Assessment) -> Ruling {
        let held = self.governance.activity.holds.waiting(&self.tags.request, self.time);
        let resumed = self.evidence.resumed
            && held.is_some_and(|(_, hold)| hold.detached && hold.run == self.actor.run);
        let served = self
            .evidence
            .serves
            .and_then(|item| self.governance.activity.holds.get(item, self.time));
        let reads = assessment.surface.as_ref().is_some_and(|surface| surface.harm == Harm::None);
        let serves =
            reads && served.is_some_and(|hold| hold.detached && hold.run == self.actor.run);
        let mut ruling = self.first_row_that_applies(assessment, resumed || serves);
        // A provider that is down for a moment does not use up an approval.
        let resumed = resumed && ruling.reason != Reason::StateUnavailable;
        // An allow ends the pending item whatever allowed it, or a later approval would repeat it.
        let settles = ruling.verdict == Verdict::Allow || resumed || ruling.hold.is_some();
        // So does a denial on other state, or the item could go ahead after the agent was told no.
        let has_moved = held.is_some_and(|(_, hold)| hold.state != self.tags.state);
        let settles =
            settles || (has_moved && self.tags.state.is_some() && ruling.verdict == Verdict::Deny);
        ruling.ends = held.map(|(id, _)| id).filter(|id| settles && ruling.hold != Some(*id));
        ruling
    }

    fn first_row_that_applies(&self, assessment: &Assessment, resumed: bool) -> Ruling {
        let Self { governance, actor, intent, time, .. } = *self;
        if let Some(stasis) = governance.authority.stasis_over(intent.target()) {
            return Ruling { blocked_by: Some(stasis), ..deny(Reason::Stasis) }; // 2
        }
        let Some(root_run) = governance.authorises(actor, intent, time, resumed) else {
            return deny(Reason::NoAuthority); // 3
        };
        let (Some(surface), None) = (&assessment.surface, self.evidence.drift) else {
            return deny(Reason::Unregistered); // 4
        };
        let Ok(judgement) = &assessment.judgement else {
            return deny(Reason::InvalidArgs); // 5
        };
        if judgement.bearers.is_empty() {
            return Ruling::new(Verdict::Hold, Reason::BearerUnknown); // 6
        }
        let refusals = &governance.authority.refusals;
        if let Some(refusal) = refusals.covering(&judgement.bearers, actor, intent, time) {
            let refused = Ruling::new(Verdict::Hold, Reason::Refused);
            return Ruling { blocked_by: Some(refusal), ..refused }; // 7
        }
        let is_fresh = |provider: &Provider| {
            let reading = judgement.state.and(self.evidence.state);
            reading.is_some_and(|Reading { at, .. }| {
                (at..=at.saturating_add(provider.max_age_ms)).contains(&time)
            })
        };
        if !surface.provider.as_ref().is_none_or(is_fresh) {
            return deny(Reason::StateUnavailable); // 8
        }
        let Ok(answer) = &judgement.answer else {
            return deny(Reason::PolicyError); // 9
        };
        if !answer.deny.is_empty() {
            return deny(Reason::Policy); // 10
        }
        let must_expect = surface.provider.as_ref().is_some_and(|provider| provider.require_expect);
        let is_unexpected =
            (must_expect || intent.expect().is_some()) && intent.expect() != judgement.state;
        let is_undone =
            judgement.deeds.iter().any(|deed| !governance.activity.deeds.is_done(root_run, deed));
        if is_unexpected || is_undone || !answer.conflict.is_empty() {
            return deny(Reason::StateConflict); // 11
        }
        if answer.allow.is_empty() && answer.ask.is_empty() {
            return deny(Reason::NoRule); // 12
        }
        let (charges, passed) = self.charge(surface, judgement, root_run);
        if passed.iter().any(|(over, _)| *over == Over::Deny) {
            return Ruling { charges, ..deny(Reason::OverBudget) }; // 13
        }
        let causes = self.causes(surface, passed);
        let holds = &governance.activity.holds;
        let Some(approvals) = holds.cover(self, surface, &judgement.bearers, &causes) else {
            let hold = holds.place(self.id, root_run, self.tags, &causes, time);
            let held = Ruling::new(Verdict::Hold, Reason::NeedsApproval);
            let life = governance.authority.charter.settings.hold_ms;
            let expires_at = (hold == Some(self.id)).then(|| time.saturating_add(life));
            return Ruling { causes, charges, hold, expires_at, ..held }; // 14
        };
        let reason = if causes.is_empty() { Reason::Policy } else { Reason::Approved };
        let deadline =
            surface.timeout_ms.map(|ms| time.saturating_add(ms).saturating_add(DEADLINE_SLACK_MS));
        let expires_at = surface.order_ms.map(|ms| time.saturating_add(ms));
        let (order, allowed) = (expires_at.and(self.order), Ruling::new(Verdict::Allow, reason));
        let attaches = self.attaches(surface);
        Ruling { causes, charges, approvals, deadline, order, expires_at, attaches, ..allowed } // 15
    }

    fn attaches(&self, surface: &Surface) -> Labels {
        let (governance, reads) =
            (self.governance, matches!(self.intent.operation(), "read" | "list"));
        let of_note = governance.activity.trails.of_note(&self.tags.notes).filter(|_| reads);
        let shown = surface.labels.iter().chain(of_note).filter(|_| !self.evidence.is_blind);
        shown
            .filter(|label| !governance.trail(self.actor.run).labels.contains(*label))
            .cloned()
            .collect()
    }

    /// What the action would draw, and the meters of the budgets that it would pass.
    fn charge(
        &self,
        surface: &Surface,
        judged: &Judgement,
        run: Id,
    ) -> (Vec<Charge>, Vec<(Over, String)>) {
        let (mut charges, mut passed) = (Vec::<Charge>::new(), Vec::new());
        for (budget, mut charge) in surface.charges(judged, self.tags, run, self.time) {
            charge.spent = self.governance.activity.meters.spent(&charge);
            if charge.spent.plus(charge.amount) > budget.max {
                passed.push((budget.over, charge.meter.clone()));
            }
            if charges.iter().all(|other| other.meter != charge.meter) {
                charges.push(charge);
            }
        }
        (charges, passed)
    }

    fn causes(&self, surface: &Surface, passed: Vec<(Over, String)>) -> Vec<Cause> {
        let mut causes = Vec::from_iter(self.tags.asks.iter().copied().map(Cause::Ask));
        for cause in passed.into_iter().map(|(_, meter)| Cause::Budget(meter)) {
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        causes.extend(surface.consent.then_some(Cause::Consent));
        if let Some(action) = self.tags.action {
            causes
                .extend(self.governance.activity.unknown_of(action, self.time).map(Cause::Unknown));
        }
        causes.extend(surface.unbounded.then_some(Cause::Irreversible));
        causes
    }
}

fn deny(reason: Reason) -> Ruling {
    Ruling::new(Verdict::Deny, reason)
}
