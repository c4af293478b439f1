//! Runs Rego unit tests with the evaluator that decides.

use std::collections::BTreeMap;

use regorus::Value;

use crate::engine::Engines;
use crate::error::{Fault, LoadError, Site};
use crate::program::{Action, Branch, Program, Rule, Step, Term};
use crate::value::{self, ArrayItems};
use crate::{emit, index, load, meaning, meter};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnitTest {
    /// As `opa test` names it.
    pub name: String,
    pub file: String,
    pub line: usize,
    pub ending: Ending,
}

/// `opa test` agrees with `Passed`, `Failed` and `Skipped`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Passed,
    Failed {
        line: usize,
        why: String,
    },
    /// It is a `todo_test_`.
    Skipped,
    Faulted(Fault),
    /// It cannot be run here.
    Refused(LoadError),
}

impl From<LoadError> for Ending {
    fn from(error: LoadError) -> Self {
        Ending::Refused(error)
    }
}

/// Runs the tests that are wanted by their name and file, in the order in which they are written.
pub fn run_tests(
    modules: &BTreeMap<String, String>,
    data: &serde_json::Value,
    is_wanted: &(dyn Fn(&str, &str) -> bool + Sync),
) -> Result<Vec<UnitTest>, LoadError> {
    load::unit::each(modules, data, is_wanted, run)
}

fn run(mut program: Program) -> Ending {
    let last = program.rules.len().saturating_sub(1);
    let site = program.rules.last().map(|test| test.site).unwrap_or_default();
    let step = Step { site, action: Action::Bind(0, Term::Rule(last)), patches: Vec::new() };
    program.verdicts = vec![vec![Branch { site, steps: vec![step], output: Term::Var(0) }]];
    if let Err(error) = load::unit::check_depth(&program).and_then(|()| check_input(&program, site))
    {
        return error.into();
    }
    let why = match evaluate(&program) {
        Err(fault) => return Ending::Faulted(fault),
        Ok(Some(Value::Bool(true))) => return Ending::Passed,
        Ok(Some(value)) => format!("its value is {value}, not true"),
        Ok(None) => match failed_condition(&mut program) {
            Some(failure) => return failure,
            None => "it is undefined".into(),
        },
    };
    Ending::Failed { line: program.place(site).1, why }
}

/// The value of the last rule.
fn evaluate(program: &Program) -> Result<Option<Value>, Fault> {
    let selection = index::select(program, &program.rules, &program.verdicts, [""; 3]);
    let module = emit::module(selection.entries.iter().map(|(_, entry)| entry), &selection.rules);
    let given =
        [(emit::WHOLE_INPUT, Value::new_object()), (emit::WHOLE_DATA, program.data.clone())];
    meter::start(&selection.spellings);
    let outputs = Engines::new(module).run(value::object(given.map(|(key, v)| (key.into(), v))));
    let outputs = outputs.map_err(|(site, cause)| {
        let site = site.or(program.rules.last().map(|test| test.site));
        site.unwrap_or_default().fault(&program.files, &cause.0)
    })?;
    Ok(outputs.as_array_items().iter().flat_map(Value::as_array_items).next().cloned())
}

/// Runs ever more of the test's body, until that fails.
fn failed_condition(program: &mut Program) -> Option<Ending> {
    let test = program.rules.last()?.clone();
    let body = test.definitions.first()?.first()?;
    let conditions =
        program.conditions(body).map(|c| (c.site, c.text.to_owned(), c.steps.to_vec()));
    let mut start = Branch { site: body.site, steps: Vec::new(), output: Term::Const(true.into()) };
    for (site, text, steps) in Vec::from_iter(conditions) {
        start.steps.extend(steps);
        *program.rules.last_mut()? =
            Rule { definitions: vec![vec![start.clone()]], default: None, ..test };
        if evaluate(program).ok()?.is_none() {
            let text = Vec::from_iter(text.split_whitespace()).join(" ");
            let why = format!("this does not hold: {text}");
            return Some(Ending::Failed { line: program.place(site).1, why });
        }
    }
    None
}

/// With no `with`, `input` is undefined in OPA and empty here. Only its fields are the same in both.
fn check_input(program: &Program, test: Site) -> Result<(), LoadError> {
    let mut reads_it = Vec::new();
    for rule in &program.rules {
        let mut branches = rule.definitions.iter().flatten();
        reads_it.push(branches.any(|branch| reads_bare_input(&branch.steps, &reads_it)));
    }
    if reads_it.last() == Some(&true) {
        let refusal =
            test.refuse("it reads all of `input` and gives none", "add `with input as {…}`");
        return Err(refusal.in_files(&program.files));
    }
    Ok(())
}

fn reads_bare_input(steps: &[Step], rules: &[bool]) -> bool {
    let mut bare = steps.iter().filter(|step| step.patches.iter().all(|patch| patch.on_data));
    bare.any(|step| {
        matches!(&step.action, Action::Every(.., body) if reads_bare_input(body, rules))
            || meaning::all_terms(step.action.term()).into_iter().any(|term| match term {
                Term::Input(path) => path.is_empty(),
                Term::Rule(rule) | Term::Apply(rule, _) => rules.get(*rule) == Some(&true),
                Term::Collect(branch) => reads_bare_input(&branch.steps, rules),
                _ => false,
            })
    })
}
