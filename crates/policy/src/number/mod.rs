//! Numbers as OPA has them: exact decimals.
//!
//! Each decimal has one form in a regorus value, so equal numbers are equal values:
//!
//! - a 64-bit integer, if it is one;
//! - otherwise a float, if the float's shortest text is that decimal;
//! - otherwise *wide*, such as the twenty digits of `1 / 3`, packed in a big integer. regorus
//!   only carries these: every operator that looks inside a number is one of ours.

mod arithmetic;
mod decimal;

use std::cmp::Ordering;

use regorus::Value;

pub(crate) use arithmetic::{Binary, Operator};
pub(crate) use decimal::Decimal;

use crate::error::{Cause, Outcome};
use crate::meter;
use crate::spelling::{Spelling, Spellings};

/// Reads a number whose text OPA does not keep, or keeps in the usual spelling.
pub(crate) fn parse(text: &str) -> Outcome<Value> {
    Decimal::parse(text)?.into_value()
}

/// Reads a number whose text OPA keeps.
pub(crate) fn parse_spelt(text: &str) -> Outcome<Value> {
    let decimal = Decimal::parse(text)?;
    let usual = decimal.plain() == text;
    let value = decimal.into_value()?;
    if !usual {
        meter::reserve_values(8)?;
        meter::note_spelling(&value, text);
    }
    Ok(value)
}

pub(crate) fn is_wide(value: &Value) -> bool {
    matches!(value, Value::Number(n) if n.as_f64().is_none() && n.as_i128().is_none())
}

/// The value as an integer, if it is one that fits 64 bits, signed or not.
pub(crate) fn whole(value: &Value) -> Option<i128> {
    let Value::Number(n) = value else { return None };
    n.as_i128().filter(|whole| (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(whole))
}

/// An operand that OPA reads as a 64-bit signed integer.
pub(crate) fn integer(value: &Value) -> Outcome<i64> {
    check_whole_spelling(value)?;
    whole(value).and_then(|n| i64::try_from(n).ok()).ok_or_else(|| "expected an integer".into())
}

/// Refuses a whole number that OPA may hold as `1.0` or `1e3`, where it reads the text.
pub(crate) fn check_whole_spelling(value: &Value) -> Outcome<()> {
    let odd = |text: &String| text.parse::<i128>().is_err();
    check_spelling(value, |spelling| spelling.texts.iter().any(odd))
}

/// The number's text in OPA, where that is certain.
pub(crate) fn spell(value: &Value) -> Outcome<String> {
    let decimal = Decimal::of(value)?;
    check_spelling(value, |_| true)?;
    if is_extreme(value, &decimal) {
        return Err(AMBIGUOUS.into());
    }
    Ok(decimal.plain())
}

pub(crate) fn compare(left: &Value, right: &Value) -> Outcome<Ordering> {
    let (order, doubt) = compare_with_doubt(left, right)?;
    doubt.map_or(Ok(order), Err)
}

/// The true order and, if OPA might find the numbers equal instead, why.
pub(crate) fn compare_with_doubt(
    left: &Value,
    right: &Value,
) -> Outcome<(Ordering, Option<Cause>)> {
    let order = match (whole(left), whole(right)) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ if is_ordinary(left) && is_ordinary(right) => left.cmp(right),
        _ => {
            let (a, b) = (Decimal::of(left)?, Decimal::of(right)?);
            let order = a.compare(&b);
            // As below: OPA finds 1.5e-10 equal to 1.5e-100.
            let both_extreme = is_extreme(left, &a) && is_extreme(right, &b);
            if order.is_ne() && both_extreme && a.has_digits_of(&b) {
                return Err(MISCOMPARED.into());
            }
            order
        }
    };
    meter::spellings(|all| {
        if order.is_eq() || !share_a_stem(all, left, right)? {
            return Ok((order, None));
        }
        // The trimmed zeros belong to the number with more digits.
        let sides = [left, right].into_iter().filter_map(|side| all.get(side));
        let blamed = sides.max_by_key(|own| own.literal.as_ref().and_then(|text| text.find('.')));
        Ok((order, blamed.map(|spelling| spelling.cause(MISCOMPARED))))
    })
}

const MISCOMPARED: &str = "OPA may miscompare a number that ends in zeros and has a point";
const AMBIGUOUS: &str = "OPA's result depends on how a number is spelt";

fn check_spelling(value: &Value, matters: impl Fn(&Spelling) -> bool) -> Outcome<()> {
    meter::spellings(|all| match all.get(value) {
        Some(own) if !own.only_compared && matters(own) => Err(own.cause(AMBIGUOUS)),
        _ => Ok(()),
    })
}

/// OPA trims every trailing zero from a text with a point, and so finds `10.0` equal to `1`.
fn share_a_stem(all: &Spellings, left: &Value, right: &Value) -> Outcome<bool> {
    if all.is_empty() || !(all.contains_key(left) || all.contains_key(right)) {
        return Ok(false);
    }
    let stems = |value: &Value| -> Outcome<Vec<String>> {
        let mut stems = vec![Decimal::of(value)?.plain()];
        for text in all.get(value).into_iter().flat_map(|spelling| &spelling.texts) {
            meter::spend(8)?;
            let stem = if text.contains('.') { text.trim_end_matches(['.', '0']) } else { text };
            stems.push(stem.to_owned());
        }
        Ok(stems)
    };
    let (left, right) = (stems(left)?, stems(right)?);
    Ok(left.iter().any(|stem| right.contains(stem)))
}

/// An integer or a float of moderate size, which regorus orders as its decimal text would be.
fn is_ordinary(value: &Value) -> bool {
    let moderate = |float: f64| (1e-4..1e15).contains(&float.abs());
    whole(value).is_some() || matches!(value, Value::Number(n) if n.as_f64().is_some_and(moderate))
}

/// So large or small that it may be written with an exponent.
fn is_extreme(value: &Value, decimal: &Decimal) -> bool {
    whole(value).is_none() && !(-4..16).contains(&decimal.magnitude())
}
