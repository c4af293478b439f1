//! `policy replay`, and its summary in `ratify`.

mod gaps;
mod ratify;

use serde_json::{Value, json};

use crate::harness::{Project, ruling};
use crate::{ASK_OVER_100, DESK, Desk, id_in};

const BUSY: &str = r#"
[adapter.billing]
operations.refund = { harm = "restorable", key = ["order"] }
operations.look = { harm = "none", labels = ["private"] }
operations.wipe = { harm = "irreversible" }
[adapter.mail]
lease = "1ms"
operations.send = { harm = "restorable" }
[memory.notes]
[[budget]]
target = "billing"
operation = "refund"
sum = "amount"
max = 1000
per = "run"
by = "customer"
"#;

const BUSY_RULES: &str = r#"
allow contains "open" if true
ask contains "large" if input.action.args.amount > 100
deny contains "leak" if { input.action.target == "mail"; "private" in input.run.labels }
"#;

/// Each change as `old > new`, and the summary.
fn replay(project: &Project, more: &[&str]) -> (Vec<String>, Value) {
    let mut lines = project.list(&[&["policy", "replay"], more].concat());
    let summary = lines.pop().unwrap();
    let shown = lines.iter().map(|line| match line["lacks"].as_str() {
        Some(gap) => format!("lacks {gap}"),
        None => format!("{} > {}", ruling(&line["old"]), ruling(&line["new"])),
    });
    (shown.collect(), summary)
}

fn changes(project: &Project) -> Vec<String> {
    replay(project, &[]).0
}

fn budget(terms: &str) -> String {
    format!("{DESK}[[budget]]\ntarget = 'billing'\n{terms}\n")
}

/// A ledger with something of everything that a verdict can depend on.
fn busy_desk() -> Desk {
    let desk = Desk::new(BUSY, BUSY_RULES);
    let (project, gate) = (&desk.project, &desk.server);
    let refund =
        |order: u32, amount: u32| json!({ "order": order, "amount": amount, "customer": "a" });
    let call =
        |target, operation, args| ruling(&gate.propose(&desk.token, target, operation, args));
    assert_eq!(desk.ruling(refund(1, 10)), "allow:policy");
    let worker = desk.worker("billing");
    assert_eq!(worker.report(&worker.next(), "done", json!({})), 200);

    let held = desk.held(refund(2, 200));
    assert_eq!(desk.held(refund(2, 200)), held);
    project.ok(&["approve", &held, "--times", "2", "--yes"]);
    assert_eq!(desk.ruling(refund(3, 300)), "allow:approved");
    project.ok(&["reject", &desk.held(refund(4, 400)), "--yes"]);
    project.ok(&["approve", &desk.held(refund(5, 600)), "--yes"]);
    desk.held(refund(6, 1));
    assert_eq!(desk.ruling(json!({ "order": 7, "amount": 1, "customer": "b" })), "allow:policy");
    assert_eq!(call("billing", "wipe", json!({})), "hold:needs_approval");

    assert_eq!(call("mail", "send", json!({})), "allow:policy");
    desk.worker("mail").next();
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert_eq!(call("mail", "send", json!({})), "hold:needs_approval", "its outcome is unknown");

    let refusal = id_in(&project.ok(&["refuse", "--target", "billing", "--yes"]));
    assert_eq!(desk.ruling(refund(8, 1)), "hold:refused");
    project.ok(&["withdraw", &refusal, "--yes"]);
    project.ok(&["stasis", "enter"]);
    assert_eq!(desk.ruling(refund(8, 1)), "deny:stasis");
    project.ok(&["stasis", "exit", "--yes"]);

    assert_eq!(call("billing", "look", json!({})), "allow:policy");
    assert_eq!(call("mail", "send", json!({ "to": "x" })), "deny:policy");
    assert_eq!(call("notes", "write", json!({ "name": "n", "content": 1 })), "allow:policy");
    let run = &project.list(&["log", "--where", "target=notes"])[0]["run"];
    project.ok(&["labels", "clear", &format!("run:{run}"), "--yes"]);
    assert_eq!(call("mail", "send", json!({ "to": "y" })), "allow:policy");
    assert_eq!(call("notes", "read", json!({ "name": "n" })), "allow:policy");
    assert_eq!(call("mail", "send", json!({ "to": "z" })), "deny:policy");
    assert_eq!(call("nowhere", "go", json!({})), "deny:unregistered");
    assert_eq!(gate.call("POST", "/v1/intents", &desk.token, &json!([])).0, 400);
    desk
}

#[test]
fn unchanged_files_change_nothing_and_nothing_is_written() {
    let desk = busy_desk();
    let (project, file) = (&desk.project, desk.project.outside("export.jsonl"));
    let decisions = project.verified(&[])["decisions"].clone();
    for more in [&[][..], &["--export", &file]] {
        let (lines, summary) = replay(project, more);
        assert_eq!((lines, &summary["unchanged"]), (vec![], &decisions), "{summary}");
        assert_eq!(summary["decisions"], decisions);
    }
    assert!(project.ok(&["policy", "replay"]).contains("none would change"));
    assert_eq!(
        project.ok(&["export", "-o", "-"]),
        std::fs::read_to_string(file).unwrap().trim_end()
    );
}

#[test]
fn a_new_budget_is_passed_by_the_eleventh_call() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let ids = Vec::from_iter(
        (0..12).map(|n| desk.refund(json!({ "amount": n }))["decision"].to_string()),
    );
    let project = &desk.project;
    project.write("lychgate.toml", &budget("max = 12\nper = 'run'"));
    assert_eq!(changes(project), [""; 0]);
    project.write("lychgate.toml", &budget("max = 10\nper = 'run'\nover = 'deny'"));
    let (lines, summary) = replay(project, &[]);
    assert_eq!(lines, ["allow:policy > deny:over_budget"; 2]);
    assert_eq!(
        (&summary["changes"], &summary["unchanged"]),
        (&json!({ "allow_to_deny": 2 }), &json!(10))
    );

    let eleventh = project.list(&["policy", "replay", "--from", &ids[10], "--to", &ids[10]]);
    assert_eq!(
        (eleventh[0]["decision"].to_string(), &eleventh[1]["decisions"]),
        (ids[10].clone(), &json!(1))
    );
    assert_eq!(replay(project, &["--to", &ids[9]]).0, [""; 0]);

    // What is now denied spends nothing.
    project.set_policy(&format!(
        "{ASK_OVER_100}deny contains \"one\" if input.action.args.amount == 1"
    ));
    assert_eq!(changes(project), ["allow:policy > deny:policy", "allow:policy > deny:over_budget"]);
}

#[test]
fn labels_follow_the_new_verdicts_and_the_new_config() {
    let desk = Desk::new(BUSY, BUSY_RULES);
    let (project, other) = (&desk.project, desk.project.token("other"));
    desk.server.propose(&desk.token, "billing", "look", json!({}));
    desk.server.propose(&other, "billing", "refund", json!({ "amount": 1 }));
    for token in [&desk.token, &other] {
        desk.server.propose(token, "mail", "send", json!({}));
    }
    project.set_policy(&format!(
        "{BUSY_RULES}deny contains \"no\" if input.action.operation == \"look\""
    ));
    assert_eq!(changes(project), ["allow:policy > deny:policy", "deny:policy > allow:policy"]);

    project.set_policy(BUSY_RULES);
    project.write("lychgate.toml", &BUSY.replace("key = [\"order\"]", "labels = ['private']"));
    let change = &project.list(&["policy", "replay"])[0];
    assert_eq!(changes(project), ["allow:policy > deny:policy"]);
    assert_eq!(
        [&change["agent"], &change["old"]["rules"], &change["new"]["rules"]["deny"]],
        [&json!("other"), &json!({ "allow": ["open"] }), &json!(["leak"])]
    );
}

#[test]
fn an_approval_counts_only_for_the_causes_that_were_shown() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let project = &desk.project;
    project.ok(&["approve", &desk.held(json!({ "amount": 200 })), "--times", "2", "--yes"]);
    assert_eq!(desk.ruling(json!({ "amount": 300 })), "allow:approved");

    project.set_policy(&ASK_OVER_100.replace("100", "150"));
    assert_eq!(changes(project), [""; 0]);
    project.set_policy(&format!(
        "{ASK_OVER_100}ask contains \"new\" if input.action.args.amount == 200"
    ));
    assert_eq!(
        changes(project),
        ["allow:approved > hold:needs_approval"],
        "the grant still serves"
    );

    // With no hold there is no second decision, so the budget is drawn on once for it.
    project.set_policy("allow contains \"open\" if true");
    project.write("lychgate.toml", &budget("max = 2\nper = 'run'\nover = 'deny'"));
    let (lines, summary) = replay(project, &[]);
    assert_eq!(lines, ["hold:needs_approval > allow:policy", "allow:approved > allow:policy"]);
    assert_eq!(summary["moot"], 1);
}

#[test]
fn earlier_charters_give_way_but_acts_keep_the_quorum_of_their_day() {
    let desk = Desk::new(DESK, "");
    let project = &desk.project;
    assert_eq!(desk.ruling(json!({ "amount": 1 })), "deny:no_rule");
    project.enrol("bo", &["--role", "ratifier"]);
    project.set_policy(ASK_OVER_100);
    project.ok(&["ratify", "--yes"]);
    assert_eq!(desk.ruling(json!({ "amount": 1 })), "allow:policy");
    project.write("lychgate.toml", &format!("{DESK}[ratification]\nquorum = 2"));
    assert_eq!(changes(project), ["deny:no_rule > allow:policy"]);
}

#[test]
fn pinned_tools_are_used_and_no_server_is_started() {
    let project = crate::with_server("exclude = ['write']", "allow contains \"open\" if true");
    let mut mcp = project.mcp();
    mcp.call("read", json!({ "path": "a" }));
    assert_eq!(ruling(&mcp.call("read", json!({}))), "deny:invalid_args");
    drop(mcp);
    project.write("server.sh", "echo started > started");
    assert_eq!(changes(&project), [""; 0]);
    project.set_policy("");
    assert_eq!(changes(&project), ["allow:policy > deny:no_rule"]);
    assert_eq!(project.read("started"), "");
}

#[test]
fn speech_is_held_to_the_claim_map_on_disk() {
    let project = Project::example("assistant");
    project.ok(&["init", "--yes"]);
    let (gate, token) = (project.serve(), project.token("site"));
    let question = json!({ "question": "What is your uptime?" });
    assert_eq!(gate.call("POST", "/speech/assistant/v1/replies", &token, &question).0, 200);
    let map = project.read("claims.toml");
    assert!(map.contains("id = \"uptime\"") && map.contains("99.7%"));
    project.write("claims.toml", &map.replace("id = \"uptime\"", "id = \"availability\""));
    let (lines, summary) = replay(&project, &[]);
    assert_eq!((lines, &summary["unchanged"]), (vec![], &json!(1)));
    for name in ["claims.toml", "docs/sla.md"] {
        project.write(name, &project.read(name).replace("99.7%", "99.6%"));
    }
    assert_eq!(changes(&project), ["allow:policy > deny:policy"]);
}

#[test]
fn an_agents_text_stays_text_and_bad_input_is_named() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let project = &desk.project;
    let id = desk.refund(json!({ "why": "\u{1b}[2J\nDecision 9\u{202e}" }))["decision"].to_string();
    project.set_policy("deny contains input.action.args.why if true");
    let shown = project.ok(&["policy", "replay"]);
    assert!(!shown.contains(['\u{1b}', '\u{202e}']) && shown.lines().count() == 5, "{shown}");
    assert!(
        shown.contains("was  allow (policy); allow \"open\"") && shown.contains("1  allow -> deny")
    );

    let fails = |more: &[&str]| project.fails(&[&["policy", "replay"], more].concat());
    assert!(fails(&["--from", "99"]).contains("no records from 99"));
    assert!(fails(&["--export", "missing"]).contains("missing: No such file"));
    assert!(fails(&["--export", "lychgate.toml"]).contains("not an export's header"));
    project.ok(&["export", &id, "-o", "one"]);
    assert!(fails(&["--export", "one"]).contains("alone"));
    let whole = project.ok(&["export", "-o", "-"]);
    project.write("cut", whole.rsplit_once('\n').unwrap().0);
    assert!(fails(&["--export", "cut"]).contains("declares"));
    project.write("edited", &whole.replace("Decision 9", "Decision 8"));
    assert!(fails(&["--export", "edited"]).contains("not the one that it binds"));
    project.set_policy("allow contains");
    assert!(fails(&[]).contains("policy/policy.rego:"));
}

#[test]
fn a_retry_with_the_key_of_a_call_that_is_now_allowed_is_not_charged_again() {
    for (second, last) in [("a", None), ("b", Some("allow:policy > deny:over_budget"))] {
        let toml = budget("sum = 'n'\nmax = 100\nper = 'run'\nover = 'deny'");
        let desk = Desk::new(&toml, "allow contains \"small\" if input.action.args.n <= 30");
        for (key, n) in [("a", 40), (second, 40), ("c", 30)] {
            let intent = json!({ "target": "billing", "operation": "refund", "args": { "n": n } });
            let headers =
                [("authorization", &*format!("Bearer {}", desk.token)), ("idempotency-key", key)];
            desk.server.send("POST", "/v1/intents", &headers, intent.to_string().as_bytes());
        }
        desk.project.set_policy("allow contains \"small\" if true");
        let (changes, summary) = replay(&desk.project, &[]);
        assert_eq!(
            (changes.get(2).map(String::as_str), &summary["moot"]),
            (last, &json!(u8::from(last.is_none())))
        );
    }
}
