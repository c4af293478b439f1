//! What the record does not hold is counted, and never guessed.

use serde_json::json;

use super::{budget, changes, replay};
use crate::harness::{Project, ruling};
use crate::state::Tracker;
use crate::{ASK_OVER_100, DESK, Desk};

#[test]
fn an_erased_call_stands_and_what_it_drew_is_counted_or_in_doubt() {
    let per_customer = budget("sum = 'amount'\nmax = 100\nper = 'run'\nby = 'to'");
    let desk = Desk::new(&per_customer, ASK_OVER_100);
    let project = &desk.project;
    let erased = desk.refund(json!({ "amount": 90, "to": "ann" }))["decision"].to_string();
    desk.held(json!({ "amount": 20, "to": "ann" }));
    assert_eq!(desk.ruling(json!({ "amount": 20, "to": "bo" })), "allow:policy");
    project.ok(&["erase", &erased, "--yes"]);

    let (lines, summary) = replay(project, &[]);
    assert_eq!(lines, ["lacks payload", "lacks budget"]);
    assert_eq!([&summary["not_replayable"], &summary["unchanged"]], [2, 1]);
    assert!(project.ok(&["policy", "replay"]).contains("1  not replayable: the payload is erased"));

    project.write("lychgate.toml", &budget("max = 2\nper = 'run'\nover = 'deny'"));
    assert_eq!(
        changes(project),
        ["lacks payload", "hold:needs_approval > allow:policy", "allow:policy > deny:over_budget"]
    );
    project.write("lychgate.toml", &budget("sum = 'amount'\nmax = 100\nper = 'day'"));
    assert_eq!(changes(project), ["lacks payload", "lacks budget", "lacks budget"]);
}

#[test]
fn a_grant_from_an_erased_hold_is_neither_assumed_nor_dropped() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let held = desk.held(json!({ "amount": 200 }));
    desk.project.ok(&["approve", &held, "--times", "2", "--yes"]);
    assert_eq!(desk.ruling(json!({ "amount": 300 })), "allow:approved");
    desk.project.ok(&["erase", &held, "--yes"]);
    assert_eq!(changes(&desk.project), ["lacks payload", "lacks payload", "lacks earlier"]);
}

#[test]
fn recorded_state_is_used_only_for_the_read_that_gave_it() {
    let (tracker, desk) = Tracker::desk("fields = ['owner']");
    let (project, call) = (&desk.project, json!({ "ticket": "1", "amount": 1 }));
    assert_eq!(desk.ruling(call.clone()), "allow:policy");
    tracker.answers("500 no");
    assert_eq!(desk.ruling(call), "deny:state_unavailable");
    assert_eq!(changes(project), [""; 0]);

    let (config, policy) = (project.read("lychgate.toml"), project.read("policy/policy.rego"));
    project.write("policy/policy.rego", &policy.replace("\"bot\"", "\"ann\""));
    assert_eq!(changes(project), ["allow:policy > deny:no_rule"]);
    project.set_policy("allow contains \"own\" if input.state.owner == \"bot\"");
    let denied = "allow:policy > deny:no_rule";
    assert_eq!(changes(project), [denied, "allow:policy > deny:state_unavailable", denied]);

    project.write("policy/policy.rego", &policy);
    for (old, new) in [("'owner'", "'owner', 'version'"), ("/tickets/", "/cases/")] {
        project.write("lychgate.toml", &config.replace(old, new));
        assert_eq!(changes(project), ["lacks state"; 2]);
    }
}

#[test]
fn origins_that_were_not_traced_are_not_made_up() {
    let steered =
        |names: &str| DESK.replace("send = {", &format!("send = {{ steering = [{names}],"));
    let policy = "allow contains \"known\" if input.origins.to == \"config\"";
    let desk = Desk::new(&steered("'to'"), policy);
    let (project, args) = (&desk.project, json!({ "to": "ann@example.com", "cc": "bo" }));
    assert_eq!(ruling(&desk.server.propose(&desk.token, "mail", "send", args)), "deny:no_rule");
    project.write("policy/data.json", r#"{"staff": ["zed@example.org"]}"#);
    assert_eq!(changes(project), [""; 0]);
    project.write("policy/data.json", r#"{"staff": ["Ann@example.com"]}"#);
    assert_eq!(changes(project), ["lacks origins"]);
    project.write("policy/data.json", "{}");
    project.write("lychgate.toml", &steered("'to', 'cc'"));
    assert_eq!(changes(project), ["lacks origins"]);
}

#[test]
fn a_path_that_was_not_made_canonical_is_not_judged_as_if_it_were() {
    let project = crate::with_server("", "allow contains \"open\" if true");
    project.mcp().call("read", json!({ "path": "a" }));
    let config = project.read("lychgate.toml");
    project.write("lychgate.toml", &format!("{config}operations.write.paths = ['path']"));
    assert_eq!(changes(&project), [""; 0]);
    project.write("lychgate.toml", &format!("{config}operations.read.paths = ['path']"));
    assert_eq!(changes(&project), ["lacks form"]);
}

#[test]
fn a_new_judge_is_not_answered_for() {
    let (project, _model) = Project::assistant("openai", "checked", "");
    let (gate, token) = (project.serve(), project.token("site"));
    project.model_says("writer", "Enterprise customers get a 99.5% monthly uptime SLA.");
    let question = json!({ "question": "What is your uptime?" });
    assert_eq!(gate.call("POST", "/speech/assistant/v1/replies", &token, &question).0, 200);
    assert_eq!(changes(&project), [""; 0]);
    project.write("lychgate.toml", &format!("{}\njudge = 'judge'", project.read("lychgate.toml")));
    assert_eq!(changes(&project), ["lacks judge"]);
}
