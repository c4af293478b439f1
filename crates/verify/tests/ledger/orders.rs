//! An adapter's allow is an order, which is judged again when a worker comes for it.

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

fn bill(n: u64) -> Call {
    call("billing/pay", json!({ "n": n }))
}

fn fate(l: &Ledger, order: Id, worker: Id) -> Option<Fate> {
    l.due(order, worker).map(|claim| claim.fate)
}

fn report(l: &mut Ledger, order: Id, lease: Id, result: &str) -> Taken {
    let event = json!({ "outcome": { "decision": order, "result": result, "lease": lease } });
    l.append(l.record(read(event)), Some(report_payload(Hex::ZERO, &json!("ok"))))
}

fn idempotent() -> Ledger {
    Ledger::with_terms("billing/pay", json!({ "idempotent": true }))
}

#[test]
fn an_order_binds_its_action_and_state_and_waits_until_it_expires() {
    let mut l = Ledger::with_terms("billing/pay", stateful());
    let (worker, proxied) = (l.worker(), l.allow(&pay(json!({}))));
    let (ruling, order) = (l.rule(&bill(1).on(json!({ "paid": 0 }))), l.last());
    let salt = Hex::<16>::from_prefix(&Digest::of_parts(&[b"order", &[7; 16]]).0);
    let action = r#"{"target":"billing","operation":"pay","args":{"n":1}}"#;
    let text = format!(r#"{{"action":{action},"precondition":{{"paid":0}},"salt":"{salt}"}}"#);
    assert_eq!(ruling.order, Some(Digest::of(text.as_bytes())));
    assert_eq!((ruling.expires_at, ruling.deadline), (Some(START + HOUR), None));
    l.now += HOUR - 1;
    let lease = Lease { worker, until: l.now + MINUTE, again_until: None };
    assert_eq!([order, proxied].map(|id| fate(&l, id, worker)), [Some(Fate::Leased(lease)), None]);
    l.now += 1;
    assert_eq!(fate(&l, order, worker), None);
    l.assert_verifies();
}

#[test]
fn orders_leave_their_queue_once_and_in_turn_to_a_worker_for_that_target() {
    let mut l = Ledger::new();
    let (worker, revoked) = (l.worker(), l.worker());
    let [first, second, third] = [1, 2, 3].map(|n| l.allow(&bill(n)));
    l.revoke("ann", revoked).unwrap();
    let strangers = [json!({ "name": "billing" }), json!({ "holder": "adapter", "name": "tool" })];
    for stranger in
        strangers.map(|terms| l.delegate("ann", terms).unwrap()).into_iter().chain([revoked])
    {
        l.claim(second, stranger).fails("no-authority");
    }
    let stasis = l.stop(Some("billing"));
    l.claim(second, worker).fails("stasis");
    l.exit(stasis);
    l.stop(Some("tool"));
    l.claim(second, worker).unwrap();
    l.now += MINUTE;
    l.claim(second, worker).fails("claimed already");
    l.claim(first, worker).fails("claimed already");
    let mut of_itself = l.due(third, worker).unwrap();
    of_itself.order.id = l.last() + 1;
    l.submit(Event::Claim(of_itself.into())).fails("claimed already");
    l.claim(third, worker).unwrap();
    l.assert_verifies();
}

#[test]
fn an_order_is_withheld_if_what_allowed_it_no_longer_holds() {
    let mut l = Ledger::with_terms("billing/pay", json!({ "bearer": named_by("n") }));
    let (worker, run) = (l.worker(), l.run(json!({ "expires_at": START + 1 })).unwrap());
    let orders =
        [bill(1).within(run), bill(2), bill(3), bill(4), bill(5)].map(|call| l.allow(&call));
    let withheld = |l: &mut Ledger, order, why| {
        assert_eq!(fate(l, order, worker), Some(Fate::Withheld(why)));
        l.claim(order, worker).unwrap();
    };
    l.tick(START + MINUTE);
    assert!(matches!(fate(&l, orders[0], worker), Some(Fate::Leased(_))), "its run only expired");
    l.revoke("ann", run).unwrap();
    withheld(&mut l, orders[0], Withheld::NoAuthority);
    l.allow(&bill(1));

    l.enrol("wyn", "witness").unwrap();
    let of_two =
        json!({ "bearer_id": "2", "scope": { "target": "billing" }, "expires_at": l.now + 1 });
    l.refuse("wyn", of_two).unwrap();
    withheld(&mut l, orders[1], Withheld::Refused);
    l.now += 1;
    l.ratify("ann", terms("billing/pay", json!({ "bearer": named_by("who") }))).unwrap();
    withheld(&mut l, orders[2], Withheld::Refused);
    l.ratify("ann", terms("billing/pay", json!(null))).unwrap();
    withheld(&mut l, orders[3], Withheld::Unregistered);
    l.act("ann", json!({ "act": "erase", "records": [orders[4]] })).unwrap();
    l.rows[usize::try_from(orders[4]).unwrap()].payload = None;
    withheld(&mut l, orders[4], Withheld::Erased);
    l.assert_verifies();
}

#[test]
fn a_lease_that_lapses_makes_the_outcome_unknown_until_its_holder_reports() {
    let mut l = Ledger::new();
    let (worker, order) = (l.worker(), l.allow(&bill(1)));
    let lease = l.claim(order, worker).unwrap();
    l.now += MINUTE - 1;
    l.allow(&bill(1));
    l.now += 1;
    assert_eq!(l.rule(&bill(1)).causes, [Cause::Unknown(order)]);
    report(&mut l, order, lease, "unknown").fails("say what happened");
    report(&mut l, order, order, "done").fails("no-lease");
    report(&mut l, order, lease, "done").unwrap();
    report(&mut l, order, lease, "failed").fails("no-lease");

    let order = l.allow(&bill(1));
    let lease = l.claim(order, worker).unwrap();
    l.now += MINUTE;
    l.act("ann", json!({ "act": "resolve", "decision": l.link(order), "result": "done" })).unwrap();
    report(&mut l, order, lease, "failed").fails("no-lease");
    l.assert_verifies();
}

#[test]
fn an_idempotent_order_is_offered_again_from_each_lapse_until_it_expires() {
    let mut l = idempotent();
    let (worker, order) = (l.worker(), l.allow(&bill(1)));
    let first = l.claim(order, worker).unwrap();
    let offered = |l: &Ledger, time| {
        let orders = &l.governance.activity.orders;
        (Vec::from_iter(orders.lapsed("billing", time)), orders.next_lapse("billing", time))
    };
    l.now += MINUTE - 1;
    l.claim(order, worker).fails("claimed already");
    assert_eq!(offered(&l, l.now), (vec![], Some(START + MINUTE)));
    l.tick(START + MINUTE);
    assert_eq!([l.now, START + HOUR].map(|time| offered(&l, time).0), [vec![order], vec![]]);
    l.allow(&bill(1));
    let second = l.claim(order, worker).unwrap();
    assert_eq!(offered(&l, l.now), (vec![], Some(START + 2 * MINUTE)));
    report(&mut l, order, first, "done").fails("no-lease");
    l.now = START + HOUR;
    l.hold(&bill(1));
    report(&mut l, order, second, "done").unwrap();
    l.assert_verifies();
}

#[test]
fn an_order_that_is_withheld_after_a_lease_may_have_been_done() {
    let mut l = idempotent();
    let (worker, order) = (l.worker(), l.allow(&bill(1)));
    let lease = l.claim(order, worker).unwrap();
    let refusal = l.refuse("ann", json!({ "scope": { "target": "billing" } })).unwrap();
    l.now += MINUTE;
    l.claim(order, worker).unwrap();
    l.withdraw("ann", refusal).unwrap();
    l.claim(order, worker).fails("claimed already");
    l.hold(&bill(1));
    report(&mut l, order, lease, "no_effect").unwrap();
    l.allow(&bill(1));
    l.assert_verifies();
}

#[test]
fn an_order_that_was_waiting_at_a_restore_is_lost() {
    let mut l = idempotent();
    let (worker, expired) = (l.worker(), l.allow(&bill(1)));
    l.now += 1;
    let waiting = l.allow(&bill(2));
    l.tick(START + HOUR);
    l.now += DAY;
    let alarm = l.alarm("restored");
    l.exit(alarm);
    let later = l.allow(&bill(3));
    let since = |l: &Ledger| l.governance.activity.orders.open_since("billing", l.now);
    assert_eq!([expired, waiting].map(|order| fate(&l, order, worker)), [None, Some(Fate::Lost)]);
    l.claim(waiting, worker).unwrap();
    assert_eq!((fate(&l, waiting, worker), since(&l)), (None, START + HOUR));
    assert_eq!(l.rule(&bill(2)).causes, [Cause::Unknown(waiting)]);
    assert!(matches!(fate(&l, later, worker), Some(Fate::Leased(_))));
    l.claim(later, worker).unwrap();
    assert_eq!(since(&l), l.now);
    l.assert_verifies();
}

#[test]
fn a_second_alarm_of_one_restore_does_not_let_a_lost_order_expire() {
    let mut l = Ledger::new();
    let (worker, order) = (l.worker(), l.allow(&bill(1)));
    let first = l.alarm("restored");
    l.tick(START + HOUR);
    let second = l.alarm("restored");
    assert_eq!(fate(&l, order, worker), Some(Fate::Lost));
    l.exit(first);
    l.exit(second);
    // One that expires between two restores was not waiting at either.
    let expired = l.allow(&bill(2));
    l.tick(START + 2 * HOUR);
    l.alarm("restored");
    assert_eq!(fate(&l, expired, worker), None);
}
