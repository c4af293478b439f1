//! One surface and one input, for tests that vary only the policy and the arguments.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_policy::{Answer, Fault, Input, LoadError, Policy};
use serde_json::Value;

static NO_LABELS: BTreeSet<String> = BTreeSet::new();
static NO_ATTRIBUTES: BTreeMap<String, String> = BTreeMap::new();

pub fn load(files: &[(&str, &str)], data: &Value) -> Result<Policy, LoadError> {
    let modules = files.iter().map(|(path, text)| ((*path).to_owned(), (*text).to_owned()));
    Policy::load(&modules.collect(), data)
}

pub fn input(args: &Value) -> Input<'_> {
    Input {
        kind: "adapter",
        target: "t",
        operation: "op",
        args,
        harm: "none",
        for_state: false,
        actor: "agent",
        labels: &NO_LABELS,
        attributes: &NO_ATTRIBUTES,
        state: None,
        origins: None,
        time: 1_700_000_000,
    }
}

pub fn evaluate(policy: &Policy, input: &Input<'_>) -> Result<Answer, Fault> {
    policy.select(input.kind, input.target, input.operation).evaluate(input)
}
