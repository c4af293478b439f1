//! An operation's `steering`, `trusted` and `paths`.

use lychgate_core::{Kind, Operation};

use super::{Fault, OperationTable};

/// One that could never apply is an error: a misspelt steering argument would always be `absent`.
pub fn declare(table: &OperationTable, kind: Kind, operation: &mut Operation) -> Result<(), Fault> {
    if !table.paths.is_empty() && kind != Kind::Mcp {
        return Err(("only an MCP server's operation takes `paths`".into(), "remove it"));
    }
    if !table.trusted.is_empty()
        && matches!(kind, Kind::Http | Kind::Model | Kind::Git | Kind::Memory)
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
    let known = operation.schema().and_then(|schema| schema.get("properties")?.as_object());
    let is_unknown = |name: &&String| {
        let first = name.split('.').next().unwrap_or_default();
        name.is_empty()
            || (first != "*"
                && known
                    .is_some_and(|known| !known.contains_key(first) && !known.contains_key(*name)))
    };
    if let Some(name) = steering.iter().chain(&paths).find(is_unknown) {
        return Err((
            format!("the operation has no argument `{name}`"),
            "name one that its schema has",
        ));
    }
    if table.trusted.iter().any(String::is_empty) {
        return Err(("`trusted` has an empty path".into(), "write \"*\" for the whole result"));
    }
    (operation.steering, operation.paths, operation.trusted) =
        (steering, paths, table.trusted.clone());
    Ok(())
}
