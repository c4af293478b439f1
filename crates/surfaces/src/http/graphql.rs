//! What a GraphQL request would do: its most dangerous operation, and the fields at its top.

use std::collections::BTreeSet;

use graphql_parser::query::{Definition, OperationDefinition, Selection, parse_query};
use serde_json::{Value, json};

const FIELDS: [&str; 4] = ["query", "variables", "operationName", "extensions"];
/// A stored query's text is not in the request, whatever text comes with it.
const STORED: [&str; 5] = ["id", "doc_id", "documentId", "queryId", "hash"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Type {
    Query,
    Unknown,
    Mutation,
}

/// `places` are the URL's query and the body, which may be a batch. `None` if neither has a request.
///
/// It is a plain `query` only if it is `trusted` to be read as GraphQL, and its body is nothing else.
pub fn describe(places: [Option<&Value>; 2], trusted: bool) -> Option<Value> {
    let is_request = |request: &Value| {
        request.as_object().is_some_and(|fields| {
            fields.contains_key("query") && fields.keys().all(|key| FIELDS.contains(&key.as_str()))
        })
    };
    let [_, body] = places;
    let is_plain = trusted
        && body.is_none_or(|body| {
            body.as_array().map_or_else(|| is_request(body), |batch| batch.iter().all(is_request))
        });
    let requests = places
        .into_iter()
        .flatten()
        .flat_map(|place| place.as_array().map_or(std::slice::from_ref(place), Vec::as_slice));
    let mut fields = BTreeSet::new();
    let types = requests.filter_map(|request| {
        let persisted = request
            .get("extensions")
            .is_some_and(|extensions| extensions.to_string().contains("persistedQuery"));
        let stored = (persisted || STORED.iter().any(|key| request.get(key).is_some()))
            .then_some(Type::Unknown);
        let written = request.get("query").map(|text| {
            text.as_str().and_then(|text| read(text, &mut fields)).unwrap_or(Type::Unknown)
        });
        stored.max(written)
    });
    let worst = match types.max()? {
        Type::Query if is_plain => "query",
        Type::Query | Type::Unknown => "unknown",
        Type::Mutation => "mutation",
    };
    Some(json!({ "type": worst, "fields": fields }))
}

/// Every operation in the document counts, whichever one `operationName` picks.
fn read(text: &str, fields: &mut BTreeSet<String>) -> Option<Type> {
    let document = parse_query::<&str>(text).ok()?;
    let (mut worst, mut tops, mut fragments) =
        (None, Vec::new(), std::collections::BTreeMap::<_, Vec<_>>::new());
    for definition in &document.definitions {
        let (kind, selections) = match definition {
            Definition::Fragment(fragment) => {
                fragments.entry(fragment.name).or_default().push(&fragment.selection_set);
                continue;
            }
            Definition::Operation(OperationDefinition::SelectionSet(selections)) => {
                (Type::Query, selections)
            }
            Definition::Operation(OperationDefinition::Query(query)) => {
                (Type::Query, &query.selection_set)
            }
            Definition::Operation(OperationDefinition::Subscription(watch)) => {
                (Type::Query, &watch.selection_set)
            }
            Definition::Operation(OperationDefinition::Mutation(mutation)) => {
                (Type::Mutation, &mutation.selection_set)
            }
        };
        worst = worst.max(Some(kind));
        tops.push(selections);
    }
    while let Some(selections) = tops.pop() {
        for selection in &selections.items {
            match selection {
                Selection::Field(field) => drop(fields.insert(field.name.into())),
                Selection::InlineFragment(inline) => tops.push(&inline.selection_set),
                Selection::FragmentSpread(spread) => {
                    tops.extend(fragments.remove(spread.fragment_name).unwrap_or_default())
                }
            }
        }
    }
    worst
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutation_is_seen_however_it_is_dressed() {
        let query = json!({ "query": "query Q { viewer { mutation } } # mutation" });
        assert_eq!(
            describe([None, Some(&query)], true),
            Some(json!({ "type": "query", "fields": ["viewer"] }))
        );
        let hidden = json!({ "query": "query A { a } mutation B { ...F } fragment F on M { x: drop, ...F }", "operationName": "A" });
        assert_eq!(
            describe([None, Some(&hidden)], true),
            Some(json!({ "type": "mutation", "fields": ["a", "drop"] }))
        );
        for (url, body, expected) in [
            (json!({}), json!([query, hidden]), "mutation"),
            (hidden.clone(), query.clone(), "mutation"),
            (query.clone(), json!({ "title": "x" }), "unknown"),
            (json!({}), json!({ "query": "{ a }", "Query": "mutation { b }" }), "unknown"),
            (
                json!({}),
                json!({ "query": "{ a }", "extensions": { "persistedQuery": {} } }),
                "unknown",
            ),
            (json!({}), json!({ "query": "{ a" }), "unknown"),
            (json!({}), json!({ "query": "{ a ".repeat(10_000) }), "unknown"),
        ] {
            assert_eq!(describe([Some(&url), Some(&body)], true).unwrap()["type"], expected);
        }
    }
}
