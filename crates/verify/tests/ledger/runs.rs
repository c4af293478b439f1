//! Runs and their sub-agents: who opens one, what it reaches and when it ends.

use lychgate_core::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_run_is_opened_by_an_application_or_an_agent_with_no_token_for_thirty_days_at_most() {
    let mut l = Ledger::new();
    let (agent, worker) = (l.delegate("ann", json!({})).unwrap(), l.worker());
    l.run(json!({ "under": BOT })).fails("not-yours");
    l.run(json!({ "under": worker })).fails("not-yours");
    l.run(json!({ "under": agent, "expires_at": START + 30 * DAY + 1 })).fails("30 days");
    l.run(json!({ "under": agent, "expires_at": START + 30 * DAY })).unwrap();
    l.run(json!({ "under": agent, "token": Digest::of(b"bot") })).fails("taken");
    l.run(json!({ "under": agent, "token": Digest::ZERO })).unwrap();
    l.run(json!({ "under": agent, "token": Digest::ZERO })).fails("taken");
    l.revoke("ann", agent).unwrap();
    l.run(json!({ "under": agent })).fails("no-authority");
    l.assert_verifies();
}

#[test]
fn a_runs_attributes_are_those_that_it_was_opened_with() {
    let (mut l, call) = (Ledger::new(), pay(json!({})));
    let own = sealed(&mut l, json!({ "customer": "c" }));
    let child = Actor { run: l.sub_agent(own.run).unwrap(), ..own.clone() };
    let text = format!(r#"["{}",{{"customer":"c"}}]"#, own.salt.unwrap());
    assert_eq!(l.governance.run(own.run).unwrap().attributes, Some(Digest::of(text.as_bytes())));
    for actor in [own, child] {
        l.allow(&call.by(&actor));
        let other = Actor { attributes: read(json!({ "customer": "d" })), ..actor.clone() };
        l.expect(&call.by(&other), "no_authority");
        l.expect(&call.within(actor.run), "no_authority");
    }
    l.assert_verifies();
}

#[test]
fn a_run_takes_the_scope_that_it_leaves_open_and_can_only_narrow_it() {
    let mut l = Ledger::new();
    let scope = json!({ "targets": ["tool", "billing"] });
    let under = l.delegate("ann", json!({ "holder": "application", "scope": scope })).unwrap();
    l.run(json!({ "under": under, "scope": { "targets": ["notes"] } })).fails("wider");
    let run = l.run(json!({ "under": under, "scope": { "operations": ["pay"] } })).unwrap();
    let child = |change| merged(json!({ "under": run, "sub_agent": true }), change);
    l.run(child(json!({ "scope": { "operations": ["look"] } }))).fails("wider");
    l.run(child(json!({ "attributes": Digest::ZERO }))).fails("wider");
    l.run(child(json!({ "expires_at": START + HOUR + 1 }))).fails("wider");
    let narrow = l.run(child(json!({ "scope": { "targets": ["tool"] } }))).unwrap();
    let unmet = l.run(child(json!({ "scope": { "attributes": { "a": "1" } } }))).unwrap();
    let mut reaches = |run| {
        ["tool/pay", "billing/pay", "tool/look"]
            .map(|at| l.says(&call(at, json!({})).within(run)) == "allow")
    };
    assert_eq!(reaches(run), [true, true, false]);
    assert_eq!(reaches(narrow), [true, false, false]);
    assert_eq!(reaches(unmet), [false; 3]);
    l.assert_verifies();
}

#[test]
fn a_run_and_its_sub_agents_end_by_expiry_its_own_end_or_revocation() {
    let (mut l, call) = (Ledger::new(), pay(json!({})));
    l.enrol("bo", "auditor").unwrap();
    l.enrol("cy", "auditor").unwrap();
    let parent = l.delegate("ann", json!({ "holder": "person", "name": "bo" })).unwrap();
    let under = l.delegate("bo", json!({ "holder": "application", "parent": parent })).unwrap();
    for end in ["ended", "revoked", "expired"] {
        let terms = json!({ "under": under, "expires_at": l.now + 10 });
        let run = l.run(terms.clone()).unwrap();
        let child_terms = merged(terms, json!({ "under": run, "sub_agent": true }));
        let child = l.run(child_terms.clone()).unwrap();
        l.now += 9;
        l.allow(&call.within(child));
        l.revoke("cy", run).fails("not-yours");
        match end {
            "ended" => drop(l.event(json!({ "run_ended": { "run": run } })).unwrap()),
            "revoked" => drop(l.revoke("bo", run).unwrap()),
            _ => l.now += 1,
        }
        l.expect(&call.within(run), "no_authority");
        l.expect(&call.within(child), "no_authority");
        assert!(!l.governance.is_in_force(child, l.now));
        l.run(child_terms).fails("no-authority");
    }
    l.event(json!({ "run_ended": { "run": BOT } })).fails("no-authority");
    l.assert_verifies();
}

#[test]
fn sub_agents_go_at_most_sixteen_runs_deep() {
    let mut l = Ledger::new();
    let root = l.run(json!({})).unwrap();
    let last = (1..16).fold(root, |parent, _| l.sub_agent(parent).unwrap());
    l.sub_agent(last).fails("levels of sub-agents");
}
