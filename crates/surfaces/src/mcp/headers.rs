//! The `Mcp-*` headers, which only ever mirror a request's body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use serde_json::Value;

use super::wire::Params;

pub const SESSION: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";

/// The headers for a request. `schema` is that of the tool which it calls.
pub fn mirror(method: &str, params: &Params, schema: Option<&Value>) -> HeaderMap {
    let given = mirrored(method, params, schema).into_iter();
    given.filter_map(|(name, value)| Some((name, encode(&text_of(value?)?)?))).collect()
}

/// The first header that contradicts the body, or that is missing although `required`.
pub fn mismatch(
    headers: &HeaderMap,
    required: bool,
    method: &str,
    params: &Params,
    schema: Option<&Value>,
) -> Option<HeaderName> {
    let differs = |(name, value): &(HeaderName, Option<Value>)| {
        let expected = value.clone().and_then(text_of);
        let is_same = |given: &HeaderValue| match (decode(given), value) {
            (Some(given), Some(Value::Number(number))) => given.parse().ok() == number.as_f64(),
            (given, _) => given.is_some() && given == expected,
        };
        (required && expected.is_some() && !headers.contains_key(name))
            || !headers.get_all(name).iter().all(is_same)
    };
    mirrored(method, params, schema).into_iter().find(differs).map(|(name, _)| name)
}

fn mirrored(
    method: &str,
    params: &Params,
    schema: Option<&Value>,
) -> Vec<(HeaderName, Option<Value>)> {
    let mut all = vec![(HeaderName::from_static("mcp-method"), Some(method.into()))];
    let named = match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => None,
    };
    all.extend(named.map(|key| (HeaderName::from_static("mcp-name"), params.get(key).cloned())));
    if let Some(schema) = schema {
        add_marked(schema, params.get("arguments"), &mut all);
    }
    all
}

fn add_marked(schema: &Value, value: Option<&Value>, all: &mut Vec<(HeaderName, Option<Value>)>) {
    for (key, schema) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let value = value.and_then(|value| value.get(key));
        let mark = schema.get("x-mcp-header").and_then(Value::as_str);
        let name = mark.and_then(|mark| format!("mcp-param-{mark}").parse().ok());
        all.extend(name.map(|name| (name, value.cloned())));
        add_marked(schema, value, all);
    }
}

fn text_of(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| (0x20..0x7f).contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    if is_plain {
        return text.parse().ok();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse().ok()
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match wrapped(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mcp::wire::params;

    #[test]
    fn a_mirror_matches_its_own_body_and_no_other() {
        let schema = json!({ "properties": { "to": { "properties": { "city": { "x-mcp-header": "City" } } } } });
        let call =
            |city: Value| params(json!({ "name": "go", "arguments": { "to": { "city": city } } }));
        let cities = json!(["Oslo", "Łódź", " padded", "a\nb", "=?base64?T3Nsbw==?=", 7, null]);
        for sent in cities.as_array().unwrap() {
            let headers = mirror("tools/call", &call(sent.clone()), Some(&schema));
            for body in cities.as_array().unwrap() {
                let found =
                    mismatch(&headers, true, "tools/call", &call(body.clone()), Some(&schema));
                assert_eq!(found.is_none(), sent == body, "{sent} {body}");
            }
        }
    }
}
