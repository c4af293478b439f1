use serde_json::{Value, json};

use crate::harness::ruling;
use crate::{ASK_OVER_100, DESK, Desk, id_in};

#[test]
fn a_delegation_only_narrows_and_ends_with_any_link_above_it() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let project = &desk.project;
    let ann = project.enrol("ann", &["--role", "approver"]);
    let create = ["token", "create", "--agent", "helper", "--key", &ann];
    assert!(project.fails(&create).contains("error[role]"));
    let delegation = id_in(&project.ok(&[
        "delegate",
        "--person",
        "ann",
        "--target",
        "billing",
        "--expires",
        "1h",
    ]));
    for wider in [["--target", "mail"], ["--expires", "2h"]] {
        assert!(project.fails(&[&create[..], &wider].concat()).contains("error[wider]"));
    }
    let token = project.ok(&[&create[..], &["--operation", "look"]].concat());
    let act =
        |target, operation| ruling(&desk.server.propose(&token, target, operation, json!({})));
    assert_eq!(
        [act("billing", "look"), act("billing", "refund")],
        ["allow:policy", "deny:no_authority"]
    );

    assert!(project.fails(&["token", "revoke", "3", "--key", &ann]).contains("not-yours"));
    project.ok(&["revoke", &delegation]);
    assert_eq!(act("billing", "look"), "deny:no_authority");
    assert_eq!(desk.ruling(json!({})), "allow:policy");
    project.ok(&["token", "revoke", &desk.token]);
    assert_eq!(desk.ruling(json!({})), "deny:no_authority");

    let brief = project.ok(&["token", "create", "--agent", "brief", "--expires", "1ms"]);
    assert_eq!(
        ruling(&desk.server.propose(&brief, "billing", "look", json!({}))),
        "deny:no_authority"
    );
    assert_eq!(project.list(&["token", "list"]).len(), 1);
    project.verified(&[]);
}

#[test]
fn runs_keep_customers_apart_and_sub_agents_share_their_parents_budget() {
    let budgets = "[[budget]]\noperation = 'refund'\nmax = 1\nper = 'day'\nby = 'run.customer'\nover = 'deny'\n\
                   [[budget]]\noperation = 'look'\nmax = 1\nper = 'run'\nover = 'deny'";
    let mut desk = Desk::new(
        &format!("{DESK}{budgets}"),
        r#"allow contains "known" if input.run.attributes.region == "eu""#,
    );
    let application = desk.project.ok(&[
        "token",
        "create",
        "--application",
        "shop",
        "--attribute",
        "region=eu",
        "--target",
        "billing",
    ]);
    let open = |attributes: Value| {
        desk.server.call(
            "POST",
            "/v1/runs",
            &application,
            &json!({ "task": "help", "attributes": attributes }),
        )
    };
    assert_eq!(open(json!({ "region": "us" })).0, 403);
    let [ann, ann_again, bo] =
        ["ann", "ann", "bo"].map(|customer| open(json!({ "customer": customer })).1);
    desk.restart();

    let token = |run: &Value| run["token"].as_str().unwrap().to_owned();
    let reply =
        |run: &Value, operation| desk.server.propose(&token(run), "billing", operation, json!({}));
    let act = |run: &Value, operation| ruling(&reply(run, operation));
    assert_eq!(
        [act(&ann, "refund"), act(&ann_again, "refund"), act(&bo, "refund")],
        ["allow:policy", "deny:over_budget", "allow:policy"]
    );

    let narrow = |parent: &Value, scope: Value| {
        desk.server.call("POST", "/v1/tokens", &token(parent), &scope)
    };
    let child = narrow(&ann, json!({ "operations": ["look"] })).1;
    assert_eq!(
        [
            narrow(&child, json!({ "operations": ["refund"] })).0,
            narrow(&ann, json!({ "targets": ["mail"] })).0
        ],
        [403; 2]
    );
    assert_eq!(narrow(&ann, json!({ "operations": [] })).0, 400);
    let looked = reply(&child, "look");
    assert_eq!([ruling(&looked), act(&child, "refund")], ["allow:policy", "deny:no_authority"]);
    assert_eq!([act(&ann, "look"), act(&ann_again, "look")], ["deny:over_budget", "allow:policy"]);
    let path = format!("/v1/decisions/{}", looked["decision"]);
    assert_eq!(
        [&ann, &bo].map(|run| desk.server.call("GET", &path, &token(run), &Value::Null).0),
        [200, 404]
    );

    assert_eq!(
        desk.server
            .call("DELETE", &format!("/v1/runs/{}", ann["run"]), &token(&bo), &Value::Null)
            .0,
        404
    );
    assert_eq!(
        desk.server
            .call("DELETE", &format!("/v1/runs/{}", ann["run"]), &application, &Value::Null)
            .0,
        204
    );
    let late = reply(&child, "look");
    assert_eq!(ruling(&late), "deny:no_authority");
    desk.project.verified(&[&late["decision"].to_string()]);
    desk.project.verified(&[]);
    desk.project.verified(&[&looked["decision"].to_string()]);
}

#[test]
fn an_approval_releases_after_the_run_has_ended_but_not_after_a_revocation() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let application = desk.project.ok(&["token", "create", "--application", "shop"]);
    let run = desk.server.call("POST", "/v1/runs", &application, &Value::Null).1;
    let hold = |amount| {
        desk.server.propose(
            run["token"].as_str().unwrap(),
            "billing",
            "refund",
            json!({ "amount": amount }),
        )
    };
    let [first, second] = [501, 502].map(|amount| hold(amount)["pending"].to_string());
    desk.server.call("DELETE", &format!("/v1/runs/{}", run["run"]), &application, &Value::Null);
    assert!(desk.project.ok(&["approve", &first, "--yes"]).contains("allow (approved)"));
    desk.project.ok(&["token", "revoke", &application]);
    assert!(desk.project.ok(&["approve", &second, "--yes"]).contains("deny (no_authority)"));
    desk.project.verified(&[]);
}

#[test]
fn a_removed_persons_tokens_stay_dead_and_cannot_fill_the_ledger() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let ann = desk.project.enrol("ann", &["--role", "ratifier"]);
    let token = desk.project.ok(&["token", "create", "--agent", "hers", "--key", &ann]);
    desk.project.ok(&["people", "remove", "ann", "--yes"]);
    desk.project.ok(&["people", "add", "ann", "--role", "ratifier", "--yes"]);
    for _ in 0..32 {
        assert_eq!(
            ruling(&desk.server.propose(&token, "billing", "look", json!({}))),
            "deny:no_authority"
        );
    }
    assert_eq!(desk.server.call("POST", "/v1/intents", &token, &json!({})).0, 401);
}

#[test]
fn a_sub_agent_cannot_read_or_cancel_what_is_outside_its_scope() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let path = format!("/v1/decisions/{}", desk.held(json!({ "amount": 500 })));
    let status = |method, target: &str| {
        let child =
            desk.server.call("POST", "/v1/tokens", &desk.token, &json!({ "targets": [target] })).1;
        desk.server.call(method, &path, child["token"].as_str().unwrap(), &Value::Null).0
    };
    assert_eq!(
        [status("GET", "mail"), status("DELETE", "mail"), status("DELETE", "billing")],
        [404, 404, 200]
    );
}
