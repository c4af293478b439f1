//! The YAML that every parser reads alike.
//!
//! OPA reads YAML 1.1, in which `010` is eight and `on` is true, and the parser here reads 1.2.
//! Anchors, tags, tabs, several documents and scalars of doubtful type are errors.

use std::collections::BTreeMap;

use regorus::Value;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};

use super::{Builtin, metered};
use crate::error::Outcome;
use crate::number::Decimal;
use crate::value::{self, ANY, BOOLEAN, COLLECTION, OBJECT, STRING};
use crate::{meter, number};

const NESTING_MAX: usize = 64;
/// Go folds a longer line at a space.
const LINE_BYTES_MAX: usize = 80;
const UNSUPPORTED: &str = "the YAML is malformed, or is more than plain maps, lists and scalars";

pub(super) const TABLE: &[Builtin] = &[
    metered("yaml.unmarshal", &[STRING], ANY, |a| unmarshal(a.text(0)?)),
    metered("yaml.is_valid", &[STRING], BOOLEAN, |a| match unmarshal(a.text(0)?) {
        Ok(_) => Ok(true.into()),
        Err(_) if is_left_open(a.text(0)?) => Ok(false.into()),
        Err(cause) => Err(cause),
    }),
    metered("yaml.marshal", &[ANY], STRING, |a| {
        let lines = marshal(a.get(0))?;
        if lines.iter().any(|line| line.len() > LINE_BYTES_MAX) {
            return Err("a line would be longer than 80 bytes".into());
        }
        Ok((lines.join("\n") + "\n").into())
    }),
];

type Events<'a> = Parser<std::str::Chars<'a>>;

fn unmarshal(text: &str) -> Outcome<Value> {
    meter::spend(text.len().saturating_mul(4))?;
    let odd = |c: char| {
        c != '\n' && (c.is_control() || "\u{feff}\u{fffe}\u{ffff}\u{2028}\u{2029}".contains(c))
    };
    let odd_line =
        |line: &str| line.starts_with(['%', '.']) || (line.starts_with("---") && line != "---");
    let has_block = text.contains(['|', '>']);
    // Inside brackets the two versions differ on whether such a colon ends an unquoted key.
    let odd_colon = |bytes: &[u8]| matches!(bytes, [last, b':', b',' | b'[' | b']' | b'{' | b'}'] if !b"\"'".contains(last));
    if text.contains(odd)
        || (text.contains(['[', '{']) && text.as_bytes().windows(3).any(odd_colon))
        || text.contains("\\/")
        || text.lines().any(odd_line)
        || (has_block && !text.ends_with('\n'))
    {
        return Err(UNSUPPORTED.into());
    }
    let mut events = Parser::new_from_str(text);
    let mut document = None;
    loop {
        match next(&mut events)? {
            (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => {}
            (Event::StreamEnd, _) => return Ok(document.unwrap_or(Value::Null)),
            event if document.is_none() => document = Some(node(event, &mut events, text, 0)?),
            _ => return Err(UNSUPPORTED.into()),
        }
    }
}

fn next(events: &mut Events<'_>) -> Outcome<(Event, Marker)> {
    events.next_token().map_err(|_| UNSUPPORTED.into())
}

fn node(
    (event, place): (Event, Marker),
    events: &mut Events<'_>,
    source: &str,
    depth: usize,
) -> Outcome<Value> {
    let is_map = match event {
        Event::Scalar(text, TScalarStyle::Plain, 0, None) => {
            // The two versions end a plain scalar at different places inside brackets.
            let doubtful = text.contains('?') && source.contains(['[', '{']);
            return plain(&text).filter(|_| !doubtful).ok_or_else(|| {
                let (line, column) = (place.line(), place.col() + 1);
                format!("parsers differ on the scalar at line {line}, column {column}; quote it")
                    .into()
            });
        }
        Event::Scalar(text, TScalarStyle::SingleQuoted | TScalarStyle::DoubleQuoted, 0, None) => {
            return Ok(text.into());
        }
        Event::Scalar(text, _, 0, None) if depth > 0 && !text.trim().is_empty() => {
            return Ok(text.into());
        }
        Event::SequenceStart(0, None) if depth < NESTING_MAX => false,
        Event::MappingStart(0, None) if depth < NESTING_MAX => true,
        _ => return Err(UNSUPPORTED.into()),
    };
    let mut items = Vec::new();
    loop {
        match next(events)? {
            (Event::SequenceEnd | Event::MappingEnd, _) => break,
            event => items.push(node(event, events, source, depth + 1)?),
        }
    }
    if !is_map {
        return Ok(items.into());
    }
    let mut fields = BTreeMap::new();
    for [key, item] in items.as_chunks().0 {
        // OPA makes a string of every key, so that `on` becomes "true".
        let key = match key {
            Value::String(key) => key.to_string(),
            Value::Bool(truth) => truth.to_string(),
            // A long number written with a point would come out with an exponent.
            _ => number::whole(key).filter(|n| n.abs() < 1_000_000).ok_or(UNSUPPORTED)?.to_string(),
        };
        if key.len() >= 200
            || key == "<<"
            || fields.insert(Value::from(key), item.clone()).is_some()
        {
            return Err(UNSUPPORTED.into());
        }
    }
    Ok(fields.into())
}

/// What an unquoted scalar means, if that is certain.
fn plain(text: &str) -> Option<Value> {
    let among = |words: &str| words.split(' ').any(|word| word == text);
    if text.is_empty() || among("~ null Null NULL") {
        Some(Value::Null)
    } else if among("y Y yes Yes YES on On ON true True TRUE") {
        Some(true.into())
    } else if among("n N no No NO off Off OFF false False FALSE") {
        Some(false.into())
    } else if text.starts_with(|c: char| c.is_alphabetic() || "/_$(".contains(c)) {
        Some(text.into())
    } else if could_be_number(text) {
        let short = if text.contains('.') { text.trim_end_matches('0') } else { text };
        let decimal = Decimal::parse(text).ok().filter(|_| text.len() < 15)?;
        (decimal.plain() == short.trim_end_matches('.')).then(|| decimal.into_value().ok())?
    } else {
        let starts_well = text.starts_with(|c: char| c.is_ascii_digit() || ".+-~^<=".contains(c));
        (starts_well && text != "-" && !text.ends_with(" -")).then(|| text.into())
    }
}

/// Whether YAML 1.1 might read a number, in any base and with any underscores.
fn could_be_number(text: &str) -> bool {
    let bare = text.replace('_', "").to_ascii_lowercase();
    let bare = bare.trim_start_matches(['+', '-']);
    let digits = ["0x", "0o", "0b"].iter().find_map(|base| bare.strip_prefix(base));
    digits.is_some_and(|digits| digits.chars().all(|c| c.is_ascii_hexdigit() || "+-".contains(c)))
        || [".inf", ".nan"].contains(&bare)
        || bare.parse::<f64>().is_ok()
}

/// One line such as `a: [1, 2`, whose bracket nothing could close.
fn is_left_open(text: &str) -> bool {
    let after_key = text.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let value = after_key.strip_prefix(": ").filter(|_| after_key != text).unwrap_or(text);
    value.starts_with(['[', '{']) && !value.contains([']', '}'])
}

fn marshal(value: &Value) -> Outcome<Vec<String>> {
    let entries = value::entries(value)?;
    let mut lines = Vec::new();
    for (key, item) in &entries {
        let inner = marshal(item)?;
        meter::reserve_values(4 * inner.len())?;
        if value::kind(value) != OBJECT {
            let marks = ["- "].into_iter().chain(std::iter::repeat("  "));
            lines.extend(marks.zip(inner).map(|(mark, line)| format!("{mark}{line}")));
            continue;
        }
        // Go sorts keys with digits or punctuation in an order of its own.
        if !super::text(key)?.bytes().all(|byte| byte.is_ascii_alphabetic()) && entries.len() > 1 {
            return Err("only keys of letters are supported".into());
        }
        let key = scalar(key)?;
        if value::kind(item) & COLLECTION == 0 || value::entries(item)?.is_empty() {
            lines.push(format!("{key}: {}", inner.concat()));
        } else {
            let indent = if value::kind(item) == OBJECT { "  " } else { "" };
            lines.push(format!("{key}:"));
            lines.extend(inner.into_iter().map(|line| format!("{indent}{line}")));
        }
    }
    if entries.is_empty() { Ok(vec![scalar(value)?]) } else { Ok(lines) }
}

fn scalar(value: &Value) -> Outcome<String> {
    let simple = |c: char| c.is_ascii_alphanumeric() || " _-./@".contains(c);
    match value {
        Value::Null | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(_) | Value::Set(_) => Ok("[]".to_owned()),
        Value::Object(_) => Ok("{}".to_owned()),
        Value::String(text) if text.chars().all(simple) && !text.ends_with(' ') => {
            match plain(text) {
                // Go quotes some of these, such as dates.
                Some(Value::String(_))
                    if !text.starts_with(|c: char| c.is_ascii_digit() || ".-".contains(c)) =>
                {
                    Ok(text.to_string())
                }
                Some(Value::String(_)) | None => {
                    Err("a string needs quoting that is not supported".into())
                }
                Some(_) => Ok(format!("\"{text}\"")),
            }
        }
        Value::Number(n)
            if number::integer(value).is_ok() || n.as_f64().is_some_and(|x| x.abs() < 1e6) =>
        {
            number::spell(value)
        }
        _ => Err("a string or number needs a form that is not supported".into()),
    }
}
