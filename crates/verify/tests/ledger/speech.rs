//! Speech is held to its claim map, and reports only what its run has done.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

const QUESTION: &str = "How long does a refund take?";
const ANSWER: &str = "A refund takes five days.";
const DEED: &str = "I have paid you.";

fn desk(changes: Value) -> Ledger {
    let map = json!({
        "fallback": "I cannot say.",
        "tier": [{ "name": "fact" }],
        "route": [{ "id": "refunds", "questions": [QUESTION], "disposition": "answer", "tier": "fact", "answer": ANSWER }],
        "deed": [{ "sentence": DEED, "target": "tool", "operation": "pay" }],
    });
    let speech = merged(json!({ "map": map, "sources": {}, "passages": 1 }), changes);
    let desk = target(json!({ "speech": speech }), &["say", "judge"]);
    Ledger::with(json!({ "targets": { "desk": desk } }))
}

fn say(text: &str, changes: Value) -> Call {
    let trace = json!({
        "question": QUESTION, "text": text, "judge": {}, "mode": "approved", "route": "refunds",
        "tier": "fact", "disposition": "answer",
    });
    call("desk/say", merged(trace, changes))
}

#[test]
fn only_what_the_map_approves_for_that_question_is_said() {
    let mut l = desk(json!({}));
    assert_eq!(l.rule(&say(ANSWER, json!({}))).deadline, Some(START + 20_000));
    l.expect(&say("A refund takes one day.", json!({})), "policy");
    l.expect(&say(ANSWER, json!({ "mode": "checked" })), "invalid_args");
    l.allow(&call("desk/judge", json!({})));
    l.assert_verifies();
}

#[test]
fn a_models_own_words_need_its_judge_if_it_has_one() {
    for (judge, unaccepted) in [(None, "allow"), (Some("j"), "policy")] {
        let model =
            json!({ "http": HttpTarget::default(), "api": "openai", "name": "m", "judge": judge });
        let mut l = desk(json!({ "map": { "mode": "checked" }, "model": model }));
        let judged =
            |text, answer| say(text, json!({ "mode": "checked", "judge": { "answer": answer } }));
        l.allow(&judged(ANSWER, "reject"));
        l.allow(&judged("The refund takes five days.", "accept"));
        l.expect(&judged("The refund takes five days.", "reject"), unaccepted);
        l.assert_verifies();
    }
}

#[test]
fn a_deed_is_reported_only_once_its_own_run_has_done_it() {
    let (mut l, deed) = (desk(json!({})), say(DEED, json!({})));
    let run = l.run(json!({})).unwrap();
    let child = l.sub_agent(run).unwrap();
    for (call, result) in [
        (pay(json!({})), "done"),
        (pay(json!({})).within(run), "failed"),
        (call("billing/pay", json!({})).within(run), "done"),
    ] {
        let allow = l.allow(&call);
        l.outcome(allow, result);
    }
    let paid = l.allow(&pay(json!({})).within(child));
    l.outcome(paid, "unknown");
    l.tick(START + MINUTE);
    let undone = l.expect(&deed.within(run), "state_conflict");
    l.outcome(paid, "done");
    l.tick(START + 2 * MINUTE);
    let done = l.allow(&deed.within(run));
    l.assert_verifies();
    for alone in [undone, done] {
        l.export_of(alone, &[run]).verify().assert_supported();
    }
}

#[test]
fn an_outcome_makes_a_deed_only_within_a_hundred_and_twenty_days_of_an_allow() {
    for (deny, wait, said) in [
        (false, 120 * DAY - 1, "allow"),
        (false, 120 * DAY, "state_conflict"),
        (true, 0, "state_conflict"),
    ] {
        let mut l = desk(json!({}));
        let (_, paid) = (l.says(&pay(json!({ "deny": deny }))), l.last());
        l.tick(START + wait);
        l.outcome(paid, "done");
        l.expect(&say(DEED, json!({})), said);
    }
}

#[test]
fn a_deed_names_an_operation_that_is_registered_or_not_yet_pinned() {
    for (target, operation, is_pinned, is_sound) in [
        ("billing", "pay", false, true),
        ("billing", "other", false, false),
        ("tool", "other", false, true),
        ("tool", "other", true, false),
    ] {
        let deed = json!({ "sentence": DEED, "target": target, "operation": operation });
        let mut l = desk(json!({ "map": { "deed": [deed] } }));
        l.ratify("ann", terms("tool/pay", json!({ "tool": is_pinned.then(|| json!({})) })))
            .unwrap();
        assert_eq!(l.governance.authority.rulebook().check().is_ok(), is_sound, "{deed}");
    }
}
