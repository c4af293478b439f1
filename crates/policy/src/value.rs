//! Rego values: their types, OPA's order over them, and conversion from JSON.

use std::cmp::Ordering;

use regorus::Value;
use regorus::value::{Array, Object, Set};

use crate::error::Outcome;
use crate::{meter, number};

const JSON_DEPTH_MAX: usize = 100;

/// A set of types, one bit each, in the order in which OPA sorts them.
pub(crate) type Kinds = u8;
pub(crate) const NULL: Kinds = 1;
pub(crate) const BOOLEAN: Kinds = 2;
pub(crate) const NUMBER: Kinds = 4;
pub(crate) const STRING: Kinds = 8;
pub(crate) const ARRAY: Kinds = 16;
pub(crate) const OBJECT: Kinds = 32;
pub(crate) const SET: Kinds = 64;
pub(crate) const LIST: Kinds = ARRAY | SET;
pub(crate) const COLLECTION: Kinds = LIST | OBJECT;
pub(crate) const ANY: Kinds = 127;

pub(crate) fn kind(value: &Value) -> Kinds {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(_) => NUMBER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
        Value::Set(_) => SET,
        Value::Undefined => 0,
    }
}

/// As in `array or set`.
pub(crate) fn describe(kinds: Kinds) -> String {
    let names = ["null", "boolean", "number", "string", "array", "object", "set"];
    let chosen = names.iter().enumerate().filter(|(bit, _)| kinds >> bit & 1 == 1);
    chosen.map(|(_, name)| *name).collect::<Vec<_>>().join(" or ")
}

/// Whether a statement with this value succeeds.
pub(crate) fn holds(value: &Value) -> bool {
    !matches!(value, Value::Undefined | Value::Bool(false))
}

pub(crate) fn array(items: impl IntoIterator<Item = Value>) -> Value {
    items.into_iter().collect::<Array>().into()
}

pub(crate) fn strings(items: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    array(items.into_iter().map(|text| text.as_ref().into()))
}

pub(crate) fn set(items: impl IntoIterator<Item = Value>) -> Outcome<Value> {
    let checked = items.into_iter().map(|item| check_key(&item).map(|()| item));
    Ok(checked.collect::<Outcome<Set>>()?.into())
}

/// An object whose keys are known to be distinct keys of other objects, or strings.
pub(crate) fn object(fields: impl IntoIterator<Item = (Value, Value)>) -> Value {
    fields.into_iter().collect::<Object>().into()
}

/// Refuses what regorus would sort wrongly as a set's member or an object's key.
pub(crate) fn check_key(key: &Value) -> Outcome<()> {
    if number::is_wide(key) {
        return Err("a number with this many digits cannot be in a set or be a key".into());
    }
    if let Value::Object(fields) = key {
        return fields.values().try_for_each(check_key);
    }
    key.as_array_items().iter().try_for_each(check_key)
}

/// A collection's keys and values, in the order in which OPA iterates. A scalar has none.
pub(crate) fn entries(value: &Value) -> Outcome<Vec<(Value, &Value)>> {
    check_order(value)?;
    Ok(match value {
        Value::Array(items) => items.iter().enumerate().map(|(i, v)| (i.into(), v)).collect(),
        Value::Set(items) => items.iter().map(|item| (item.clone(), item)).collect(),
        Value::Object(fields) => fields.iter_sorted().map(|(k, v)| (k.clone(), v)).collect(),
        _ => Vec::new(),
    })
}

/// The members of an array or a set, in order.
pub(crate) fn members(value: &Value) -> Outcome<Vec<&Value>> {
    check_order(value)?;
    match value {
        Value::Array(items) => Ok(items.iter().collect()),
        Value::Set(items) => Ok(items.iter().collect()),
        _ => Err("expected an array or a set".into()),
    }
}

/// regorus sorts sets before objects and OPA after them. Refuses a collection where that shows.
pub(crate) fn check_order(value: &Value) -> Outcome<()> {
    let keys: Vec<&Value> = match value {
        Value::Set(items) => items.iter().filter(|item| kind(item) >= ARRAY).collect(),
        Value::Object(fields) => fields.keys_sorted().filter(|key| kind(key) >= ARRAY).collect(),
        _ => return Ok(()),
    };
    for (first, second) in keys.iter().zip(keys.iter().skip(1)) {
        if compare(first, second)?.is_ge() {
            return Err("sets and objects side by side in a set have no agreed order".into());
        }
    }
    Ok(())
}

/// OPA's total order.
pub(crate) fn compare(left: &Value, right: &Value) -> Outcome<Ordering> {
    meter::spend(1)?;
    match (left, right) {
        (Value::Bool(a), Value::Bool(b)) => Ok(a.cmp(b)),
        (Value::Number(_), Value::Number(_)) => number::compare(left, right),
        (Value::String(a), Value::String(b)) => {
            meter::read_bytes(a.len().min(b.len()))?;
            Ok(a.cmp(b))
        }
        (Value::Array(a), Value::Array(b)) => compare_all(a.iter(), b.iter()),
        (Value::Set(a), Value::Set(b)) => compare_all(a.iter(), b.iter()),
        (Value::Object(a), Value::Object(b)) => compare_all(
            a.iter_sorted().flat_map(|(key, value)| [key, value]),
            b.iter_sorted().flat_map(|(key, value)| [key, value]),
        ),
        _ => Ok(kind(left).cmp(&kind(right))),
    }
}

pub(crate) fn equal(left: &Value, right: &Value) -> Outcome<bool> {
    compare(left, right).map(Ordering::is_eq)
}

/// `collection[key]`.
pub(crate) fn get<'v>(collection: &'v Value, key: &Value) -> Outcome<Option<&'v Value>> {
    meter::read(key)?;
    Ok(match (collection, key) {
        (Value::Object(fields), _) => fields.get(key),
        (Value::Set(items), _) => items.get(key),
        (Value::Array(items), Value::Number(n)) => {
            number::check_whole_spelling(key)?;
            n.as_u64().and_then(|index| items.get(usize::try_from(index).ok()?))
        }
        _ => None,
    })
}

pub(crate) fn from_json(json: &serde_json::Value) -> Outcome<Value> {
    convert(json, 0)
}

/// The items of an array, and none for any other value.
pub(crate) trait ArrayItems {
    fn as_array_items(&self) -> &[Value];
}

impl ArrayItems for Value {
    fn as_array_items(&self) -> &[Value] {
        if let Value::Array(items) = self { items.as_slice() } else { &[] }
    }
}

fn compare_all<'v>(
    mut left: impl Iterator<Item = &'v Value>,
    mut right: impl Iterator<Item = &'v Value>,
) -> Outcome<Ordering> {
    loop {
        match (left.next(), right.next()) {
            (Some(a), Some(b)) => match compare(a, b)? {
                Ordering::Equal => {}
                order => return Ok(order),
            },
            (a, b) => return Ok(a.is_some().cmp(&b.is_some())),
        }
    }
}

fn convert(json: &serde_json::Value, depth: usize) -> Outcome<Value> {
    use serde_json::Value as Json;
    if depth > JSON_DEPTH_MAX {
        return Err("a value nests too deeply".into());
    }
    meter::spend(1)?;
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(n) => match (n.as_u64(), n.as_i64()) {
            (Some(whole), _) => whole.into(),
            (None, Some(whole)) => whole.into(),
            (None, None) => number::parse(&n.to_string())?,
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => {
            items.iter().map(|item| convert(item, depth + 1)).collect::<Outcome<Array>>()?.into()
        }
        Json::Object(fields) => fields
            .iter()
            .map(|(key, item)| Ok((key.as_str().into(), convert(item, depth + 1)?)))
            .collect::<Outcome<Object>>()?
            .into(),
    })
}
