//! What a run has been shown follows whatever could remember it.

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

fn labelled() -> Ledger {
    Ledger::with_terms("tool/look", json!({ "labels": ["web"] }))
}

fn look() -> Call {
    call("tool/look", json!({}))
}

/// Whether the next decision in that run finds it labelled.
fn is_labelled(l: &mut Ledger, run: Id) -> bool {
    l.decide(&pay(json!({})).within(run)).labels.contains("web")
}

#[test]
fn an_allow_attaches_its_labels_once_if_the_agent_sees_the_result() {
    let mut l = labelled();
    l.expect(&call("tool/look", json!({ "deny": true })), "policy");
    l.hold(&call("tool/look", json!({ "ask": ["why"] })));
    l.allow(&look().seen(json!({ "is_blind": true })));
    assert!(!is_labelled(&mut l, BOT));
    assert_eq!(l.rule(&look()).attaches, ["web".into()].into());
    assert_eq!(l.rule(&look()).attaches, [].into());
    assert!(is_labelled(&mut l, BOT));
    l.assert_verifies();
}

#[test]
fn labels_are_shared_with_sub_agents_and_with_runs_of_one_memory_until_cleared() {
    let mut l = labelled();
    let [alone, first, second, apart] = [None, Some("m"), Some("m"), Some("n")]
        .map(|memory| l.run(json!({ "memory": memory })).unwrap());
    let children = [alone, first].map(|run| l.sub_agent(run).unwrap());
    for child in children {
        l.allow(&look().within(child));
    }
    l.tick(START + MINUTE);
    let all = |l: &mut Ledger| [alone, first, second, apart, BOT].map(|run| is_labelled(l, run));
    assert_eq!(all(&mut l), [true, true, true, false, false]);
    let holders = Vec::from_iter(l.governance.activity.trails.list().into_keys());
    assert_eq!(holders, ["m".into(), format!("run:{alone}")]);
    l.act("ann", json!({ "act": "clear", "holders": ["m"] })).unwrap();
    assert_eq!(all(&mut l), [true, false, false, false, false]);
    l.act("ann", json!({ "act": "clear", "holders": holders })).unwrap();
    assert_eq!(all(&mut l), [false; 5]);
    l.assert_verifies();
}

#[test]
fn labels_are_cleared_by_a_ratifier_or_an_approver_with_no_limit() {
    let mut l = Ledger::new();
    let limited = || json!({ "targets": ["tool"] });
    for (roles, scope, may) in [
        ("approver", json!({}), true),
        ("approver", limited(), false),
        ("auditor", json!({}), false),
        ("ratifier", limited(), true),
    ] {
        l.enrol_within("bo", roles, scope).unwrap();
        assert_eq!(l.act("bo", json!({ "act": "clear", "holders": [] })).is_ok(), may, "{roles}");
    }
}

#[test]
fn a_note_carries_its_writers_labels_to_whoever_reads_or_lists_it() {
    let mut l = labelled();
    let note = |operation, name| call(&format!("notes/{operation}"), json!({ "name": name }));
    let list = call("notes/list", json!({}));
    let taints = |l: &mut Ledger, call: &Call| {
        let run = l.run(json!({})).unwrap();
        l.allow(&call.within(run));
        is_labelled(l, run)
    };
    l.allow(&note("write", "clean"));
    l.allow(&look());
    l.allow(&note("read", "clean"));
    l.hold(&call("notes/write", json!({ "name": "clean", "ask": ["why"] })));
    assert!(!taints(&mut l, &list));
    l.allow(&note("write", "dirty"));
    l.act("ann", json!({ "act": "clear", "holders": [format!("run:{BOT}")] })).unwrap();
    let calls = [note("read", "dirty"), list, note("read", "clean"), note("write", "dirty")];
    assert_eq!(calls.each_ref().map(|call| taints(&mut l, call)), [true, true, false, false]);
    let other_customer = sealed(&mut l, json!({ "customer": "c" }));
    assert!(l.rule(&calls[0].by(&other_customer)).attaches.is_empty());
    l.act("ann", json!({ "act": "clear", "holders": ["notes"] })).unwrap();
    assert!(!taints(&mut l, &calls[0]));
    l.assert_verifies();
}

#[test]
fn a_trail_ends_at_the_agents_own_last_proposal_that_was_not_denied() {
    let mut l = Ledger::new();
    let held = l.hold(&pay(json!({ "ask": ["why"] })));
    l.expect(&pay(json!({ "deny": true })), "policy");
    l.allow(&look().seen(json!({ "resumed": true })));
    l.allow(&look().seen(json!({ "serves": held })));
    assert_eq!(l.governance.trail(BOT).last, Some(held));
}
