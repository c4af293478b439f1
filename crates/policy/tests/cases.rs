//! The places where Rego engines are known to differ, each with the results that are acceptable.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod common;

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Case {
    name: String,
    policy: String,
    args: Value,
    accept: Vec<String>,
}

fn result(case: &Case) -> &'static str {
    let Ok(policy) = common::load(&[("policy/main.rego", &case.policy)], &json!({})) else {
        return "refused_at_load";
    };
    match common::evaluate(&policy, &common::input(&case.args)) {
        Err(_) => "deny:policy_error",
        Ok(answer) if !answer.deny.is_empty() => "deny:policy",
        Ok(answer) if !answer.allow.is_empty() => "allow:policy",
        Ok(_) => "deny:no_rule",
    }
}

fn cases() -> impl Iterator<Item = Case> {
    include_str!("data/rego-cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn every_known_difference_ends_acceptably() {
    assert!(cases().count() > 0);
    for case in cases() {
        let result = result(&case);
        assert!(case.accept.iter().any(|accepted| accepted == result), "{}: {result}", case.name);
    }
}
