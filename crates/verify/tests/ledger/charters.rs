//! Which charters can be ratified: a sound one, in its turn, that gets round no refusal.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

fn targets(targets: Value) -> Value {
    json!({ "targets": targets })
}

fn web(hosts: &[&str], path: &str) -> Value {
    let site = |host| json!({ "scheme": "https", "host": host, "port": 443, "path": path });
    let sites = json!({ "sites": Vec::from_iter(hosts.iter().map(site)) });
    target(json!({ "http": merged(json!(HttpTarget::default()), sites) }), &["GET"])
}

/// Whether each change of targets in turn can be ratified, once `ann` has made this refusal.
fn ratifiable(start: &Value, refusal: &Value, changes: &[Value]) -> bool {
    let mut l = Ledger::with(targets(start.clone()));
    l.refuse("ann", refusal.clone()).unwrap();
    let done =
        changes.iter().try_for_each(|change| l.ratify("ann", targets(change.clone())).map(drop));
    done.inspect_err(|cause| assert!(cause.starts_with("gets-round"), "{cause}")).is_ok()
}

#[test]
fn a_ratification_replaces_the_one_that_it_names() {
    let mut l = Ledger::new();
    let charter = l.governance.authority.charter.clone();
    let stale = json!({ "act": "ratify", "replaces": l.link(1), "charter": charter });
    l.allow(&pay(json!({})));
    l.ratify("ann", targets(json!({ "tool": null }))).unwrap();
    l.act("ann", stale).fails("superseded");
    l.expect(&pay(json!({})), "unregistered");
    l.assert_verifies();
}

#[test]
fn each_setting_is_taken_up_to_its_limit() {
    let mut l = Ledger::new();
    let setting = |name: &str, value: u64| json!({ "settings": { name: value } });
    let adapter = |name: &str, ms: u64| {
        targets(json!({ "billing": { "endpoint": { "adapter": { name: ms } } } }))
    };
    let max = |max| json!({ "budgets": [budget(json!({ "max": max }))] });
    let agent = |name| json!({ "scope": { "agents": [name] } });
    let exclusion =
        |what, basis| json!({ "scope": { "exclude": [{ "what": what, "basis": basis }] } });
    let provider =
        |of| terms("tool/pay", merged(stateful(), json!({ "state": { "operation": of } })));
    let mcp = |prefix| {
        targets(
            json!({ "twin": merged(server("twin", &["pay"]), json!({ "endpoint": { "mcp": { "prefix": prefix } } })) }),
        )
    };
    let command = |prefix: &str| {
        targets(
            json!({ "make": target(json!({ "command": CommandTarget { prefix: prefix.into(), ..CommandTarget::default() } }), &["read"]) }),
        )
    };
    for (bad, code, good) in [
        (setting("ratifiers", 0), "range", setting("ratifiers", 1)),
        (setting("hold_ms", 0), "range", setting("hold_ms", 1)),
        (setting("hold_ms", 30 * DAY + 1), "range", setting("hold_ms", 30 * DAY)),
        (setting("clock_step_ms", 999), "range", setting("clock_step_ms", 1_000)),
        (adapter("lease_ms", 0), "range", adapter("lease_ms", 1)),
        (adapter("expires_ms", 30 * DAY + 1), "range", adapter("expires_ms", 30 * DAY)),
        (max("1000000000000000000000000000.1"), "range", max("1e27")),
        (
            terms("tool/pay", json!({ "quorum": 0 })),
            "range",
            terms("tool/pay", json!({ "quorum": 1 })),
        ),
        (
            terms("billing/pay", merged(stateful(), json!({ "state": { "operation": "pay" } }))),
            "range",
            provider("unpinned"),
        ),
        (terms("tool/look", stateful()), "range", provider("look")),
        (json!({ "data": { "facts": 1 } }), "facts-reserved", json!({ "data": { "fact": 1 } })),
        (
            targets(json!({ "a b": server("a", &[]) })),
            "name",
            targets(json!({ "a": server("a", &[]) })),
        ),
        (
            targets(json!({ "b": server("a", &[]) })),
            "same-endpoint",
            targets(json!({ "b": server("b", &[]) })),
        ),
        (agent("a b"), "range", agent("bot")),
        (exclusion(" ", "why"), "range", exclusion("what", "why")),
        (exclusion("what", " "), "range", exclusion("what", "why")),
        (mcp("tool."), "tool-clash", mcp("tool-")),
        (command("notes_"), "tool-clash", command("")),
    ] {
        l.ratify("ann", bad).fails(code);
        l.ratify("ann", good).unwrap();
    }
}

#[test]
fn servers_may_share_the_protocols_own_methods_but_not_a_tool() {
    for (operation, may) in [("prompts/get", true), ("send", false)] {
        let unprefixed = |name| {
            merged(server(name, &[operation]), json!({ "endpoint": { "mcp": { "prefix": "" } } }))
        };
        let twins = targets(json!({ "a": unprefixed("a"), "b": unprefixed("b") }));
        assert_eq!(Ledger::new().ratify("ann", twins).is_ok(), may);
    }
}

#[test]
fn a_refused_operation_keeps_its_bearer_and_gets_no_second_name() {
    let (start, pays) = (json!({}), json!({ "scope": { "operation": "pay" } }));
    let of_tool = |operations| json!({ "tool": { "operations": operations } });
    let borne_by_bo = || json!({ "bearer": { "named": "bo" } });
    let adapter = |operations| {
        target(
            json!({ "adapter": AdapterTarget { prefix: "a_".into(), ..AdapterTarget::default() } }),
            operations,
        )
    };
    let renamed = || of_tool(json!({ "pay": null, "send": operation("send") }));
    let gone = || json!({ "tool": null });
    for (changes, may) in [
        (vec![json!({})], true),
        (vec![of_tool(json!({ "pay": borne_by_bo() }))], false),
        (vec![of_tool(json!({ "look": borne_by_bo() }))], true),
        (vec![of_tool(json!({ "send": operation("send") }))], true),
        (vec![json!({ "tool": server("moved", &[]) })], true),
        (vec![renamed()], false),
        (vec![of_tool(json!({ "pay": null })), of_tool(json!({ "pay": operation("pay") }))], true),
        (vec![of_tool(json!({ "pay": null })), renamed()], false),
        (vec![json!({ "new": server("new", &["send"]) })], true),
        (vec![json!({ "new": server("new", &["pay"]) })], false),
        (vec![json!({ "new": adapter(&["pay"]) })], false),
        (vec![json!({ "tool": null, "new": server("new", &["send"]) })], false),
        (vec![json!({ "tool": null, "new": adapter(&["send"]) })], true),
        (vec![gone(), json!({ "new": server("new", &["send"]) })], true),
        (vec![gone(), json!({ "new": server("tool", &["send"]) })], false),
    ] {
        assert_eq!(ratifiable(&start, &pays, &changes), may, "{changes:?}");
    }
    // A refusal of the whole target goes on covering what is renamed within it.
    assert!(ratifiable(&start, &json!({}), &[renamed()]));
    assert!(!ratifiable(
        &start,
        &json!({}),
        &[merged(renamed(), of_tool(json!({ "send": borne_by_bo() })))]
    ));
    // One that covers nothing holds nothing back.
    assert!(ratifiable(&of_tool(json!({ "pay": borne_by_bo() })), &pays, &[renamed()]));
    let until = |time| merged(pays.clone(), json!({ "expires_at": time }));
    assert_eq!(
        [START, START + 1].map(|time| ratifiable(&start, &until(time), &[renamed()])),
        [true, false]
    );
}

#[test]
fn a_refused_host_cannot_be_handed_to_another_target() {
    let start =
        json!({ "api": web(&["a.x.test", "*.y.test"], ""), "rest": web(&["*.x.test"], "") });
    let refusal = json!({ "scope": { "target": "api" } });
    for (change, may) in [
        (json!({ "new": web(&["z.test"], "") }), true),
        (json!({ "new": web(&["*"], "") }), true),
        (json!({ "new": web(&["a.x.test"], "/v2") }), false),
        (json!({ "new": web(&["b.y.test"], "") }), false),
        (json!({ "api": web(&["a.x.test", "*.y.test", "b.y.test"], "") }), true),
        (json!({ "api": web(&["a.x.test"], "") }), false),
        (json!({ "api": null }), false),
        (json!({ "api": null, "rest": web(&["z.test"], "") }), true),
    ] {
        assert_eq!(ratifiable(&start, &refusal, std::slice::from_ref(&change)), may, "{change}");
    }
}

#[test]
fn a_rulebook_reports_what_would_make_a_call_fail() {
    let broken = json!({ "type": 1 });
    for (change, fault) in [
        (json!({}), None),
        (json!({ "semantics": 0 }), Some("semantics 0")),
        (json!({ "policy": { "policy/p.rego": "package" } }), Some("policy/p.rego:1")),
        (terms("tool/pay", json!({ "tool": { "inputSchema": broken } })), Some("schema of `tool`")),
    ] {
        let checked = Ledger::with(change).governance.authority.rulebook().check();
        let found = checked.err().map(|error| error.to_string());
        assert!(
            found.as_ref().map(|found| found.contains(fault.unwrap())) == fault.map(|_| true),
            "{found:?}"
        );
    }
}
