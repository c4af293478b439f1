//! JSON text, as Go writes and reads it.

use std::collections::BTreeMap;

use regorus::Value;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::value::{self, ANY, BOOLEAN, OBJECT, STRING};
use crate::{meter, number};

const NESTING_MAX: usize = 100;
const NOT_JSON: &str = "the text is not JSON, or has a lone surrogate";

pub(super) const TABLE: &[Builtin] = &[
    metered("json.marshal", &[ANY], STRING, |a| Ok(marshal(a.get(0), None)?.into())),
    metered("json.marshal_with_options", &[ANY, OBJECT], STRING, marshal_with_options),
    metered("json.unmarshal", &[STRING], ANY, |a| unmarshal(read(a.text(0)?)?, 0)),
    metered("json.is_valid", &[STRING], BOOLEAN, |a| {
        let text = a.text(0)?;
        meter::spend(text.len() / 2)?;
        // Go gives up at a depth of 10,000, and this parser does not.
        if text.len() > 20_000 && nesting(text) > 5000 {
            return Err("the text nests too deeply".into());
        }
        Ok(serde_json::from_str::<IgnoredAny>(text).is_ok().into())
    }),
];

/// What starts each line, and what is added for each level.
type Layout<'a> = Option<(&'a str, &'a str)>;

fn marshal_with_options(args: Args<'_>) -> Outcome<Value> {
    let (mut prefix, mut indent, mut pretty) = (None, None, None);
    for (key, option) in args.object(1)?.iter() {
        match (super::text(key)?, option) {
            ("prefix", Value::String(text)) => prefix = Some(&**text),
            ("indent", Value::String(text)) => indent = Some(&**text),
            ("pretty", Value::Bool(truth)) => pretty = Some(*truth),
            _ => return Err("the options are `pretty`, `indent` and `prefix`".into()),
        }
    }
    if !pretty.unwrap_or(prefix.or(indent).is_some()) {
        return Ok(marshal(args.get(0), None)?.into());
    }
    let prefix = prefix.unwrap_or_default();
    let text = marshal(args.get(0), Some((&format!("\n{prefix}"), indent.unwrap_or("\t"))))?;
    Ok(format!("{prefix}{text}").into())
}

fn marshal(value: &Value, layout: Layout<'_>) -> Outcome<String> {
    let (open, close) = match value {
        Value::Null | Value::Undefined => return Ok("null".to_owned()),
        Value::Bool(truth) => return Ok(truth.to_string()),
        Value::Number(_) => return number::spell(value),
        Value::String(text) => return quote(text),
        Value::Array(_) | Value::Set(_) => ('[', ']'),
        Value::Object(_) => ('{', '}'),
    };
    let (outer, indent) = layout.unwrap_or_default();
    meter::reserve_bytes(outer.len() + indent.len())?;
    let inner = format!("{outer}{indent}");
    let mut items = Vec::new();
    for (key, item) in value::entries(value)? {
        let colon = if layout.is_some() { ": " } else { ":" };
        let label = if open == '{' { quote(super::text(&key)?)? + colon } else { String::new() };
        let text = format!("{inner}{label}{}", marshal(item, layout.map(|_| (&*inner, indent)))?);
        meter::reserve_bytes(text.len() + 16)?;
        items.push(text);
    }
    let end = if items.is_empty() { "" } else { outer };
    Ok(format!("{open}{}{end}{close}", items.join(",")))
}

/// Go also escapes what could break out of HTML.
fn quote(text: &str) -> Outcome<String> {
    meter::reserve_bytes(text.len())?;
    let mut out = String::with_capacity(text.len() + 2);
    for c in serde_json::Value::from(text).to_string().chars() {
        match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                out.push_str(&format!("\\u{:04x}", u32::from(c)))
            }
            _ => out.push(c),
        }
    }
    Ok(out)
}

fn read<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Outcome<T> {
    meter::spend(1 + text.len() / 4)?;
    serde_json::from_str(text).map_err(|_| NOT_JSON.into())
}

/// Reads one level at a time, which keeps the text of each number.
fn unmarshal(raw: &RawValue, depth: usize) -> Outcome<Value> {
    if depth > NESTING_MAX {
        return Err("the text nests too deeply".into());
    }
    meter::reserve_values(1)?;
    let text = raw.get();
    Ok(match text.bytes().next() {
        Some(b'[') => {
            let items =
                read::<Vec<&RawValue>>(text)?.into_iter().map(|item| unmarshal(item, depth + 1));
            items.collect::<Outcome<Vec<_>>>()?.into()
        }
        Some(b'{') => {
            let fields = read::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            let fields = fields.map(|(key, item)| Ok((key.into(), unmarshal(item, depth + 1)?)));
            value::object(fields.collect::<Outcome<Vec<_>>>()?)
        }
        Some(b'-' | b'0'..=b'9') => number::parse_spelt(text)?,
        _ => value::from_json(&read(text)?)?,
    })
}

/// The deepest nesting of brackets outside strings.
fn nesting(text: &str) -> usize {
    let (mut depth, mut deepest, mut quoted, mut bytes) = (0_usize, 0, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match (byte, quoted) {
            (b'"', _) => quoted = !quoted,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
