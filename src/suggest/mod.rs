//! Drafts for the calls of a run that were denied, or that a person had to approve.
//!
//! Each kind of draft is tried on top of the files on disk and the drafts before it, and is kept
//! only if the call that caused it then gets further.

pub mod calls;

mod budgets;
mod rules;
mod surfaces;

use std::sync::Arc;

use lychgate_core::{
    Answer, Assessment, Cause, Governance, Id, Intent, Millis, Payload, Reason, Rulebook, Verdict,
};

use self::calls::Call;
use crate::fail::Result;
use crate::project::config::Config;
use crate::project::{CONFIG, PolicyFiles, Project};
use crate::replay::lens::Lens;
use crate::replay::{Gap, Ratified};
use crate::show;

/// Where the drafted rules are put while they are tried.
const DRAFTS_FILE: &str = "policy/(suggested).rego";
const REASON_CHARACTERS_MAX: usize = 200;

#[derive(serde::Serialize)]
pub struct Draft {
    pub kind: Sort,
    /// The decisions that it is for.
    pub decisions: Vec<Id>,
    /// TOML, Rego or, for a note, one line. Whatever an agent chose is quoted in it.
    pub text: String,
    /// For a raise: the name of the budget whose table it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    Surface,
    Budget,
    Raise,
    Rule,
    Note,
}

/// The files on disk, with the drafts so far.
pub struct Workbench<'a> {
    project: &'a Project,
    ratified: &'a Ratified,
    /// As it is now: for its facts, refusals and stases.
    governance: &'a Governance,
    rulebook: Arc<Rulebook>,
    drafts: Vec<Draft>,
}

/// A call as some rulebook meets it.
struct Trial {
    payload: Payload,
    assessment: Option<Assessment>,
    gap: Option<Gap>,
}

impl<'a> Workbench<'a> {
    pub fn new(
        project: &'a Project,
        ratified: &'a Ratified,
        governance: &'a Governance,
    ) -> Result<Self> {
        let (rulebook, drafts) = Default::default();
        let mut bench = Self { project, ratified, governance, rulebook, drafts };
        bench.rulebook = bench.compile(&[])?;
        Ok(bench)
    }

    /// In the order in which they are to be applied. `now` is when refusals must be live.
    pub fn draft(mut self, mut calls: Vec<Call>, now: Millis) -> Result<Vec<Draft>> {
        let authority = &self.governance.authority;
        let is_stopped = calls.iter().any(|call| {
            self.refusal(call, authority.rulebook(), now).is_some()
                || authority.stasis_over(&call.decision.target).is_some()
        });
        calls.retain(|call| self.goes_on(call, |bench| bench.block(call, now)));
        self.draft_surfaces(&mut calls, is_stopped, now)?;
        calls.retain(|call| self.goes_on(call, |bench| bench.obstacle(call, now)));
        self.draft_rules(&mut calls)?;
        self.draft_budgets(&calls)?;
        for call in &calls {
            self.note_what_still_asks(call);
        }
        self.drafts.sort_by_key(|draft| draft.kind);
        Ok(self.drafts)
    }

    /// Why nothing may be drafted for it, whatever the files say.
    fn block(&self, call: &Call, now: Millis) -> Option<String> {
        let (ruling, authority) = (&call.decision.ruling, &self.governance.authority);
        let stasis = authority.stasis_over(&call.decision.target);
        let by = |id: Option<Id>| id.map(|id| format!(" (record {id})")).unwrap_or_default();
        let refusal = self.refusal(call, self.governance.authority.rulebook(), now);
        if ruling.reason == Reason::Refused || refusal.is_some() {
            Some(refused(&by(refusal.or(ruling.blocked_by))))
        } else if ruling.reason == Reason::Stasis || stasis.is_some() {
            Some(format!(
                "stasis covers it{}, and nothing is drafted",
                by(stasis.or(ruling.blocked_by))
            ))
        } else if ruling.reason == Reason::NoAuthority {
            Some("the agent had no authority for it, which no file can give".into())
        } else if let Some(drift) = call.decision.evidence.drift {
            Some(format!("its target was not as ratified ({drift}), which no rule changes"))
        } else {
            call.payload.proposal.is_err().then(|| "the proposal was malformed".into())
        }
    }

    fn refusal(&self, call: &Call, rulebook: &Arc<Rulebook>, now: Millis) -> Option<Id> {
        let trial = Trial::new(call, rulebook);
        let (actor, intent) = (&trial.payload.actor, trial.intent()?);
        let bearers = rulebook.surface(intent)?.bearers(actor, intent.args());
        self.governance.authority.refusals.covering(&bearers, actor, intent, now)
    }

    /// Why no `allow` rule or budget would get a registered call through.
    fn obstacle(&self, call: &Call, now: Millis) -> Option<String> {
        if let Some(id) = self.refusal(call, &self.rulebook, now) {
            return Some(refused(&format!(" (record {id})")));
        }
        let trial = Trial::new(call, &self.rulebook);
        let judged = match &trial.assessment.as_ref()?.judgement {
            Ok(judged) => judged,
            Err(fault) => return Some(format!("its arguments are invalid: {}", quoted(fault))),
        };
        if judged.bearers.is_empty() {
            return Some("it names no bearer".into());
        }
        if let Some(gap) = trial.gap.filter(|gap| *gap != Gap::Form) {
            return Some(format!("no draft could be checked, since {}", gap.words()));
        }
        match &judged.answer {
            Err(fault) if fault.is_empty() => Some("its state could not be read".into()),
            Err(fault) => Some(format!("the policy fails on it: {}", quoted(fault))),
            Ok(rules) if !rules.deny.is_empty() => Some(overriding("deny", &rules.deny)),
            Ok(rules) if !rules.conflict.is_empty() => {
                Some(overriding("conflict", &rules.conflict))
            }
            Ok(_) => (call.decision.ruling.reason == Reason::StateConflict)
                .then(|| "the state was not what it expected, which no rule changes".into()),
        }
    }

    fn note_what_still_asks(&mut self, call: &Call) {
        let trial = Trial::new(call, &self.rulebook);
        let surface = trial.assessment.as_ref().and_then(|found| found.surface.as_ref());
        let asks = trial.rules().map(|rules| &rules.ask).filter(|asks| !asks.is_empty());
        let causes = &call.decision.ruling.causes;
        let notes = [
            asks.map(|asks| overriding("ask", asks)),
            surface.filter(|surface| surface.consent).map(|_| "its bearer must consent".into()),
            causes
                .iter()
                .any(|cause| matches!(cause, Cause::Unknown(_)))
                .then(|| "the same action had an unknown outcome; see `lychgate resolve`".into()),
        ];
        notes.into_iter().flatten().for_each(|text| self.add(Sort::Note, text, call.id));
        if !self.drafts.iter().any(|draft| draft.decisions.contains(&call.id)) {
            let how = if call.decision.ruling.verdict == Verdict::Deny { "denied" } else { "held" };
            let text = format!("the files on disk no longer give cause for it to be {how}");
            self.add(Sort::Note, text, call.id);
        }
    }

    /// Notes why the call goes no further, if it does not.
    fn goes_on(&mut self, call: &Call, why_not: impl FnOnce(&Self) -> Option<String>) -> bool {
        why_not(self).map(|text| self.add(Sort::Note, text, call.id)).is_none()
    }

    fn add(&mut self, kind: Sort, text: String, decision: Id) {
        match self.drafts.iter_mut().find(|draft| draft.kind == kind && draft.text == text) {
            Some(draft) => draft.decisions.push(decision),
            None => {
                self.drafts.push(Draft { kind, decisions: vec![decision], text, replaces: None })
            }
        }
    }

    /// The files on disk with the drafts that add to them, and with `more`.
    fn compile(&self, more: &[(Sort, &str)]) -> Result<Arc<Rulebook>> {
        let drafts = self.drafts.iter().map(|draft| (draft.kind, draft.text.as_str()));
        let mut config = self.project.read(CONFIG)?.unwrap_or_default();
        let mut rules = String::from("package lychgate\n");
        for (kind, text) in drafts.chain(more.iter().copied()) {
            match kind {
                Sort::Surface | Sort::Budget => config.extend(["\n", text]),
                Sort::Rule => rules.extend(["\n", text]),
                Sort::Raise | Sort::Note => {}
            }
        }
        let mut policy = PolicyFiles::read(self.project)?;
        policy.modules.insert(DRAFTS_FILE.into(), rules);
        let charter =
            self.ratified.amended(&Config::parse(&self.project.folder, config)?, policy)?;
        let facts = self.governance.authority.facts.iter();
        let facts = facts.map(|(name, fact)| (name.clone(), fact.content.clone()));
        Ok(Arc::new(Rulebook::new(charter, facts.collect())))
    }
}

impl Trial {
    fn new(call: &Call, rulebook: &Arc<Rulebook>) -> Self {
        let (lens, mut payload) =
            (Lens::new(call.charter.clone(), rulebook.clone()), call.payload.clone());
        let gap = lens.restate(&call.decision, &mut payload);
        Self { assessment: lens.assess(&payload, call.time), payload, gap }
    }

    fn intent(&self) -> Option<&Intent> {
        self.payload.proposal.as_ref().ok()
    }

    fn rules(&self) -> Option<&Answer> {
        self.assessment.as_ref()?.rules()
    }

    fn is_registered(&self) -> bool {
        self.assessment.as_ref().is_some_and(|assessment| assessment.surface.is_some())
    }
}

fn refused(by: &str) -> String {
    format!("a bearer has refused it{by}, and nothing is drafted")
}

fn overriding(set: &str, reasons: &[String]) -> String {
    let reasons = Vec::from_iter(reasons.iter().map(|reason| quoted(reason))).join(", ");
    format!(
        "the `{set}` rule {reasons} fires, and no `allow` overrides that: change the rule itself"
    )
}

/// Text that may be an agent's, on one line and in quotes.
fn quoted(text: &str) -> String {
    show::json(&show::brief(text, REASON_CHARACTERS_MAX))
}

/// Whether text is a short name or id that means the same, once quoted, in Rego and TOML.
fn is_token(text: &str) -> bool {
    const CHARACTERS_MAX: usize = 100;
    text.chars().count() <= CHARACTERS_MAX
        && !text.contains(|c: char| c.is_whitespace() || lychgate_core::is_hidden(c))
}
