//! What makes a record the next one: its place, its time and the statement that it carries.

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_ledger_is_founded_once_by_the_key_that_it_names() {
    let mut l = Ledger::empty();
    l.event(json!({ "alarm": { "cause": "clock" } })).fails("no founding record");
    l.enrol("bo", "bearer").fails("no founding record");
    l.act("bo", founding()).fails("signature");
    l.act("ann", merged(founding(), json!({ "format": 2 }))).fails("format");
    l.act("ann", founding()).unwrap();
    l.act("ann", founding()).fails("already founded");
    let has = |role: &&Role| l.governance.authority.people.has("ann", **role);
    let roles = Vec::from_iter(Role::ALL.iter().filter(has).map(|role| role.word()));
    assert_eq!(roles, ["ratifier", "approver", "bearer", "auditor"]);
    l.assert_verifies();
}

#[test]
fn a_record_has_the_next_id_binds_the_latest_governance_and_is_no_earlier() {
    let mut l = Ledger::new();
    let next = l.record(Event::Usage { decision: 0, tokens: 0 });
    for (id, sparse) in [(2, false), (4, false), (2, true)] {
        l.governance.sparse = sparse;
        l.append(Record { id, ..next.clone() }, None).fails("out of its place");
    }
    l.append(Record { governance: Some(l.link(1)), ..next.clone() }, None).fails("does not bind");
    let time = Stamp { ms: START - 1, ..next.time };
    l.append(Record { time, ..next.clone() }, None).fails("backwards");
    l.append(Record { id: 4, ..next }, None).unwrap();
}

#[test]
fn acts_about_one_decision_stay_off_the_governance_chain() {
    let mut l = Ledger::new();
    let held = l.hold(&pay(json!({ "ask": ["why"] })));
    l.approve("ann", held).unwrap();
    l.act("ann", json!({ "act": "reject", "hold": l.link(held), "message": "" })).unwrap();
    assert_eq!(l.governance.authority.head, Some(l.link(BOT)));
    assert_eq!([1, 2].map(|later| l.row(held + later).about), [Some(held); 2]);
    let alarm = l.alarm("integrity");
    assert_eq!(l.governance.authority.head, Some(l.link(alarm)));
}

#[test]
fn a_statement_counts_once_on_one_ledger_until_its_time_is_up() {
    let mut l = Ledger::new();
    l.delegate("ann", json!({ "ledger": Digest::ZERO })).fails("other-ledger");
    l.delegate("ann", json!({ "submit_by": START - 1 })).fails("expired");
    let id = l.delegate("ann", json!({ "submit_by": START })).unwrap();
    l.submit(l.row(id).event()).fails("replayed");
    l.assert_verifies();
}

#[test]
fn only_a_ratifier_erases_and_only_what_came_before() {
    let mut l = Ledger::new();
    let next = l.enrol("bo", "approver").unwrap() + 1;
    let named = |id| json!({ "act": "erase", "records": [1, id] });
    let old = |id| json!({ "act": "erase", "records": [], "old": { "before": id, "except": [] } });
    l.act("bo", named(2)).fails("role");
    l.act("ann", json!({ "act": "erase", "records": [] })).fails("only earlier");
    l.act("ann", named(next)).fails("only earlier");
    l.act("ann", old(next + 1)).fails("only earlier");
    l.act("ann", old(next)).unwrap();
    l.act("ann", named(next)).unwrap();
    l.assert_verifies();
}
