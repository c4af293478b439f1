//! The fold forgets each thing once no decision can depend on it, and not a moment sooner.

use std::collections::BTreeSet;

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn each_thing_is_kept_to_the_end_of_its_use() {
    let model = target(json!({ "model": HttpTarget::default() }), &["read"]);
    let tokens = json!({ "operation": "read", "measure": { "sum": "tokens" } });
    let mut l = Ledger::with(json!({
        "settings": { "hold_ms": 2 * HOUR },
        "budgets": [budget(tokens.clone()), budget(merged(tokens, json!({ "per": "run" })))],
        "targets": { "llm": model, "billing": { "operations": { "pay": { "idempotent": true } } } },
    }));
    let (worker, brief) = (l.worker(), json!({ "expires_at": START + MINUTE }));
    let plain = l.run(merged(brief.clone(), json!({ "token": Digest::ZERO }))).unwrap();
    let [ordering, waiting] = [(); 2].map(|()| l.run(brief.clone()).unwrap());
    let [of_ordering, of_waiting] = [ordering, waiting].map(|under| {
        l.run(merged(brief.clone(), json!({ "under": under, "sub_agent": true }))).unwrap()
    });
    let reserved = l.allow(&call("llm/read", json!({ "tokens": 1 })).within(plain));
    let asking = call("billing/pay", json!({ "ask": ["why"] })).within(of_ordering);
    let held = l.hold(&asking);
    let grant = l.grant("ann", held, json!({ "until": START + 3 * HOUR })).unwrap();
    let order = l.expect(&asking, "approved");
    l.claim(order, worker).unwrap();
    let held = l.hold(&pay(json!({ "ask": ["why"] })).within(of_waiting));

    let ends = [
        (
            MINUTE,
            vec![
                format!("runs/{plain}"),
                "tokens".into(),
                "meters/runs".into(),
                format!("trails/runs/{plain}"),
            ],
        ),
        (
            HOUR,
            vec![
                format!("reserved/{reserved}"),
                format!("runs/{ordering}"),
                "orders/queues/billing/lapsing".into(),
            ],
        ),
        (
            2 * HOUR,
            vec![
                format!("holds/items/{held}"),
                "holds/by_run".into(),
                "holds/released".into(),
                "runs".into(),
                "sub_agents".into(),
            ],
        ),
        (3 * HOUR, vec![format!("holds/grants/{grant}")]),
        (DAY, vec!["meters/periods".into()]),
        (
            90 * DAY + HOUR,
            vec!["open".into(), "open_by_action".into(), "orders/queues/billing/leases".into()],
        ),
    ];
    for (life, places) in ends {
        for (time, is_kept) in [(START + life - 1, true), (START + life, false)] {
            l.tick(time);
            let state = l.state();
            for place in &places {
                let found = state.pointer(&format!("/activity/{place}"));
                let has_any = found.is_some_and(|found| *found != json!({}) && *found != json!([]));
                assert_eq!(has_any, is_kept, "{place} after {} ms", time - START);
            }
        }
    }
    l.assert_verifies();
}

#[test]
fn it_looks_for_things_to_forget_once_in_a_minute() {
    let mut l = Ledger::new();
    l.run(json!({ "expires_at": START + 1 })).unwrap();
    for (time, kept) in [(MINUTE - 1, 1), (MINUTE, 0)] {
        l.tick(START + time);
        assert_eq!(l.governance.activity.runs.len(), kept);
    }
}

#[test]
fn the_tags_in_use_are_those_of_items_grants_budgets_notes_and_open_outcomes() {
    let by = json!({ "budgets": [budget(json!({ "by": "who" }))] });
    let mut l = Ledger::with(merged(by, terms("tool/pay", stateful())));
    l.event(json!({ "labelled": { "run": BOT, "labels": ["web"] } })).unwrap();
    let held = l.decide(&pay(json!({ "ask": ["why"] })).on(json!({}))).tags.unwrap();
    let allowed = l.decide(&pay(json!({ "who": "bo" })).on(json!({ "n": 1 }))).tags.unwrap();
    let written = l.decide(&call("notes/write", json!({}))).tags.unwrap();
    l.outcome(l.last(), "done");
    let (of_item, of_allow) = (
        [held.request, held.asks[0], held.state.unwrap()],
        [allowed.by[0], allowed.action.unwrap()],
    );
    let used = BTreeSet::from_iter(of_item.iter().chain(&of_allow).chain(&written.notes));
    assert_eq!(BTreeSet::from_iter(l.governance.activity.live_tags()), used);
}

#[test]
fn verdicts_are_counted_by_the_hour_for_thirty_days() {
    let sandbox = target(json!({ "sandbox": {} }), &["launch"]);
    let mut l = Ledger::with(json!({ "targets": { "sandbox": sandbox } }));
    l.now += HOUR - 1;
    let launch = l.allow(&call("sandbox/launch", json!({})));
    l.allow(&pay(json!({})));
    l.expect(&call("sandbox/launch", json!({ "deny": true })), "policy");
    l.now += 1;
    l.hold(&pay(json!({ "ask": ["why"] })));
    let mut hours_at = |time| {
        l.tick(time);
        Value::from_iter(l.governance.activity.tally.hours.iter().map(|hour| json!(hour)))
    };
    assert_eq!(hours_at(START + 30 * DAY), json!([[START, [2, 0, 1]], [START + HOUR, [0, 1, 0]]]));
    assert_eq!(hours_at(START + 30 * DAY + MINUTE), json!([[START + HOUR, [0, 1, 0]]]));
    assert_eq!(l.governance.activity.tally.launch, Some(launch));
}
