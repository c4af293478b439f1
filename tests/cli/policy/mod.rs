//! The tools for writing policy.

mod cases;
mod check;
mod explain;
mod unit;

use serde_json::Value;

use crate::harness::Project;

/// A project with no ledger.
fn drafted(toml: &str, policy: &str) -> Project {
    let project = Project::empty();
    project.write("lychgate.toml", toml);
    project.set_policy(policy);
    project
}

/// The exit status and lines of `policy test --json`.
fn tested(project: &Project, more: &[&str]) -> (i32, Vec<Value>) {
    let output = project.run(&[&["policy", "test", "--json"], more].concat());
    let lines = String::from_utf8(output.stdout).unwrap();
    let lines = Vec::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap()));
    assert!(!lines.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code().unwrap(), lines)
}

#[test]
fn a_condition_that_starts_or_ends_with_a_string_keeps_its_quotes() {
    let conditions = ["input.action.args.k == \"z\"", "`admin` in input.run.labels"];
    let rules = conditions.map(|condition| {
        format!(
            "allow contains \"a\" if {{\n\tinput.action.operation == \"refund\"\n\t{condition}\n}}"
        )
    });
    let desk = crate::Desk::new(crate::DESK, &rules.join("\n"));
    let id = desk.refund(serde_json::json!({}))["decision"].to_string();
    let shown = desk.project.ok(&["explain", &id]);
    assert!(conditions.iter().all(|condition| shown.contains(condition)), "{shown}");
}
