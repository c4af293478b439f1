//! OPA's arithmetic: operands and results are rounded to 64 binary digits, and a result is the
//! shortest decimal that would round to the same bits.

use num_bigint::BigInt;
use regorus::Value;

use super::{Decimal, whole};
use crate::error::Outcome;
use crate::meter;

const MANTISSA_BITS: u64 = 64;
/// Past this power of ten OPA's own reading of a decimal is not exactly rounded.
const EXPONENT_MAX: i32 = 50;
const WORK_UNITS: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// `mantissa` times two to the `exponent`. The mantissa is zero or has exactly 64 bits.
pub(crate) struct Binary {
    mantissa: BigInt,
    exponent: i64,
}

impl Operator {
    pub fn apply(self, left: &Value, right: &Value) -> Outcome<Value> {
        let exact = whole(left).zip(whole(right)).and_then(|(a, b)| match self {
            Operator::Add => a.checked_add(b),
            Operator::Subtract => a.checked_sub(b),
            Operator::Multiply => a.checked_mul(b),
            Operator::Divide => a.checked_div(b).filter(|quotient| quotient * b == a),
        });
        let result = match exact.and_then(|result| i64::try_from(result).ok()) {
            Some(result) => result.into(),
            None => Binary::of(left)?.combine(self, &Binary::of(right)?)?.into_value()?,
        };
        let scales = matches!(self, Operator::Multiply | Operator::Divide);
        if scales && whole(&result) == Some(0) {
            let negative = |value| Decimal::of(value).map(|decimal| decimal.is_negative());
            if negative(left)? || negative(right)? {
                meter::note_spelling(&result, "-0");
            }
        }
        Ok(result)
    }
}

impl Binary {
    pub fn of(value: &Value) -> Outcome<Binary> {
        let decimal = Decimal::of(value)?;
        if decimal.exponent.abs() > EXPONENT_MAX {
            return Err("a number is too large or too small to compute with".into());
        }
        let (numerator, denominator) = decimal.ratio();
        Ok(Binary::nearest(numerator, denominator))
    }

    pub fn combine(&self, operator: Operator, other: &Binary) -> Outcome<Binary> {
        meter::spend(WORK_UNITS)?;
        let ((a, b), (c, d)) = (self.ratio(), other.ratio());
        let result = match operator {
            Operator::Add => Binary::nearest(a * &d + c * &b, b * d),
            Operator::Subtract => Binary::nearest(a * &d - c * &b, b * d),
            Operator::Multiply => Binary::nearest(a * c, b * d),
            Operator::Divide if c == BigInt::ZERO => return Err("division by zero".into()),
            Operator::Divide if c < BigInt::ZERO => Binary::nearest(-a * d, b * -c),
            Operator::Divide => Binary::nearest(a * d, b * c),
        };
        if result.exponent.abs() > 600 {
            return Err("a number is too large or too small to compute with".into());
        }
        Ok(result)
    }

    /// Numerator and positive denominator.
    pub fn ratio(&self) -> (BigInt, BigInt) {
        scale(self.mantissa.clone(), 1.into(), self.exponent)
    }

    pub fn into_value(self) -> Outcome<Value> {
        let decimal = self.shortest();
        let text = decimal.plain();
        let exponential = decimal.exponent < 0 && decimal.magnitude() >= 6;
        let value = decimal.into_value()?;
        if exponential {
            // OPA writes this one with an exponent, so the plain text is not its only spelling.
            meter::note_spelling(&value, &text);
        }
        Ok(value)
    }

    /// Rounds a ratio with a positive denominator, ties to even.
    fn nearest(numerator: BigInt, denominator: BigInt) -> Binary {
        let (sign, size) = numerator.into_parts();
        let size = BigInt::from(size);
        if size == BigInt::ZERO {
            return Binary { mantissa: size, exponent: 0 };
        }
        let bits = |n: &BigInt| n.bits().cast_signed();
        let mut exponent = bits(&size) - bits(&denominator) - MANTISSA_BITS.cast_signed();
        loop {
            let (top, bottom) = scale(size.clone(), denominator.clone(), -exponent);
            let rounded = divide_to_even(&top, &bottom);
            if rounded.bits() <= MANTISSA_BITS {
                let mantissa = BigInt::from_biguint(sign, rounded.into_parts().1);
                return Binary { mantissa, exponent };
            }
            exponent += 1;
        }
    }

    /// The decimal with the fewest digits that lies within half a unit in the last place.
    fn shortest(&self) -> Decimal {
        let size = BigInt::from(self.mantissa.magnitude().clone());
        if size == BigInt::ZERO {
            return Decimal::new(size, 0);
        }
        let ends_included = !size.bit(0);
        // The value is `halves * half / per`, and may be missed by `half / per`.
        let halves: BigInt = size * 2;
        let (half, per) = scale(1.into(), 1.into(), self.exponent - 1);
        let mut place = i32::try_from((self.exponent + 64) * 30103 / 100_000).unwrap_or(0) + 1;
        loop {
            let (up, down) = Decimal { coefficient: 1.into(), exponent: place }.ratio();
            let (slack, step) = (&half * down, &per * up);
            let exact = &halves * &slack;
            let (digits, below) = (&exact / &step, &exact % &step);
            let near = |gap: &BigInt| *gap < slack || (ends_included && *gap == slack);
            let chosen = match (near(&below), near(&(&step - &below))) {
                (true, true) => divide_to_even(&exact, &step),
                (true, false) => digits,
                (false, true) => digits + 1,
                (false, false) => {
                    place -= 1;
                    continue;
                }
            };
            let signed = BigInt::from_biguint(self.mantissa.sign(), chosen.into_parts().1);
            return Decimal::new(signed, place);
        }
    }
}

/// Multiplies a ratio by a power of two.
fn scale(numerator: BigInt, denominator: BigInt, exponent: i64) -> (BigInt, BigInt) {
    let shift = exponent.unsigned_abs();
    if exponent < 0 { (numerator, denominator << shift) } else { (numerator << shift, denominator) }
}

fn divide_to_even(numerator: &BigInt, denominator: &BigInt) -> BigInt {
    let quotient = numerator / denominator;
    let twice_rest: BigInt = numerator % denominator * 2;
    let up = twice_rest > *denominator || (twice_rest == *denominator && quotient.bit(0));
    quotient + u8::from(up)
}
