//! The names that a policy takes for granted, so that they can be held against a charter.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;

use crate::error::Site;
use crate::meaning::{self, Helpers, Meaning, Path, Variables};
use crate::program::{Action, Branch, Program, Step, Term};
use crate::{builtins, index, value};

/// A name that a rule compares a field of the action with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mention {
    pub file: String,
    pub line: usize,
    /// `kind`, `target`, `operation` or `harm`.
    pub field: String,
    pub name: String,
    /// It is one of several, in a list that other rules may share.
    pub is_listed: bool,
    /// The names to which the same rule confines each field.
    pub confined: BTreeMap<String, Vec<String>>,
}

/// A part of `input.action.args` that a rule reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Argument {
    pub file: String,
    pub line: usize,
    /// `None` is an index, or a key that is computed.
    pub path: Vec<Option<String>>,
    /// The positions of the surfaces on which that rule can count. There is at least one.
    pub surfaces: Vec<usize>,
}

pub(crate) fn names(program: &Program) -> Vec<Mention> {
    let (helpers, mut mentions) = (Helpers::of(program), Vec::new());
    for branch in branches(program) {
        let variables = helpers.variables(branch);
        let confined = confined(&variables, branch);
        for step in meaning::all_steps(&branch.steps) {
            let terms = meaning::all_terms(step.action.term()).into_iter();
            for (field, names) in terms.filter_map(|term| compared(&variables, term)) {
                let is_listed = names.len() > 1;
                mentions.extend(names.into_iter().map(|name| {
                    let (file, line) = program.place(step.site);
                    Mention {
                        file,
                        line,
                        field: field.clone(),
                        name,
                        is_listed,
                        confined: confined.clone(),
                    }
                }));
            }
        }
    }
    mentions
}

pub(crate) fn arguments(program: &Program, surfaces: &[[&str; 3]]) -> Vec<Argument> {
    let (helpers, mut arguments) = (Helpers::of(program), Vec::new());
    // Most rules name their operation, and need not be tried on any other.
    let mut by_operation = BTreeMap::<Option<String>, Vec<&Branch>>::new();
    for branch in program.verdicts.iter().flatten() {
        let named = confined(&helpers.variables(branch), branch).remove("operation");
        for name in named.map_or(vec![None], |names| names.into_iter().map(Some).collect()) {
            by_operation.entry(name).or_default().push(branch);
        }
    }
    let mut counts_on = BTreeMap::<Site, Vec<usize>>::new();
    for (position, surface @ [.., operation]) in surfaces.iter().enumerate() {
        let lists = [None, Some(operation.to_string())].map(|name| by_operation.get(&name));
        let candidates = lists.into_iter().flatten().flatten().map(|&branch| branch.clone());
        for site in live_branches(program, candidates.collect(), *surface) {
            counts_on.entry(site).or_default().push(position);
        }
    }
    for branch in branches(program) {
        let Some(surfaces) = counts_on.get(&branch.site) else { continue };
        let variables = helpers.variables(branch);
        for step in meaning::all_steps(&branch.steps) {
            let terms = meaning::all_terms(step.action.term()).into_iter();
            let written = terms.filter(|term| matches!(term, Term::Input(_) | Term::Call(..)));
            for path in written.filter_map(|term| under_action(&variables, term)) {
                if let [Some(field), path @ ..] = path.as_slice()
                    && field == "args"
                {
                    let (file, line) = program.place(step.site);
                    arguments.push(Argument {
                        file,
                        line,
                        path: path.into(),
                        surfaces: surfaces.clone(),
                    });
                }
            }
        }
    }
    arguments
}

fn branches(program: &Program) -> impl Iterator<Item = &Branch> {
    let defined = program.rules.iter().flat_map(|rule| rule.definitions.iter().flatten());
    let by_site = defined.map(|branch| (branch.site, branch));
    BTreeMap::from_iter(by_site).into_values()
}

/// The names to which the branch's own tests confine each field.
fn confined(variables: &Variables<'_>, branch: &Branch) -> BTreeMap<String, Vec<String>> {
    let required = |step: &Step| match &step.action {
        Action::Test(term @ Term::Call(builtin, _)) if builtin.name != "neq" => {
            compared(variables, term)
        }
        _ => None,
    };
    branch.steps.iter().filter(|step| step.patches.is_empty()).filter_map(required).collect()
}

/// The field and the names, if the term is `==`, `!=`, `in` or a lookup between the two.
fn compared(variables: &Variables<'_>, term: &Term) -> Option<(String, Vec<String>)> {
    let Term::Call(builtin, operands) = term else { return None };
    let [left, right] = operands.as_slice() else { return None };
    let field = |term| match under_action(variables, term)?.as_slice() {
        [Some(field)] if ["kind", "target", "operation", "harm"].contains(&field.as_str()) => {
            Some(field.clone())
        }
        _ => None,
    };
    let (field, values) = match (builtin.name, right) {
        ("equal" | "neq", _) => {
            let sides = [(left, right), (right, left)].into_iter();
            let mut sides =
                sides.filter_map(|(a, b)| Some((field(a)?, vec![variables.constant(b)?])));
            sides.next()?
        }
        (name, _) if name == builtins::HAS_MEMBER.name => {
            let collection = variables.constant(right)?;
            let members = value::entries(&collection).ok()?.into_iter();
            (field(left)?, members.map(|(_, member)| member.clone()).collect())
        }
        (_, Term::List(keys)) if builtin.is_lookup() && keys.len() == 1 => {
            let set = variables.constant(left).filter(|set| matches!(set, Value::Set(_)))?;
            (field(keys.first()?)?, value::members(&set).ok()?.into_iter().cloned().collect())
        }
        _ => return None,
    };
    let texts = values.iter().filter_map(|value| Some(value.as_string().ok()?.to_string()));
    Some((field, texts.collect()))
}

fn under_action(variables: &Variables<'_>, term: &Term) -> Option<Path> {
    let Meaning::Input(path) = variables.meaning(term)? else { return None };
    Some(path.strip_prefix(&[Some("action".to_owned())])?.into())
}

/// The branches, of verdicts and of the helpers under them, that the surface does not rule out.
fn live_branches(program: &Program, verdicts: Vec<Branch>, surface: [&str; 3]) -> BTreeSet<Site> {
    let rules = meaning::rules_under(program, &verdicts);
    let selection = index::select(program, &rules, &[verdicts], surface);
    let mut waiting = Vec::from_iter(selection.entries.iter().map(|(_, branch)| branch));
    let (mut live, mut used) = (BTreeSet::new(), BTreeSet::new());
    while let Some(branch) = waiting.pop() {
        if branch.steps.iter().any(must_fail) {
            continue;
        }
        live.insert(branch.site);
        let fresh = meaning::rules_used(&branch.steps).filter(|rule| used.insert(*rule));
        let fresh = fresh.filter_map(|rule| selection.rules.get(rule));
        waiting.extend(fresh.flat_map(|rule| rule.definitions.iter().flatten()));
    }
    live
}

fn must_fail(step: &Step) -> bool {
    match &step.action {
        Action::Test(Term::Const(value)) => !value::holds(value),
        Action::Not(Term::Const(value)) => value::holds(value),
        _ => false,
    }
}
