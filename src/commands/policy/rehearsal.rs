//! Takes example intents through the gate's own `decide` and fold, in memory. Nothing is performed.

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::{
    Actor, Attributes, Charter, Decision, Delegation, Digest, Event, Evidence, Explanation,
    Governance, Hex, Holder, Id, Intent, Millis, Observed, Origin, Outcome, Payload, Proposal,
    Reading, Record, Rulebook, Scope, Stamp, Terms, TimeSource, Traced, Verdict, airlock, all_at,
    decide, path_and_sort, state_digest,
};
use serde_json::Value;
use serde_json::value::RawValue;

use super::case::Case;
use crate::show;

/// Monday 5 January 2026 at noon, UTC, for a file that states no time.
const USUAL_TIME: Millis = 1_767_614_400_000;
const USUAL_AGENT: &str = "agent";

pub struct Rehearsal {
    governance: Governance,
    /// By the run's name, its agent and its attributes.
    runs: BTreeMap<(String, String, Attributes), Id>,
    time: Millis,
}

/// What the ledger would hold of a case.
pub struct Heard {
    pub decision: Decision,
    pub payload: Payload,
}

impl Rehearsal {
    pub fn new(charter: Arc<Charter>, start: Option<Millis>) -> Self {
        let mut governance = Governance::default();
        (governance.authority.root, governance.authority.charter) = (Some(Digest::ZERO), charter);
        Self { governance, runs: BTreeMap::new(), time: start.unwrap_or(USUAL_TIME) }
    }

    /// An allowed action counts as done. `Err` says why the case makes no sense.
    pub fn hear(&mut self, case: &Case) -> Result<Heard, String> {
        let time = case.time.map_or(self.time, |moment| moment.0);
        if time < self.time {
            return Err(format!("`time` runs backwards from {}", show::time(self.time)));
        }
        self.time = time;
        let (rulebook, actor) = (self.governance.authority.rulebook().clone(), self.actor(case));
        let proposal = proposal(&rulebook, case)?;
        let mut observed = proposal
            .as_ref()
            .map_or(Ok(Observed::default()), |intent| observe(&rulebook, case, intent))?;
        observed.labels = &self.governance.trail(actor.run).labels | &case.labels;
        let assessed = proposal.as_ref().ok().map(|intent| {
            let assessment = rulebook.assess(&actor, intent, &observed, time);
            let tags = assessment.subjects.map(|digest| Hex::from_prefix(&digest.0));
            (intent, assessment, tags)
        });
        let id = self.governance.activity.size;
        let state = observed.view().map(|_| Reading { decision: id, at: time });
        let evidence = Evidence { state, is_blind: case.for_state, ..Evidence::default() };
        let action =
            assessed.as_ref().map(|(intent, assessment, tags)| (*intent, assessment, tags));
        let put = lychgate_core::Case { actor: &actor, action, evidence, order: None };
        let decision = decide(&self.governance, &put, id, time);
        self.fold(Event::Decision(decision.clone().into()))?;
        if decision.ruling.verdict == Verdict::Allow {
            self.fold(Event::Outcome { decision: id, result: Outcome::Done, lease: None })?;
        }
        let assessment = assessed.map(|(_, assessment, _)| assessment);
        let rules = assessment.as_ref().and_then(|found| found.rules().cloned());
        let fault = assessment.as_ref().and_then(|found| found.fault()).or(observed.unread());
        let fault = fault.map(String::from);
        Ok(Heard {
            decision,
            payload: Payload { salt: Hex::ZERO, actor, proposal, observed, rules, fault },
        })
    }

    /// Of the latest case.
    pub fn explain(&self, Payload { actor, proposal, observed, .. }: &Payload) -> Explanation {
        let rulebook = self.governance.authority.rulebook();
        let explain = |intent| rulebook.explain(actor, intent, observed, self.time);
        proposal.as_ref().map(explain).unwrap_or_default()
    }

    /// Each run is the standing run of a token that reaches everything.
    fn actor(&mut self, case: &Case) -> Actor {
        let agent = case.agent.as_deref().unwrap_or(USUAL_AGENT).to_owned();
        let (attributes, delegations) =
            (case.attributes.clone(), &mut self.governance.authority.delegations);
        let key = (case.run.clone(), agent.clone(), attributes.clone());
        let run = *self.runs.entry(key).or_insert_with(|| {
            let id = delegations.last_key_value().map_or(1, |(last, _)| last + 1);
            let terms = Terms {
                holder: Holder::Agent,
                name: agent.clone(),
                parent: None,
                scope: Scope { attributes: attributes.clone(), ..Scope::default() },
                expires_at: None,
                token: Some(Digest::ZERO),
            };
            delegations.insert(id, Delegation { terms, by: String::new(), revoked: false });
            id
        });
        Actor { run, agent, attributes, salt: None }
    }

    fn fold(&mut self, event: Event) -> Result<(), String> {
        let time = Stamp { ms: self.time, source: TimeSource::System, error_ms: 0 };
        let record = Record {
            id: self.governance.activity.size,
            time,
            governance: None,
            payload: None,
            event,
        };
        self.governance.apply(&record, Digest::ZERO).map_err(|rejection| rejection.to_string())
    }
}

fn proposal(rulebook: &Rulebook, case: &Case) -> Result<Proposal, String> {
    let proposal = Intent::parse(case.intent.get().as_bytes()).map(|(intent, _)| intent);
    let (Some(seen), Ok(intent)) = (&case.seen, &proposal) else { return Ok(proposal) };
    let Some(surface) = rulebook.surface(intent) else { return Ok(proposal) };
    let view = surface.view(canonical("seen", seen)?).map_err(|why| format!("`seen`: {why}"))?;
    Ok(intent.clone().expecting(Some(state_digest(&view).to_string().into()), b""))
}

/// The state and origins that the case gives in place of the gate's own.
fn observe(rulebook: &Rulebook, case: &Case, intent: &Intent) -> Result<Observed, String> {
    let terms = rulebook.charter.operation(intent.target(), intent.operation());
    let Some((surface, (_, terms))) = rulebook.surface(intent).zip(terms) else {
        return Ok(Observed::default());
    };
    let state = match (&surface.provider, &case.state) {
        (None, None) => None,
        (None, Some(_)) => return Err("it gives `state`, and the operation declares none".into()),
        (Some(_), None) => Some(Err("the case gives no `state`".into())),
        (Some(_), Some(answer)) => Some(surface.view(canonical("state", answer)?)),
    };
    let steering = Vec::from_iter(terms.steering.iter().map(|declared| path_and_sort(declared).0));
    if let Some(name) = case.origins.keys().find(|name| !steering.contains(&name.as_str())) {
        return Err(format!("`origins` has `{name}`, which is not in the operation's `steering`"));
    }
    let trace = |argument: &str| {
        let (mut args, mut parts) = (intent.args().clone(), Vec::new());
        all_at(&mut args, argument, &mut parts);
        let usual =
            if parts.iter().all(|part| is_blank(part)) { Origin::Absent } else { Origin::Unseen };
        let origin = case.origins.get(argument).copied().unwrap_or(usual);
        Traced { argument: argument.into(), value: String::new(), origin, decision: None }
    };
    let origins = steering.into_iter().map(trace).collect();
    Ok(Observed { state, origins, for_state: case.for_state, ..Observed::default() })
}

fn canonical(name: &str, json: &RawValue) -> Result<Value, String> {
    airlock::parse(json.get().as_bytes())
        .map_err(|malformed| format!("`{name}`: {}", malformed.fault))
}

/// Whether it has no text or number whose origin could be sought.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => true,
        Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.is_empty(),
    }
}
