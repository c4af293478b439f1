//! The running totals that a replay cannot be sure of.

use std::collections::BTreeSet;

use lychgate_core::{
    Amount, Charge, Decision, Governance, Id, Intent, Measure, Millis, Rulebook, Tag,
};

/// A meter in one window, and one value of its `by`.
pub type Total = (Option<Millis>, Option<Id>, String, Option<Tag>);

#[derive(Default)]
pub struct Doubts {
    /// Each value is a recorded tag. With none, every total of the window is in doubt.
    totals: BTreeSet<Total>,
    kept_at_last_prune: usize,
}

impl Doubts {
    /// What an allowed call whose arguments are not known surely drew. The rest is put in doubt.
    pub fn charge_unread(
        &mut self,
        recorded: &Decision,
        rulebook: &Rulebook,
        governance: &Governance,
        time: Millis,
    ) -> Vec<Charge> {
        self.prune(governance, time);
        let intent = Intent::new(&recorded.target, &recorded.operation, None, b"");
        let surface = intent.ok().and_then(|intent| rulebook.surface(&intent));
        let (run, mut charges) = (governance.activity.root_of(recorded.run), Vec::new());
        for (budget, meter) in surface.iter().flat_map(|surface| &surface.budgets) {
            let drawn = on_meter(recorded, meter);
            let counted = (budget.measure == Measure::Count).then_some(Amount::ONE);
            let amount = drawn.map(|charge| charge.amount).or(counted);
            let by = drawn.and_then(|charge| charge.by);
            let charge = budget.charge(meter, amount.unwrap_or_default(), by, run, time);
            if amount.is_some() && budget.by.is_none() {
                charges.push(charge);
            } else {
                self.totals.insert(total(&charge));
            }
        }
        charges
    }

    /// Whether the total that `charge` adds to is in doubt, for the call that was `recorded`.
    pub fn covers(&self, charge: &Charge, recorded: &Decision) -> bool {
        if self.totals.is_empty() {
            return false;
        }
        let with = |by| (charge.until, charge.run, charge.meter.clone(), by);
        match on_meter(recorded, &charge.meter) {
            Some(drawn) => [None, drawn.by].iter().any(|by| self.totals.contains(&with(*by))),
            None => {
                let last = with(Some(lychgate_core::Hex([u8::MAX; 16])));
                self.totals.range(with(None)..=last).next().is_some()
            }
        }
    }

    fn prune(&mut self, governance: &Governance, time: Millis) {
        if self.totals.len() > 2 * self.kept_at_last_prune {
            self.totals.retain(|(until, run, ..)| {
                until.is_none_or(|until| time < until)
                    && run.is_none_or(|run| governance.run(run).is_some())
            });
            self.kept_at_last_prune = self.totals.len();
        }
    }
}

pub fn total(charge: &Charge) -> Total {
    (charge.until, charge.run, charge.meter.clone(), charge.by)
}

pub fn on_meter<'a>(recorded: &'a Decision, meter: &str) -> Option<&'a Charge> {
    recorded.ruling.charges.iter().find(|charge| charge.meter == meter)
}
