//! Refuses helpers that nest more deeply than regorus can follow.
//!
//! regorus counts a level for each expression, call, body and rule that it is inside. This adds
//! up the same for what `emit` will write.

use super::{Loaded, lower};
use crate::emit::mentions;
use crate::program::{Action, Branch, Program, Rule, Shape, Step, Term};

const LEVELS_MAX: usize = 64;
/// The rule, the output, the array and the comprehension that hold a verdict's branch.
const ENTRY: usize = 4;
/// An expression and its call.
const CALL: usize = 2;
/// A constant may be fetched by a call.
const CONSTANT: usize = CALL + 1;

pub(super) fn check(program: &Program) -> Loaded<()> {
    let mut depths = Depths { rules: Vec::new(), patched: program.patched };
    for rule in &program.rules {
        depths.rules.push(depths.rule(rule));
    }
    match program.verdicts.iter().flatten().find(|b| ENTRY + depths.branch(b) > LEVELS_MAX) {
        Some(branch) => Err(branch
            .site
            .refuse("the helpers under this rule use each other too deeply", "merge some of them")),
        None => Ok(()),
    }
}

struct Depths {
    /// The levels that reading or calling each earlier rule takes.
    rules: Vec<usize>,
    patched: bool,
}

impl Depths {
    fn rule(&self, rule: &Rule) -> usize {
        if lower::constant(rule).is_some() {
            return CONSTANT;
        }
        let bodies = rule.definitions.iter().flatten().map(|branch| self.branch(branch));
        let gather = if rule.shape == Shape::Keyed { 3 + CALL } else { 0 };
        let default = if rule.default.is_some() { 2 + CALL } else { 0 };
        CALL + gather + default + bodies.max().unwrap_or(0)
    }

    fn branch(&self, branch: &Branch) -> usize {
        // The output may pass through two calls on its way to a variable.
        self.steps(&branch.steps).max(2 + 2 * CALL + self.term(&branch.output))
    }

    fn steps(&self, steps: &[Step]) -> usize {
        let (mut latest, mut deepest) = (None, 0);
        for step in steps {
            let term = step.action.term();
            let waits = latest.is_some_and(|slot| !mentions(term, slot));
            let levels = self.term(term) + if waits { CALL } else { 0 };
            deepest = deepest.max(match &step.action {
                // A call that is a whole statement is not counted as an expression too.
                Action::Test(_) | Action::Not(_) => {
                    levels - usize::from(waits || !term.operands().is_empty())
                }
                Action::Bind(..) => 1 + levels,
                Action::Each(..) => CALL + levels,
                Action::Every(.., body) => levels.max(self.steps(body)),
            });
            if let Action::Bind(slot, _) | Action::Each(_, slot, _) = step.action {
                latest = Some(slot);
            }
        }
        1 + deepest
    }

    fn term(&self, term: &Term) -> usize {
        let operands = term.operands().iter().map(|term| self.term(term)).max().unwrap_or(0);
        let of = |rule: &usize| self.rules.get(*rule).copied().unwrap_or(0);
        match term {
            Term::Input(_) if self.patched => CALL + CONSTANT,
            Term::Var(_) | Term::Field(_) | Term::Input(_) => 1,
            Term::Const(_) | Term::Data => CONSTANT,
            Term::Rule(rule) => of(rule),
            Term::List(_) => 1 + operands,
            Term::Call(..) => CALL + operands,
            Term::Apply(rule, _) => of(rule).max(CALL + operands),
            Term::Collect(branch) => 1 + self.branch(branch),
        }
    }
}
