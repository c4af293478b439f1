//! Orders a body's goals as OPA does, and turns unification into binding, testing and iteration.
//!
//! The order decides which errors are reached. OPA takes the goals as written, skips any whose
//! variables are not yet bound, and goes round again. Within a goal it first evaluates each
//! nested reference, outside any `not`: that is why `not f(input.missing)` fails.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;

use super::Loaded;
use super::goal::{Callee, Claim, Goal, Operand, Root};
use crate::builtins::{self, Builtin};
use crate::error::{Refusal, Site};
use crate::meter;
use crate::program::{Action, Branch, Rule, Slot, Step, Term};
use crate::value::{self, ANY, COLLECTION, Kinds};

const STEPS_PER_BODY_MAX: usize = 2000;

pub(super) struct Planner<'a> {
    pub is_for_test: bool,
    rules: &'a [Rule],
    names: &'a [String],
    next_slot: Slot,
    /// The bound variables, with the types that each may have.
    bound: BTreeMap<Slot, Kinds>,
    /// The variables that are bound to a literal.
    literals: BTreeMap<Slot, Value>,
    /// The variables of the enclosing bodies. A nested body waits for those that it shares.
    enclosing: BTreeSet<Slot>,
    actions: Vec<Action>,
    site: Site,
}

enum Stop {
    /// The goal may fit later, once this variable is bound.
    Unbound(Slot),
    Refused(Refusal),
}

type Planned<T> = Result<T, Stop>;

impl<'a> Planner<'a> {
    /// `names` has every slot so far, of which the first `arity` are bound.
    pub fn new(rules: &'a [Rule], names: &'a [String], arity: usize) -> Planner<'a> {
        Planner {
            is_for_test: false,
            rules,
            names,
            next_slot: names.len(),
            bound: (0..arity).map(|slot| (slot, ANY)).collect(),
            literals: BTreeMap::new(),
            enclosing: BTreeSet::new(),
            actions: Vec::new(),
            site: Site::default(),
        }
    }

    /// The branch, and the types that its output may have.
    pub fn branch(&mut self, goals: &[Goal], output: Slot, site: Site) -> Loaded<(Branch, Kinds)> {
        let outer = self.bound.clone();
        let steps = self.body(goals)?;
        let kinds =
            self.bound.get(&output).copied().ok_or_else(|| self.unsafe_variable(output, site))?;
        self.literals.retain(|slot, _| outer.contains_key(slot));
        self.bound = outer;
        Ok((Branch { site, steps, output: Term::Var(output) }, kinds))
    }

    fn body(&mut self, goals: &[Goal]) -> Loaded<Vec<Step>> {
        let outer = (self.enclosing.clone(), std::mem::take(&mut self.actions), self.site);
        goals.iter().for_each(|goal| goal.variables(&mut self.enclosing, &mut BTreeSet::new()));
        let mut steps = Vec::new();
        let mut waiting: Vec<&Goal> = goals.iter().collect();
        while !waiting.is_empty() {
            let mut stuck = Vec::new();
            for goal in &waiting {
                if meter::spend(20 + self.bound.len()).is_err() || steps.len() > STEPS_PER_BODY_MAX
                {
                    return Err(goal
                        .site
                        .refuse("the rule is too long", "split it into helper rules"));
                }
                let before = self.bound.clone();
                self.site = goal.site;
                match self.goal(goal) {
                    Ok(()) => steps.extend(self.actions.drain(..).map(|action| Step {
                        site: goal.site,
                        patches: if matches!(action, Action::Each(..)) {
                            Vec::new()
                        } else {
                            goal.patches.clone()
                        },
                        action,
                    })),
                    Err(Stop::Refused(refusal)) => return Err(refusal),
                    Err(Stop::Unbound(slot)) => {
                        self.bound = before;
                        self.actions.clear();
                        stuck.push((*goal, slot));
                    }
                }
            }
            if let Some((goal, slot)) = stuck.first().filter(|_| stuck.len() == waiting.len()) {
                return Err(self.unsafe_variable(*slot, goal.site));
            }
            waiting = stuck.into_iter().map(|(goal, _)| goal).collect();
        }
        (self.enclosing, self.actions, self.site) = outer;
        Ok(steps)
    }

    fn goal(&mut self, goal: &Goal) -> Planned<()> {
        let (mut own, mut nested) = (BTreeSet::new(), BTreeSet::new());
        goal.variables(&mut own, &mut nested);
        self.require(nested.intersection(&self.enclosing).copied())?;
        if goal.negated {
            self.require(own)?;
            let term = self.negatable(&goal.claim)?;
            self.actions.push(Action::Not(term));
            return Ok(());
        }
        match &goal.claim {
            Claim::Holds(operand) => {
                let term = self.term(operand)?;
                self.actions.push(Action::Test(term));
            }
            Claim::Equal(left, right) => {
                let term = self.equality(left, right, true)?;
                self.actions.push(Action::Test(term));
            }
            Claim::Unify(left, right) => {
                let (left, right) = (self.settle_parts(left)?, self.settle_parts(right)?);
                self.unify(&left, &right)?;
            }
            Claim::Call(callee, operands, result) => {
                self.call(*callee, operands, result.as_ref())?
            }
            Claim::Member(key, item, collection) => {
                let collection = self.term(collection)?;
                self.iterate(key, item, collection)?;
            }
            Claim::Every(key, item, domain, goals) => {
                let domain = self.term(domain)?;
                self.expect(&domain, COLLECTION, "`every` needs")?;
                let outer = self.bound.clone();
                self.bound.extend([(*key, ANY), (*item, ANY)]);
                let steps = self.body(goals).map_err(Stop::Refused)?;
                self.literals.retain(|slot, _| outer.contains_key(slot));
                self.bound = outer;
                self.actions.push(Action::Every(*key, *item, domain, steps));
            }
        }
        // regorus would keep a `with` in force for the rest of the body while it iterates.
        if !goal.patches.is_empty() && self.actions.iter().any(|a| matches!(a, Action::Each(..))) {
            if self.is_for_test {
                self.hold_collections();
                return Ok(());
            }
            let help = "assign the collection first, with the `with`, and then iterate";
            return Err(
                self.refuse("`with` on a statement that iterates is not supported".into(), help)
            );
        }
        Ok(())
    }

    /// Binds each collection before it is iterated, so that only the binding needs the goal's `with`.
    fn hold_collections(&mut self) {
        for action in std::mem::take(&mut self.actions) {
            let action = match action {
                Action::Each(key, item, collection) => {
                    Action::Each(key, item, self.hold(collection))
                }
                other => other,
            };
            self.actions.push(action);
        }
    }

    /// The term under a `not`, after steps for all that OPA evaluates outside it.
    fn negatable(&mut self, claim: &Claim) -> Planned<Term> {
        match claim {
            Claim::Holds(operand) => {
                let operand = self.settle_parts(operand)?;
                self.term(&operand)
            }
            Claim::Unify(left, right) | Claim::Equal(left, right) => {
                self.equality(left, right, false)
            }
            Claim::Call(Callee::Builtin(builtin), ..) if builtin.name == "walk" => Err(self
                .refuse(
                    "`not walk(…)` is not supported".into(),
                    "put the `walk` in a helper rule",
                )),
            Claim::Call(callee, operands, result) => {
                let operands = self.settle_all(operands)?;
                let call = self.application(*callee, &operands)?;
                let Some(result) = result else { return Ok(call) };
                let result = self.settle(result)?;
                Ok(Term::Call(&builtins::EQUAL, vec![call, self.term(&result)?]))
            }
            Claim::Member(..) | Claim::Every(..) => {
                Err(self.refuse("`not` cannot stand here".into(), "remove it"))
            }
        }
    }

    fn equality(&mut self, left: &Operand, right: &Operand, positive: bool) -> Planned<Term> {
        let (left, right) = (self.settle_parts(left)?, self.settle_parts(right)?);
        let mut left = self.term(&left)?;
        if positive && self.iterates(&right) {
            left = self.hold(left);
        }
        let right = self.term(&right)?;
        self.equal(left, right)
    }

    fn equal(&self, left: Term, right: Term) -> Planned<Term> {
        self.expect(&right, self.kinds(&left), "this comparison needs")?;
        Ok(Term::Call(&builtins::EQUAL, vec![left, right]))
    }

    fn call(
        &mut self,
        callee: Callee,
        operands: &[Operand],
        result: Option<&Operand>,
    ) -> Planned<()> {
        // Reading the input cannot raise an error, so it can stay inside the call.
        let simple = |operand: &Operand| match operand {
            Operand::Reference(Root::Input(_), keys) => keys.is_empty(),
            other => matches!(other, Operand::Const(_) | Operand::Var(_)),
        };
        let operands = if operands.iter().all(simple) {
            operands.to_vec()
        } else {
            self.settle_all(operands)?
        };
        let result = result.map(|result| self.settle(result)).transpose()?;
        let call = self.application(callee, &operands)?;
        match (callee, result) {
            (Callee::Builtin(builtin), Some(result)) if builtin.name == "walk" => {
                let key = Operand::Var(self.fresh());
                self.iterate(&key, &result, call)
            }
            (_, Some(result)) => self.bind(&result, call),
            (_, None) => {
                self.actions.push(Action::Test(call));
                Ok(())
            }
        }
    }

    fn application(&mut self, callee: Callee, operands: &[Operand]) -> Planned<Term> {
        let terms = self.terms(operands)?;
        match callee {
            Callee::Function(rule) => Ok(Term::Apply(rule, terms)),
            Callee::Builtin(builtin) => {
                for (term, kinds) in terms.iter().zip(builtin.takes) {
                    self.expect(term, *kinds, &format!("`{}` needs", builtin.name))?;
                }
                Ok(Term::Call(builtin, terms))
            }
        }
    }

    fn unify(&mut self, left: &Operand, right: &Operand) -> Planned<()> {
        let (value, pattern) = match (left, right) {
            _ if self.is_value(left) => (left, right),
            (Operand::Array(a), Operand::Array(b))
                if !self.is_value(right) && a.len() == b.len() =>
            {
                return a.iter().zip(b).try_for_each(|(left, right)| self.unify(left, right));
            }
            _ => (right, left),
        };
        let mut term = self.term(value)?;
        if self.iterates(pattern) {
            term = self.hold(term);
        }
        self.bind(pattern, term)
    }

    /// Matches a value against a pattern.
    fn bind(&mut self, pattern: &Operand, term: Term) -> Planned<()> {
        let (kind, entries): (Kinds, Vec<(Operand, &Operand)>) = match pattern {
            Operand::Var(slot) if !self.bound.contains_key(slot) => {
                self.literals.extend(term.constant().map(|value| (*slot, value.clone())));
                self.bound.insert(*slot, self.kinds(&term));
                self.actions.push(Action::Bind(*slot, term));
                return Ok(());
            }
            Operand::Array(items) if !self.is_value(pattern) => (
                value::ARRAY,
                items
                    .iter()
                    .enumerate()
                    .map(|(i, item)| (Operand::Const(i.into()), item))
                    .collect(),
            ),
            Operand::Object(parts) if !self.is_value(pattern) => (
                value::OBJECT,
                parts.as_chunks().0.iter().map(|[key, item]| (key.clone(), item)).collect(),
            ),
            _ => {
                let expected = self.term(pattern)?;
                let test = self.equal(term, expected)?;
                self.actions.push(Action::Test(test));
                return Ok(());
            }
        };
        self.expect(&term, kind, "this pattern needs")?;
        let shape = if kind == value::ARRAY {
            &builtins::ARRAY_OF_LENGTH
        } else {
            &builtins::OBJECT_OF_SIZE
        };
        let whole = self.hold(Term::Call(shape, vec![term, Term::Const(entries.len().into())]));
        for (key, item) in entries {
            let is_wildcard =
                matches!(item, Operand::Var(s) if self.names.get(*s).is_some_and(|n| n == "_"));
            if !(is_wildcard && kind == value::ARRAY) {
                let key = self.term(&key)?;
                self.bind(item, lookup(&builtins::GET, whole.clone(), vec![key]))?;
            }
        }
        Ok(())
    }

    /// Goes on for each entry of a collection that matches two patterns.
    fn iterate(&mut self, key: &Operand, item: &Operand, collection: Term) -> Planned<()> {
        self.expect(&collection, COLLECTION, "iteration needs")?;
        let mut unmatched = Vec::new();
        let [key, item] = [key, item].map(|pattern| {
            let slot = match pattern {
                Operand::Var(slot) if !self.bound.contains_key(slot) => *slot,
                _ => {
                    let slot = self.fresh();
                    unmatched.push((pattern, slot));
                    slot
                }
            };
            self.bound.insert(slot, ANY);
            slot
        });
        self.actions.push(Action::Each(key, item, collection));
        for (pattern, slot) in unmatched {
            let pattern = self.settle(pattern)?;
            self.bind(&pattern, Term::Var(slot))?;
        }
        Ok(())
    }

    fn term(&mut self, operand: &Operand) -> Planned<Term> {
        let build = match operand {
            Operand::Const(value) => return Ok(Term::Const(value.clone())),
            Operand::Var(slot) => return self.require([*slot]).map(|()| Term::Var(*slot)),
            Operand::Reference(root, keys) => return self.reference(root, keys),
            Operand::Comprehension(goals, output, shape) => {
                let (branch, _) = self.branch(goals, *output, self.site).map_err(Stop::Refused)?;
                return Ok(Term::Call(shape, vec![Term::Collect(Box::new(branch))]));
            }
            Operand::Array(_) => &builtins::ARRAY_OF,
            Operand::Set(_) => &builtins::SET_OF,
            Operand::Object(_) => &builtins::OBJECT_OF,
        };
        let parts = self.settle_all(operand.parts())?;
        let term = Term::Call(build, vec![Term::List(self.terms(&parts)?)]);
        Ok(self.hold(term))
    }

    fn terms(&mut self, operands: &[Operand]) -> Planned<Vec<Term>> {
        operands.iter().map(|operand| self.term(operand)).collect()
    }

    fn reference(&mut self, root: &Root, keys: &[Operand]) -> Planned<Term> {
        let mut base = match root {
            Root::Input(path) => Term::Input(path.clone()),
            Root::Data => Term::Data,
            Root::Rule(rule) => Term::Rule(*rule),
            Root::Local(operand) => {
                let operand = self.settle(operand)?;
                self.term(&operand)?
            }
        };
        if let Some(first) = keys.first() {
            self.check_key(&base, first)?;
        }
        let get = if matches!(root, Root::Data) { &builtins::GET_DATA } else { &builtins::GET };
        let mut pending = Vec::new();
        for key in self.settle_all(keys)? {
            if self.is_value(&key) {
                pending.push(self.term(&key)?);
            } else {
                let item = self.fresh();
                self.iterate(
                    &key,
                    &Operand::Var(item),
                    lookup(get, base, std::mem::take(&mut pending)),
                )?;
                base = Term::Var(item);
            }
        }
        Ok(lookup(get, base, pending))
    }

    /// Refuses a key that its collection can never have.
    fn check_key(&self, base: &Term, key: &Operand) -> Planned<()> {
        let Operand::Const(key) = key else { return self.expect(base, COLLECTION, "a key needs") };
        let needed =
            if value::kind(key) == value::NUMBER { COLLECTION } else { COLLECTION & !value::ARRAY };
        self.expect(base, needed, "this key needs")?;
        let written =
            if let Term::Var(slot) = base { self.literals.get(slot) } else { base.constant() };
        match written
            .filter(|written| {
                value::kind(written) != value::SET && **written != Value::new_object()
            })
            .map(|written| value::get(written, key))
        {
            Some(Ok(None)) => {
                Err(self.refuse(format!("the collection has no key {key}"), "correct the key"))
            }
            _ => Ok(()),
        }
    }

    /// Evaluates the references and comprehensions in an operand, and leaves variables for them.
    fn settle(&mut self, operand: &Operand) -> Planned<Operand> {
        if !matches!(operand, Operand::Reference(..) | Operand::Comprehension(..)) {
            return self.settle_parts(operand);
        }
        let term = self.term(operand)?;
        Ok(Operand::Var(self.slot_for(term)))
    }

    /// Like `settle`, but a reference that is the whole operand stays.
    fn settle_parts(&mut self, operand: &Operand) -> Planned<Operand> {
        Ok(match operand {
            Operand::Const(_) | Operand::Var(_) => operand.clone(),
            Operand::Comprehension(..) => self.settle(operand)?,
            Operand::Array(parts) => Operand::Array(self.settle_all(parts)?),
            Operand::Set(parts) => Operand::Set(self.settle_all(parts)?),
            Operand::Object(parts) => Operand::Object(self.settle_all(parts)?),
            Operand::Reference(root, keys) => {
                let root = match root {
                    Root::Local(base) => Root::Local(Box::new(self.settle(base)?)),
                    other => other.clone(),
                };
                Operand::Reference(root, self.settle_all(keys)?)
            }
        })
    }

    fn settle_all(&mut self, operands: &[Operand]) -> Planned<Vec<Operand>> {
        operands.iter().map(|operand| self.settle(operand)).collect()
    }

    /// Whether an operand can be evaluated now, and is not a pattern that would bind.
    fn is_value(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Var(slot) => self.bound.contains_key(slot),
            Operand::Reference(Root::Local(base), _) => self.is_value(base),
            Operand::Reference(..) => true,
            other => other.parts().iter().all(|part| self.is_value(part)),
        }
    }

    fn iterates(&self, operand: &Operand) -> bool {
        matches!(operand, Operand::Reference(_, keys) if !keys.iter().all(|key| self.is_value(key)))
    }

    fn hold(&mut self, term: Term) -> Term {
        Term::Var(self.slot_for(term))
    }

    fn slot_for(&mut self, term: Term) -> Slot {
        if let Term::Var(slot) = term {
            return slot;
        }
        let slot = self.fresh();
        self.bound.insert(slot, self.kinds(&term));
        self.actions.push(Action::Bind(slot, term));
        slot
    }

    fn fresh(&mut self) -> Slot {
        self.next_slot += 1;
        self.next_slot - 1
    }

    fn require(&self, slots: impl IntoIterator<Item = Slot>) -> Planned<()> {
        slots
            .into_iter()
            .find(|slot| !self.bound.contains_key(slot))
            .map_or(Ok(()), |slot| Err(Stop::Unbound(slot)))
    }

    fn kinds(&self, term: &Term) -> Kinds {
        match term {
            Term::Const(value) => value::kind(value),
            Term::Var(slot) => self.bound.get(slot).copied().unwrap_or(ANY),
            Term::Rule(rule) | Term::Apply(rule, _) => {
                self.rules.get(*rule).map_or(ANY, |rule| rule.kinds)
            }
            Term::Call(builtin, _) => builtin.gives,
            _ => ANY,
        }
    }

    /// Refuses what OPA's type checker refuses: a value that can never have the needed type.
    fn expect(&self, term: &Term, needed: Kinds, what: &str) -> Planned<()> {
        let found = self.kinds(term);
        if found & needed != 0 {
            return Ok(());
        }
        let message = format!("{what} {}, not {}", value::describe(needed), value::describe(found));
        Err(self.refuse(message, "correct the operand, or convert it"))
    }

    fn refuse(&self, message: String, help: &str) -> Stop {
        Stop::Refused(self.site.refuse(message, help))
    }

    fn unsafe_variable(&self, slot: Slot, site: Site) -> Refusal {
        let name = self.names.get(slot).filter(|name| !name.is_empty()).map_or("_", String::as_str);
        let help = "correct the name, or bind it outside any `not` with `:=` or `some … in`";
        site.refuse(format!("variable `{name}` is unsafe: nothing gives it a value"), help)
    }
}

fn lookup(get: &'static Builtin, base: Term, keys: Vec<Term>) -> Term {
    if keys.is_empty() {
        return base;
    }
    let constants: Option<Vec<Value>> = keys.iter().map(|key| key.constant().cloned()).collect();
    Term::Call(get, vec![base, constants.map_or(Term::List(keys), |keys| Term::Const(keys.into()))])
}
