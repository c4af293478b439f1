//! Arithmetic, rounding, ranges and bits.

use num_bigint::BigInt;
use regorus::Value;

use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::meter;
use crate::number::{self, Binary, Decimal, Operator};
use crate::value::{self, ARRAY, BOOLEAN, LIST, NULL, NUMBER, SET, STRING};

const TWO: &[value::Kinds] = &[NUMBER, NUMBER];

pub(super) const TABLE: &[Builtin] = &[
    metered("plus", TWO, NUMBER, |a| Operator::Add.apply(a.get(0), a.get(1))),
    metered("minus", &[NUMBER | SET, NUMBER | SET], NUMBER | SET, |a| match a.get(0) {
        Value::Set(left) => Ok(left.difference(a.set(1)?).into()),
        left => Operator::Subtract.apply(left, a.get(1)),
    }),
    metered("mul", TWO, NUMBER, |a| Operator::Multiply.apply(a.get(0), a.get(1))),
    metered("div", TWO, NUMBER, |a| Operator::Divide.apply(a.get(0), a.get(1))),
    metered("rem", TWO, NUMBER, |a| {
        let rest = whole(a.get(0))?.checked_rem(whole(a.get(1))?);
        Ok(rest.ok_or("modulo by zero")?.into())
    }),
    metered("abs", &[NUMBER], NUMBER, |a| {
        let operator =
            if Decimal::of(a.get(0))?.is_negative() { Operator::Subtract } else { Operator::Add };
        operator.apply(&0_u64.into(), a.get(0))
    }),
    metered("round", &[NUMBER], NUMBER, round),
    metered("ceil", &[NUMBER], NUMBER, |a| round_towards(a, 1)),
    metered("floor", &[NUMBER], NUMBER, |a| round_towards(a, -1)),
    metered("sum", &[LIST], NUMBER, sum),
    metered("product", &[LIST], NUMBER, |a| fold(&a.members(0)?, Operator::Multiply, 1)),
    metered("numbers.range", TWO, ARRAY, |a| range(a, 1)),
    metered("numbers.range_step", &[NUMBER, NUMBER, NUMBER], ARRAY, |a| range(a, a.integer(2)?)),
    metered("to_number", &[NULL | BOOLEAN | NUMBER | STRING], NUMBER, to_number),
    metered("format_int", TWO, STRING, |a| match u32::try_from(a.integer(1)?) {
        Ok(base @ (2 | 8 | 10 | 16)) => {
            let (numerator, denominator) = Binary::of(a.get(0))?.ratio();
            Ok((numerator / denominator).to_str_radix(base).into())
        }
        _ => Err("the base must be 2, 8, 10 or 16".into()),
    }),
    metered("bits.and", TWO, NUMBER, |a| Ok((a.integer(0)? & a.integer(1)?).into())),
    metered("bits.or", TWO, NUMBER, |a| Ok((a.integer(0)? | a.integer(1)?).into())),
    metered("bits.xor", TWO, NUMBER, |a| Ok((a.integer(0)? ^ a.integer(1)?).into())),
    metered("bits.negate", &[NUMBER], NUMBER, |a| Ok((!a.integer(0)?).into())),
    metered("bits.lsh", TWO, NUMBER, |a| from_big(BigInt::from(a.integer(0)?) << shift(a)?)),
    metered("bits.rsh", TWO, NUMBER, |a| from_big(BigInt::from(a.integer(0)?) >> shift(a)?)),
];

fn whole(value: &Value) -> Outcome<i128> {
    number::whole(value).ok_or_else(|| "expected an integer of at most 64 bits".into())
}

fn from_big(whole: BigInt) -> Outcome<Value> {
    Decimal::new(whole, 0).into_value()
}

fn shift(args: Args<'_>) -> Outcome<u8> {
    u8::try_from(args.integer(1)?).map_err(|_| "the shift must be from 0 to 255".into())
}

/// Halves go away from zero.
fn round(args: Args<'_>) -> Outcome<Value> {
    let number = args.get(0);
    if number::whole(number).is_some_and(|whole| i64::try_from(whole).is_ok()) {
        return Ok(number.clone());
    }
    let operator =
        if Decimal::of(number)?.is_negative() { Operator::Subtract } else { Operator::Add };
    let (numerator, denominator) =
        Binary::of(number)?.combine(operator, &Binary::of(&0.5.into())?)?.ratio();
    from_big(numerator / denominator)
}

fn round_towards(args: Args<'_>, direction: i8) -> Outcome<Value> {
    let (numerator, denominator) = Binary::of(args.get(0))?.ratio();
    let (truncated, rest) = (&numerator / &denominator, numerator % denominator);
    if truncated == BigInt::ZERO && rest < BigInt::ZERO {
        return Err("OPA rounds numbers between -1 and 0 wrongly".into());
    }
    from_big(if rest * direction > BigInt::ZERO { truncated + direction } else { truncated })
}

fn sum(args: Args<'_>) -> Outcome<Value> {
    let items = args.members(0)?;
    let signed = |item: &&Value| number::whole(item).and_then(|whole| i64::try_from(whole).ok());
    match items.iter().map(signed).collect::<Option<Vec<i64>>>() {
        // OPA lets this sum wrap round to a negative number.
        Some(wholes) => {
            Ok(wholes.into_iter().try_fold(0, i64::checked_add).ok_or("the sum overflows")?.into())
        }
        None => fold(&items, Operator::Add, 0),
    }
}

fn fold(items: &[&Value], operator: Operator, start: u64) -> Outcome<Value> {
    let mut total = Binary::of(&start.into())?;
    let mut any_negative = false;
    for item in items {
        total = total.combine(operator, &Binary::of(item)?)?;
        any_negative |= Decimal::of(item)?.is_negative();
    }
    let total = total.into_value()?;
    if operator == Operator::Multiply && any_negative && number::whole(&total) == Some(0) {
        meter::note_spelling(&total, "-0");
    }
    Ok(total)
}

fn range(args: Args<'_>, step: i64) -> Outcome<Value> {
    let (from, to) = (args.integer(0)?, args.integer(1)?);
    let step =
        u64::try_from(step).ok().filter(|step| *step > 0).ok_or("the step must be positive")?;
    let last = from.abs_diff(to) / step;
    meter::reserve_values(usize::try_from(last).unwrap_or(usize::MAX))?;
    let step = if from <= to { i128::from(step) } else { -i128::from(step) };
    Ok(value::array((0..=last).map(|index| (i128::from(from) + i128::from(index) * step).into())))
}

fn to_number(args: Args<'_>) -> Outcome<Value> {
    match args.get(0) {
        Value::Null => Ok(0_u64.into()),
        Value::Bool(truth) => Ok(u64::from(*truth).into()),
        Value::String(text) if text.parse::<f64>().is_ok_and(f64::is_finite) => {
            number::parse_spelt(text)
        }
        Value::String(_) => Err("not a decimal number".into()),
        number => Ok(number.clone()),
    }
}
