//! Tracing an action's steering arguments, and remembering the results that they may come from.

use std::sync::Arc;

use lychgate_core::{Event, Id, Intent, Origin, Rulebook, Traced, parts_at};
use serde_json::Value;

use crate::queue::Lane;
use crate::recall::{Recall, Text};
use crate::{Caller, Gate, GateError, Reply};

/// An argument with more is not searched for.
const VALUES_MAX: usize = 256;
/// Of one argument, the least trusted so many are recorded.
const TRACES_MAX: usize = 32;
const SHOWN_CHARACTERS_MAX: usize = 200;

/// The ratified values of one rulebook.
pub type Config = Option<(Arc<Rulebook>, Arc<Text>)>;

impl Gate {
    /// Whether any operation has steering arguments, so that results are worth remembering.
    pub fn traces_origins(&self) -> bool {
        self.0.shared.rulebook.read().steers
    }

    /// Call this before the agent gets a result. `parts` are its values, if it is a sound one.
    pub fn remember(
        &self,
        caller: &Caller,
        decision: Id,
        surface: (&str, &str),
        whole: &Value,
        parts: impl FnOnce() -> Vec<Value>,
    ) {
        let charter = self.charter();
        let paths =
            charter.operation(surface.0, surface.1).map_or(&[][..], |(_, terms)| &terms.trusted);
        let (mut values, mut trusted) =
            (if paths.is_empty() { Vec::new() } else { parts() }, Vec::new());
        for path in paths {
            let mut found = Vec::new();
            values.iter_mut().for_each(|value| parts_at(value, path, &mut found));
            trusted.extend(found.into_iter().map(Value::take));
        }
        let (trusted, whole) = (Text::of(&trusted), Text::of([whole]));
        if !caller.is_blind {
            self.0
                .shared
                .recalls
                .lock()
                .change(caller.root, |recall| recall.told(decision, trusted, whole));
        }
    }

    /// INVARIANT: an order's result reaches no run without the labels of the operation that gave it.
    pub(crate) async fn deliver(&self, caller: &Caller, reply: Reply) -> Result<Reply, GateError> {
        let (Some(result), id, run, root) = (
            reply.result.as_ref().filter(|_| !caller.is_blind),
            reply.decision,
            caller.actor.run,
            caller.root,
        ) else {
            return Ok(reply);
        };
        let source = self.submit(Lane::Agent, move |batch| {
            let decision = batch.entry(id)?.decision()?.clone();
            let governance = batch.governance();
            let is_own = governance.run(decision.run).is_some_and(|from| from.root == root);
            let terms =
                governance.authority.charter.operation(&decision.target, &decision.operation);
            let labels = terms
                .iter()
                .flat_map(|(_, terms)| &terms.labels)
                .chain(&decision.labels)
                .chain(&decision.ruling.attaches);
            let labels = lychgate_core::Labels::from_iter(
                labels.filter(|label| !governance.trail(run).0.labels.contains(*label)).cloned(),
            );
            if !labels.is_empty() && (!is_own || decision.evidence.is_blind) {
                batch.append(Event::Labelled { run, labels }, None)?;
            }
            Ok((decision, is_own))
        });
        let (decision, is_own) = source.await?;
        if self.traces_origins() {
            let is_sound = is_own && reply.outcome != Some(lychgate_core::Outcome::Failed);
            self.remember(caller, id, (&decision.target, &decision.operation), result, || {
                Vec::from_iter(is_sound.then(|| result.clone()))
            });
        }
        Ok(reply)
    }

    pub(crate) fn trace(
        &self,
        caller: &Caller,
        rulebook: &Arc<Rulebook>,
        intent: &Intent,
    ) -> Vec<Traced> {
        let terms = rulebook.charter.operation(intent.target(), intent.operation());
        let Some((_, terms)) = terms.filter(|(_, terms)| !terms.steering.is_empty()) else {
            return Vec::new();
        };
        let (config, mut args) = (self.config(rulebook), intent.args().clone());
        let (recalls, none) = (self.0.shared.recalls.lock(), Recall::default());
        let recall = recalls.get(caller.root).unwrap_or(&none);
        let of_argument = |argument: &String| {
            let (mut parts, mut values) = (Vec::new(), Vec::new());
            parts_at(&mut args, argument, &mut parts);
            parts.into_iter().for_each(|part| scalars(part, &mut values));
            let traced = |value: &str, (origin, decision)| Traced {
                argument: argument.clone(),
                value: value.chars().take(SHOWN_CHARACTERS_MAX).collect(),
                origin,
                decision,
            };
            let mut traces = match values.len() {
                0 => vec![traced("", (Origin::Absent, None))],
                1..=VALUES_MAX => values
                    .iter()
                    .map(|value| {
                        traced(value, recall.origin(plain(&value.to_ascii_lowercase()), &config))
                    })
                    .collect(),
                _ => vec![traced("", (Origin::Unknown, None))],
            };
            traces.sort_by_key(|traced| std::cmp::Reverse(traced.origin));
            traces.truncate(TRACES_MAX);
            traces
        };
        terms.steering.iter().flat_map(of_argument).collect()
    }

    fn config(&self, rulebook: &Arc<Rulebook>) -> Arc<Text> {
        let mut kept = self.0.config.lock();
        if let Some((_, text)) = kept.as_ref().filter(|(of, _)| Arc::ptr_eq(of, rulebook)) {
            return text.clone();
        }
        let sites = rulebook
            .charter
            .targets
            .values()
            .filter_map(|target| target.endpoint.http())
            .flat_map(|http| &http.sites);
        let mut values = Vec::from_iter(sites.map(|site| site.host.clone()));
        scalars(&rulebook.data(), &mut values);
        let text = Text::of(&Vec::from_iter(values.iter().map(|value| plain(value).into())));
        kept.insert((rulebook.clone(), text.into())).1.clone()
    }
}

/// People leave these parts of a URL out.
fn plain(value: &str) -> &str {
    let rest = value.strip_prefix("https://").or(value.strip_prefix("http://"));
    rest.map(|rest| rest.trim_end_matches('/')).filter(|rest| !rest.is_empty()).unwrap_or(value)
}

/// A key is a value too where it stands alone, as in a map from addresses to `true`.
fn scalars(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => found.push(number.to_string()),
        Value::String(text) => found.extend((!text.is_empty()).then(|| text.clone())),
        Value::Array(items) => items.iter().for_each(|item| scalars(item, found)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                let before = found.len();
                scalars(inner, found);
                let is_a_name = key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
                found.extend((found.len() == before || !is_a_name).then(|| key.clone()));
            }
        }
    }
}
