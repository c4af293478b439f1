//! `policy test` on example intents.

use serde_json::{Value, json};

use super::{drafted, tested};
use crate::harness::{Project, ruling};
use crate::{ASK_OVER_100, DESK, Desk, with_server};

fn case(args: Value, expect: &str, mut more: Value) -> String {
    more["intent"] = json!({ "target": "billing", "operation": "refund", "args": args });
    more["expect"] = expect.into();
    more.to_string()
}

fn results(project: &Project, cases: &[String]) -> Vec<Value> {
    project.write("cases.jsonl", &format!("\u{feff}{}\r\n\r\n", cases.join("\r\n")));
    tested(project, &[]).1
}

#[test]
fn the_examples_pass_their_tests_and_fail_them_under_a_policy_that_allows_everything() {
    for name in ["github", "files", "mail", "payments"] {
        let project = Project::example(&format!("policies/{name}"));
        let (status, lines) = tested(&project, &[]);
        assert_eq!(
            status,
            0,
            "{:?}",
            Vec::from_iter(lines.iter().filter(|l| l["result"] != "pass"))
        );
        for file in ["cases.jsonl", "policy/policy_test.rego"] {
            assert!(lines.iter().filter(|line| line["file"] == file).count() >= 3);
        }
        project.set_policy("allow contains \"anything\" if true");
        assert_eq!(tested(&project, &["cases.jsonl"]).0, 1);
    }
    assert_eq!(
        Project::example("support-desk").ok(&["policy", "test"]),
        "800 of 800 tests passed."
    );
}

#[test]
fn cases_get_the_verdicts_that_a_gate_gives_with_budgets_and_labels_in_order() {
    let toml = "[adapter.billing]\noperations.refund = { harm = 'irreversible', labels = ['paid'] }\n\
        [[budget]]\ntarget = 'billing'\nsum = 'amount'\nmax = 100\nper = 'month'\nover = 'deny'";
    let policy = format!(
        "{ASK_OVER_100}\ndeny contains \"again\" if {{ input.action.args.once; \"paid\" in input.run.labels }}"
    );
    let desk = Desk::new(toml, &policy);
    let amounts = [json!(60), json!(41), json!(40), json!(-1), json!(1)]
        .map(|amount| json!({ "amount": amount }));
    let once = json!({ "amount": 0, "once": true });
    let all = Vec::from_iter([once.clone()].into_iter().chain(amounts).chain([once]));
    let real = Vec::from_iter(all.iter().map(|args| ruling(&desk.refund(args.clone()))));
    assert_eq!(
        real[1..],
        [
            "allow:policy",
            "deny:over_budget",
            "allow:policy",
            "deny:invalid_args",
            "deny:over_budget",
            "deny:policy"
        ]
    );
    let mut cases =
        Vec::from_iter(all.into_iter().zip(&real).map(|(args, got)| case(args, got, json!({}))));
    assert!(results(&desk.project, &cases).iter().all(|line| line["result"] == "pass"));

    cases[2] = case(json!({ "amount": 41 }), "allow", json!({ "name": "too much\u{1b}" }));
    results(&desk.project, &cases);
    let output = desk.project.run(&["policy", "test", "too much"]);
    let text = String::from_utf8(output.stdout).unwrap();
    for part in ["FAIL cases.jsonl:3 too much", "expected allow, got deny:over_budget", "60 spent"]
    {
        assert!(text.contains(part) && !text.contains('\u{1b}'), "{text}");
    }
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_case_states_its_labels_and_the_state_that_was_seen() {
    let toml = format!(
        "{DESK}[adapter.billing.operations.pay]\nharm = 'restorable'\nstate = {{ target = 'billing', operation = 'look', require_expect = true }}"
    );
    let project = drafted(&toml, "allow contains \"clean\" if count(input.run.labels) == 0");
    let pay = |expect, more| case(json!({}), expect, more).replace("refund", "pay");
    let cases = [
        case(json!({}), "deny:no_rule", json!({ "labels": ["untrusted"] })),
        case(json!({}), "allow", json!({ "rules": ["clean"] })),
        pay("allow", json!({ "state": { "n": 1 }, "seen": { "n": 1 } })),
        pay("deny:state_conflict", json!({ "state": { "n": 2 }, "seen": { "n": 1 } })),
        case(json!([]), "deny:malformed", json!({})),
        case(json!({}), "allow", json!({ "rules": ["other"] })),
        case(json!({}), "allow", json!({ "labels": ["untrusted"] })),
    ];
    let lines = results(&project, &cases);
    assert!(lines[..5].iter().all(|line| line["result"] == "pass"), "{lines:?}");
    assert_eq!(lines[5]["why"], "no rule gave the reason \"other\"");
    assert!(
        lines[6]["details"].to_string().contains("fails at line 3: count(input.run.labels) == 0")
    );
}

#[test]
fn a_case_that_makes_no_sense_is_an_error_with_its_line() {
    let project = drafted(DESK, ASK_OVER_100);
    let good = case(json!({}), "allow", json!({ "time": 1_000 }));
    for (bad, cause) in [
        ("{".into(), "EOF while parsing"),
        ("7".into(), "an object with `intent` and `expect`"),
        (case(json!({}), "alow", json!({})), "`alow` is no verdict"),
        (case(json!({}), "deny:no_rules", json!({})), "`no_rules` is no reason"),
        (case(json!({}), "allow", json!({ "lables": [] })), "unknown field `lables`"),
        (case(json!({}), "allow", json!({ "time": "noon" })), "`time` must be"),
        (case(json!({}), "allow", json!({ "time": 999 })), "runs backwards"),
        (case(json!({}), "allow", json!({ "state": {} })), "declares none"),
        (case(json!({}), "allow", json!({ "origins": { "to": "task" } })), "`steering`"),
    ] {
        let lines = results(&project, &[good.clone(), bad]);
        assert_eq!(
            json!([lines[0]["result"], lines[1]["result"], lines[1]["line"]]),
            json!(["pass", "error", 2])
        );
        assert!(lines[1]["why"].as_str().unwrap().contains(cause), "{}", lines[1]);
    }
    project.write("other.jsonl", &good);
    assert_eq!(tested(&project, &["--cases", "other.jsonl"]).0, 0);
    assert!(
        project
            .fails(&["policy", "test", "--cases", "gone"])
            .contains("gone: there is no such file")
    );
}

#[test]
fn cases_meet_the_ratified_pins_and_the_policy_on_disk_and_no_server_starts() {
    let project = with_server("exclude = ['write']", "");
    project.set_policy("allow contains \"anything\" if true");
    project.write("server.sh", "touch started");
    let call = |operation: &str, args: Value, expect: &str| {
        json!({ "intent": { "target": "files", "operation": operation, "args": args }, "expect": expect }).to_string()
    };
    let (before, path) = (project.list(&["log"]), json!({ "path": "a" }));
    let cases = [
        call("read", path.clone(), "allow"),
        call("read", json!({}), "deny:invalid_args"),
        call("write", path, "deny:unregistered"),
    ];
    assert!(results(&project, &cases).iter().all(|line| line["result"] == "pass"));
    assert!(!project.folder.join("started").exists() && project.list(&["log"]) == before);
}
