//! Why a policy gave its answer: each rule, and then each condition, is evaluated on its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use serde::Serialize;

use crate::meaning::{self, Helpers, Reach, is_near_miss};
use crate::program::{Action, Branch, Program, Slot, Step, Term, VERDICTS};
use crate::value::ArrayItems;
use crate::{Input, Rules, index};

const NEAREST_MAX: usize = 3;
/// The verdicts that let an action go on.
const PERMITTING: [&str; 2] = ["allow", "ask"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub fired: Vec<Fired>,
    /// Best first. Empty if an `allow` or `ask` rule fired.
    pub nearest: Vec<Near>,
}

/// A reason, and where the rule that gave it is defined.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Fired {
    pub set: &'static str,
    pub reason: String,
    pub file: String,
    pub line: usize,
}

/// An `allow` or `ask` rule that did not fire.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Near {
    pub set: &'static str,
    /// `None` if the rule computes it.
    pub reason: Option<String>,
    pub file: String,
    pub line: usize,
    /// The line of the first condition that failed.
    pub failed_line: usize,
    /// That condition's source.
    pub condition: String,
    /// The parts of the input that it read, as in `input.action.args.to`. `None` for one that is absent.
    #[serde(serialize_with = "as_list")]
    pub read: BTreeMap<String, Option<serde_json::Value>>,
}

/// The smaller, the nearer.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// Whether the rule names this surface, or nearly does.
    is_about_it: Reverse<bool>,
    failed: usize,
    passed: Reverse<usize>,
}

struct Inquiry<'a> {
    program: &'a Program,
    input: &'a Input<'a>,
    surface: [&'a str; 3],
}

pub(crate) fn explain(program: &Program, input: &Input<'_>) -> Explanation {
    let inquiry = Inquiry { program, input, surface: [input.kind, input.target, input.operation] };
    let branches = VERDICTS.into_iter().zip(&program.verdicts);
    let branches = branches.flat_map(|(set, branches)| branches.iter().map(move |b| (set, b)));
    let mut fired = Vec::new();
    for (set, branch) in branches.clone() {
        let (file, line) = program.place(branch.site);
        let reasons = inquiry.outputs(branch.clone()).into_iter();
        fired.extend(reasons.map(|reason| Fired { set, reason, file: file.clone(), line }));
    }
    if fired.iter().any(|fired| PERMITTING.contains(&fired.set)) {
        return Explanation { fired, nearest: Vec::new() };
    }
    let helpers = Helpers::of(program);
    let permitting = branches.filter(|(set, _)| PERMITTING.contains(set));
    let mut nearest =
        Vec::from_iter(permitting.filter_map(|(set, branch)| inquiry.near(&helpers, set, branch)));
    nearest.sort_by(|(first, _), (second, _)| first.cmp(second));
    let nearest = nearest.into_iter().take(NEAREST_MAX).map(|(_, near)| near).collect();
    Explanation { fired, nearest }
}

impl Inquiry<'_> {
    /// What the branch gives by itself. A fault gives nothing.
    fn outputs(&self, branch: Branch) -> Vec<String> {
        let rules = meaning::rules_under(self.program, std::slice::from_ref(&branch));
        let selection = index::select(self.program, &rules, &[vec![branch]], self.surface);
        if selection.entries.is_empty() {
            return Vec::new();
        }
        let answer = Rules::of(self.program, selection, self.surface).evaluate(self.input);
        answer.map(|answer| answer.allow).unwrap_or_default()
    }

    /// Takes the conditions in order, and goes on without each that fails. `None` for a rule that
    /// is about some other surface.
    fn near(
        &self,
        helpers: &Helpers<'_>,
        set: &'static str,
        branch: &Branch,
    ) -> Option<(Distance, Near)> {
        let variables = helpers.variables(branch);
        let (mut held, mut unbound) = (Vec::new(), BTreeSet::new());
        let (mut distance, mut first, mut is_misspelt) = (Distance::default(), None, false);
        for condition in self.program.conditions(branch) {
            // A reason that cannot be computed counts only if nothing else failed.
            if needs(condition.steps, &unbound)
                || (condition.site == branch.site && first.is_some())
            {
                unbound.extend(binds(condition.steps));
                continue;
            }
            let reach = variables.reach(condition.steps);
            let is_of_surface = !reach.inputs.is_empty()
                && reach.inputs.iter().all(|path| meaning::surface_field(path).is_some());
            let steps = [&held, condition.steps].concat();
            let trial = Branch { site: branch.site, steps, output: Term::Const("".into()) };
            if !self.outputs(trial).is_empty() {
                held.extend_from_slice(condition.steps);
                distance.passed.0 += 1;
            } else if is_of_surface && !self.nearly_names_surface(&reach) {
                return None;
            } else {
                unbound.extend(binds(condition.steps));
                distance.failed += 1;
                is_misspelt |= is_of_surface;
                first = first.or(Some((condition, reach)));
            }
            distance.is_about_it.0 |= is_of_surface;
        }
        let (condition, reach) = first.filter(|_| !is_misspelt || distance.failed == 1)?;
        let (file, line) = self.program.place(branch.site);
        let reason = variables.constant(&branch.output);
        let near = Near {
            set,
            reason: reason.and_then(|reason| Some(reason.as_string().ok()?.to_string())),
            file,
            line,
            failed_line: self.program.place(condition.site).1,
            condition: condition.text.into(),
            read: self.values(&reach),
        };
        Some((distance, near))
    }

    fn nearly_names_surface(&self, reach: &Reach) -> bool {
        let mut waiting = Vec::from_iter(&reach.constants);
        while let Some(value) = waiting.pop() {
            match value {
                Value::String(text) if self.surface.iter().any(|own| is_near_miss(text, own)) => {
                    return true;
                }
                Value::Set(items) => waiting.extend(items.iter()),
                Value::Object(fields) => waiting.extend(fields.iter().flat_map(|(k, v)| [k, v])),
                other => waiting.extend(other.as_array_items()),
            }
        }
        false
    }

    fn values(&self, reach: &Reach) -> BTreeMap<String, Option<serde_json::Value>> {
        let named = |path: &meaning::Path| Vec::from_iter(path.iter().map_while(Clone::clone));
        let paths = BTreeSet::from_iter(reach.inputs.iter().map(named));
        // In `args := input.action.args; args.to == …` it is `to` that matters.
        let is_leaf =
            |path: &&Vec<String>| !paths.iter().any(|p| p != *path && p.starts_with(path));
        let document = self.input.document();
        let read = |path: &Vec<String>| {
            let value = path.iter().try_fold(&document, |value, key| value.get(key));
            (path.iter().fold("input".to_owned(), |name, key| name + "." + key), value.cloned())
        };
        paths.iter().filter(is_leaf).map(read).collect()
    }
}

fn binds(steps: &[Step]) -> impl Iterator<Item = Slot> {
    steps.iter().flat_map(|step| match step.action {
        Action::Bind(slot, _) => vec![slot],
        Action::Each(key, item, _) => vec![key, item],
        Action::Test(_) | Action::Not(_) | Action::Every(..) => Vec::new(),
    })
}

fn needs(steps: &[Step], slots: &BTreeSet<Slot>) -> bool {
    meaning::all_steps(steps).iter().any(|step| {
        let terms = meaning::all_terms(step.action.term());
        terms.iter().any(|term| matches!(term, Term::Var(slot) if slots.contains(slot)))
            || step.patches.iter().any(|patch| slots.contains(&patch.value))
    })
}

/// Each as `{path, value}`, with no `value` if it is absent: that is not the same as `null`.
fn as_list<S: serde::Serializer>(
    read: &BTreeMap<String, Option<serde_json::Value>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(read.iter().map(|(path, value)| match value {
        Some(value) => serde_json::json!({ "path": path, "value": value }),
        None => serde_json::json!({ "path": path }),
    }))
}
