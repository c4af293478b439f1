//! An action whose outcome is not known is not done again until a person has looked.

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

/// The server's minute, and the slack.
const DEADLINE: Millis = START + MINUTE + 10_000;

#[test]
fn an_outcome_is_unknown_from_its_deadline_for_ninety_days() {
    let mut l = Ledger::new();
    let lost = l.allow(&pay(json!({})));
    let asks = |l: &mut Ledger, time| {
        l.tick(time);
        let Ruling { causes, verdict, .. } = l.rule(&pay(json!({})));
        if verdict == Verdict::Allow {
            l.outcome(l.last(), "done");
        }
        causes == [Cause::Unknown(lost)]
    };
    let times = [DEADLINE - 1, DEADLINE, DEADLINE + 90 * DAY - 1, DEADLINE + 90 * DAY];
    assert_eq!(times.map(|time| asks(&mut l, time)), [false, true, true, false]);
    l.assert_verifies();
}

#[test]
fn a_report_closes_it_unless_the_report_is_unknown() {
    let mut l = Ledger::new();
    for result in ["done", "no_effect", "failed"] {
        let allow = l.allow(&pay(json!({})));
        l.outcome(allow, result);
        l.now += HOUR;
    }
    let lost = l.allow(&pay(json!({})));
    l.outcome(lost, "unknown");
    l.hold(&pay(json!({})));
    l.outcome(lost, "done");
    l.allow(&pay(json!({})));
    l.assert_verifies();
}

#[test]
fn the_same_action_has_equal_arguments_or_equal_keys_and_changes_something() {
    let mut l = Ledger::with_terms("tool/pay", json!({ "key": ["order"] }));
    for (surface, same) in [
        ("tool/pay", ["needs_approval", "needs_approval", "allow"]),
        ("notes/write", ["needs_approval", "allow", "allow"]),
        ("tool/look", ["allow"; 3]),
    ] {
        let nth = |(order, n)| call(surface, json!({ "order": order, "n": n }));
        let lost = l.allow(&nth((1, 1)));
        l.outcome(lost, "unknown");
        assert_eq!([(1, 1), (1, 2), (2, 1)].map(|args| l.says(&nth(args))), same, "{surface}");
    }
    l.assert_verifies();
}

#[test]
fn an_approver_in_scope_resolves_an_unknown_outcome() {
    let mut l = Ledger::new();
    let lost = l.allow(&pay(json!({})));
    let (link, resolve) = (
        l.link(lost),
        |link, result| json!({ "act": "resolve", "decision": link, "result": result }),
    );
    l.act("ann", resolve(link, "done")).fails("not-found");
    l.now = DEADLINE;
    l.act("ann", resolve(Link { hash: Digest::ZERO, ..link }, "done")).fails("not-found");
    l.act("ann", resolve(link, "unknown")).fails("say what happened");
    for (roles, target) in [("ratifier", "tool"), ("approver", "billing")] {
        l.enrol_within("bo", roles, json!({ "targets": [target] })).unwrap();
        l.act("bo", resolve(link, "done")).fails("role");
    }
    l.hold(&pay(json!({})));
    l.enrol("bo", "approver").unwrap();
    l.act("bo", resolve(link, "failed")).unwrap();
    l.allow(&pay(json!({})));
    l.assert_verifies();
}
