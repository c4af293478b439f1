//! Aggregates, arrays, sets, objects and types.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::value::{Object, Set};

use super::{Args, Builtin, fields, metered, shallow};
use crate::error::Outcome;
use crate::meter;
use crate::value::{
    self, ANY, ARRAY, ArrayItems, BOOLEAN, COLLECTION, Kinds, LIST, NULL, NUMBER, OBJECT, SET,
    STRING,
};

pub(super) const TABLE: &[Builtin] = &[
    shallow("count", &[COLLECTION | STRING], NUMBER, count),
    metered("max", &[LIST], ANY, |a| extreme(a, Ordering::Greater)),
    metered("min", &[LIST], ANY, |a| extreme(a, Ordering::Less)),
    metered("sort", &[LIST], ARRAY, |a| {
        Ok(value::array(sorted(&a.members(0)?)?.into_iter().cloned()))
    }),
    metered("array.concat", &[ARRAY, ARRAY], ARRAY, |a| {
        Ok([a.items(0), a.items(1)].concat().into())
    }),
    metered("array.flatten", &[ARRAY], ARRAY, |a| {
        let spread = |item| {
            if value::kind(item) == ARRAY {
                item.as_array_items()
            } else {
                std::slice::from_ref(item)
            }
        };
        Ok(value::array(a.items(0).iter().flat_map(spread).cloned()))
    }),
    metered("array.reverse", &[ARRAY], ARRAY, |a| {
        Ok(value::array(a.items(0).iter().rev().cloned()))
    }),
    metered("array.slice", &[ARRAY, NUMBER, NUMBER], ARRAY, |a| {
        let index =
            |position| a.integer(position).map(|n| usize::try_from(n.max(0)).unwrap_or(usize::MAX));
        Ok(value::array(a.items(0).iter().take(index(2)?).skip(index(1)?).cloned()))
    }),
    metered("and", &[SET, SET], SET, |a| Ok(a.set(0)?.intersection(a.set(1)?).into())),
    metered("or", &[SET, SET], SET, |a| Ok(a.set(0)?.union(a.set(1)?).into())),
    metered("intersection", &[SET], SET, |a| {
        let sets = sets(a)?;
        let first = sets.first().into_iter().flat_map(|set| set.iter());
        value::set(first.filter(|item| sets.iter().all(|set| set.contains(item))).cloned())
    }),
    metered("union", &[SET], SET, |a| {
        value::set(sets(a)?.into_iter().flat_map(Set::iter).cloned())
    }),
    shallow("object.get", &[OBJECT, ANY, ANY], ANY, object_get),
    metered("object.keys", &[OBJECT], SET, |a| value::set(a.object(0)?.keys().cloned())),
    metered("object.filter", &[OBJECT, COLLECTION], OBJECT, |a| keep(a, true)),
    metered("object.remove", &[OBJECT, COLLECTION], OBJECT, |a| keep(a, false)),
    metered("object.subset", &[COLLECTION, COLLECTION], BOOLEAN, |a| match (a.get(0), a.get(1)) {
        (Value::Array(items), Value::Set(wanted)) => holds_all(items.as_slice(), wanted),
        (whole, part) if value::kind(whole) == value::kind(part) => {
            Ok(is_subset(whole, part)?.into())
        }
        _ => Err("the operands must have the same type, or be an array and a set".into()),
    }),
    metered("object.union", &[OBJECT, OBJECT], OBJECT, |a| Ok(merge(a.object(0)?, a.object(1)?))),
    metered("object.union_n", &[ARRAY], OBJECT, |a| {
        a.items(0).iter().try_fold(Value::new_object(), |merged, next| {
            meter::read(&merged)?;
            Ok(merge(fields(&merged)?, fields(next)?))
        })
    }),
    shallow("walk", &[ANY], ANY, |a| {
        let mut found = Vec::new();
        walk(a.get(0), &mut Vec::new(), &mut found).map(|()| found.into())
    }),
    metered("graph.reachable", &[OBJECT, LIST], SET, reachable),
    shallow("is_array", &[ANY], BOOLEAN, |a| is(a, ARRAY)),
    shallow("is_boolean", &[ANY], BOOLEAN, |a| is(a, BOOLEAN)),
    shallow("is_null", &[ANY], BOOLEAN, |a| is(a, NULL)),
    shallow("is_number", &[ANY], BOOLEAN, |a| is(a, NUMBER)),
    shallow("is_object", &[ANY], BOOLEAN, |a| is(a, OBJECT)),
    shallow("is_set", &[ANY], BOOLEAN, |a| is(a, SET)),
    shallow("is_string", &[ANY], BOOLEAN, |a| is(a, STRING)),
    shallow("type_name", &[ANY], STRING, |a| Ok(value::describe(value::kind(a.get(0))).into())),
];

fn is(args: Args<'_>, kind: Kinds) -> Outcome<Value> {
    Ok((value::kind(args.get(0)) == kind).into())
}

fn count(args: Args<'_>) -> Outcome<Value> {
    Ok(Value::from(match args.get(0) {
        Value::String(text) => meter::read_bytes(text.len()).map(|()| text.chars().count())?,
        Value::Set(items) => items.len(),
        Value::Object(fields) => fields.len(),
        other => other.as_array_items().len(),
    }))
}

fn extreme(args: Args<'_>, wanted: Ordering) -> Outcome<Value> {
    let mut best: Option<&Value> = None;
    for item in args.members(0)? {
        // OPA starts its search of a set from null, and so never finds null as the least.
        if wanted.is_lt() && value::kind(item) == NULL && value::kind(args.get(0)) == SET {
            return Err("the set holds null".into());
        }
        if best.map_or(Ok(wanted), |best| value::compare(item, best))? == wanted {
            best = Some(item);
        }
    }
    Ok(best.cloned().unwrap_or(Value::Undefined))
}

/// A merge sort, because the standard one has no way to stop when a comparison fails.
fn sorted<'v>(items: &[&'v Value]) -> Outcome<Vec<&'v Value>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let (left, right) = items.split_at(items.len() / 2);
    let mut right = sorted(right)?.into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len());
    for item in sorted(left)? {
        while let Some(next) = right.peek()
            && value::compare(next, item)?.is_lt()
        {
            merged.extend(right.next());
        }
        merged.push(item);
    }
    merged.extend(right);
    Ok(merged)
}

fn sets(args: Args<'_>) -> Outcome<Vec<&Set>> {
    args.set(0)?
        .iter()
        .map(|item| item.as_set().map_err(|_| "expected a set of sets".into()))
        .collect()
}

fn object_get(args: Args<'_>) -> Outcome<Value> {
    let key = args.get(1);
    let path =
        if value::kind(key) == ARRAY { key.as_array_items() } else { std::slice::from_ref(key) };
    let mut current = args.get(0);
    for key in path {
        let Some(found) = value::get(current, key)? else { return Ok(args.get(2).clone()) };
        current = found;
    }
    Ok(current.clone())
}

fn keep(args: Args<'_>, listed: bool) -> Outcome<Value> {
    let keys: BTreeSet<&Value> = match args.get(1) {
        Value::Object(fields) => fields.keys().collect(),
        _ => args.members(1)?.into_iter().collect(),
    };
    let kept = args.object(0)?.iter().filter(|(key, _)| keys.contains(key) == listed);
    Ok(value::object(kept.map(|(key, item)| (key.clone(), item.clone()))))
}

fn holds_all(items: &[Value], wanted: &Set) -> Outcome<Value> {
    let found: Vec<&Value> = items.iter().filter(|item| wanted.contains(item)).collect();
    let all = found.iter().collect::<BTreeSet<_>>().len() == wanted.len();
    if !all && found.len() >= wanted.len() {
        return Err("OPA lets a repeated item stand in for a missing one; compare two sets".into());
    }
    Ok((all && !items.is_empty()).into())
}

fn is_subset(whole: &Value, part: &Value) -> Outcome<bool> {
    match (whole, part) {
        (Value::Set(whole), Value::Set(part)) => Ok(part.is_subset(whole)),
        (Value::Array(whole), Value::Array(part)) => {
            meter::spend(whole.len().saturating_mul(part.len()))?;
            Ok(part.is_empty()
                || whole.as_slice().windows(part.len()).any(|run| run == part.as_slice()))
        }
        (Value::Object(whole), Value::Object(part)) => {
            for (key, wanted) in part.iter() {
                if !whole.get(key).map_or(Ok(false), |found| is_subset(found, wanted))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ => value::equal(whole, part),
    }
}

fn merge(under: &Object, over: &Object) -> Value {
    let mut merged: BTreeMap<Value, Value> =
        under.iter().map(|(k, v)| (k.clone(), v.clone())).collect();
    for (key, new) in over.iter() {
        let item = match (under.get(key), new) {
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
            _ => new.clone(),
        };
        merged.insert(key.clone(), item);
    }
    merged.into()
}

/// Lists `[path, value]` for a value and all that is inside it, parents first.
fn walk(current: &Value, path: &mut Vec<Value>, found: &mut Vec<Value>) -> Outcome<()> {
    meter::reserve_values(6 + path.len())?;
    found.push(value::array([path.clone().into(), current.clone()]));
    for (key, item) in value::entries(current)? {
        path.push(key);
        walk(item, path, found)?;
        path.pop();
    }
    Ok(())
}

fn reachable(args: Args<'_>) -> Outcome<Value> {
    let (graph, mut waiting) = (args.object(0)?, args.members(1)?);
    let mut reached = BTreeSet::new();
    while let Some(node) = waiting.pop() {
        if let Some(edges) = graph.get(node)
            && reached.insert(node)
            && value::kind(edges) & LIST != 0
        {
            waiting.extend(value::members(edges)?);
        }
    }
    value::set(reached.into_iter().cloned())
}
