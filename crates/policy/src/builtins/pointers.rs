//! `json.filter`, `json.remove` and `json.patch`, which address parts of a value by path.

use regorus::Value;

use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::meter;
use crate::value::{self, ANY, ARRAY, ArrayItems, LIST, OBJECT, SET};

const PATH_KEYS_MAX: usize = 128;
const MISSING: &str = "the path does not exist";

pub(super) const TABLE: &[Builtin] = &[
    metered("json.filter", &[OBJECT, LIST], ANY, |a| select(a, true)),
    metered("json.remove", &[OBJECT, LIST], ANY, |a| select(a, false)),
    metered("json.patch", &[ANY, ARRAY], ANY, |a| {
        a.items(1).iter().try_fold(a.get(0).clone(), apply)
    }),
];

enum Edit {
    Add(Value),
    Remove,
}

/// The keys of `"a/b"`, `"/a/b"` or `["a", "b"]`.
fn keys(path: &Value) -> Outcome<Vec<Value>> {
    let keys: Vec<Value> = match path {
        Value::Array(keys) => keys.to_vec(),
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(text) if !text.starts_with("//") => {
            let parts = text.strip_prefix('/').unwrap_or(text).split('/').take(PATH_KEYS_MAX + 1);
            parts.map(|part| part.replace("~1", "/").replace("~0", "~").into()).collect()
        }
        _ => return Err("a path must be a string or an array".into()),
    };
    if keys.len() > PATH_KEYS_MAX { Err("a path is too long".into()) } else { Ok(keys) }
}

fn select(args: Args<'_>, keep: bool) -> Outcome<Value> {
    let paths = args.members(1)?.into_iter().map(keys).collect::<Outcome<Vec<_>>>()?;
    if paths.iter().any(|path| path.is_empty() || path.iter().any(|key| super::text(key).is_err()))
    {
        return Err("a path must be one or more strings".into());
    }
    prune(args.get(0), &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(), keep)
}

/// Keeps only what the paths name, or all but that.
fn prune(whole: &Value, paths: &[&[Value]], keep: bool) -> Outcome<Value> {
    let mut kept = Vec::new();
    for (key, item) in value::entries(whole)? {
        meter::spend(paths.len())?;
        let name = if value::kind(whole) == ARRAY { key.to_string().into() } else { key.clone() };
        let under =
            paths.iter().filter_map(|path| path.split_first()).filter(|(first, _)| **first == name);
        let under: Vec<&[Value]> = under.map(|(_, rest)| rest).collect();
        let named = under.iter().any(|rest| rest.is_empty());
        if !named && !under.is_empty() {
            kept.push((key, prune(item, &under, keep)?));
        } else if named == keep {
            kept.push((key, item.clone()));
        }
    }
    match value::kind(whole) {
        OBJECT => Ok(value::object(kept)),
        ARRAY => Ok(value::array(kept.into_iter().map(|(_, item)| item))),
        SET => Err("a path goes into a set".into()),
        _ => Ok(whole.clone()),
    }
}

/// One operation of RFC 6902.
fn apply(document: Value, operation: &Value) -> Outcome<Value> {
    meter::built(&document)?;
    let operation = super::fields(operation)?;
    let field = |name: &str| {
        operation.get(&name.into()).ok_or_else(|| format!("an operation has no `{name}`"))
    };
    let path = keys(field("path")?)?;
    match super::text(field("op")?)? {
        "add" => edit(&document, &path, Edit::Add(field("value")?.clone())),
        "remove" => edit(&document, &path, Edit::Remove),
        "replace" if path.is_empty() => Ok(field("value")?.clone()),
        "replace" => {
            edit(&edit(&document, &path, Edit::Remove)?, &path, Edit::Add(field("value")?.clone()))
        }
        name @ ("copy" | "move") => {
            let from = keys(field("from")?)?;
            let moved = from.iter().try_fold(&document, child)?.clone();
            let rest =
                if name == "move" { edit(&document, &from, Edit::Remove)? } else { document };
            edit(&rest, &path, Edit::Add(moved))
        }
        "test" if value::equal(path.iter().try_fold(&document, child)?, field("value")?)? => {
            Ok(document)
        }
        _ => Err("an operation is unknown, or a test failed".into()),
    }
}

fn edit(whole: &Value, path: &[Value], change: Edit) -> Outcome<Value> {
    let Some((key, rest)) = path.split_first() else {
        return if let Edit::Add(new) = change { Ok(new) } else { Err(MISSING.into()) };
    };
    let (new, replaces) = match change {
        Edit::Add(new) if rest.is_empty() => (Some(new), false),
        Edit::Remove if rest.is_empty() => child(whole, key).map(|_| (None, true))?,
        _ => (Some(edit(child(whole, key)?, rest, change)?), true),
    };
    let edited = if let Value::Array(items) = whole {
        let at = if *key == "-".into() { items.len() } else { position(key)? };
        let (before, after) = items.as_slice().split_at_checked(at).ok_or(MISSING)?;
        value::array(
            before.iter().cloned().chain(new).chain(after.iter().skip(replaces.into()).cloned()),
        )
    } else {
        super::text(key)?;
        let others = super::fields(whole)?.iter().filter(|(own, _)| *own != key);
        value::object(
            others.map(|(k, v)| (k.clone(), v.clone())).chain(new.map(|new| (key.clone(), new))),
        )
    };
    meter::built(&edited).map(|()| edited)
}

fn child<'v>(whole: &'v Value, key: &Value) -> Outcome<&'v Value> {
    let found = match whole {
        Value::Object(fields) => fields.get(key),
        _ => whole.as_array_items().get(position(key)?),
    };
    found.ok_or_else(|| MISSING.into())
}

fn position(key: &Value) -> Outcome<usize> {
    let found = match key {
        Value::String(text) => text.parse().ok().filter(|n: &usize| n.to_string() == **text),
        _ => usize::try_from(crate::number::integer(key)?).ok(),
    };
    found.ok_or_else(|| MISSING.into())
}
