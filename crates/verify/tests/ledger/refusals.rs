//! Who can refuse and withdraw, and what a refusal covers.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

/// Each call to `tool/pay` names its own bearers.
fn open_to_all() -> Ledger {
    Ledger::with_terms("tool/pay", json!({ "bearer": named_by("who") }))
}

fn blocker(l: &mut Ledger, args: Value) -> Option<Id> {
    l.rule(&pay(args)).blocked_by
}

#[test]
fn a_refusal_covers_its_bearer_surface_and_time_whatever_was_approved() {
    let mut l = open_to_all();
    let approved = pay(json!({ "who": "ann", "ask": ["why"] }));
    let held = l.hold(&approved);
    l.approve("ann", held).unwrap();
    let terms = json!({ "scope": { "operation": "pay" }, "expires_at": START + 10 });
    let refusal = l.refuse("ann", terms).unwrap();
    l.now += 9;
    l.expect(&approved, "refused");
    for who in [json!(["bo", "ANN"]), json!("Bo, <ann>")] {
        assert_eq!(blocker(&mut l, json!({ "who": who })), Some(refusal));
    }
    l.allow(&pay(json!({ "who": "joann" })));
    l.allow(&call("tool/look", json!({})));
    l.allow(&call("billing/pay", json!({})));
    l.now += 1;
    l.expect(&approved, "approved");
    l.assert_verifies();
}

#[test]
fn the_earliest_refusal_whose_patterns_may_all_match_is_the_one_that_blocks() {
    let mut l = Ledger::new();
    let [both, folder, ending, relative] = [
        json!({ "path": "/srv/hr/*", "to": "bo" }),
        json!({ "path": "/srv/*" }),
        json!({ "path": "*.env" }),
        json!({ "path": "home/ann/notes" }),
    ]
    .map(|args| l.refuse("ann", json!({ "scope": { "args": args } })).ok());
    for (path, to, blocked_by) in [
        (json!("/srv/hr/pay"), json!("Bo"), both),
        (json!("/srv/hr/pay"), json!({}), both),
        (json!("/srv/hr/pay"), json!("cy"), folder),
        (json!("/srv/it"), json!("bo"), folder),
        (json!("/srv/../etc"), json!("cy"), folder),
        (json!("/"), json!("bo"), both),
        (json!("anywhere"), json!("cy"), folder),
        (json!("/etc/a.env"), json!("bo"), ending),
        (json!("/etc/a.env/b"), json!("bo"), ending),
        (json!("/home/ann"), json!("bo"), relative),
        (json!("/etc/a.envy"), json!("bo"), None),
        (json!(format!("/{}", "x".repeat(4_095))), json!("cy"), None),
        (json!(format!("/{}", "x".repeat(4_096))), json!("cy"), folder),
    ] {
        assert_eq!(blocker(&mut l, json!({ "path": path, "to": to })), blocked_by, "{path} {to}");
    }
    l.assert_verifies();
}

#[test]
fn a_bearer_refuses_for_themselves_and_only_they_withdraw() {
    let mut l = open_to_all();
    l.enrol("bo", "").unwrap();
    l.act("ann", l.refusal("bo")).fails("not-yours");
    l.refuse("bo", json!({ "refusal_id": "a b" })).fails("name");
    let refusal = l.refuse("bo", json!({})).unwrap();
    let changed = |l: &Ledger| l.governance.authority.refusals.changed;
    assert_eq!(changed(&l), Some(refusal));
    l.withdraw("ann", refusal).fails("not-yours");
    l.expect(&pay(json!({ "who": "bo" })), "refused");
    assert_eq!(l.withdraw("bo", refusal).ok(), changed(&l));
    l.allow(&pay(json!({ "who": "bo" })));
    l.withdraw("bo", refusal).fails("not-found");
    l.refuse("bo", json!({ "refusal_id": format!("r{refusal}") })).fails("replayed");
    l.assert_verifies();
}

#[test]
fn a_witness_speaks_for_a_bearer_with_no_key() {
    let mut l = open_to_all();
    l.enrol("wyn", "witness").unwrap();
    l.refuse("ann", json!({ "bearer_id": "c-1" })).fails("role");
    l.refuse("wyn", json!({ "bearer_id": "Ann" })).fails("not-yours");
    l.refuse("wyn", json!({ "bearer_id": " " })).fails("name");
    let refusal = l.refuse("wyn", json!({ "bearer_id": "c-1" })).unwrap();
    let withdraw =
        || json!({ "act": "withdraw", "refusal_id": format!("r{refusal}"), "channel": "chat" });
    l.withdraw("wyn", refusal).fails("--channel");
    l.enrol("wyn", "auditor").unwrap();
    l.act("wyn", withdraw()).fails("role");
    l.expect(&pay(json!({ "who": "c-1" })), "refused");
    l.enrol("wyn", "witness").unwrap();
    l.act("wyn", withdraw()).unwrap();
    l.allow(&pay(json!({ "who": "c-1" })));
    l.assert_verifies();
}

#[test]
fn a_refusal_is_at_most_sixteen_kibibytes() {
    let mut l = Ledger::new();
    let padded = |bytes| json!({ "provenance": { "channel": "x".repeat(bytes) } });
    let bare: Refusal = read(merged(l.refusal("ann"), padded(0)));
    let room = 16_384 - airlock::to_bytes(&bare).len();
    l.refuse("ann", padded(room + 1)).fails("16 KiB");
    l.refuse("ann", padded(room)).unwrap();
}

fn restore(l: &mut Ledger, by: &str, changes: Value) -> Taken {
    l.submit(Event::Restored(l.sign(by, merged(l.refusal(by), changes))))
}

#[test]
fn a_lost_refusal_comes_back_during_a_restore_and_keeps_its_signers_name_for_them() {
    let mut l = open_to_all();
    l.allow(&pay(json!({ "who": "bo", "n": 1 })));
    restore(&mut l, "bo", json!({})).fails("no restore");
    let alarm = l.alarm("restored");
    restore(&mut l, "bo", json!({ "ledger": Digest::ZERO })).fails("other-ledger");
    l.submit(Event::Restored(l.sign("ann", enrolment("bo", "")))).fails("only a refusal");
    let refusal = restore(&mut l, "bo", json!({})).unwrap();
    l.exit(alarm);
    assert_eq!(
        ["bo", "cy"].map(|who| blocker(&mut l, json!({ "who": who }))),
        [Some(refusal), None]
    );
    l.act("ann", merged(enrolment("Bo", ""), json!({ "key": key("cy") }))).fails("taken");
    l.enrol("bo", "").unwrap();
    l.withdraw("bo", refusal).unwrap();
    l.allow(&pay(json!({ "who": "bo" })));
    l.assert_verifies();
}

#[test]
fn a_lost_refusal_whose_bearer_the_charter_has_lost_binds_every_bearer() {
    let mut l = open_to_all();
    l.enrol("bo", "").unwrap();
    let look = call("tool/look", json!({}));
    l.allow(&look);
    let alarm = l.alarm("restored");
    restore(&mut l, "bo", json!({})).unwrap();
    l.exit(alarm);
    l.allow(&look);
    let alarm = l.alarm("restored");
    let refusal = restore(&mut l, "bo", json!({ "scope": { "operation": "look" } })).unwrap();
    l.exit(alarm);
    l.expect(&look, "refused");
    l.withdraw("bo", refusal).unwrap();
    l.allow(&look);
    l.assert_verifies();
}
