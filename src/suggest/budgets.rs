//! A new budget where a call is irreversible with none, and a higher limit where it passes one.

use std::collections::BTreeMap;

use lychgate_core::{Amount, Budget, DAY_MS, Id, Measure, Over, Verdict};

use super::calls::Call;
use super::{Draft, Sort, Trial, Workbench, is_token};
use crate::fail::Result;
use crate::replay::budgets::{Total, on_meter, total};
use crate::replay::lens::tags_of;
use crate::show::json;

impl Workbench<'_> {
    pub(super) fn draft_budgets(&mut self, calls: &[Call]) -> Result {
        self.raise_limits(calls);
        let mut unbounded = BTreeMap::<(String, String), Vec<&Call>>::new();
        for call in calls {
            let trial = Trial::new(call, &self.rulebook);
            if let Some(intent) = trial.intent().filter(|_| trial.is_unbounded()) {
                let surface = (intent.target().into(), intent.operation().into());
                unbounded.entry(surface).or_default().push(call);
            }
        }
        for ((target, operation), calls) in unbounded {
            let mut by_day = BTreeMap::<_, usize>::new();
            calls.iter().for_each(|call| *by_day.entry(call.time / DAY_MS).or_default() += 1);
            let text = format!(
                "[[budget]]\ntarget = {}\noperation = {}\nmax = {}\nper = \"day\"\n",
                json(&target),
                json(&operation),
                by_day.into_values().max().unwrap_or(1)
            );
            let tried = is_token(&operation).then(|| self.compile(&[(Sort::Budget, &text)]).ok());
            let tried = tried.flatten();
            for call in calls {
                if tried.as_ref().is_some_and(|tried| !Trial::new(call, tried).is_unbounded()) {
                    self.add(Sort::Budget, text.clone(), call.id);
                } else {
                    let text = "it is irreversible, and no budget could be drafted for it";
                    self.add(Sort::Note, text.into(), call.id);
                }
            }
        }
        self.rulebook = self.compile(&[])?;
        Ok(())
    }

    /// The least limits under which all the calls would have fitted.
    fn raise_limits(&mut self, calls: &[Call]) {
        // For each total: the most that it is known to have been, and what was kept from it.
        let mut totals = BTreeMap::<Total, (Amount, Amount)>::new();
        let mut raises = Vec::<(Budget, Amount, Vec<Id>)>::new();
        for call in calls {
            let Some(found) = Trial::new(call, &self.rulebook).assessment else { continue };
            let (Some(surface), Ok(judged)) = (&found.surface, &found.judgement) else { continue };
            // They are all of one root run, so any id will do for it.
            let (tags, mut reached) = (tags_of(&found), BTreeMap::new());
            // What each total came to in the end, since other calls drew on it too.
            let activity = &self.governance.activity;
            let recorded = call
                .decision
                .tags
                .as_ref()
                .filter(|_| call.charter.budgets == self.rulebook.charter.budgets);
            let ended = surface.charges(judged, recorded.unwrap_or(&tags), call.root, call.time);
            let ended = ended.map(|(_, charge)| activity.total_before(&charge));
            for ((budget, charge), ended) in surface.charges(judged, &tags, 0, call.time).zip(ended)
            {
                let needed = *reached.entry(charge.meter.clone()).or_insert_with(|| {
                    let (spent, kept) = totals.entry(total(&charge)).or_default();
                    let drawn = on_meter(&call.decision, &charge.meter);
                    *spent = drawn.map_or(*spent, |drawn| drawn.spent);
                    let was_drawn =
                        drawn.is_some() && call.decision.ruling.verdict == Verdict::Allow;
                    let part = if was_drawn { &mut *spent } else { &mut *kept };
                    *part = part.plus(charge.amount);
                    ended.max(*spent).plus(*kept)
                });
                if needed <= budget.max {
                    continue;
                }
                match raises.iter_mut().find(|(raised, ..)| raised == budget) {
                    Some((_, max, decisions)) => {
                        *max = needed.max(*max);
                        decisions.push(call.id);
                    }
                    None => raises.push((budget.clone(), needed, vec![call.id])),
                }
            }
        }
        for (budget, max, decisions) in raises {
            let replaces = format!("{}, with max {}", budget.meter(), budget.max);
            let raised = Budget { max, ..budget };
            let text = table(&raised);
            let tried = self.compile(&[(Sort::Budget, &text)]);
            if tried.is_ok_and(|tried| tried.charter.budgets.contains(&raised)) {
                self.drafts.push(Draft {
                    kind: Sort::Raise,
                    decisions,
                    text,
                    replaces: Some(replaces),
                });
            } else {
                let text = format!("no limit can be written that fits it in {}", json(&replaces));
                decisions.into_iter().for_each(|id| self.add(Sort::Note, text.clone(), id));
            }
        }
    }
}

impl Trial {
    fn is_unbounded(&self) -> bool {
        let surface = self.assessment.as_ref().and_then(|assessment| assessment.surface.as_ref());
        surface.is_some_and(|surface| surface.unbounded)
    }
}

fn table(budget: &Budget) -> String {
    let Budget { targets, operation, measure, max, per, by, over } = budget;
    let lines = [
        Some("[[budget]]".into()),
        match Vec::from_iter(targets).as_slice() {
            [] => None,
            [one] => Some(format!("target = {}", json(one))),
            several => Some(format!("target = {}", json(&several))),
        },
        operation.as_ref().map(|name| format!("operation = {}", json(name))),
        match measure {
            Measure::Count => None,
            Measure::Sum(source) => Some(format!("sum = {}", json(source))),
            Measure::Weights(weights) => {
                let weights = weights.iter().map(|(harm, weight)| format!("{harm} = {weight}"));
                Some(format!("weights = {{ {} }}", Vec::from_iter(weights).join(", ")))
            }
        },
        Some(format!("max = {max}")),
        Some(format!("per = \"{per}\"")),
        by.as_ref().map(|source| format!("by = {}", json(source))),
        (*over != Over::Ask).then(|| format!("over = \"{over}\"")),
    ];
    lines.into_iter().flatten().map(|line| line + "\n").collect()
}
