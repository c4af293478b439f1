//! The chain from a ratifier to whoever acts.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

/// Terms with a token of their own, so that they are a run too.
fn token(l: &Ledger, terms: Value) -> Value {
    merged(json!({ "token": l.link(l.last()).hash }), terms)
}

fn person(name: &str) -> Value {
    json!({ "holder": "person", "name": name })
}

#[test]
fn a_token_reaches_its_own_scope_as_its_own_agent_until_it_expires() {
    let mut l = Ledger::new();
    let scope =
        json!({ "targets": ["tool"], "operations": ["pay"], "attributes": { "region": "eu" } });
    let terms = token(&l, json!({ "scope": scope, "expires_at": START + 10 }));
    let run = l.delegate("ann", terms).unwrap();
    let own = Actor { attributes: read(json!({ "region": "eu" })), ..actor(run) };
    l.now += 9;
    l.allow(&pay(json!({})).by(&own));
    for surface in ["tool/look", "billing/pay"] {
        l.expect(&call(surface, json!({})).by(&own), "no_authority");
    }
    for other in [
        Actor { agent: "rob".into(), ..own.clone() },
        Actor { attributes: read(json!({ "region": "eu", "tier": "gold" })), ..own.clone() },
        Actor { salt: Some(Hex::ZERO), ..own.clone() },
    ] {
        l.expect(&pay(json!({})).by(&other), "no_authority");
    }
    assert!(l.governance.is_in_force(run, l.now) && !l.governance.is_in_force(run, l.now + 1));
    l.now += 1;
    l.expect(&pay(json!({})).by(&own), "no_authority");
    l.assert_verifies();
}

#[test]
fn only_an_agents_token_is_a_run() {
    let mut l = Ledger::new();
    for terms in [json!({}), token(&l, json!({ "holder": "application" }))] {
        let id = l.delegate("ann", terms).unwrap();
        l.expect(&pay(json!({})).within(id), "no_authority");
    }
}

#[test]
fn a_delegation_has_a_name_a_fitting_holder_and_a_token_of_its_own() {
    let mut l = Ledger::new();
    l.enrol("bo", "approver").unwrap();
    l.delegate("bo", json!({})).fails("role");
    l.delegate("ann", json!({ "name": "a b" })).fails("name");
    l.delegate("ann", json!({ "token": Digest::of(b"bot") })).fails("taken");
    l.delegate("ann", person("cy")).fails("not-found");
    l.delegate("ann", token(&l, person("bo"))).fails("not by token");
    let worker = |target| json!({ "holder": "adapter", "name": "billing", "scope": { "targets": [target] } });
    l.delegate("ann", worker("tool")).fails("wider");
    l.delegate("ann", worker("billing")).unwrap();
}

#[test]
fn a_person_passes_on_no_more_than_they_hold() {
    let mut l = Ledger::new();
    l.enrol("bo", "approver").unwrap();
    let scope =
        json!({ "targets": ["tool", "notes"], "operations": ["pay"], "attributes": { "a": "1" } });
    let held = json!({ "scope": scope, "expires_at": START + 10 });
    let parent = l.delegate("ann", merged(held.clone(), person("bo"))).unwrap();
    let to_agent = l.delegate("ann", merged(held.clone(), json!({ "name": "bo" }))).unwrap();
    let under = |change| merged(merged(held.clone(), json!({ "parent": parent })), change);
    for wider in [
        json!({ "scope": { "targets": ["tool", "billing"] } }),
        json!({ "scope": { "targets": [] } }),
        json!({ "scope": { "operations": ["look"] } }),
        json!({ "scope": { "attributes": { "a": "2" } } }),
        json!({ "expires_at": START + 11 }),
        json!({ "expires_at": null }),
    ] {
        l.delegate("bo", under(wider)).fails("wider");
    }
    l.delegate("ann", under(json!({}))).fails("not-yours");
    l.delegate("bo", under(json!({ "parent": to_agent }))).fails("not-yours");
    l.delegate("bo", under(json!({}))).unwrap();
    l.delegate(
        "bo",
        under(json!({ "scope": { "targets": ["tool"], "attributes": { "b": "2" } } })),
    )
    .unwrap();
    l.now += 10;
    l.delegate("bo", under(json!({}))).fails("no-authority");
    l.assert_verifies();
}

#[test]
fn a_chain_has_at_most_sixteen_links() {
    let (mut l, mut parent) = (Ledger::new(), None);
    for _ in 0..16 {
        parent =
            Some(l.delegate("ann", merged(person("ann"), json!({ "parent": parent }))).unwrap());
    }
    l.delegate("ann", json!({ "parent": parent })).fails("quota");
}

/// `ann` delegates to `bo`, who delegates to `cy`, who makes a token. Gives those three links.
fn chain(l: &mut Ledger) -> [Id; 3] {
    let first = l.delegate("ann", person("bo")).unwrap();
    let second = l.delegate("bo", merged(person("cy"), json!({ "parent": first }))).unwrap();
    let last = l.delegate("cy", token(l, json!({ "parent": second }))).unwrap();
    l.allow(&pay(json!({})).within(last));
    [first, second, last]
}

#[test]
fn whoever_gave_a_link_or_stands_above_it_can_end_all_beneath_it() {
    let mut l = Ledger::new();
    for (name, roles) in [("bo", "auditor"), ("cy", "auditor"), ("di", "ratifier")] {
        l.enrol(name, roles).unwrap();
    }
    for (by, link) in [("cy", 2), ("bo", 2), ("bo", 1), ("di", 0)] {
        let links = chain(&mut l);
        l.revoke("cy", links[1]).fails("not-yours");
        l.revoke(by, links[link]).unwrap();
        l.revoke(by, links[link]).fails("not-found");
        l.expect(&pay(json!({})).within(links[2]), "no_authority");
    }
    l.allow(&pay(json!({})));
    l.assert_verifies();
}

#[test]
fn losing_a_role_ends_for_good_what_stood_on_it() {
    let mut l = Ledger::new();
    l.enrol("bo", "ratifier").unwrap();
    l.enrol("cy", "auditor").unwrap();
    let [held, given, _] = chain(&mut l);
    let as_ratifier = l.delegate("bo", json!({})).unwrap();
    let namesake = l.delegate("ann", json!({ "name": "bo" })).unwrap();
    let to_another = l.delegate("ann", person("cy")).unwrap();
    let mut standing_with = |roles| {
        l.enrol("bo", roles).unwrap();
        let links = [as_ratifier, held, given, namesake, to_another];
        links.map(|id| !l.governance.authority.delegations[&id].revoked)
    };
    assert_eq!(standing_with("ratifier auditor"), [true; 5]);
    assert_eq!(standing_with("auditor"), [false, true, true, true, true]);
    assert_eq!(standing_with(""), [false, false, false, true, true]);
    assert_eq!(standing_with("ratifier"), [false, false, false, true, true]);
    l.assert_verifies();
}
