//! What terms stand for, as far as that shows without an input. No verdict depends on this.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;

use crate::meter;
use crate::program::{Action, Branch, Program, Rule, Shape, Slot, Step, Term};
use crate::spelling::Spellings;
use crate::value::{self, ArrayItems};

/// Keys under `input`. `None` is an index, or a key that is computed.
pub(crate) type Path = Vec<Option<String>>;

#[derive(Clone)]
pub(crate) enum Meaning {
    Input(Path),
    Const(Value),
    /// Some part of a constant.
    Within(Value),
}

/// All that some steps depend on, through variables and helpers too.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    pub inputs: BTreeSet<Path>,
    pub constants: BTreeSet<Value>,
}

/// What each of a program's rules stands for and depends on.
pub(crate) struct Helpers<'a> {
    data: &'a Value,
    rules: Vec<(Option<Meaning>, Reach)>,
}

/// The same for the variables of one branch.
pub(crate) struct Variables<'a> {
    helpers: &'a Helpers<'a>,
    slots: BTreeMap<Slot, (Option<Meaning>, Reach)>,
}

/// Whether one name looks like a slip for the other.
pub fn is_near_miss(written: &str, meant: &str) -> bool {
    let (a, b) = (written.to_lowercase(), meant.to_lowercase());
    let slips = (a.len().max(b.len()) / 3).min(2);
    written != meant && a.len().abs_diff(b.len()) <= slips && strsim::osa_distance(&a, &b) <= slips
}

impl<'a> Helpers<'a> {
    pub fn of(program: &'a Program) -> Self {
        meter::start(&Spellings::new());
        let mut helpers = Helpers { data: &program.data, rules: Vec::new() };
        for rule in &program.rules {
            helpers.rules.push(helpers.rule(rule));
        }
        helpers
    }

    pub fn variables(&self, branch: &Branch) -> Variables<'_> {
        let mut variables = Variables { helpers: self, slots: BTreeMap::new() };
        for step in all_steps(&branch.steps) {
            let meaning = variables.meaning(step.action.term());
            let reach = variables.reach(std::slice::from_ref(step));
            match step.action {
                Action::Bind(slot, _) => variables.slots.extend([(slot, (meaning, reach))]),
                Action::Each(key, item, _) | Action::Every(key, item, ..) => {
                    let meaning = meaning.map(|collection| collection.at(None));
                    variables
                        .slots
                        .extend([(key, (None, reach.clone())), (item, (meaning, reach))]);
                }
                Action::Test(_) | Action::Not(_) => {}
            }
        }
        variables
    }

    fn rule(&self, rule: &Rule) -> (Option<Meaning>, Reach) {
        let (mut outputs, mut reach) = (Vec::new(), Reach::default());
        for branch in rule.definitions.iter().flatten() {
            let variables = self.variables(branch);
            outputs.push(variables.meaning(&branch.output));
            reach.add(&variables.reach(&branch.steps));
        }
        let is_plain = rule.shape == Shape::Single && rule.default.is_none() && outputs.len() == 1;
        // A constant with conditions, such as the `true` of `is_refund if …`, stands for those.
        let stands =
            |meaning: &Meaning| matches!(meaning, Meaning::Input(_)) || reach.inputs.is_empty();
        (outputs.pop().flatten().filter(|meaning| is_plain && stands(meaning)), reach)
    }
}

impl Variables<'_> {
    pub fn meaning(&self, term: &Term) -> Option<Meaning> {
        match term {
            Term::Const(value) => Some(Meaning::Const(value.clone())),
            Term::Data => Some(Meaning::Const(self.helpers.data.clone())),
            Term::Input(path) => Some(Meaning::Input(path.iter().cloned().map(Some).collect())),
            Term::Var(slot) => self.slots.get(slot)?.0.clone(),
            Term::Rule(rule) => self.helpers.rules.get(*rule)?.0.clone(),
            Term::Call(builtin, operands)
                if builtin.is_lookup() || builtin.name == "object.get" =>
            {
                let [base, keys, ..] = operands.as_slice() else { return None };
                let keys = match (keys, self.constant(keys)) {
                    (Term::List(keys), _) => keys.iter().map(|key| self.constant(key)).collect(),
                    (_, Some(keys @ Value::Array(_))) => {
                        keys.as_array_items().iter().cloned().map(Some).collect()
                    }
                    (_, key) => vec![key],
                };
                Some(keys.into_iter().fold(self.meaning(base)?, Meaning::at))
            }
            Term::Call(..)
            | Term::Field(_)
            | Term::List(_)
            | Term::Apply(..)
            | Term::Collect(_) => None,
        }
    }

    pub fn constant(&self, term: &Term) -> Option<Value> {
        if let Meaning::Const(value) = self.meaning(term)? { Some(value) } else { None }
    }

    pub fn reach(&self, steps: &[Step]) -> Reach {
        let mut reach = Reach::default();
        all_steps(steps).iter().for_each(|step| self.follow(step.action.term(), &mut reach));
        reach
    }

    fn follow(&self, term: &Term, reach: &mut Reach) {
        let meaning = self.meaning(term);
        // The base of a lookup is read only in the part that the meaning names.
        let operands = term.operands().iter().skip(usize::from(meaning.is_some()));
        operands.for_each(|operand| self.follow(operand, reach));
        let behind = match term {
            Term::Var(slot) => self.slots.get(slot),
            Term::Rule(rule) | Term::Apply(rule, _) => self.helpers.rules.get(*rule),
            _ => None,
        };
        behind.iter().for_each(|(_, behind)| reach.add(behind));
        match meaning {
            Some(Meaning::Input(path)) => reach.inputs.extend([path]),
            Some(Meaning::Const(value) | Meaning::Within(value)) => reach.constants.extend([value]),
            None => {}
        }
    }
}

impl Meaning {
    fn at(self, key: Option<Value>) -> Meaning {
        match (self, key) {
            (Meaning::Input(mut path), key) => {
                path.push(key.and_then(|key| Some(key.as_string().ok()?.to_string())));
                Meaning::Input(path)
            }
            (Meaning::Const(whole), Some(key)) => Meaning::Const(
                value::get(&whole, &key).ok().flatten().cloned().unwrap_or(Value::Undefined),
            ),
            (Meaning::Const(whole) | Meaning::Within(whole), _) => Meaning::Within(whole),
        }
    }
}

impl Reach {
    fn add(&mut self, more: &Reach) {
        self.inputs.extend(more.inputs.iter().cloned());
        self.constants.extend(more.constants.iter().cloned());
    }
}

/// `kind`, `target` or `operation`, if the path is that field of the action.
pub(crate) fn surface_field(path: &Path) -> Option<&'static str> {
    let [Some(action), Some(field)] = path.as_slice() else { return None };
    ["kind", "target", "operation"].into_iter().find(|name| action == "action" && name == field)
}

/// The steps, each followed by those of its `every` and its comprehensions.
pub(crate) fn all_steps(steps: &[Step]) -> Vec<&Step> {
    let mut all = Vec::new();
    for step in steps {
        all.push(step);
        for term in all_terms(step.action.term()) {
            if let Term::Collect(branch) = term {
                all.extend(all_steps(&branch.steps));
            }
        }
        if let Action::Every(.., body) = &step.action {
            all.extend(all_steps(body));
        }
    }
    all
}

/// The term and its operands, at any depth.
pub(crate) fn all_terms(term: &Term) -> Vec<&Term> {
    std::iter::once(term).chain(term.operands().iter().flat_map(all_terms)).collect()
}

/// The numbers of the rules that the steps name.
pub(crate) fn rules_used(steps: &[Step]) -> impl Iterator<Item = usize> {
    let terms = all_steps(steps).into_iter().flat_map(|step| all_terms(step.action.term()));
    terms.filter_map(|term| match term {
        Term::Rule(rule) | Term::Apply(rule, _) => Some(*rule),
        _ => None,
    })
}

/// The program's rules, with no definitions in those that the branches cannot reach.
pub(crate) fn rules_under(program: &Program, branches: &[Branch]) -> Vec<Rule> {
    let mut wanted = BTreeSet::from_iter(branches.iter().flat_map(|b| rules_used(&b.steps)));
    let needed = program.rules.iter().take(wanted.last().map_or(0, |last| last + 1));
    let mut rules =
        Vec::from_iter(needed.map(|rule| Rule { definitions: Vec::new(), default: None, ..*rule }));
    // A rule refers only to earlier ones, so going backwards meets each once.
    while let Some(number) = wanted.pop_last() {
        if let Some((copy, rule)) = rules.get_mut(number).zip(program.rules.get(number)) {
            wanted.extend(rule.definitions.iter().flatten().flat_map(|b| rules_used(&b.steps)));
            copy.clone_from(rule);
        }
    }
    rules
}
