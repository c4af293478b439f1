//! Stock OPA, given what `explain --opa` writes, fires the rules that the ledger recorded,
//! and `opa test` agrees with `policy test`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::harness::{Project, ruling, support_desk_file};
use crate::tools;

type RuleSets = BTreeMap<&'static str, BTreeSet<String>>;

#[test]
fn opa_test_agrees_on_each_rego_test_that_passes_or_fails() {
    let varied = Project::empty();
    varied.write("lychgate.toml", "");
    varied.write("policy/data.json", r#"{ "limit": 100 }"#);
    varied.write("policy/policy.rego", include_str!("../cli/policy/unit.rego"));
    varied.write("policy/unit_test.rego", include_str!("../cli/policy/unit_test.rego"));
    let examples = ["github", "files", "mail", "payments"];
    let examples = examples.map(|name| Project::example(&format!("policies/{name}")));
    let mut agreed = 0;
    for project in examples.iter().chain([&varied]) {
        let theirs =
            tools::opa().args(["test", "-v", "policy"]).current_dir(&project.folder).output();
        let theirs = String::from_utf8(theirs.unwrap().stdout).unwrap();
        let ours = project.run(&["policy", "test", "--json", "_test.rego"]).stdout;
        for line in String::from_utf8(ours).unwrap().lines() {
            let test: Value = serde_json::from_str(line).unwrap();
            let [name, result] = ["name", "result"].map(|field| test[field].as_str().unwrap());
            if ["pass", "fail"].contains(&result) {
                assert!(theirs.contains(&format!("{name}: {}", result.to_uppercase())), "{test}");
                agreed += 1;
            }
        }
    }
    assert_eq!(agreed, 28);
}

#[test]
fn opa_reproduces_each_kind_of_support_desk_decision() {
    let project = Project::support_desk();
    let (server, token) = (project.serve(), project.token("desk"));
    let (mut kinds, mut fired) = (BTreeSet::new(), BTreeSet::new());
    for line in support_desk_file("cases.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let (_, reply) = server.call("POST", "/v1/intents", &token, &case["intent"]);
        assert_eq!(ruling(&reply), case["expect"], "{case}");
        if kinds.insert(
            json!([case["intent"]["operation"], case["expect"], reply["rules"]]).to_string(),
        ) {
            fired.extend(reproduced(&project, &reply).into_values().flatten());
        }
    }
    // The policy's other two rules need a suspended agent and a label.
    assert_eq!(fired.len(), 12, "{fired:?}");
}

#[test]
fn a_decision_is_explained_with_the_actor_policy_and_data_of_its_time() {
    let project = Project::support_desk();
    let (server, token) = (project.serve(), project.token("agent-9"));
    let propose = || server.propose(&token, "tickets", "get_ticket", json!({ "id": 1 }));
    let before = propose();
    project.write("policy/data.json", r#"{ "open": [1] }"#);
    project.set_policy(r#"ask contains "open ticket" if input.action.args.id in data.open"#);
    project.ok(&["ratify", "--yes"]);
    let after = propose();

    let one = |reason: &str| BTreeSet::from([reason.to_owned()]);
    let earlier = [("allow", one("read-only tool")), ("deny", one("suspended agent"))];
    assert_eq!(reproduced(&project, &before), earlier.into());
    assert_eq!(reproduced(&project, &after), [("ask", one("open ticket"))].into());
}

/// The recorded rule sets, once OPA has given the same.
fn reproduced(project: &Project, reply: &Value) -> RuleSets {
    let id = reply["decision"].to_string();
    let folder = project.outside(&format!("opa-{id}"));
    project.ok(&["explain", &id, "--opa", &folder]);
    let answer = tools::stdout(
        tools::opa()
            .args(["eval", "--strict-builtin-errors", "--format", "raw"])
            .args(["-d", "policy", "-d", "data.json", "-i", "input.json", "data.lychgate"])
            .current_dir(folder),
    );
    let recorded = rule_sets(&project.list(&["explain", &id])[0]["rules"]);
    assert_eq!(rule_sets(&serde_json::from_str(&answer).unwrap()), recorded, "{reply}");
    recorded
}

/// The sets that are not empty.
fn rule_sets(answer: &Value) -> RuleSets {
    assert!(answer.is_object(), "{answer}");
    let set = |name| {
        let reasons: BTreeSet<_> = serde_json::from_value(answer.get(name)?.clone()).unwrap();
        (!reasons.is_empty()).then_some((name, reasons))
    };
    ["allow", "ask", "deny", "conflict"].into_iter().filter_map(set).collect()
}
