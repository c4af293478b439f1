//! Where the values that steer an action came from. The gate works that out, and the record binds it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::action::words;
use crate::{Id, is_default};

words!(
    /// From the most trusted to the least.
    Origin {
        Absent = "absent",
        Task = "task",
        Config = "config",
        Trusted = "trusted",
        Untrusted = "untrusted",
        Unseen = "unseen",
        Unknown = "unknown",
    }
);

/// One value of a steering argument.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Traced {
    pub argument: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    pub origin: Origin,
    /// The decision in whose result it was found.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decision: Option<Id>,
}

/// `input.origins`: for each argument, the least trusted origin of any of its values.
pub fn summary(traces: &[Traced]) -> Option<Value> {
    let worst = |name: &String| {
        traces.iter().filter(|traced| traced.argument == *name).map(|traced| traced.origin).max()
    };
    let fields = traces.iter().filter_map(|Traced { argument, .. }| {
        Some((argument.clone(), worst(argument)?.word().into()))
    });
    (!traces.is_empty()).then(|| Map::from_iter(fields).into())
}

/// Splits a declaration such as `items.id as file`. With no sort, that is empty.
pub fn path_and_sort(declaration: &str) -> (&str, &str) {
    declaration.rsplit_once(" as ").unwrap_or((declaration, ""))
}

/// The parts of `value` at a dotted path. Lists are looked through, and `*` is any key or, at the
/// end, all there is.
pub fn parts_at<'a>(value: &'a mut Value, path: &str, found: &mut Vec<&'a mut Value>) {
    walk(value, path, false, found);
}

/// Those, and any text or number that stands where the path expects an object. A target may well
/// take `"ann"` for `{"name": "ann"}`.
pub fn all_at<'a>(value: &'a mut Value, path: &str, found: &mut Vec<&'a mut Value>) {
    walk(value, path, true, found);
}

fn walk<'a>(value: &'a mut Value, path: &str, strays: bool, found: &mut Vec<&'a mut Value>) {
    match value {
        _ if path.is_empty() || path == "*" => found.push(value),
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, path, strays, found)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                // A key may itself have dots in it.
                let rest =
                    path.strip_prefix("*.").or_else(|| match path.strip_prefix(key.as_str())? {
                        "" => Some(""),
                        rest => rest.strip_prefix('.'),
                    });
                if let Some(rest) = rest {
                    walk(inner, rest, strays, found);
                }
            }
        }
        Value::Number(_) | Value::String(_) => found.extend(strays.then_some(value)),
        Value::Null | Value::Bool(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_looks_through_lists_and_finds_a_dotted_key_too() {
        let at = |path| {
            let (mut value, mut found) = (
                json!({ "a": [{ "b": 1, "c": 2 }, { "b": [3] }], "a.b": 4, "ab": 5, "x": { "b": 6 } }),
                Vec::new(),
            );
            parts_at(&mut value, path, &mut found);
            Value::from_iter(found.into_iter().map(Value::take))
        };
        assert_eq!(
            [at("a.b"), at("*.b"), at("b"), at("ab.c")],
            [json!([1, [3], 4]), json!([1, [3], 6]), json!([]), json!([])]
        );
    }
}
