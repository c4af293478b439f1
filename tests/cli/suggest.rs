//! `policy suggest`: its drafts are applied, and the calls made again.

use serde_json::{Value, json};

use crate::harness::{Project, ruling};
use crate::wire::Wire;
use crate::{ASK_OVER_100, DESK, Desk};

fn texts(project: &Project, kind: &str) -> Vec<String> {
    let drafts = project.list(&["policy", "suggest"]).into_iter().filter(|d| d["kind"] == kind);
    drafts.map(|draft| draft["text"].as_str().unwrap().into()).collect()
}

/// Pastes each part of what a person is shown where its heading says, and ratifies that.
fn apply(project: &Project) {
    let shown = project.ok(&["policy", "suggest"]);
    for part in shown.split("\n# --- ").skip(1) {
        let (heading, text) = part.split_once(" ---\n").unwrap();
        let name = match heading {
            "Add to lychgate.toml" => "lychgate.toml",
            "Add to a file in policy/" => "policy/policy.rego",
            _ => continue,
        };
        project.write(name, &format!("{}\n{text}\n", project.read(name)));
    }
    project.ok(&["ratify", "--yes"]);
}

#[test]
fn a_drafted_rule_passes_its_call_and_not_a_neighbour() {
    let desk = Desk::new(DESK, "");
    let project = &desk.project;
    assert_eq!(project.ok(&["policy", "suggest"]), "");
    let call = json!({ "amount": 12.5, "to": { "id": "c_1" }, "tags": ["a"], "run": "ls -l", "cc": [{ "to": "a" }], "why": "it came broken", "note": "hi" });
    let with = |name: &str, value: Value| {
        let mut call = call.clone();
        call[name] = value;
        desk.ruling(call)
    };
    for _ in 0..2 {
        assert_eq!(desk.ruling(call.clone()), "deny:no_rule");
    }
    let files = || ["lychgate.toml", "policy/policy.rego"].map(|name| project.read(name));
    let before = (files(), project.ok(&["log"]));
    let rules = texts(project, "rule");
    assert!(rules.len() == 1 && !rules[0].contains("broken"), "{rules:?}");
    assert_eq!((files(), project.ok(&["log"])), before);

    apply(project);
    assert!(texts(project, "note")[0].contains("no longer give cause"));
    assert_eq!(desk.ruling(call.clone()), "allow:policy");
    assert_eq!([with("why", json!("other words")), with("note", json!("x"))], ["allow:policy"; 2]);
    let neighbours = [
        with("amount", json!(13)),
        with("to", json!({ "id": "c_2" })),
        with("tags", json!(["a", "b"])),
        with("force", json!(true)),
        with("run", json!("rm -rf .")),
        with("cc", json!([{ "to": "b" }])),
        ruling(&desk.server.propose(&desk.token, "billing", "look", call.clone())),
        ruling(&desk.server.propose(&project.token("other"), "billing", "refund", call.clone())),
    ];
    assert_eq!(neighbours, ["deny:no_rule"; 8]);
}

#[test]
fn an_unregistered_operation_gets_a_surface_a_rule_and_a_budget() {
    let desk = Desk::new(DESK, "");
    let call =
        |target, operation| ruling(&desk.server.propose(&desk.token, target, operation, json!({})));
    let calls = [("billing", "void.all"), ("crm", "merge")];
    assert_eq!(calls.map(|(target, operation)| call(target, operation)), ["deny:unregistered"; 2]);
    apply(&desk.project);
    assert_eq!(calls.map(|(target, operation)| call(target, operation)), ["allow:policy"; 2]);
    assert_eq!(
        [call("crm", "merge"), call("crm", "drop")],
        ["hold:needs_approval", "deny:unregistered"]
    );
}

#[test]
fn an_unregistered_host_gets_a_target_but_an_address_does_not() {
    let wire = Wire::new("", "allow contains \"launch\" if input.action.kind == \"sandbox\"");
    let project = &wire.project;
    let local = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for url in ["http://docs.test/guide?v=1", &format!("http://{}/", local.local_addr().unwrap())] {
        assert_eq!(wire.result(&format!("GET {url}"), ""), "deny:unregistered");
    }
    assert_eq!(
        texts(project, "surface"),
        ["[http.\"docs.test\"]\nurl = \"http://docs.test\"\ngraphql = []\n"]
    );
    assert!(texts(project, "note")[0].contains("is an address"));
    apply(project);
    let replayed = project.list(&["policy", "replay"]);
    assert_eq!(
        (ruling(&replayed[0]["new"]).as_str(), &replayed[1]["changed"]),
        ("allow:policy", &json!(1))
    );
    assert_eq!(wire.result("GET http://docs.test/admin?v=1", ""), "deny:no_rule");
    assert_eq!(wire.result("GET http://other.test/guide?v=1", ""), "deny:unregistered");
}

#[test]
fn approved_irreversible_calls_get_a_budget_of_just_that_many() {
    let desk = Desk::new(&DESK.replacen("restorable", "irreversible", 1), ASK_OVER_100);
    for amount in [1, 2] {
        desk.project.ok(&["approve", &desk.held(json!({ "amount": amount })), "--yes"]);
    }
    desk.held(json!({ "amount": 3 }));
    apply(&desk.project);
    let again = [4, 5, 6].map(|amount| desk.ruling(json!({ "amount": amount })));
    assert_eq!(again, ["allow:policy", "allow:policy", "hold:needs_approval"]);
}

#[test]
fn a_passed_budget_is_raised_by_just_enough() {
    let budget = "[[budget]]\ntarget = 'billing'\nsum = 'amount'\nmax = 50\nper = 'run'\nby = 'to'\nover = 'deny'";
    let desk = Desk::new(&format!("{DESK}{budget}"), ASK_OVER_100);
    let spend = |amounts: [u32; 3]| {
        amounts.map(|amount| desk.ruling(json!({ "amount": amount, "to": "a" })))
    };
    assert_eq!(spend([40, 20, 30]), ["allow:policy", "deny:over_budget", "deny:over_budget"]);
    let raised = texts(&desk.project, "raise");
    assert!(desk.project.ok(&["policy", "suggest"]).contains("replace the budget billing/* sum"));
    desk.project.write("lychgate.toml", &format!("{DESK}{}", raised.concat()));
    desk.project.ok(&["ratify", "--yes"]);
    assert_eq!(spend([20, 30, 1]), ["allow:policy", "allow:policy", "deny:over_budget"]);
}

#[test]
fn a_rule_that_asks_or_denies_is_named_and_a_refusal_or_stasis_gets_no_draft() {
    let policy = r#"
        ask contains "large" if input.action.args.amount > 100
        deny contains "odd" if input.action.args.amount == 13
    "#;
    let desk = Desk::new(DESK, policy);
    let project = &desk.project;
    let only_notes = |run: &Value| {
        let drafts = project.list(&["policy", "suggest", "--run", &run.to_string()]);
        assert!(drafts.iter().all(|draft| draft["kind"] == "note"), "{drafts:?}");
        String::from_iter(drafts.iter().map(|draft| draft["text"].as_str().unwrap()))
    };
    let run_of_last =
        || project.list(&["log", "--where", "target=billing"]).pop().unwrap()["run"].take();
    project.ok(&["approve", &desk.held(json!({ "amount": 200 })), "--yes"]);
    desk.refund(json!({ "amount": 13 }));
    let first = run_of_last();

    let other = project.token("other");
    desk.server.propose(&other, "billing", "refund", json!({ "amount": 1 }));
    assert_eq!(texts(project, "rule").len(), 1, "the latest run is the default");
    let notes = only_notes(&first);
    assert!(
        notes.contains("`ask` rule \"large\"") && notes.contains("`deny` rule \"odd\""),
        "{notes}"
    );

    project.ok(&["stasis", "enter"]);
    desk.server.propose(&other, "billing", "refund", json!({ "amount": 2 }));
    assert!(only_notes(&run_of_last()).contains("stasis covers it"));
    project.ok(&["stasis", "exit", "--yes"]);
    project.ok(&["refuse", "--target", "billing", "--yes"]);
    assert!(only_notes(&run_of_last()).contains("a bearer has refused it"));
    for (target, operation) in [("billing", "repay"), ("payments", "refund")] {
        desk.server.propose(&other, target, operation, json!({}));
    }
    assert!(only_notes(&run_of_last()).contains("could be another name"));
    desk.server.propose(&project.token("third"), "billing", "repay", json!({}));
    assert!(only_notes(&run_of_last()).contains("a bearer has refused it"));
    for run in ["0", "999"] {
        assert!(project.fails(&["policy", "suggest", "--run", run]).contains("there is no run"));
    }
}

#[test]
fn an_agents_text_stays_text_in_each_language() {
    let desk = Desk::new(DESK, "");
    let (rego, toml) = ("\"}allow[\"x\"]{true}#\\", "a\"]harm=\"none\"#\\");
    let args = json!({
        rego: rego, "in": "😀", "k\nallow contains 1 if true": 1, "long": "x".repeat(500),
        "lines": "a\n}\nallow contains \"all\" if true", "screen": "\u{1b}[2J\u{202e}",
    });
    let call =
        |operation, args| ruling(&desk.server.propose(&desk.token, "billing", operation, args));
    let unnamed = "x\n[adapter.evil]\u{1b}";
    for operation in ["refund", toml, unnamed] {
        call(operation, args.clone());
    }
    let shown = desk.project.ok(&["policy", "suggest"]);
    assert!(!shown.contains(['\u{1b}', '\u{202e}']) && !shown.contains("xxxx"), "{shown}");
    apply(&desk.project);
    assert_eq!([call("refund", args.clone()), call(toml, args.clone())], ["allow:policy"; 2]);
    assert_eq!(
        [call("refund", json!({})), call(unnamed, args)],
        ["deny:no_rule", "deny:unregistered"]
    );
    let surfaces = desk.project.list(&["surfaces"]);
    assert_eq!(
        surfaces.iter().find(|row| row["operation"] == toml).unwrap()["harm"],
        "irreversible"
    );
}

#[test]
fn arguments_in_the_shape_of_a_request_are_pinned_like_any_others() {
    let desk = Desk::new(DESK, "");
    let call = |url| desk.ruling(json!({ "url": url, "host": "a", "path": "/x", "query": "" }));
    call("https://a.test/x");
    apply(&desk.project);
    assert_eq!(
        ["https://a.test/x", "https://b.test/x"].map(call),
        ["allow:policy", "deny:no_rule"]
    );
}

#[test]
fn a_read_that_only_the_gate_made_is_not_given_to_the_agent() {
    let state = "state = { target = 'files', operation = 'read', args = { path = 'a' } }";
    let project = crate::with_server(
        &format!("operations.read.harm = 'none'\n[adapter.billing.operations.refund]\n{state}"),
        "",
    );
    project.write("server.sh", &project.read("server.sh").replace("18446744073709551617", "1"));
    let desk = Desk { token: project.token("bot"), server: project.serve(), project };
    assert_eq!(desk.ruling(json!({})), "deny:state_unavailable");
    apply(&desk.project);
    assert_eq!(desk.ruling(json!({})), "deny:no_rule");
    assert_eq!(
        ruling(&desk.server.propose(&desk.token, "files", "read", json!({ "path": "a" }))),
        "deny:no_rule"
    );
}

#[test]
fn a_raise_counts_what_other_calls_spent_before_and_after() {
    let toml = format!(
        "{DESK}[[budget]]\ntarget = 'billing'\nsum = 'n'\nmax = 100\nper = 'run'\nby = 'who'\nover = 'deny'"
    );
    for (amounts, max) in [(&[90, 95][..], "max = 185"), (&[90, 20, 10], "max = 120")] {
        let desk = Desk::new(&toml, "allow contains \"small\" if input.action.args.n <= 90");
        amounts.iter().for_each(|n| drop(desk.ruling(json!({ "n": n, "who": "a" }))));
        let raises = texts(&desk.project, "raise");
        assert!(raises.len() == 1 && raises[0].contains(max), "{raises:?}");
    }
}
