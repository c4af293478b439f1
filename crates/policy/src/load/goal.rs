//! A body with its names resolved and its calls pulled out, but not yet put in order.

use std::collections::BTreeSet;

use regorus::Value;

use crate::builtins::Builtin;
use crate::error::Site;
use crate::program::{Patch, Slot};

#[derive(Clone)]
pub(super) struct Goal {
    pub site: Site,
    pub claim: Claim,
    pub negated: bool,
    pub patches: Vec<Patch>,
}

#[derive(Clone)]
pub(super) enum Claim {
    Holds(Operand),
    /// `=` and `:=`, which may bind.
    Unify(Operand, Operand),
    /// `==`, which may not.
    Equal(Operand, Operand),
    /// The last operand, if any, receives the result.
    Call(Callee, Vec<Operand>, Option<Operand>),
    /// `some key, value in collection`.
    Member(Operand, Operand, Operand),
    Every(Slot, Slot, Operand, Vec<Goal>),
}

#[derive(Clone, Copy)]
pub(super) enum Callee {
    Builtin(&'static Builtin),
    Function(usize),
}

#[derive(Clone)]
pub(super) enum Operand {
    Const(Value),
    Var(Slot),
    Array(Vec<Operand>),
    Set(Vec<Operand>),
    /// Keys and values, alternating.
    Object(Vec<Operand>),
    Reference(Root, Vec<Operand>),
    /// Goals that bind the slot, and the built-in that shapes the array of its values.
    Comprehension(Vec<Goal>, Slot, &'static Builtin),
}

#[derive(Clone)]
pub(super) enum Root {
    Input(Vec<String>),
    Data,
    Rule(usize),
    Local(Box<Operand>),
}

impl Goal {
    pub fn new(site: Site, claim: Claim) -> Goal {
        Goal { site, claim, negated: false, patches: Vec::new() }
    }

    /// Adds the goal's own variables to `own`, and those inside its nested bodies to `nested`.
    pub fn variables(&self, own: &mut BTreeSet<Slot>, nested: &mut BTreeSet<Slot>) {
        let operands: Vec<&Operand> = match &self.claim {
            Claim::Holds(operand) => vec![operand],
            Claim::Unify(left, right) | Claim::Equal(left, right) => vec![left, right],
            Claim::Call(_, operands, result) => operands.iter().chain(result).collect(),
            Claim::Member(key, item, collection) => vec![key, item, collection],
            Claim::Every(_, _, domain, body) => {
                all_variables(body, nested);
                vec![domain]
            }
        };
        operands.into_iter().for_each(|operand| operand.variables(own, nested));
        nested.extend(self.patches.iter().map(|patch| patch.value));
    }
}

impl Operand {
    pub fn variables(&self, own: &mut BTreeSet<Slot>, nested: &mut BTreeSet<Slot>) {
        match self {
            Operand::Var(slot) => drop(own.insert(*slot)),
            Operand::Reference(Root::Local(base), _) => base.variables(own, nested),
            Operand::Comprehension(body, ..) => all_variables(body, nested),
            _ => {}
        }
        self.parts().iter().for_each(|part| part.variables(own, nested));
    }

    pub fn parts(&self) -> &[Operand] {
        match self {
            Operand::Array(parts)
            | Operand::Set(parts)
            | Operand::Object(parts)
            | Operand::Reference(_, parts) => parts,
            Operand::Const(_) | Operand::Var(_) | Operand::Comprehension(..) => &[],
        }
    }
}

fn all_variables(body: &[Goal], all: &mut BTreeSet<Slot>) {
    let mut own = BTreeSet::new();
    body.iter().for_each(|goal| goal.variables(&mut own, all));
    all.append(&mut own);
}
