//! Base64, hexadecimal and URL queries.

use std::collections::BTreeMap;

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet, prelude};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regorus::Value;

use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::meter;
use crate::value::{self, BOOLEAN, Kinds, OBJECT, STRING};

const ONE: &[Kinds] = &[STRING];
/// Go ignores the unused bits of the last character.
const LENIENT: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
static STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, LENIENT);
static URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, LENIENT);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const QUERY_PAIRS_MAX: usize = 5000;
const MALFORMED: &str = "the text is not in this encoding";

pub(super) const TABLE: &[Builtin] = &[
    metered("base64.encode", ONE, STRING, |a| Ok(STANDARD.encode(a.text(0)?).into())),
    metered("base64.decode", ONE, STRING, |a| utf8(decode(&STANDARD, a.text(0)?)?)),
    metered("base64.is_valid", ONE, BOOLEAN, |a| Ok(decode(&STANDARD, a.text(0)?).is_ok().into())),
    metered("base64url.encode", ONE, STRING, |a| Ok(URL_SAFE.encode(a.text(0)?).into())),
    metered("base64url.encode_no_pad", ONE, STRING, |a| {
        Ok(prelude::BASE64_URL_SAFE_NO_PAD.encode(a.text(0)?).into())
    }),
    metered("base64url.decode", ONE, STRING, |a| {
        let text = a.text(0)?;
        let missing =
            if text.ends_with('=') { 0 } else { text.len().next_multiple_of(4) - text.len() };
        if missing == 3 {
            return Err(MALFORMED.into());
        }
        utf8(decode(&URL_SAFE, &format!("{text}{}", "=".repeat(missing)))?)
    }),
    metered("hex.encode", ONE, STRING, |a| Ok(const_hex::encode(a.text(0)?).into())),
    metered("hex.decode", ONE, STRING, |a| {
        let digits =
            Some(a.text(0)?).filter(|text| text.bytes().all(|byte| byte.is_ascii_hexdigit()));
        utf8(digits.and_then(|digits| const_hex::decode(digits).ok()).ok_or(MALFORMED)?)
    }),
    metered("urlquery.encode", ONE, STRING, |a| Ok(escape(a.text(0)?).into())),
    metered("urlquery.decode", ONE, STRING, |a| unescape(a.text(0)?)),
    metered("urlquery.encode_object", &[OBJECT], STRING, encode_object),
    metered("urlquery.decode_object", ONE, OBJECT, decode_object),
];

fn decode(engine: &GeneralPurpose, text: &str) -> Outcome<Vec<u8>> {
    engine.decode(text.replace(['\r', '\n'], "")).map_err(|_| MALFORMED.into())
}

fn utf8(bytes: Vec<u8>) -> Outcome<Value> {
    String::from_utf8(bytes).map(Value::from).map_err(|_| "the decoded bytes are not UTF-8".into())
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string().replace("%20", "+")
}

fn unescape(text: &str) -> Outcome<Value> {
    let is_code = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_code) {
        return Err(MALFORMED.into());
    }
    utf8(percent_decode_str(&text.replace('+', " ")).collect())
}

fn encode_object(args: Args<'_>) -> Outcome<Value> {
    let mut pairs = Vec::new();
    for (key, items) in args.object(0)?.iter_sorted() {
        let key = escape(super::text(key)?);
        for item in Args(std::slice::from_ref(items)).texts(0)? {
            meter::reserve_bytes(key.len() + 32)?;
            pairs.push(format!("{key}={}", escape(item)));
        }
    }
    Ok(pairs.join("&").into())
}

fn decode_object(args: Args<'_>) -> Outcome<Value> {
    let text = args.text(0)?;
    if text.contains(';') || text.matches('&').count() > QUERY_PAIRS_MAX {
        return Err("the query has a semicolon, or too many parts".into());
    }
    let mut fields: BTreeMap<Value, Vec<Value>> = BTreeMap::new();
    for pair in text.split('&').filter(|pair| !pair.is_empty()) {
        let (key, item) = pair.split_once('=').unwrap_or((pair, ""));
        fields.entry(unescape(key)?).or_default().push(unescape(item)?);
    }
    Ok(value::object(fields.into_iter().map(|(key, items)| (key, items.into()))))
}
