//! An operation's `steering`, `trusted` and `paths`.

use lychgate_core::{Kind, Operation, path_and_sort};
use serde_json::Value;

use super::{Fault, OperationTable};

/// One that could never apply is an error: a misspelt steering argument would always be `absent`.
pub fn declare(table: &OperationTable, kind: Kind, operation: &mut Operation) -> Result<(), Fault> {
    if !table.paths.is_empty() && kind != Kind::Mcp {
        return Err(("only an MCP server's operation takes `paths`".into(), "remove it"));
    }
    if !table.trusted.is_empty()
        && matches!(kind, Kind::Http | Kind::Model | Kind::Git | Kind::Memory | Kind::Speech)
    {
        return Err((
            format!("no part of a result can be `trusted` for the kind `{kind}`"),
            "remove it",
        ));
    }
    let bare = |names: &[String]| {
        Vec::from_iter(
            names.iter().map(|name| name.strip_prefix("args.").unwrap_or(name).to_owned()),
        )
    };
    let (steering, paths) = (bare(&table.steering), bare(&table.paths));
    let is_unknown = |name: &&String| {
        let name = path_and_sort(name).0;
        name.is_empty() || operation.schema().is_some_and(|schema| lacks(schema, name))
    };
    if let Some(name) = steering.iter().chain(&paths).find(is_unknown) {
        return Err((
            format!("the operation has no argument `{name}`"),
            "name one that its schema has",
        ));
    }
    if table.trusted.iter().any(|path| path_and_sort(path).0.is_empty()) {
        return Err(("`trusted` has an empty path".into(), "write \"*\" for the whole result"));
    }
    (operation.steering, operation.paths, operation.trusted) =
        (steering, paths, table.trusted.clone());
    Ok(())
}

/// Whether the schema lists the properties along this path, and one of the path's is not among them.
fn lacks(schema: &Value, path: &str) -> bool {
    if let Some(items) = schema.get("items") {
        return lacks(items, path);
    }
    let (first, rest) = path.split_once('.').unwrap_or((path, "*"));
    let listed = schema.get("properties").and_then(Value::as_object);
    listed
        .filter(|listed| first != "*" && !listed.contains_key(path))
        .is_some_and(|listed| listed.get(first).is_none_or(|inner| lacks(inner, rest)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_misspelt_name_is_found_at_any_depth() {
        let schema = json!({ "properties": { "any": {}, "to": { "items": { "properties": { "email": {} } } } } });
        let paths = ["to", "to.email", "to.*", "any.thing", "*.x", "to.emial", "ot.email"];
        assert_eq!(
            paths.map(|path| lacks(&schema, path)),
            [false, false, false, false, false, true, true]
        );
    }
}
