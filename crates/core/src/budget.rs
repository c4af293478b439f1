//! Budgets: what an action would draw, and what has been drawn.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::action::words;
use crate::{DAY_MS, Harm, Id, Millis, SandboxGrants, Source, Tag, airlock, is_default};

/// Past this many values of `by` in one window, a further value counts as over the budget.
const KEYS_PER_WINDOW_MAX: usize = 1_000_000;
const DECIMAL_PLACES: u32 = 9;
const UNIT: u128 = 10_u128.pow(DECIMAL_PLACES);

words!(Period { Run = "run", Hour = "hour", Day = "day", Month = "month" });
words!(Over { Ask = "ask", Deny = "deny" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// Empty for every target but the sandbox and its changes.
    pub targets: BTreeSet<String>,
    pub operation: Option<String>,
    pub measure: Measure,
    pub max: Amount,
    pub per: Period,
    pub by: Option<Source>,
    pub over: Over,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Count,
    Sum(Source),
    /// A harm class that is left out weighs nothing.
    Weights(BTreeMap<Harm, Amount>),
}

impl Budget {
    pub fn covers(&self, target: &str, operation: &str, harm: Harm) -> bool {
        let weighs = match &self.measure {
            Measure::Count | Measure::Sum(_) => true,
            Measure::Weights(weights) => weights.get(&harm).is_some_and(|w| *w > Amount::ZERO),
        };
        weighs
            && (self.targets.contains(target)
                || (self.targets.is_empty()
                    && ![SandboxGrants::TARGET, SandboxGrants::CHANGES].contains(&target)))
            && self.operation.as_ref().is_none_or(|name| name == operation)
    }

    /// What drawing `amount` at `time` is charged to, with nothing spent yet. `run` is a root run.
    pub fn charge(
        &self,
        meter: &str,
        amount: Amount,
        by: Option<Tag>,
        run: Id,
        time: Millis,
    ) -> Charge {
        let until = self.per.end(time);
        let run = until.is_none().then_some(run);
        Charge { meter: meter.into(), until, run, by, amount, spent: Amount::ZERO }
    }

    /// The name of this budget's running total. It leaves out `max` and `over`, so that changing
    /// a limit does not forget what was spent, and two limits on one thing share a total.
    pub fn meter(&self) -> String {
        let targets = Vec::from_iter(self.targets.iter().map(String::as_str)).join(",");
        let targets = if targets.is_empty() { "*" } else { &targets };
        let measure = match &self.measure {
            Measure::Count => "count".into(),
            Measure::Sum(source) => format!("sum {source}"),
            Measure::Weights(weights) => weights
                .iter()
                .fold("weights".into(), |text, (harm, weight)| format!("{text} {harm}={weight}")),
        };
        let by = self.by.as_ref().map(|source| format!(" by {source}")).unwrap_or_default();
        let operation = self.operation.as_deref().unwrap_or("*");
        format!("{targets}/{operation} {measure} per {}{by}", self.per)
    }
}

impl Period {
    /// The end of the calendar hour, day or month in UTC that holds `time`. `None` for a run.
    pub(crate) fn end(self, time: Millis) -> Option<Millis> {
        let next = |length: Millis| (time / length + 1).saturating_mul(length);
        match self {
            Self::Run => None,
            Self::Hour => Some(next(DAY_MS / 24)),
            Self::Day => Some(next(DAY_MS)),
            Self::Month => {
                let moment = jiff::Timestamp::from_millisecond(time.try_into().ok()?).ok()?;
                let date = jiff::tz::Offset::UTC.to_datetime(moment).date();
                let days_left = u64::try_from(date.days_in_month() - date.day()).ok()?;
                Some(next(DAY_MS) + days_left * DAY_MS)
            }
        }
    }
}

/// A quantity of zero or more, exact to nine decimal places. Finer amounts round up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Amount(u128);

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(UNIT);

    /// `None` for a negative number. One too large to hold is larger than any budget.
    pub fn from_number(number: &Number) -> Option<Self> {
        match number.as_u64() {
            Some(whole) => Some(Self(u128::from(whole) * UNIT)),
            None => Self::try_from(number.to_string()).ok(),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Whether a budget may have this limit: one that sums can pass without saturating.
    pub(crate) fn is_limit(self) -> bool {
        self.0 <= 10_u128.pow(27) * UNIT
    }
}

impl TryFrom<String> for Amount {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = || {
            let (digits, exponent) = airlock::decimal(&text).filter(|_| !text.starts_with('-'))?;
            let digits: u128 = if digits.is_empty() { 0 } else { digits.parse().ok()? };
            let shift = exponent.checked_add(DECIMAL_PLACES.into())?;
            let scale = 10_u128.saturating_pow(shift.unsigned_abs().try_into().ok()?);
            Some(Self(if shift < 0 {
                digits.div_ceil(scale)
            } else {
                digits.saturating_mul(scale)
            }))
        };
        read().ok_or("expected a number of zero or more")
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / UNIT, self.0 % UNIT) {
            (whole, 0) => write!(f, "{whole}"),
            (whole, part) => write!(f, "{whole}.{}", format!("{part:09}").trim_end_matches('0')),
        }
    }
}

/// What one action draws on one meter. It is debited if the action is allowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charge {
    pub meter: String,
    /// The end of the period. A budget per run has `run` instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<Tag>,
    pub amount: Amount,
    /// The total before this action.
    pub spent: Amount,
}

/// Running totals: by window, then meter, then the value of `by`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meters {
    periods: BTreeMap<Millis, Window>,
    runs: BTreeMap<Id, Window>,
}

type Window = BTreeMap<String, BTreeMap<Tag, Amount>>;

impl Meters {
    /// The total that `charge` would add to.
    pub fn spent(&self, charge: &Charge) -> Amount {
        let window = match (charge.until, charge.run) {
            (Some(until), _) => self.periods.get(&until),
            (None, run) => self.runs.get(&run.unwrap_or_default()),
        };
        let Some(totals) = window.and_then(|window| window.get(&charge.meter)) else {
            return Amount::ZERO;
        };
        match totals.get(&charge.by.unwrap_or(Tag::ZERO)) {
            Some(total) => *total,
            None if totals.len() < KEYS_PER_WINDOW_MAX => Amount::ZERO,
            None => Amount(u128::MAX),
        }
    }

    pub fn set(&mut self, charge: &Charge, total: Amount) {
        let window = match (charge.until, charge.run) {
            (Some(until), _) => self.periods.entry(until),
            (None, run) => self.runs.entry(run.unwrap_or_default()),
        };
        let totals = window.or_default().entry(charge.meter.clone()).or_default();
        totals.insert(charge.by.unwrap_or(Tag::ZERO), total);
    }

    pub fn totals(&self, budget: &Budget, time: Millis) -> impl Iterator<Item = Amount> {
        let (until, meter) = (budget.per.end(time), budget.meter());
        let of_runs = until.is_none().then(|| self.runs.values()).into_iter().flatten();
        let windows = until.and_then(|until| self.periods.get(&until)).into_iter().chain(of_runs);
        windows.filter_map(move |window| window.get(&meter)).flat_map(BTreeMap::values).copied()
    }

    pub fn prune(&mut self, time: Millis, keeps_run: impl Fn(Id) -> bool) {
        self.periods.retain(|until, _| *until > time);
        self.runs.retain(|run, _| keeps_run(*run));
    }

    pub fn tags(&self) -> impl Iterator<Item = &Tag> {
        let windows = self.periods.values().chain(self.runs.values());
        windows.flat_map(Window::values).flat_map(BTreeMap::keys)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amount(json: &str) -> Option<Amount> {
        Amount::from_number(&json.parse().unwrap())
    }

    #[test]
    fn amounts_are_exact_and_never_round_down() {
        assert_eq!(amount("0.1").unwrap().plus(amount("0.2").unwrap()), amount("0.3").unwrap());
        assert_eq!(amount("1e-300").unwrap().to_string(), "0.000000001");
        assert!(!amount("1e300").unwrap().is_limit());
        assert_eq!(amount("-0.5"), None);
        assert_eq!(Amount::try_from(Amount(u128::MAX).to_string()), Ok(Amount(u128::MAX)));
    }

    #[test]
    fn a_month_ends_on_the_calendar() {
        let at = |text: &str| {
            u64::try_from(text.parse::<jiff::Timestamp>().unwrap().as_millisecond()).unwrap()
        };
        assert_eq!(Period::Month.end(at("2028-02-01T00:00Z")), Some(at("2028-03-01T00:00Z")));
        assert_eq!(Period::Month.end(at("2027-12-31T23:59Z")), Some(at("2028-01-01T00:00Z")));
    }
}
