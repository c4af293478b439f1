//! The airlock gives one form, which means exactly what was sent, or refuses for a reason.

use lychgate_core::airlock::{self, Malformed, NESTING_LEVELS_MAX};
use lychgate_core::{Digest, Intent, is_hidden};
use serde_json::Value;

use crate::json::Json;

/// Gives whether the input was accepted, as every check does.
pub fn check(input: &[u8]) -> bool {
    let meant = Json::read(input);
    if let Ok((intent, _)) = Intent::parse(input) {
        let meant = meant.as_ref().unwrap();
        let named = ["target", "operation"].map(|name| meant.get(name).and_then(Json::text));
        assert_eq!(named, [Some(intent.target()), Some(intent.operation())]);
        let args = meant.get("args").cloned().unwrap_or(Json::Object([].into()));
        assert_eq!(Json::of(intent.args()), args);
        can_be_read_back(intent.args());
    }
    let value = match airlock::parse(input) {
        Ok(value) => value,
        Err(refusal) => {
            binds(&refusal, input);
            assert!(meant.is_none_or(|meant| is_doubtful(&meant)), "refused: {refusal}");
            return false;
        }
    };
    let (meant, form) = (meant.expect("it is not JSON"), airlock::to_bytes(&value));
    assert_eq!(Json::read(&form).as_ref(), Some(&meant), "its meaning changed");
    assert_eq!(serde_json::from_slice::<Value>(&form).unwrap(), value);
    assert_eq!(airlock::parse_to_inspect(input).unwrap(), value);
    assert_eq!(airlock::parse_body(input).is_ok(), meant.levels() < NESTING_LEVELS_MAX);
    can_be_read_back(&value);
    match airlock::parse(meant.respelt().as_bytes()) {
        Ok(other) => assert_eq!(airlock::to_bytes(&other), form, "one value has two forms"),
        Err(refusal) => assert!(is_doubtful(&meant), "refused when respelt: {refusal}"),
    }
    true
}

/// A verifier reads a record's arguments through the airlock, and must get the same ones.
pub(crate) fn can_be_read_back(value: &Value) {
    let form = airlock::to_bytes(value);
    let again = airlock::parse(&form).expect("its own form is refused");
    assert_eq!((&again, airlock::to_bytes(&again)), (value, form));
}

/// A refusal names the bytes by digest, and is safe to show.
pub(crate) fn binds(refusal: &Malformed, bytes: &[u8]) {
    assert_eq!(refusal.digest, Digest::of(bytes));
    assert!(!refusal.fault.is_empty() && !refusal.fault.contains(is_hidden), "{refusal:?}");
}

/// The only grounds for refusing sound JSON.
fn is_doubtful(json: &Json) -> bool {
    json.levels() > NESTING_LEVELS_MAX
        || json.any(&|part| match part {
            Json::Number { digits, exponent, .. } => digits.len() > 15 || exponent.abs() > 290,
            Json::Object(fields) => fields.keys().any(|key| key.starts_with("$serde_json::")),
            _ => false,
        })
}
