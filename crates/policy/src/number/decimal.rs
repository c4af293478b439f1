//! An exact decimal, and its one form as a regorus value.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};
use regorus::Value;

use crate::error::Outcome;
use crate::meter;

const DIGITS_MAX: usize = 100;
const EXPONENT_MAX: i32 = 400;
/// A wide number is the digits of its coefficient followed by the digits of `WIDE + exponent`.
/// That suffix is too long for any machine integer, and so tells it from the other forms.
const WIDE_SUFFIX_DIGITS: usize = 48;
const WIDE: i32 = 1000;
const WORK_UNITS: usize = 40;

/// `coefficient` times ten to the `exponent`. The coefficient has no trailing zero.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Decimal {
    pub coefficient: BigInt,
    pub exponent: i32,
}

impl Decimal {
    pub fn new(mut coefficient: BigInt, mut exponent: i32) -> Decimal {
        if coefficient == BigInt::ZERO {
            return Decimal { coefficient, exponent: 0 };
        }
        while &coefficient % 10 == BigInt::ZERO {
            coefficient /= 10;
            exponent += 1;
        }
        Decimal { coefficient, exponent }
    }

    /// Reads an optional sign, digits with an optional point, and an optional exponent.
    pub fn parse(text: &str) -> Outcome<Decimal> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (integer, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = format!("{integer}{fraction}");
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err("not a decimal number".into());
        }
        let exponent =
            exponent.parse::<i16>().map(i32::from).map_err(|_| "not a decimal number")?;
        if digits.len() > DIGITS_MAX || exponent.abs() > EXPONENT_MAX {
            return Err("a number is too long or too large".into());
        }
        let size: BigInt = digits.parse().map_err(|_| "not a decimal number")?;
        let coefficient = if mantissa.starts_with('-') { -size } else { size };
        Ok(Decimal::new(coefficient, exponent - length(fraction)))
    }

    pub fn of(value: &Value) -> Outcome<Decimal> {
        let Value::Number(n) = value else { return Err("expected a number".into()) };
        meter::spend(WORK_UNITS)?;
        if let Some(whole) = super::whole(value) {
            return Ok(Decimal::new(whole.into(), 0));
        }
        if let Some(float) = n.as_f64() {
            return Decimal::parse(&format!("{float:e}"));
        }
        let packed = n.format_decimal();
        let parts = packed.split_at_checked(packed.len().saturating_sub(WIDE_SUFFIX_DIGITS));
        parts
            .and_then(|(digits, suffix)| {
                Some(Decimal::new(digits.parse().ok()?, suffix.parse::<i32>().ok()? - WIDE))
            })
            .ok_or_else(|| "a number is too long or too large".into())
    }

    pub fn into_value(self) -> Outcome<Value> {
        if (0..20).contains(&self.exponent) {
            let whole = self.truncated();
            if let Ok(whole) = u64::try_from(&whole) {
                return Ok(whole.into());
            }
            if let Ok(whole) = i64::try_from(&whole) {
                return Ok(whole.into());
            }
        }
        let float = self.nearest_float();
        let exact = Decimal::parse(&format!("{float:e}")).is_ok_and(|shortest| shortest == self);
        // The float nearest to the decimal just below `i64::MIN` is that integer itself.
        if exact && super::whole(&float.into()).is_none() {
            return Ok(float.into());
        }
        let packed = format!("{}{:0WIDE_SUFFIX_DIGITS$}", self.coefficient, WIDE + self.exponent);
        Value::from_numeric_string(&packed).map_err(|_| "a number is too long or too large".into())
    }

    pub fn nearest_float(&self) -> f64 {
        format!("{}e{}", self.coefficient, self.exponent).parse().unwrap_or(f64::NAN)
    }

    pub fn is_negative(&self) -> bool {
        self.coefficient.sign() == Sign::Minus
    }

    /// The exponent in scientific notation.
    pub fn magnitude(&self) -> i32 {
        length(&self.coefficient.magnitude().to_string()) + self.exponent - 1
    }

    pub fn has_digits_of(&self, other: &Decimal) -> bool {
        self.coefficient == other.coefficient
    }

    /// Numerator and positive denominator.
    pub fn ratio(&self) -> (BigInt, BigInt) {
        let scale = BigInt::from(10).pow(self.exponent.unsigned_abs());
        if self.exponent < 0 {
            (self.coefficient.clone(), scale)
        } else {
            (&self.coefficient * scale, 1.into())
        }
    }

    pub fn truncated(&self) -> BigInt {
        let (numerator, denominator) = self.ratio();
        numerator / denominator
    }

    pub fn compare(&self, other: &Decimal) -> Ordering {
        let ((a, b), (c, d)) = (self.ratio(), other.ratio());
        (a * d).cmp(&(c * b))
    }

    /// The text without an exponent.
    pub fn plain(&self) -> String {
        let Ok(places @ 1..) = usize::try_from(-self.exponent) else {
            return self.truncated().to_string();
        };
        let width = places + 1;
        let mut text = format!("{:0>width$}", self.coefficient.magnitude().to_string());
        text.insert(text.len() - places, '.');
        if self.is_negative() { format!("-{text}") } else { text }
    }
}

fn length(digits: &str) -> i32 {
    i32::try_from(digits.len()).unwrap_or(i32::MAX)
}
