//! The console in Chromium, with a virtual authenticator. The cases are in `peers/console.py`.

use serde_json::json;

use crate::harness::{BINARY, Project};
use crate::tools::{node_modules, python_program, stdout};

const TARGETS: &str = r#"
[mcp.billing]
command = ["sh", "server.sh"]
operations.read_ticket = { harm = "none", labels = ["untrusted"] }
operations.get_order = { harm = "none" }
operations.send_mail = { harm = "mitigable", steering = ["to"], bearer = "run.customer" }

[mcp.billing.operations.create_refund]
harm = "irreversible"
bearer = "run.customer"
state = { target = "billing", operation = "get_order", args = { id = "{args.order}" } }

[[budget]]
target = "billing"
operation = "create_refund"
sum = "amount"
max = 2000
per = "day"
"#;

const POLICY: &str = r#"
allow contains "changes nothing" if input.action.harm == "none"

allow contains "is held to the claim map" if input.action.kind == "speech"

allow contains "a sandbox" if input.action.operation == "launch"

ask contains "changes the project" if input.action.kind == "files"

allow contains "a small refund" if {
	input.action.operation == "create_refund"
	input.action.args.amount > 0
	input.action.args.amount <= 100
}

ask contains sprintf("a refund of over 100 on order %s", [input.action.args.order]) if {
	input.action.operation == "create_refund"
	input.action.args.amount > 100
}

ask contains "mail after untrusted input" if input.action.operation == "send_mail"
"#;

fn passes(case: &str) {
    let (project, _model) = Project::assistant("openai", "checked", "");
    let names = ["read_ticket", "get_order", "send_mail", "create_refund"];
    let tools = names.map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }));
    let order = r#"{"total":640,"refunded":0,"status":"delivered"}"#;
    project.write(
        "server.sh",
        &include_str!("../cli/server.sh").replace(r#"{"n":18446744073709551617}"#, order),
    );
    project.write("page1.json", &json!({ "tools": tools }).to_string());
    project.write(
        "lychgate.toml",
        &format!("name = 'support-desk'\n{}{TARGETS}", project.read("lychgate.toml")),
    );
    project.set_policy(POLICY);
    project.model_says("writer", "Yes, and it never goes down.");
    project.ok(&["ratify", "--yes"]);
    let gate = project.serve();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/peers/console.py");
    let mut python =
        project.command_of(python_program("python"), &["-B", script, case, BINARY, &gate.url]);
    let said =
        stdout(python.env("NO_PROXY", "*").env("AXE", node_modules().join("axe-core/axe.min.js")));
    assert_eq!(said.trim(), "passed");
    project.verified(&[]);
}

#[test]
fn an_invited_approver_approves_grants_and_rejects_and_each_effect_happens_once() {
    passes("approving");
}

#[test]
fn a_bearer_sees_only_their_own_refuses_and_withdraws() {
    passes("refusing");
}

#[test]
fn a_passkey_enters_stasis_and_only_a_ratifier_leaves_it() {
    passes("stopping");
}

#[test]
fn markup_in_every_field_is_shown_as_text_live_and_in_an_export() {
    passes("markup");
}

#[test]
fn every_page_is_accessible_empty_and_full_wide_and_narrow_light_and_dark() {
    passes("looks");
}
