//! Tracing an action's steering arguments, and remembering the results that they may come from.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use lychgate_core::{Id, Intent, Origin, Rulebook, Traced, all_at, parts_at, path_and_sort};
use serde_json::Value;

use crate::queue::Lane;
use crate::recall::Text;
use crate::{Caller, Gate, GateError, Reply};

/// An argument with more is not searched for.
const VALUES_MAX: usize = 256;
/// Of one argument, the least trusted so many are recorded.
const TRACES_MAX: usize = 32;
const SHOWN_CHARACTERS_MAX: usize = 200;
/// Top-level domains that are common endings of file names too.
const FILE_DOMAINS: &str = "ac ai am app cab cc cl in java md mk ml mm mo mov pl pm properties ps pub py rs run sh so sv tf zip";

/// The ratified values of one rulebook.
pub type Config = Option<(Arc<Rulebook>, Arc<Text>)>;

impl Gate {
    /// Whether any operation has steering arguments, so that results are worth remembering.
    pub fn traces_origins(&self) -> bool {
        self.0.shared.rulebook.read().steers
    }

    /// Whether the run, at its latest decision, had every label of every operation of `target`.
    pub fn has_labels_of(&self, caller: &Caller, target: &str) -> bool {
        let (charter, labels) = (self.charter(), caller.labels.read());
        let mut operations =
            charter.targets.get(target).into_iter().flat_map(|target| target.operations.values());
        operations.all(|terms| terms.labels.is_subset(&labels))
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
        for (path, sort) in paths.iter().map(|path| path_and_sort(path)) {
            let mut found = Vec::new();
            values.iter_mut().for_each(|value| parts_at(value, path, &mut found));
            trusted.push((sort, Text::of(found.into_iter().map(|part| &*part))));
        }
        let whole = Text::of([whole]);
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
                .chain(decision.labels.iter().filter(|_| !is_own))
                .chain(&decision.ruling.attaches);
            batch.label(run, labels.cloned().collect())?;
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
        let recall = self.0.shared.recalls.lock().get(caller.root).cloned().unwrap_or_default();
        let mut declared = BTreeSet::new();
        terms.schema().inspect(|schema| properties(schema, &mut declared));
        let of_argument = |declaration: &String| {
            let (argument, sort) = path_and_sort(declaration);
            let (mut parts, mut values) = (Vec::new(), Vec::new());
            all_at(&mut args, argument, &mut parts);
            parts
                .into_iter()
                .for_each(|part| scalars(part, &|key| declared.contains(key), &mut values));
            let scheme = |value: &str| {
                if argument == "host" && !value.contains('/') { "https://" } else { "" }
            };
            let traced = |value: &str, (origin, decision)| Traced {
                argument: argument.into(),
                value: value.chars().take(SHOWN_CHARACTERS_MAX).collect(),
                origin,
                decision,
            };
            let mut traces = match values.len() {
                0 => vec![traced("", (Origin::Absent, None))],
                1..=VALUES_MAX => values
                    .iter()
                    .map(|value| {
                        let is_path = terms.paths.iter().any(|path| path == argument);
                        if is_path
                            && self
                                .relative(value)
                                .is_some_and(|path| recall.task_names_file(&path))
                        {
                            return traced(value, (Origin::Task, None));
                        }
                        let sought = [scheme(value), &value.to_lowercase()].concat();
                        traced(value, recall.origin(plain(&sought), sort, &config))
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

    /// A canonical path as a task would write it.
    fn relative(&self, path: &str) -> Option<String> {
        let providers = self.0.providers.read().as_ref()?.upgrade()?;
        Some(Path::new(path).strip_prefix(providers.folder()).ok()?.to_str()?.to_lowercase())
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
        let is_a_name = |key: &str| key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        scalars(&rulebook.data(), &is_a_name, &mut values);
        // A host may be written with a scheme or without.
        let hosts = values.iter().filter(|value| is_like_a_file(value));
        values.extend(Vec::from_iter(hosts.map(|host| format!("https://{host}"))));
        let text = Text::of(&Vec::from_iter(values.iter().map(|value| plain(value).into())));
        kept.insert((rulebook.clone(), text.into())).1.clone()
    }
}

/// People leave these parts of a URL out. But `install.sh` in a task is no leave to visit that host.
fn plain(value: &str) -> &str {
    let rest = value.strip_prefix("https://").or(value.strip_prefix("http://"));
    match rest.map(|rest| rest.trim_end_matches('/')) {
        None | Some("") => value,
        Some(rest) if is_like_a_file(rest) => value.trim_end_matches('/'),
        Some(rest) => rest,
    }
}

fn is_like_a_file(name: &str) -> bool {
    let ending = name.rsplit_once('.').filter(|_| !name.contains('/') && !name.starts_with("www."));
    ending.is_some_and(|(_, ending)| FILE_DOMAINS.split(' ').any(|known| known == ending))
}

fn properties<'a>(schema: &'a Value, names: &mut BTreeSet<&'a str>) {
    let own = schema.get("properties").and_then(Value::as_object);
    names.extend(own.into_iter().flat_map(|own| own.keys().map(String::as_str)));
    let inner = schema.as_object().into_iter().flat_map(|fields| fields.values());
    inner.chain(schema.as_array().into_iter().flatten()).for_each(|inner| properties(inner, names));
}

/// A key is a value too, unless it only names the value under it.
fn scalars(value: &Value, is_a_name: &dyn Fn(&str) -> bool, found: &mut Vec<String>) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => found.push(number.to_string()),
        Value::String(text) => found.extend((!text.is_empty()).then(|| text.clone())),
        Value::Array(items) => items.iter().for_each(|item| scalars(item, is_a_name, found)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                scalars(inner, is_a_name, found);
                found.extend((!is_a_name(key)).then(|| key.clone()));
            }
        }
    }
}
