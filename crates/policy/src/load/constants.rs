//! Refuses a pattern or a time zone that is known at load, and on which its call would fail.

use std::collections::BTreeMap;

use regorus::Value;

use super::{Loaded, lower};
use crate::builtins::{self, Builtin};
use crate::error::Site;
use crate::program::{Action, Rule, Slot, Step, Term};
use crate::value::{self, ArrayItems};

pub(super) fn check(steps: &[Step], rules: &[Rule], data: &Value) -> Loaded<()> {
    Constants { rules, data, values: BTreeMap::new(), zones: BTreeMap::new() }.steps(steps)
}

struct Constants<'a> {
    rules: &'a [Rule],
    data: &'a Value,
    /// The values that each variable is known to take.
    values: BTreeMap<Slot, Vec<Value>>,
    /// The same for the second item of an array, as in `[time, zone]`.
    zones: BTreeMap<Slot, Vec<Value>>,
}

impl Constants<'_> {
    fn steps(&mut self, steps: &[Step]) -> Loaded<()> {
        for step in steps {
            let term = step.action.term();
            self.calls(term, step.site)?;
            let values = self.values(term);
            match &step.action {
                Action::Bind(slot, _) => {
                    self.zones.insert(*slot, self.zones(term));
                    self.values.insert(*slot, values);
                }
                Action::Each(key, item, _) | Action::Every(key, item, ..) => {
                    let entries = values.iter().flat_map(value::entries).flatten();
                    let (keys, items) = entries.map(|(key, item)| (key, item.clone())).unzip();
                    self.values.extend([(*key, keys), (*item, items)]);
                }
                Action::Test(_) | Action::Not(_) => {}
            }
            if let Action::Every(.., body) = &step.action {
                self.steps(body)?;
            }
            // A test on an item may be there to keep some items from the later steps.
            let tests = matches!(step.action, Action::Test(_) | Action::Not(_));
            if (tests || matches!(term, Term::Apply(..))) && self.varies(term) {
                self.values.retain(|_, values| values.len() == 1);
            }
        }
        Ok(())
    }

    fn calls(&mut self, term: &Term, site: Site) -> Loaded<()> {
        match term {
            Term::Collect(branch) => self.steps(&branch.steps)?,
            Term::Call(builtin, operands) => self.call(builtin, operands, site)?,
            _ => {}
        }
        term.operands().iter().try_for_each(|operand| self.calls(operand, site))
    }

    fn call(&self, builtin: &Builtin, operands: &[Term], site: Site) -> Loaded<()> {
        let is_time = builtin.name.starts_with("time.");
        if !(is_time || builtin.name.starts_with("regex.") || builtin.name == "glob.match") {
            return Ok(());
        }
        for (position, operand) in operands.iter().enumerate() {
            let values = if is_time { self.zones(operand) } else { self.values(operand) };
            for text in values.iter().filter_map(|value| value.as_string().ok()) {
                let (checked, help) = if is_time {
                    (builtins::check_zone(text), "use its IANA name, in the right case")
                } else {
                    let checked = builtins::check_pattern(builtin, position, text);
                    (checked, "rewrite the pattern; see docs/policy.md")
                };
                checked.map_err(|cause| {
                    site.refuse(format!("{}: {}: `{text}`", builtin.name, cause.0), help)
                })?;
            }
        }
        Ok(())
    }

    fn values(&self, term: &Term) -> Vec<Value> {
        let only = match term {
            Term::Var(slot) => return self.values.get(slot).cloned().unwrap_or_default(),
            Term::Call(builtin, operands) if builtin.is_lookup() => {
                let [base, Term::Const(keys)] = operands.as_slice() else { return Vec::new() };
                let find = |base: Value| {
                    let mut keys = keys.as_array_items().iter();
                    keys.try_fold(&base, |base, key| value::get(base, key).ok()?).cloned()
                };
                let found = |base| find(base).unwrap_or(Value::Undefined);
                return self.values(base).into_iter().map(found).collect();
            }
            Term::Rule(rule) => self.rules.get(*rule).and_then(lower::constant),
            Term::Data => Some(self.data),
            _ => term.constant(),
        };
        only.into_iter().cloned().collect()
    }

    fn zones(&self, term: &Term) -> Vec<Value> {
        match (term, term.operands()) {
            (Term::Var(slot), _) if self.zones.contains_key(slot) => {
                self.zones.get(slot).cloned().unwrap_or_default()
            }
            (Term::Call(builtin, _), [Term::List(items)])
                if builtin.name == builtins::ARRAY_OF.name =>
            {
                items.get(1).map(|zone| self.values(zone)).unwrap_or_default()
            }
            _ => self
                .values(term)
                .iter()
                .filter_map(|v| v.as_array_items().get(1).cloned())
                .collect(),
        }
    }

    fn varies(&self, term: &Term) -> bool {
        matches!(term, Term::Var(slot) if self.values.get(slot).is_some_and(|all| all.len() > 1))
            || term.operands().iter().any(|operand| self.varies(operand))
    }
}
