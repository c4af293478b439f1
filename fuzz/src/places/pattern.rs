//! Doubt counts for a refusal and against a grant.

use lychgate_core::{Actor, Harm, Hex, Intent, Operation, Refusal, RefusalScope, Refusals};
use serde_json::{Value, json};

/// A longer value may be too long to examine once it is respelt.
const VALUE_BYTES_MAX: usize = 500;

pub fn check(pattern: &str, value: &str) -> bool {
    if pattern.len().max(value.len()) > VALUE_BYTES_MAX {
        return false;
    }
    let refusals = refusal_of(pattern);
    let refuses = |value: Value| {
        let actor = Actor { run: 1, agent: "bot".into(), attributes: [].into(), salt: None };
        let intent = Intent::new("it", "do", Some(json!({ "a": value })), b"").unwrap();
        refusals.covering(&["ann".into()], &actor, &intent, 0).is_some()
    };
    assert!(refuses(pattern.into()), "a refusal does not cover its own words");

    let is_met = matches(pattern, value);
    if harm(pattern, Harm::None, value) == Harm::None {
        assert!(is_met, "a grant covers what it does not name");
        assert!(value == pattern || value.split(['/', '\\']).all(|name| name != ".."));
        // An accent can join the letter before it, and so make another.
        assert!(!value.is_ascii() || refuses(value.into()), "it is granted but not refused");
    }
    let is_raised = |value: &str| harm(pattern, Harm::Irreversible, value) == Harm::Irreversible;
    let (was_refused, was_raised) = (refuses(value.into()), is_raised(value));
    assert!(!was_refused || refuses(json!(["other", value])));
    for other in [value.to_ascii_uppercase(), format!(" {value}\t"), format!("\u{200b}{value}")] {
        assert_eq!(is_raised(&other), was_raised, "{other:?}");
        assert_eq!(refuses(other.as_str().into()), was_refused, "{other:?}");
    }
    was_refused
}

fn refusal_of(pattern: &str) -> Refusals {
    let args = [("a".to_owned().into(), pattern.into())].into();
    let scope = RefusalScope { target: "it".into(), operation: None, args };
    let standing = json!({ "1": Refusal::own("ann", scope, None, Hex([0; 8])) });
    let stored = json!({ "standing": standing, "ids": {}, "strangers": {}, "unbound": [] });
    serde_json::from_value(stored).unwrap()
}

/// The harm of a restorable operation with one case. To lower it, the case must match as a grant does.
fn harm(pattern: &str, of_case: Harm, value: &str) -> Harm {
    let cases = json!([[{ "a": pattern }, of_case]]);
    let terms =
        json!({ "harm": "restorable", "bearer": { "named": "ann" }, "quorum": 1, "cases": cases });
    serde_json::from_value::<Operation>(terms).unwrap().harm_of(&json!({ "a": value }))
}

/// For each length of the text's start, whether the pattern so far matches that.
fn matches(pattern: &str, text: &str) -> bool {
    let mut met = Vec::from_iter((0..=text.len()).map(|length| length == 0));
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            (1..met.len()).for_each(|length| met[length] |= met[length - 1]);
        } else {
            let next = met.iter().zip(text.bytes()).map(|(met, byte)| *met && byte == wanted);
            met = [false].into_iter().chain(next).collect();
        }
    }
    met[text.len()]
}
