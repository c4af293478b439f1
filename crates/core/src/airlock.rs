//! One canonical form for JSON, or a refusal.
//!
//! The canonical form has sorted keys, no spaces, and each number in its shortest exact spelling.
//! It is what `serde_json` writes for a [`Value`] that this module returned.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::map::Entry;
use serde_json::{Map, Number, Value};

use crate::{BULK_BYTES_MAX, Digest, Visible, is_bulkier};

pub const PROPOSAL_BYTES_MAX: usize = 16 << 20;
pub const NESTING_LEVELS_MAX: usize = 64;

/// `serde_json` gives a key that starts so a meaning of its own, so it would not be read back.
const RESERVED_KEY: &str = "$serde_json::private::";
const HAS_RESERVED_KEY: &str = "a key that starts with `$serde_json::private::`";
const TOO_DEEP: &str = "nested past 64 levels";

/// Why some bytes have no single canonical form. The bytes are kept by digest only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{fault}")]
#[serde(deny_unknown_fields)]
pub struct Malformed {
    pub fault: String,
    pub digest: Digest,
}

impl Malformed {
    pub fn new(fault: impl fmt::Display, bytes: &[u8]) -> Self {
        let fault: String = fault.to_string().chars().take(300).collect();
        Self { fault: Visible(&fault).to_string(), digest: Digest::of(bytes) }
    }

    /// Stands for a proposal that its surface has yet to read, and is a denial if it never does.
    pub fn unread() -> Self {
        Self { fault: String::new(), digest: Digest::ZERO }
    }

    /// For a proposal that was cut off at the limit; `start` is the part that was read.
    pub fn too_large(start: &[u8]) -> Self {
        Self::new("larger than 16 MiB", start)
    }
}

/// For what a person or the gate wrote, or what has a smaller limit of its own.
pub fn parse(bytes: &[u8]) -> Result<Value, Malformed> {
    read(within_size(bytes)?, NESTING_LEVELS_MAX)
}

/// For a message whose content lies inside `wrappers` levels that do not count as its nesting.
pub fn parse_wrapped(bytes: &[u8], wrappers: usize) -> Result<Value, Malformed> {
    read(within_bulk(within_size(bytes)?)?, NESTING_LEVELS_MAX + wrappers)
}

/// For a request's body, which is only part of a proposal and so has one level less to nest in.
pub fn parse_body(bytes: &[u8]) -> Result<Value, Malformed> {
    read(within_bulk(bytes)?, NESTING_LEVELS_MAX - 1)
}

/// For a message that is looked into but passed on as it came, so that its numbers may be rounded.
pub fn parse_to_inspect(bytes: &[u8]) -> Result<Value, Malformed> {
    read_value(within_bulk(bytes)?, NESTING_LEVELS_MAX, &Cell::new(false))
}

pub(crate) fn within_bulk(bytes: &[u8]) -> Result<&[u8], Malformed> {
    let fault = "so many values that it would take over 64 MiB once parsed";
    if is_bulkier(bytes, BULK_BYTES_MAX) { Err(Malformed::new(fault, bytes)) } else { Ok(bytes) }
}

/// For arguments out of a record. Their canonical form can be longer than the proposal was.
pub(crate) fn parse_recorded(bytes: &[u8]) -> Result<Value, Malformed> {
    read(bytes, NESTING_LEVELS_MAX)
}

/// Why [`parse_recorded`] would refuse a value that a surface has cut out or put together, if it would.
pub(crate) fn unrecordable(value: &Value, levels: usize) -> Option<&'static str> {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => Some(TOO_DEEP),
        Value::Array(items) => items.iter().find_map(|item| unrecordable(item, levels - 1)),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let reserved = key.starts_with(RESERVED_KEY).then_some(HAS_RESERVED_KEY);
            reserved.or_else(|| unrecordable(value, levels - 1))
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => None,
    }
}

/// The canonical bytes of a value whose maps all have string keys, as every type here has.
#[expect(clippy::expect_used, reason = "writing such a value to memory cannot fail")]
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value).expect("a value with string keys");
    bytes
}

fn within_size(bytes: &[u8]) -> Result<&[u8], Malformed> {
    if bytes.len() > PROPOSAL_BYTES_MAX { Err(Malformed::too_large(bytes)) } else { Ok(bytes) }
}

fn read_value(bytes: &[u8], levels: usize, saw_float: &Cell<bool>) -> Result<Value, Malformed> {
    let refuse = |fault: &dyn fmt::Display| Malformed::new(fault, bytes);
    let mut reader = serde_json::Deserializer::from_str(
        std::str::from_utf8(bytes).map_err(|error| refuse(&error))?,
    );
    let value = Strict { levels, saw_float }.deserialize(&mut reader);
    value.and_then(|value| reader.end().map(|()| value)).map_err(|error| refuse(&error))
}

fn read(bytes: &[u8], levels: usize) -> Result<Value, Malformed> {
    let (refuse, saw_float) =
        (|fault: &dyn fmt::Display| Malformed::new(fault, bytes), Cell::new(false));
    let value = read_value(bytes, levels, &saw_float)?;
    match saw_float.get().then(|| numbers(bytes).find(|(_, number)| !survives(number))).flatten() {
        Some((at, number)) => {
            let line = 1 + bytes.iter().take(at).filter(|byte| **byte == b'\n').count();
            Err(refuse(&format_args!(
                "number {number:.40} would not survive exactly at line {line}"
            )))
        }
        None => Ok(value),
    }
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    levels: usize,
    saw_float: &'a Cell<bool>,
}

impl Strict<'_> {
    fn inside<E: de::Error>(self) -> Result<Self, E> {
        let levels = self.levels.checked_sub(1);
        Ok(Self { levels: levels.ok_or_else(|| E::custom(TOO_DEEP))?, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        self.saw_float.set(true);
        canonical_number(value).map(Value::Number).ok_or_else(|| E::custom("number out of range"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (inside, mut array) = (self.inside()?, Vec::new());
        while let Some(item) = items.next_element_seed(inside)? {
            array.push(item);
        }
        Ok(Value::Array(array))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (inside, mut object) = (self.inside()?, Map::new());
        while let Some(key) = entries.next_key::<String>()? {
            if key.starts_with(RESERVED_KEY) {
                return Err(de::Error::custom(HAS_RESERVED_KEY));
            }
            match object.entry(key) {
                Entry::Vacant(slot) => slot.insert(entries.next_value_seed(inside)?),
                Entry::Occupied(slot) => {
                    return Err(de::Error::custom(format!("duplicate key `{:.80}`", slot.key())));
                }
            };
        }
        Ok(Value::Object(object))
    }
}

/// A whole number is an integer however it was spelt, so that `1.0` and `1` are one action.
fn canonical_number(value: f64) -> Option<Number> {
    if value.fract() == 0.0 && value.abs() < 2e19 {
        let digits = value.to_string();
        let whole = digits.parse::<i64>().map(Number::from);
        if let Ok(number) = whole.or_else(|_| digits.parse::<u64>().map(Number::from)) {
            return Some(number);
        }
    }
    Number::from_f64(value)
}

/// The numbers in valid JSON, as written, with their offsets. `serde_json` shows only their values.
fn numbers(json: &[u8]) -> impl Iterator<Item = (usize, &str)> {
    let mut bytes = json.iter().copied().enumerate().peekable();
    std::iter::from_fn(move || {
        loop {
            match bytes.next()? {
                (_, b'"') => loop {
                    match bytes.next()?.1 {
                        b'"' => break,
                        b'\\' => drop(bytes.next()),
                        _ => {}
                    }
                },
                (start, b'-' | b'0'..=b'9') => {
                    let mut end = start;
                    let in_number = |&(_, b): &(_, u8)| b.is_ascii_digit() || b"+-.eE".contains(&b);
                    while let Some((at, _)) = bytes.next_if(in_number) {
                        end = at;
                    }
                    return Some((start, std::str::from_utf8(json.get(start..=end)?).ok()?));
                }
                _ => {}
            }
        }
    })
}

fn survives(written: &str) -> bool {
    // A double holds any 15 digits, unless an exponent takes them to the end of its range.
    let short = written.len() <= 15 && !written.contains(['e', 'E']);
    if short || written.parse::<i64>().is_ok() || written.parse::<u64>().is_ok() {
        return true;
    }
    let kept = written.parse().ok().and_then(canonical_number);
    let kept = kept.and_then(|number| decimal(&number.to_string()));
    kept.is_some() && kept == decimal(written)
}

/// A JSON number's magnitude as `digits × 10^exponent`, with no zero at either end of `digits`.
pub(crate) fn decimal(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole.trim_start_matches('-'), fraction].concat();
    let kept = all.trim_end_matches('0');
    if kept.is_empty() {
        return Some((String::new(), 0));
    }
    let shift = i64::try_from(all.len() - kept.len()).ok()? - i64::try_from(fraction.len()).ok()?;
    let exponent = exponent.parse::<i64>().ok()?.checked_add(shift)?;
    Some((kept.trim_start_matches('0').to_owned(), exponent))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Result<String, String> {
        parse(text.as_bytes()).map(|value| value.to_string()).map_err(|error| error.fault)
    }

    #[test]
    fn spellings_of_one_value_share_one_form() {
        for (written, form) in [
            (r#" { "b" : "\u0041", "a" : [ ] } "#, r#"{"a":[],"b":"A"}"#),
            ("[1.0, 1e2, -0, -0.0, 0e999, 0.10, 25e-1]", "[1,100,0,0,0,0.1,2.5]"),
            ("[9007199254740993, 1.5]", "[9007199254740993,1.5]"),
            ("[-9007199254740993, 1.5]", "[-9007199254740993,1.5]"),
            ("[18446744073709551615, 1e19]", "[18446744073709551615,10000000000000000000]"),
            ("1.234567890123456e18", "1234567890123456000"),
            (
                r#"["0.10000000000000000001\"", 0.30000000000000004]"#,
                r#"["0.10000000000000000001\"",0.30000000000000004]"#,
            ),
        ] {
            assert_eq!(canonical(written).unwrap(), form);
            assert_eq!(canonical(form).unwrap(), form);
        }
    }

    #[test]
    fn what_has_two_readings_is_refused() {
        for (written, fault) in [
            (r#"{"a":{"k":1,"\u006b":2}}"#, "duplicate key `k`"),
            ("0.10000000000000000001", "would not survive"),
            ("18446744073709551617", "would not survive"),
            ("9007199254740993.0", "would not survive"),
            (r#"["\"", 0.10000000000000000001]"#, "would not survive"),
            ("[\n\n1e-400]", "at line 3"),
            ("1e-400", "would not survive"),
            ("1e400", "out of range"),
            (r#"{"$serde_json::private::RawValue":"1"}"#, "a key that starts"),
            (r#""\ud800""#, "hex escape"),
            ("{} {}", "trailing characters"),
            ("[1,]", "trailing comma"),
        ] {
            assert!(canonical(written).unwrap_err().contains(fault), "{written}");
        }
        assert!(parse(b"\"\xff\"").unwrap_err().fault.contains("utf-8"));
    }

    #[test]
    fn an_action_has_only_arguments_that_a_verifier_can_read_back() {
        let nested = |levels| (1..levels).fold(Value::Array(Vec::new()), |v, _| vec![v].into());
        let keyed = |key: &str| Value::from_iter([(key, 1)]);
        for (value, is_sound) in [
            (nested(63), true),
            (nested(64), false),
            (keyed("$serde_json::private:"), true),
            (keyed("$serde_json::private::x"), false),
        ] {
            let args = Value::from_iter([("a", value)]);
            assert_eq!(parse_recorded(&to_bytes(&args)).is_ok(), is_sound);
            assert_eq!(crate::Intent::new("t", "op", Some(args), b"").is_ok(), is_sound);
        }
    }

    #[test]
    fn each_reader_of_json_takes_its_own_depth_and_numbers() {
        type Reader = fn(&[u8]) -> Result<Value, Malformed>;
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        let readers: [(Reader, usize, bool); 3] = [
            (|bytes| parse_wrapped(bytes, 2), 66, false),
            (parse_body, 63, false),
            (parse_to_inspect, 64, true),
        ];
        for (read, levels, rounds) in readers {
            assert_eq!(read(b"[true,-1]"), Ok(serde_json::json!([true, -1])));
            assert!(read(nested(levels).as_bytes()).is_ok());
            assert!(read(nested(levels + 1).as_bytes()).is_err());
            assert_eq!(read(b"0.10000000000000000001").is_ok(), rounds);
        }
    }

    #[test]
    fn limits_are_exact() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert!(canonical(&nested(64)).is_ok());
        assert!(canonical(&nested(65)).unwrap_err().contains("nested past 64"));
        let text = |bytes| format!("\"{}\"", "a".repeat(bytes - 2));
        assert!(parse(text(PROPOSAL_BYTES_MAX).as_bytes()).is_ok());
        assert!(parse(text(PROPOSAL_BYTES_MAX + 1).as_bytes()).is_err());
    }
}
