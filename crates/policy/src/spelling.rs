//! The texts that a number may have in OPA, where `1.0` is not always the same as `1`.
//!
//! Values here do not carry their text. So a number is in doubt wherever a differently spelt
//! one of the same value could have got to, and [`narrow`] keeps that as small as it can.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;

use crate::error::Cause;
use crate::number::Decimal;
use crate::program::{Action, Branch, Rule, Step, Term};
use crate::value::ArrayItems;

pub(crate) type Spellings = BTreeMap<Value, Spelling>;

#[derive(Clone, Default)]
pub(crate) struct Spelling {
    /// The texts other than the usual one.
    pub texts: BTreeSet<String>,
    /// One of them that is written in the policy, and that a fault may therefore quote.
    pub literal: Option<String>,
    /// Whether they reach only comparisons, and so are never printed or used as an index.
    pub only_compared: bool,
}

impl Spelling {
    /// Blames the literal, if there is one.
    pub fn cause(&self, problem: &str) -> Cause {
        let remedy = |literal: &String| {
            let usual = Decimal::parse(literal).ok()?.plain();
            Some(format!("{problem}; write `{literal}` as `{usual}`"))
        };
        let otherwise = || format!("{problem}; it was computed, or read from a string");
        self.literal.as_ref().and_then(remedy).unwrap_or_else(otherwise).into()
    }
}

pub(crate) fn merge(all: &mut Spellings, more: &Spellings) {
    for (number, spelling) in more {
        let own = all.entry(number.clone()).or_default();
        own.texts.extend(spelling.texts.iter().cloned());
        own.literal = own.literal.take().or_else(|| spelling.literal.clone());
    }
}

/// Keeps the spellings of the constants that the entries can still reach and do not use up.
pub(crate) fn narrow<'a>(
    spellings: &mut Spellings,
    entries: impl Iterator<Item = &'a Branch>,
    rules: &[Rule],
) {
    if spellings.is_empty() {
        return;
    }
    let mut uses = Uses::default();
    entries.for_each(|branch| uses.branch(branch));
    // A rule refers only to earlier ones, so going backwards meets each once.
    while let Some(rule) = uses.wanted.pop_last().and_then(|number| rules.get(number)) {
        rule.definitions.iter().flatten().for_each(|branch| uses.branch(branch));
        rule.default.iter().for_each(|value| numbers(value, &mut uses.free));
    }
    spellings.retain(|number, spelling| {
        spelling.only_compared = !uses.free.contains(number);
        uses.free.contains(number) || uses.compared.contains(number)
    });
}

#[derive(Default)]
struct Uses {
    compared: BTreeSet<Value>,
    /// The numbers that may end up anywhere.
    free: BTreeSet<Value>,
    wanted: BTreeSet<usize>,
}

impl Uses {
    fn branch(&mut self, branch: &Branch) {
        self.steps(&branch.steps);
        self.term(&branch.output, "");
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            self.term(step.action.term(), "");
            if let Action::Every(.., body) = &step.action {
                self.steps(body);
            }
        }
    }

    /// `user` names the built-in of which the term is an operand, if any.
    fn term(&mut self, term: &Term, user: &str) {
        match (term, user) {
            (Term::Const(Value::Number(_)), "plus" | "minus" | "mul" | "div") => {}
            (Term::Const(value), "equal" | "neq" | "lt" | "lte" | "gt" | "gte" | "in") => {
                numbers(value, &mut self.compared);
            }
            (Term::Const(value), _) => numbers(value, &mut self.free),
            (Term::Rule(rule) | Term::Apply(rule, _), _) => self.wanted.extend([*rule]),
            (Term::Collect(branch), _) => self.branch(branch),
            _ => {}
        }
        let user = if let Term::Call(builtin, _) = term { builtin.name } else { "" };
        term.operands().iter().for_each(|operand| self.term(operand, user));
    }
}

fn numbers(value: &Value, found: &mut BTreeSet<Value>) {
    match value {
        Value::Number(_) => found.extend([value.clone()]),
        Value::Set(items) => items.iter().for_each(|item| numbers(item, found)),
        Value::Object(fields) => {
            fields.iter().flat_map(|(k, v)| [k, v]).for_each(|part| numbers(part, found));
        }
        _ => value.as_array_items().iter().for_each(|item| numbers(item, found)),
    }
}
