//! Rego for a call that no rule covers.

use lychgate_core::{Intent, Kind};
use serde_json::{Map, Value};

use super::calls::Call;
use super::{Sort, Trial, Workbench, is_token, quoted};
use crate::fail::Result;
use crate::show::json;

const LEVELS_MAX: usize = 4;
const ITEMS_MAX: usize = 8;
const CONDITIONS_MAX: usize = 24;
/// Arguments whose text is prose, however short it was this time.
const PROSE: &str = "body comment content contents description diff message note prompt question \
                     reason subject summary text title why";
/// What the proxy derives from a request's other parts, or from its whole body.
const DERIVED: [&str; 3] = ["url", "bytes", "sha256"];
const KEYWORDS: &str =
    "as contains data default else every false if import in input not null package some true with";

#[derive(Default)]
struct Pins {
    conditions: Vec<String>,
    /// The arguments that are left free.
    free: Vec<String>,
}

impl Workbench<'_> {
    /// Keeps the calls that some rule covers in the end.
    pub(super) fn draft_rules(&mut self, calls: &mut Vec<Call>) -> Result {
        // Each is tried without the others, so that none can match in another's place.
        let mut matched = Vec::new();
        calls.retain(|call| {
            let trial = Trial::new(call, &self.rulebook);
            let is_bare = trial.rules().is_some_and(|r| r.allow.is_empty() && r.ask.is_empty());
            let Some(intent) = trial.intent().filter(|_| is_bare) else { return true };
            let text = rule(&trial, intent);
            let matches = self.goes_on(call, |bench| bench.fault_in(&text, call));
            matched.extend(matches.then_some((text, call.id)));
            matches
        });
        matched.into_iter().for_each(|(text, id)| self.add(Sort::Rule, text, id));
        self.rulebook = self.compile(&[])?;
        Ok(())
    }

    fn fault_in(&self, rule: &str, call: &Call) -> Option<String> {
        let why = match self.compile(&[(Sort::Rule, rule)]) {
            Err(error) => quoted(&error.to_string()),
            Ok(rulebook) => match Trial::new(call, &rulebook) {
                trial if trial.rules().is_some_and(|rules| !rules.allow.is_empty()) => return None,
                trial => {
                    quoted(trial.assessment.as_ref().and_then(|a| a.fault()).unwrap_or_default())
                }
            },
        };
        Some(format!("no rule covers it, and the one drafted did not match it: {why}"))
    }
}

fn rule(Trial { payload, assessment, .. }: &Trial, intent: &Intent) -> String {
    let (actor, target, operation) = (&payload.actor, intent.target(), intent.operation());
    let mut pins = Pins::default();
    pins.conditions.extend([
        format!("input.action.target == {}", json(&target)),
        format!("input.action.operation == {}", json(&operation)),
        format!("input.actor.id == {}", json(&actor.agent)),
    ]);
    let mut args = intent.args().as_object().cloned().unwrap_or_default();
    pins.conditions.extend(payload.observed.for_state.then(|| "input.action.for_state".into()));
    let surface = assessment.as_ref().and_then(|found| found.surface.as_ref());
    let is_request = surface.is_some_and(|surface| surface.kind == Kind::Http);
    pins.free.extend(is_request.then(|| "any part of the request that is not named here".into()));
    args.retain(|name, _| !(is_request && DERIVED.contains(&name.as_str())));
    pins.fields("input.action.args", &args, !is_request, LEVELS_MAX);
    let mut text = String::new();
    if !pins.free.is_empty() {
        let more = if pins.free.len() > ITEMS_MAX { ", and more" } else { "" };
        pins.free.truncate(ITEMS_MAX);
        text += &format!("# Any value passes for {}{more}.\n", pins.free.join(", "));
    }
    let reason = json(&format!("{} may {target}/{operation}", actor.agent));
    let body = String::from_iter(pins.conditions.iter().map(|line| format!("\t{line}\n")));
    text + &format!("allow contains {reason} if {{\n{body}}}\n")
}

impl Pins {
    /// With `is_closed`, a call that has any other field does not match.
    fn fields(&mut self, path: &str, fields: &Map<String, Value>, is_closed: bool, levels: usize) {
        let names = Vec::from_iter(fields.keys().filter(|name| is_token(name)));
        if names.len() < fields.len() {
            self.free.push(format!("some fields of {}", short(path)));
        } else if is_closed && names.len() <= CONDITIONS_MAX {
            self.conditions.push(match Vec::from_iter(names.iter().map(json)).join(", ") {
                listed if listed.is_empty() => format!("{path} == {{}}"),
                listed => format!("object.keys({path}) == {{{listed}}}"),
            });
        }
        for (name, value) in fields.iter().filter(|(name, _)| is_token(name)) {
            let path = member(path, name);
            let is_prose = value.is_string() && PROSE.split(' ').any(|prose| prose == name);
            let has_room = self.conditions.len() < CONDITIONS_MAX;
            match value {
                Value::Object(inner) if has_room && levels > 1 => {
                    self.fields(&path, inner, true, levels - 1)
                }
                _ if has_room && !is_prose && is_pinnable(value, LEVELS_MAX) => {
                    self.conditions.push(format!("{path} == {}", json(value)))
                }
                _ => self.free.push(short(&path).into()),
            }
        }
    }
}

fn is_pinnable(value: &Value, levels: usize) -> bool {
    let fits = |count| levels > 0 && count <= ITEMS_MAX;
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => true,
        Value::String(text) => is_token(&text.replace(' ', "_")),
        Value::Array(items) => {
            fits(items.len()) && items.iter().all(|item| is_pinnable(item, levels - 1))
        }
        Value::Object(fields) => {
            fits(fields.len())
                && fields
                    .iter()
                    .all(|(name, field)| is_token(name) && is_pinnable(field, levels - 1))
        }
    }
}

fn member(path: &str, name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !KEYWORDS.split(' ').any(|keyword| keyword == name);
    if is_plain { format!("{path}.{name}") } else { format!("{path}[{}]", json(&name)) }
}

fn short(path: &str) -> &str {
    path.strip_prefix("input.action.").unwrap_or(path)
}
