//! A ledger's declared scope.

use lychgate_core::Boundary;

use super::decision::field;

pub fn print(scope: &Boundary) {
    facts(scope).into_iter().for_each(|(name, text)| field(name, text));
    for exclusion in &scope.declared.exclude {
        field("excludes", format!("{} ({})", exclusion.what, exclusion.basis));
    }
}

pub fn facts(Boundary { ratification, declared, targets, .. }: &Boundary) -> Vec<(&str, String)> {
    let agents =
        if declared.agents.is_empty() { "every agent".into() } else { list(&declared.agents) };
    let scope =
        format!("{agents} on {}, as ratified in record {ratification}", list(targets.keys()));
    let statement = Some(("declared", declared.statement.clone())).filter(|(_, it)| !it.is_empty());
    [("scope", scope)].into_iter().chain(statement).collect()
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
