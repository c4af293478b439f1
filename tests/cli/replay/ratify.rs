//! The summary that `ratify` shows before it asks.

use serde_json::json;

use super::{BUSY, BUSY_RULES, busy_desk};
use crate::harness::ruling;
use crate::{ASK_OVER_100, DESK, Desk};

#[test]
fn ratify_shows_the_summary_before_it_asks_and_goes_on_without_one() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let project = &desk.project;
    let id = desk.refund(json!({ "amount": 50 }))["decision"].as_u64().unwrap();
    desk.refund(json!({ "amount": 5 }));
    project.set_policy(&ASK_OVER_100.replace("100", "10"));
    let asked = project.run(&["ratify"]);
    let shown = String::from_utf8(asked.stdout).unwrap();
    assert!(!asked.status.success());
    assert!(
        shown.contains("Of 2 recorded decisions (the whole ledger), 1 would change.")
            && shown.contains("1  allow -> hold"),
        "{shown}"
    );

    let database = rusqlite::Connection::open(project.database()).unwrap();
    database.execute("UPDATE records SET payload = x'7b7d' WHERE id = ?", [id]).unwrap();
    let ratified = project.run(&["ratify", "--yes"]);
    let notes = String::from_utf8(ratified.stderr).unwrap();
    assert!(ratified.status.success() && notes.contains("the history was not replayed"), "{notes}");
}

#[test]
fn on_a_long_ledger_it_covers_the_latest_records_with_what_stood_before_them() {
    let desk = busy_desk();
    let (project, gate) = (&desk.project, &desk.server);
    let application = project.ok(&["token", "create", "--application", "shop"]);
    let run = gate.call("POST", "/v1/runs", &application, &json!({})).1;
    let of_run = run["token"].as_str().unwrap();
    gate.propose(of_run, "billing", "look", json!({}));
    let held = desk.held(json!({ "order": 20, "amount": 200, "customer": "c" }));
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                (0..160).for_each(|_| drop(gate.propose(&desk.token, "no", "op", json!({}))))
            });
        }
    });
    project.ok(&["approve", &held, "--yes"]);
    desk.held(json!({ "order": 21, "amount": 1, "customer": "a" }));
    assert_eq!(ruling(&gate.propose(of_run, "mail", "send", json!({}))), "deny:policy");

    let summary = || String::from_utf8(project.run(&["ratify"]).stdout).unwrap();
    project.set_policy(&format!("{BUSY_RULES}# A comment."));
    let shown = summary();
    assert!(shown.contains("only, as if ratified before them), none would change."), "{shown}");
    assert!(shown.contains("1  not replayable: it rests on an earlier decision"), "{shown}");
    project.write("lychgate.toml", &BUSY.replace("1000", "2000"));
    assert!(summary().contains("1  hold -> allow"));
}
