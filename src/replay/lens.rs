//! A recorded call, as a gate with another charter would have met it.

use std::collections::BTreeSet;
use std::sync::Arc;

use lychgate_core::{
    Assessment, Charter, Decision, Endpoint, Hex, Intent, Kind, McpServer, Millis, Observed,
    Operation, Origin, Payload, Reason, Rulebook, SpeechTarget, Tags, Traced, path_and_sort,
};
use lychgate_surfaces::http::target_of;
use serde_json::Value;

use super::Gap;

/// If more of the ratified values differ, any origin is taken to.
const MOVED_VALUES_MAX: usize = 1_000;

pub struct Lens {
    /// The charter that the calls were recorded under.
    pub then: Arc<Charter>,
    pub rulebook: Arc<Rulebook>,
    /// Whether both charters trust the same parts of results.
    trusts_alike: bool,
    /// The values, in lower case, that just one of the two would give the origin `config`.
    moved: Vec<String>,
}

impl Lens {
    pub fn new(then: Arc<Charter>, rulebook: Arc<Rulebook>) -> Self {
        let now = &rulebook.charter;
        let trusts_alike = trusted(&then).eq(trusted(now));
        let moved = if rulebook.steers { &values(&then) ^ &values(now) } else { BTreeSet::new() };
        Self { then, trusts_alike, moved: moved.into_iter().collect(), rulebook }
    }

    /// Rewrites the payload, and says what is missing from it, if anything is.
    pub fn restate(&self, recorded: &Decision, payload: &mut Payload) -> Option<Gap> {
        let intent = payload.proposal.as_mut().ok()?;
        if let Some((target, operation)) = self.address(recorded, intent) {
            *intent = intent.clone().addressed(target, operation);
        }
        let (target, terms) =
            self.rulebook.charter.operation(intent.target(), intent.operation())?;
        if let Some(args) = self.trace_of_speech(intent) {
            *intent = intent.clone().with_args(args);
        }
        let before = self.then.operation(&recorded.target, &recorded.operation);
        let before = before.map(|(target, terms)| (&target.endpoint, terms));
        let (observed, old) = (&mut payload.observed, before.map(|(_, terms)| terms));
        let has_form = has_same_form(intent, before, (&target.endpoint, terms));
        let has_state = self.restate_state(recorded, intent, observed, old, terms);
        let has_origins = self.restate_origins(&mut observed.origins, old, terms);
        let needs = [(has_form, Gap::Form), (has_state, Gap::State), (has_origins, Gap::Origins)];
        needs.into_iter().find(|(has, _)| !has).map(|(_, gap)| gap)
    }

    /// `None` for a malformed proposal.
    pub fn assess(&self, payload: &Payload, time: Millis) -> Option<Assessment> {
        let intent = payload.proposal.as_ref().ok()?;
        Some(self.rulebook.assess(&payload.actor, intent, &payload.observed, time))
    }

    /// The surface that a door would now find for it by its URL or its tool's name, if another.
    fn address(&self, recorded: &Decision, intent: &Intent) -> Option<(String, String)> {
        let now = &self.rulebook.charter;
        let is_unrouted = recorded.target.is_empty();
        let is_proxied = matches!(recorded.kind, Some(Kind::Http | Kind::Model))
            && recorded.evidence.drift.is_none();
        if let Some(url) = url_of(intent).filter(|_| is_unrouted || is_proxied) {
            let target = target_of(now, &url.parse().ok()?).unwrap_or_default();
            return (target != recorded.target).then(|| (target.into(), intent.operation().into()));
        }
        let mut surfaces = is_unrouted.then(|| now.surfaces())?;
        let (target, _, operation, _) = surfaces.find(|(name, target, operation, _)| {
            target.endpoint.tool_name(name, operation).as_deref() == Some(intent.operation())
        })?;
        Some((target.into(), operation.into()))
    }

    /// The arguments of `say` come from the claim map.
    fn trace_of_speech(&self, intent: &Intent) -> Option<Value> {
        let speaker = self.rulebook.speakers.get(intent.target())?;
        (intent.operation() == SpeechTarget::SAY).then_some(())?;
        let text = |name| intent.args().get(name)?.as_str();
        let (question, judge) = (text("question")?, intent.args().get("judge")?);
        Some(speaker.args(speaker.claims().route(question), question, text("text")?, judge))
    }

    /// Whether the record shows what the new provider would have answered.
    fn restate_state(
        &self,
        recorded: &Decision,
        intent: &Intent,
        observed: &mut Observed,
        old: Option<&Operation>,
        terms: &Operation,
    ) -> bool {
        let view = observed.state.take().and_then(Result::ok);
        let Some(new) = &terms.state else { return true };
        let Some(old) = old.and_then(|old| old.state.as_ref()) else { return false };
        let Some(view) = view else {
            return old == new && recorded.ruling.reason == Reason::StateUnavailable;
        };
        let asks_alike =
            (&old.target, &old.operation, &old.args) == (&new.target, &new.operation, &new.args);
        let has_fields = old.fields.is_empty()
            || (!new.fields.is_empty() && new.fields.iter().all(|name| old.fields.contains(name)));
        if old == new {
            observed.state = Some(Ok(view));
        } else if asks_alike && has_fields {
            observed.state = self.rulebook.surface(intent).map(|surface| surface.view(view));
        }
        observed.state.is_some()
    }

    /// Whether the record shows the origins that the new charter would have traced.
    fn restate_origins(
        &self,
        origins: &mut Vec<Traced>,
        old: Option<&Operation>,
        terms: &Operation,
    ) -> bool {
        let steers = |name: &str| terms.steering.iter().any(|own| path_and_sort(own).0 == name);
        origins.retain(|traced| steers(&traced.argument));
        let stands = |traced: &Traced| match traced.origin {
            Origin::Absent | Origin::Task => true,
            Origin::Trusted | Origin::Untrusted if !self.trusts_alike => false,
            _ => !self.has_moved(&traced.value),
        };
        terms.steering.iter().all(|own| old.is_some_and(|old| old.steering.contains(own)))
            && origins.iter().all(stands)
    }

    fn has_moved(&self, value: &str) -> bool {
        let value = value.to_lowercase();
        self.moved.len() > MOVED_VALUES_MAX
            || self.moved.iter().any(|moved| moved.contains(&value) || value.contains(moved))
    }
}

/// Stand-ins for the gate's tags, whose key a replay has no need of.
pub fn tags_of(assessment: &Assessment) -> Tags {
    assessment.subjects.map(|subject| Hex::from_prefix(&subject.0))
}

/// The URL of what has the shape of a request to the proxy.
pub fn url_of(intent: &Intent) -> Option<&str> {
    let args = intent.args();
    args.get("host").and(args.get("path")).and(args.get("query"))?;
    args.get("url")?.as_str()
}

/// Whether the gate would have made these same arguments of what the agent sent.
fn has_same_form(
    intent: &Intent,
    before: Option<(&Endpoint, &Operation)>,
    (endpoint, terms): (&Endpoint, &Operation),
) -> bool {
    let (old, args, operation) = (before.map(|(old, _)| old), intent.args(), intent.operation());
    let is_same_kind = old.is_some_and(|old| old.kind() == endpoint.kind());
    match endpoint {
        Endpoint::Adapter(_) | Endpoint::Memory {} => true,
        Endpoint::Mcp(_) => {
            let is_pinned = terms.tool.is_some() || McpServer::METHODS.contains(&operation);
            is_pinned && terms.paths == before.map_or(&[][..], |(_, old)| &old.paths)
        }
        Endpoint::Http(_) | Endpoint::Model(_) => {
            let path = args.get("path").and_then(Value::as_str).unwrap_or_default();
            let is_graphql = |endpoint: &Endpoint| {
                endpoint.http().is_some_and(|http| http.graphql.iter().any(|at| at == path))
            };
            // The body of a request to no target is recorded as a digest.
            let is_whole =
                is_same_kind || (url_of(intent).is_some() && args.get("bytes").is_none());
            is_whole && old.is_some_and(is_graphql) == is_graphql(endpoint)
        }
        Endpoint::Command(new) => old
            .and_then(Endpoint::command)
            .is_some_and(|old| old.invocations.get(operation) == new.invocations.get(operation)),
        Endpoint::Sandbox(_) | Endpoint::Files {} | Endpoint::Git(_) | Endpoint::Speech(_) => {
            is_same_kind
        }
    }
}

fn trusted(charter: &Charter) -> impl Iterator<Item = (&str, &str, &Vec<String>)> {
    let declared = charter.surfaces().filter(|(.., terms)| !terms.trusted.is_empty());
    declared.map(|(target, _, operation, terms)| (target, operation, &terms.trusted))
}

/// Every host, and every key and value of the data.
fn values(charter: &Charter) -> BTreeSet<String> {
    let http = charter.targets.values().filter_map(|target| target.endpoint.http());
    let mut found = Vec::from_iter(http.flat_map(|http| &http.sites).map(|site| site.host.clone()));
    found.extend(charter.data.keys().cloned());
    let mut left = Vec::from_iter(charter.data.values());
    while let Some(value) = left.pop() {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => found.push(number.to_string()),
            Value::String(text) => found.push(text.clone()),
            Value::Array(items) => left.extend(items),
            Value::Object(fields) => {
                found.extend(fields.keys().cloned());
                left.extend(fields.values());
            }
        }
    }
    found.iter().filter(|text| !text.is_empty()).map(|text| text.to_lowercase()).collect()
}
