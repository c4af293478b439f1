//! Each table that an agent can grow, filled to its limit. These take seconds, so they are apart
//! from `ledger`, which `cargo mutants` runs first.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[expect(dead_code, unused_imports, reason = "it serves `ledger` too")]
#[path = "ledger/rig/mod.rs"]
mod rig;

use std::ops::Range;

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

fn tag(n: u64) -> Tag {
    Hex(u128::from(n).to_be_bytes())
}

/// Folds in an event without writing it.
fn fold(l: &mut Ledger, event: Event) -> Taken {
    let record = l.record(event);
    l.governance.apply(&record, Digest::ZERO).map(|()| record.id).map_err(|why| why.to_string())
}

/// Decides a call, and folds in a changed copy of that decision for each of `more`.
fn repeat(l: &mut Ledger, call: &Call, more: Range<u64>, change: impl Fn(&mut Decision, Id, Tag)) {
    let first = l.decide(call);
    for n in more {
        let mut copy = first.clone();
        change(&mut copy, l.last() + 1, tag(n));
        fold(l, Event::Decision(copy.into())).unwrap();
    }
}

#[test]
fn pending_items() {
    let mut l = Ledger::new();
    let (run, asking) = (l.run(json!({})).unwrap(), |n| pay(json!({ "ask": ["why"], "n": n })));
    let child = l.sub_agent(run).unwrap();
    let open = |copy: &mut Decision, id, tag| {
        (copy.ruling.hold, copy.tags.as_mut().unwrap().request) = (Some(id), tag)
    };
    repeat(&mut l, &asking(0).within(child), 1..999, open);
    l.hold(&asking(1).within(run));
    let full = l.rule(&asking(2).within(child));
    assert_eq!((full.verdict, full.hold, full.expires_at), (Verdict::Hold, None, None));
    l.hold(&asking(1).within(run));
    repeat(&mut l, &asking(3), 1_001..99_999, |copy, id, tag| {
        copy.run = 0;
        open(copy, id, tag)
    });
    l.hold(&asking(4));
    assert_eq!(l.rule(&asking(5)).hold, None);
}

#[test]
fn sub_agents_of_one_run() {
    let mut l = Ledger::new();
    let run = l.run(json!({})).unwrap();
    let child: Event =
        read(json!({ "run": { "under": run, "sub_agent": true, "expires_at": START + HOUR } }));
    for _ in 1..10_000 {
        fold(&mut l, child.clone()).unwrap();
    }
    l.tick(START + MINUTE);
    fold(&mut l, child.clone()).unwrap();
    fold(&mut l, child).fails("sub-agents in this run");
}

#[test]
fn open_runs() {
    let mut l = Ledger::new();
    let run = l.run(json!({})).unwrap();
    let (another, runs) = (l.row(run).event(), &mut l.governance.activity.runs);
    *runs = (1..1_000_000).map(|n| (100 + n, runs[&run].clone())).collect();
    fold(&mut l, another.clone()).unwrap();
    fold(&mut l, another).fails("open runs");
}

#[test]
fn open_invitations() {
    let mut l = Ledger::new();
    let pair = |l: &mut Ledger, code, expires_at: Millis| {
        fold(
            l,
            Event::Act(
                l.sign("ann", json!({ "act": "pair", "key": key(code), "expires_at": expires_at })),
            ),
        )
    };
    let first = pair(&mut l, "1", START + 1).unwrap();
    let invitations = &mut l.governance.authority.invitations;
    *invitations = (1..10_000).map(|n| (100 + n, invitations[&first].clone())).collect();
    pair(&mut l, "2", START + 1).unwrap();
    pair(&mut l, "3", START + 1).fails("open invitations");
    l.now += 1;
    pair(&mut l, "3", START + 1).unwrap();
}

#[test]
fn orders_with_no_outcome() {
    let mut l = Ledger::with_terms("billing/look", json!({ "idempotent": true }));
    let (worker, order) = (l.worker(), l.allow(&call("billing/look", json!({}))));
    let claim = l.due(order, worker).unwrap();
    let of = |id| Event::Claim(Claim { order: Link { id, ..claim.order }, ..claim.clone() }.into());
    for id in order..order + 100_000 {
        fold(&mut l, of(id)).unwrap();
    }
    fold(&mut l, of(order + 100_000)).fails("orders with no outcome");
    l.now += MINUTE;
    fold(&mut l, of(order)).unwrap();
}

#[test]
fn labelled_notes() {
    let mut l = Ledger::new();
    let note = |operation, name| call(&format!("notes/{operation}"), json!({ "name": name }));
    let clean = l.run(json!({})).unwrap();
    l.event(json!({ "labelled": { "run": BOT, "labels": ["web"] } })).unwrap();
    // The first write labels its notebook too.
    repeat(&mut l, &note("write", "first"), 0..1, |copy, _, _| {
        copy.tags.as_mut().unwrap().notes = (2..99_999).map(tag).collect()
    });
    for (name, is_on_all) in [("last", false), ("first", false), ("over", true)] {
        l.allow(&note("write", name));
        assert_eq!(
            l.rule(&note("read", "other").within(clean)).attaches.len(),
            usize::from(is_on_all)
        );
    }
}

#[test]
fn values_of_by() {
    let mut l = Ledger::with(json!({ "budgets": [budget(json!({ "by": "who", "max": "9" }))] }));
    let to = |who| pay(json!({ "who": who }));
    let mut charges = l.rule(&to("first")).charges;
    for n in 2..1_000_000 {
        charges[0].by = Some(tag(n));
        l.governance.carry_in(BOT, Labels::new(), &charges);
    }
    assert_eq!(
        ["last", "over", "first"].map(|who| l.says(&to(who))),
        ["allow", "over_budget", "allow"]
    );
}
