//! The table of `docs/decisions.md`: its order, and what each row reads and records.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn each_row_gives_way_to_the_next_once_its_fault_is_mended() {
    let schema = json!({ "inputSchema": { "properties": { "note": { "type": "string" } } } });
    let own = merged(json!({ "tool": schema, "bearer": named_by("who") }), stateful());
    let sum = budget(json!({ "measure": { "sum": "amount" }, "max": "10" }));
    let mut l = Ledger::with(merged(terms("tool/pay", own), json!({ "budgets": [sum] })));
    let (refusal, stasis) = (l.refuse("ann", json!({})).unwrap(), l.stop(Some("tool")));
    let mut args = json!({
        "note": 1, "amount": -1, "size": "big", "deny": true, "conflict": true, "closed": true,
    });
    let mut mend = |change| {
        args = merged(args.clone(), change);
        pay(args.clone())
    };
    let drifted = mend(json!({})).seen(json!({ "drift": "changed" }));

    l.expect(&pay(json!([])).within(99), "malformed");
    let stopped = l.rule(&drifted.within(99));
    assert_eq!((stopped.reason, stopped.blocked_by), (Reason::Stasis, Some(stasis)));
    l.exit(stasis);
    l.expect(&drifted.within(99), "no_authority");
    l.expect(&drifted, "unregistered");
    l.expect(&call("tool/other", json!({})), "unregistered");
    l.expect(&mend(json!({ "amount": 11 })), "invalid_args");
    l.expect(&mend(json!({ "note": "", "amount": -1 })), "invalid_args");
    l.expect(&mend(json!({ "amount": 11 })), "bearer_unknown");
    l.expect(&mend(json!({ "who": "ann" })), "refused");
    assert_eq!(l.rule(&mend(json!({}))).blocked_by, Some(refusal));
    l.withdraw("ann", refusal).unwrap();
    l.expect(&mend(json!({})), "state_unavailable");
    for (change, said) in [
        (json!({}), "policy_error"),
        (json!({ "size": 1 }), "policy"),
        (json!({ "deny": false }), "state_conflict"),
        (json!({ "conflict": false }), "no_rule"),
        (json!({ "ask": ["why"] }), "over_budget"),
        (json!({ "amount": 10 }), "needs_approval"),
        (json!({ "ask": [], "closed": false }), "allow"),
    ] {
        l.expect(&mend(change).on(json!({})), said);
    }
    l.assert_verifies();
}

#[test]
fn an_allow_has_the_deadline_of_its_kind_of_target() {
    let http = HttpTarget { timeout_ms: 3_000, ..HttpTarget::default() };
    let command = CommandTarget { timeout_ms: 4_000, ..CommandTarget::default() };
    let git = json!({ "url": "u", "place": "p", "timeout_ms": 5_000 });
    let mut l = Ledger::with(json!({ "targets": {
        "web": target(json!({ "http": http }), &["write"]),
        "make": target(json!({ "command": command }), &["write"]),
        "repo": target(json!({ "git": git }), &["write"]),
        "changes": target(json!({ "files": {} }), &["write"]),
    } }));
    for (surface, kind, timeout) in [
        ("tool/pay", Kind::Mcp, MINUTE),
        ("notes/write", Kind::Memory, 10_000),
        ("web/write", Kind::Http, 3_000),
        ("make/write", Kind::Command, 14_000),
        ("repo/write", Kind::Git, 5_000),
        ("changes/write", Kind::Files, HOUR),
    ] {
        let Decision { kind: found, ruling, .. } = l.decide(&call(surface, json!({})));
        assert_eq!((found, ruling.deadline), (Some(kind), Some(START + timeout + 10_000)));
        assert_eq!((ruling.order, ruling.expires_at), (None, None));
    }
    l.assert_verifies();
}

#[test]
fn every_bearer_must_be_named() {
    let mut l = Ledger::with_terms("tool/pay", json!({ "bearer": named_by("to.name") }));
    for (args, said) in [
        (json!({ "to": { "name": "bo" } }), "allow"),
        (json!({ "to.name": ["bo", 7] }), "allow"),
        (json!({ "to.name": "bo", "to": { "name": "cy" } }), "bearer_unknown"),
        (json!({ "to.name": ["bo", " "] }), "bearer_unknown"),
        (json!({ "to.name": ["bo", null] }), "bearer_unknown"),
        (json!({ "to.name": [] }), "bearer_unknown"),
    ] {
        l.expect(&pay(args), said);
    }
    l.assert_verifies();
}

#[test]
fn a_case_lowers_harm_only_where_it_surely_matches_and_a_floor_raises_it_in_any_spelling() {
    let at = |pattern, harm| json!([{ "path": pattern }, harm]);
    let cases = [at("/tmp/*", "none"), at("/tmp2", "restorable"), at("/tmp*", "mitigable")];
    let floors = [at("/tmp/keep", "irreversible")];
    let mut l = Ledger::with_terms("tool/pay", json!({ "cases": cases, "floors": floors }));
    for (path, harm) in [
        (json!("/tmp/a"), Harm::None),
        (json!("/TMP/a"), Harm::Mitigable),
        (json!("/TMP2"), Harm::Restorable),
        (json!("/tmp/../a"), Harm::Restorable),
        (json!("/tmp/keep"), Harm::Irreversible),
        (json!("/tmp%2FKeep;v=1"), Harm::Irreversible),
        (json!(null), Harm::Restorable),
    ] {
        assert_eq!(l.decide(&pay(json!({ "path": path }))).harm, Some(harm), "{path}");
    }
    l.assert_verifies();
}

#[test]
fn policy_sees_the_action_the_run_and_what_the_gate_observed() {
    let policy = r#"package lychgate
allow contains "as given" if input.action.args.sees == [
    input.action.kind, input.action.harm, input.action.for_state, input.actor.id, input.run.labels,
    input.run.attributes, input.state, input.origins, input.time, data.limit,
]"#;
    let charter = json!({ "policy": { "policy/p.rego": policy }, "data": { "limit": 5 } });
    let mut l = Ledger::with(merged(charter, terms("tool/pay", stateful())));
    let actor = sealed(&mut l, json!({ "customer": "c" }));
    l.event(json!({ "labelled": { "run": actor.run, "labels": ["web"] } })).unwrap();
    let sees = json!([
        "mcp", "restorable", true, "bot", ["web"], { "customer": "c" }, { "paid": 1 },
        { "to": "untrusted", "cc": "task" }, START / 1_000, 5,
    ]);
    let mut call = pay(json!({ "sees": sees })).by(&actor).seen(json!({ "is_blind": true }));
    let traced = |(argument, origin)| read(json!({ "argument": argument, "origin": origin }));
    call.observed.origins =
        [("to", "untrusted"), ("to", "task"), ("cc", "task")].map(traced).into();
    l.now += 999;
    l.allow(&call.on(json!({ "paid": 1 })));
    l.now += 1;
    l.expect(&call.on(json!({ "paid": 1 })), "no_rule");
    l.assert_verifies();
}

#[test]
fn a_fact_counts_from_its_promotion_to_its_revocation() {
    let policy = "package lychgate\nallow contains \"fact\" if data.facts.open == true";
    let mut l = Ledger::with(json!({ "policy": { "policy/p.rego": policy } }));
    let note = l.link(0);
    let fact = |name| json!({ "act": "promote", "name": name, "content": true, "note": note });
    l.enrol("bo", "approver").unwrap();
    l.act("bo", fact("open")).fails("role");
    l.act("ann", fact("not a name")).fails("name");
    let other = l.act("ann", fact("other")).unwrap();
    l.expect(&pay(json!({})), "no_rule");
    let promoted = l.act("ann", fact("open")).unwrap();
    l.revoke("ann", other).unwrap();
    l.revoke("ann", other).fails("not-found");
    l.allow(&pay(json!({})));
    l.revoke("bo", promoted).fails("not-yours");
    l.revoke("ann", promoted).unwrap();
    l.expect(&pay(json!({})), "no_rule");
    l.assert_verifies();
}

#[test]
fn a_preview_takes_the_run_as_open_and_the_state_as_fresh_and_excuses_nothing_else() {
    let mut l = Ledger::with_terms("tool/pay", stateful());
    let run = l.run(json!({ "expires_at": START + 2_000 })).unwrap();
    let old = json!({ "state": { "decision": 0, "at": START } });
    let late = pay(json!({})).on(json!({})).seen(old).within(run);
    let foreseen = |l: &Ledger, call| l.hear(call, |case| preview(&l.governance, case, l.now)).0;
    l.now += 2_000;
    l.expect(&late, "no_authority");
    assert_eq!(foreseen(&l, &late), (Verdict::Allow, Reason::Policy));
    let malformed = pay(Value::Null);
    assert_eq!(foreseen(&l, &malformed), (Verdict::Deny, Reason::Malformed));
    let run = l.run(json!({})).unwrap();
    l.revoke("ann", run).unwrap();
    assert_eq!(foreseen(&l, &late.within(run)), (Verdict::Deny, Reason::NoAuthority));
}

#[test]
fn a_payload_says_why_there_was_no_answer() {
    let schema = json!({ "tool": { "inputSchema": { "required": ["size"] } } });
    let mut l = Ledger::with_terms("tool/pay", merged(stateful(), schema));
    let mut fault = |call: &Call| {
        let decision = l.decide(call);
        Payload::read(&decision, l.row(l.last()).payload.as_ref().unwrap()).unwrap().fault
    };
    let mut unread = pay(json!({ "size": 1 }));
    assert_eq!(fault(&unread.on(json!({}))), None);
    unread.observed.state = Some(Err("it is down".into()));
    assert_eq!(fault(&unread).unwrap(), "it is down");
    assert!(fault(&pay(json!({}))).unwrap().contains("\"size\" is a required property"));
}

#[test]
fn a_payload_and_an_explanation_name_the_rules_that_fired() {
    let mut l = Ledger::new();
    let decision = l.decide(&pay(json!({ "ask": ["why"] })));
    let Payload { rules, actor, proposal, observed, .. } =
        Payload::read(&decision, l.row(l.last()).payload.as_ref().unwrap()).unwrap();
    assert_eq!(json!(rules), json!({ "allow": ["open"], "ask": ["why"] }));
    let rulebook = l.governance.authority.rulebook();
    let fired = rulebook.explain(&actor, &proposal.unwrap(), &observed, START).fired;
    let mut lines = Vec::from_iter(fired.iter().map(|rule| rule.line));
    lines.sort_unstable();
    assert_eq!(lines, [2, 3]);
}

#[test]
fn a_proposal_has_known_fields_and_a_key_of_at_most_256_bytes() {
    let parse = |changes| {
        let usual =
            json!({ "kind": "mcp", "target": "tool", "operation": "pay", "args": { "n": 1 } });
        Intent::parse(&airlock::to_bytes(&merged(usual, changes))).map(|(intent, _)| intent)
    };
    let intent = parse(json!({})).unwrap();
    assert_eq!(intent, pay(json!({ "n": 1 })).proposal.unwrap());
    assert!(parse(json!({ "arg": {} })).is_err() && parse(json!({ "target": 1 })).is_err());
    let takes = |bytes| intent.clone().with_key(&vec![b'k'; bytes]).is_ok();
    assert_eq!([0, 1, 256, 257].map(takes), [false, true, true, false]);
    let rewritten = intent.addressed("notes".into(), "read".into()).with_args(json!({ "n": 2 }));
    assert_eq!(rewritten, call("notes/read", json!({ "n": 2 })).proposal.unwrap());
    assert_eq!(rewritten.into_args(), json!({ "n": 2 }));
}

#[test]
fn a_surface_says_whether_its_rules_read_the_time() {
    let policy = r#"package lychgate
deny contains "late" if {
    input.action.operation == "pay"
    input.time > 0
}"#;
    let l = Ledger::with(json!({ "policy": { "policy/p.rego": policy } }));
    assert_eq!(["tool/pay", "tool/look"].map(|at| l.surface(at).reads_time()), [true, false]);
}
