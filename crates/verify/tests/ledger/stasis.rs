//! What a stasis stops, what it lets go on, and what leaving one undoes.

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn anyone_with_a_role_enters_stasis_and_only_a_ratifier_ends_it() {
    let mut l = Ledger::new();
    let enter = || json!({ "act": "enter_stasis", "target": "tool", "note": "" });
    l.enrol("bo", "").unwrap();
    l.act("bo", enter()).fails("not-yours");
    l.enrol("bo", "auditor").unwrap();
    let first = l.act("bo", enter()).unwrap();
    l.allow(&call("billing/pay", json!({})));
    let second = l.stop(None);
    let blocked = |l: &mut Ledger| {
        ["tool/pay", "billing/pay"].map(|at| l.rule(&call(at, json!({}))).blocked_by)
    };
    assert_eq!(blocked(&mut l), [Some(first), Some(second)]);
    let exit = |link| json!({ "act": "exit_stasis", "stasis": link });
    l.act("bo", exit(l.link(first))).fails("role");
    l.act("ann", exit(Link { id: first, hash: Digest::ZERO })).fails("not-found");
    l.exit(first);
    assert_eq!(blocked(&mut l), [Some(second); 2]);
    l.exit(second);
    assert_eq!(blocked(&mut l), [None; 2]);
    l.assert_verifies();
}

#[test]
fn stasis_of_a_target_stops_whatever_would_give_leave_there() {
    let mut l = Ledger::new();
    let held = ["tool/pay", "billing/pay"].map(|at| l.hold(&call(at, json!({ "ask": ["why"] }))));
    let application = l.delegate("ann", json!({ "holder": "application" })).unwrap();
    l.stop(Some("tool"));
    l.approve("ann", held[0]).fails("stasis");
    l.approve("ann", held[1]).unwrap();
    l.delegate("ann", json!({})).fails("stasis");
    l.delegate("ann", json!({ "scope": { "targets": ["billing"] } })).unwrap();
    l.act("ann", json!({ "act": "promote", "name": "f", "content": 1, "note": l.link(0) }))
        .fails("stasis");
    l.enrol("bo", "approver").unwrap();
    l.run(json!({ "under": application, "token": Digest::ZERO })).unwrap();
    l.assert_verifies();
}

#[test]
fn stasis_of_everything_lets_people_be_narrowed_but_not_widened() {
    let mut l = Ledger::new();
    let application = l.delegate("ann", json!({ "holder": "application" })).unwrap();
    let reaching = |targets: &[&str]| json!({ "targets": targets });
    l.enrol_within("bo", "approver bearer", reaching(&["tool", "notes"])).unwrap();
    l.stop(None);
    l.run(json!({ "under": application, "token": Digest::ZERO })).fails("stasis");
    l.run(json!({ "under": application })).unwrap();
    l.enrol("cy", "").fails("stasis");
    l.enrol_within("bo", "approver auditor", reaching(&["tool"])).fails("stasis");
    l.enrol_within("bo", "approver", reaching(&["billing"])).fails("stasis");
    l.enrol_within("bo", "approver bearer", reaching(&["tool"])).unwrap();
    l.enrol("bo", "bearer").unwrap();
    l.assert_verifies();
}

#[test]
fn while_the_clock_is_in_doubt_people_can_still_stop_things_and_a_ratifier_resets_it() {
    let mut l = Ledger::new();
    let late = || json!({ "submit_by": START - 1 });
    let other = l.alarm("integrity");
    l.refuse("ann", late()).fails("expired");
    let clock = l.alarm("clock");
    l.refuse("ann", late()).unwrap();
    l.act("ann", merged(enrolment("ann", "ratifier"), late())).fails("expired");
    l.now -= DAY;
    l.refuse("ann", json!({})).fails("backwards");
    l.act("ann", json!({ "act": "exit_stasis", "stasis": l.link(other) })).fails("backwards");
    let accepted = l.exit(clock);
    assert_eq!(l.governance.authority.clock_accepted, Some(accepted));
    l.exit(other);
    l.assert_verifies();
}

#[test]
fn leaving_the_stasis_of_a_restore_voids_approvals_and_doubts_what_was_open() {
    for (cause, said) in
        [("write_failure", ["approved", "allow"]), ("restored", ["needs_approval"; 2])]
    {
        let (mut l, calls) = (Ledger::new(), [pay(json!({ "ask": ["why"] })), pay(json!({}))]);
        let held = l.hold(&calls[0]);
        l.grant("ann", held, json!({})).unwrap();
        l.allow(&calls[1]);
        let alarm = l.alarm(cause);
        l.exit(alarm);
        assert_eq!(calls.map(|call| l.says(&call)), said, "{cause}");
        l.assert_verifies();
    }
}
