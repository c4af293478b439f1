//! The export of one decision: what it proves, and what it takes on the gate's word.

use lychgate_core::*;
use lychgate_verify::Request;
use lychgate_verify::export::Covers;
use serde_json::json;

use crate::rig::*;

#[test]
fn its_totals_labels_notes_and_unknown_outcomes_are_attested() {
    let budgets = json!({ "budgets": [budget(json!({ "max": "2" }))] });
    let mut l = Ledger::with(merged(budgets, terms("tool/look", json!({ "labels": ["web"] }))));
    let (run, lost) = (l.run(json!({})).unwrap(), l.allow(&pay(json!({}))));
    l.outcome(lost, "unknown");
    l.allow(&call("tool/look", json!({})));
    l.allow(&call("notes/write", json!({ "name": "n" })));
    let tainted = l.allow(&call("notes/read", json!({ "name": "n" })).within(run));
    let held = l.hold(&pay(json!({})));
    let approval = l.approve("ann", held).unwrap();
    let approved = l.expect(&pay(json!({})), "approved");
    let denied = l.expect(&pay(json!({})), "over_budget");
    for (id, with) in
        [(tainted, &[run][..]), (held, &[]), (approved, &[held, approval]), (denied, &[])]
    {
        let report = l.export_of(id, with).verify();
        assert!(report.assert_supported().attested.contains(&"budget totals"));
    }
    l.export_of(approved, &[held]).verify().assert_defeated("recomputes as hold");
    l.export_of(tainted, &[]).verify().assert_defeated("recomputes as deny (no_authority)");
}

#[test]
fn it_does_without_the_records_of_other_items_and_leases() {
    let mut l = Ledger::new();
    let asking = call("billing/pay", json!({ "ask": ["why"] }));
    let (worker, held) = (l.worker(), l.hold(&asking));
    let (approval, joined) =
        (l.approve("ann", held).unwrap(), l.hold(&pay(json!({ "ask": ["a"] }))));
    l.revoke("ann", approval).unwrap();
    let retry = l.expect(&pay(json!({ "ask": ["a"] })), "needs_approval");
    let grant = l.grant("ann", held, json!({})).unwrap();
    l.expect(&asking, "approved");
    // The item that the grant answered has ended, by a record that is not in the export.
    let order = l.expect(&asking, "approved");
    let lease = l.claim(order, worker).unwrap();
    let done =
        l.event(json!({ "outcome": { "decision": order, "result": "done", "lease": lease } }));
    l.export_of(retry, &[joined]).verify().assert_supported();
    l.export_of(order, &[held, grant, done.unwrap()]).verify().assert_supported();
}

#[test]
fn that_the_queue_was_full_is_attested_but_not_which_item_it_joined() {
    let (mut l, call) = (Ledger::new(), pay(json!({ "ask": ["why"] })));
    let held = l.hold(&call);
    let ruling = |l: &Ledger, with, lie| {
        l.export_of(l.last(), with).doctored(json!({ "decision": { "ruling": lie } })).verify()
    };
    ruling(&l, &[], json!({ "hold": null, "expires_at": null })).assert_supported();
    ruling(&l, &[], json!({ "hold": null })).assert_defeated("right verdict");
    ruling(&l, &[], json!({ "hold": 1 })).assert_defeated("right verdict");
    l.hold(&call);
    ruling(&l, &[], json!({})).assert_defeated("right verdict");
    l.export_of(l.last(), &[held]).verify().assert_supported();
}

#[test]
fn each_record_is_proved_and_the_chain_is_whole() {
    let mut l = Ledger::new();
    let refusal = l.refuse("ann", json!({})).unwrap();
    let id = l.expect(&pay(json!({})), "refused");
    let mut export = l.export_of(id, &[]);
    let (text, request) = (export.text(), export.request());
    let moved = text.replace("{\"id\":4,", "{ \"id\":4,");
    let report = lychgate_verify::verify(moved.as_bytes(), &request).unwrap();
    report.assert_defeated("record 4 is not under the signed checkpoint");
    let mut lines = Vec::from_iter(text.lines());
    lines.push(lines[5]);
    let report = lychgate_verify::verify(lines.join("\n").as_bytes(), &request).unwrap();
    report.assert_defeated("record 4 stands where record 5 belongs");
    export.only.as_mut().unwrap().remove(&refusal);
    let allow = json!({ "verdict": "allow", "reason": "policy", "blocked_by": null, "deadline": START + 70_000 });
    export
        .doctored(json!({ "decision": { "ruling": allow } }))
        .verify()
        .assert_defeated("does not bind");
}

#[test]
fn it_establishes_the_decision_that_it_names_and_no_other() {
    let mut l = Ledger::new();
    let [first, second] = [(); 2].map(|()| l.allow(&pay(json!({}))));
    let export = l.export_of(first, &[]);
    let request = Request { covers: Some(Covers::All), ..export.request() };
    export.verify_for(&request).assert_lacks("the other decisions");
    export.clone().without([first]).verify().assert_lacks("decision 3, which is withheld");
    for named in [BOT, second, 99] {
        let misnamed = Export { covers: Covers::Decision(named), ..export.clone() };
        misnamed.verify().assert_lacks(&format!("decision {named}"));
    }
    l.act("ann", json!({ "act": "erase", "records": [first] })).unwrap();
    l.export_of(first, &[]).without([first]).verify().assert_lacks("decision 3");
}

#[test]
fn what_came_before_a_sparse_fold_can_be_carried_in() {
    let mut l = Ledger::with(json!({ "budgets": [budget(json!({ "max": "2" }))] }));
    let charge = Charge { spent: Amount::ONE, ..l.rule(&pay(json!({}))).charges.remove(0) };
    l.governance.carry_in(BOT, ["web".into()].into(), &[charge]);
    let Decision { labels, ruling, .. } = l.decide(&pay(json!({})));
    assert_eq!((labels, ruling.reason), (["web".into()].into(), Reason::OverBudget));
}
