//! Who holds which key and which roles, and how that may change.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

/// Whether this key signs for anyone.
fn signs(l: &mut Ledger, signer: &str) -> bool {
    !l.revoke(signer, 0).unwrap_err().starts_with("unknown-key")
}

fn rekey(name: &str, to: &str) -> Value {
    json!({ "act": "rekey", "name": name, "key": key(to) })
}

fn recover(name: &str, to: &str) -> Value {
    merged(rekey(name, to), json!({ "act": "recover" }))
}

fn invite(name: &str, code: &str) -> Value {
    let terms = json!({ "act": "invite", "key": key(code), "expires_at": START + DAY });
    merged(enrolment(name, "approver"), terms)
}

fn pair(code: &str) -> Value {
    json!({ "act": "pair", "key": key(code), "expires_at": START + DAY })
}

fn join(passkey: &str) -> Value {
    json!({ "act": "join", "passkey": key(passkey) })
}

#[test]
fn a_name_and_a_key_are_each_enrolled_once() {
    let mut l = Ledger::new();
    let with_key = |name, key: Value| merged(enrolment(name, "bearer"), json!({ "key": key }));
    assert!(!signs(&mut l, "bo"));
    l.enrol("bo", "bearer").unwrap();
    assert!(signs(&mut l, "bo"));
    l.enrol("Bo", "bearer").fails("taken");
    for illegal in ["b o", "b\u{3164}o", &"b".repeat(129)] {
        l.enrol(illegal, "bearer").fails("not a legal name");
    }
    l.act("ann", with_key("bo", json!(key("cy")))).fails("taken");
    l.act("ann", with_key("cy", json!(key("bo")))).fails("taken");
    l.act("ann", with_key("cy", json!(format!("{} comment", key("cy"))))).fails("key");
    l.act("ann", with_key("cy", json!("passkey https://a.test AAAA"))).fails("key");
    let people = &l.governance.authority.people;
    assert_eq!(Vec::from_iter(people.iter().map(|(name, _)| name)), [&people.founder, "bo"]);
    l.assert_verifies();
}

#[test]
fn a_change_of_rules_people_or_gates_takes_a_quorum_and_must_leave_one() {
    let mut l = Ledger::new();
    let two = || json!({ "settings": { "ratifiers": 2 } });
    l.enrol("ann", "approver").fails("too-few-ratifiers");
    l.enrol("cy", "approver").unwrap();
    l.ratify("ann", two()).fails("too-few-ratifiers");
    l.enrol("bo", "ratifier").unwrap();
    l.ratify("ann", two()).unwrap();
    l.ratify("ann", json!({})).fails("quorum");
    let gates = json!({ "act": "gate_keys", "keys": [gate(1).key()] });
    for act in [enrolment("di", ""), invite("ed", "code"), recover("cy", "new"), gates] {
        l.act("ann ann", act.clone()).fails("quorum");
        l.act("ann cy", act.clone()).fails("role");
        l.act("ann bo stranger", act.clone()).fails("unknown-key");
        l.act("ann bo", act).unwrap();
    }
    l.delegate("ann bo", json!({})).fails("takes one signature");
    l.act("ann bo", enrolment("bo", "auditor")).fails("too-few-ratifiers");
    l.act("ann bo", enrolment("bo", "auditor ratifier")).unwrap();
    l.act("ann bo", enrolment("cy", "ratifier")).unwrap();
    l.act("ann bo cy", enrolment("bo", "auditor")).unwrap();
    l.assert_verifies();
}

#[test]
fn only_its_holder_replaces_a_key_and_the_old_one_is_then_dead() {
    let mut l = Ledger::new();
    l.enrol("bo", "bearer").unwrap();
    l.act("bo", pair("code")).unwrap();
    l.act("code", join("bo-phone")).unwrap();
    l.act("ann", rekey("bo", "new")).fails("not-yours");
    l.act("new", rekey("bo", "new")).fails("not-yours");
    l.act("bo", rekey("cy", "new")).fails("not-found");
    l.act("bo", rekey("bo", "ann")).fails("taken");
    l.act("bo", rekey("bo", "new")).unwrap();
    assert_eq!(["bo", "bo-phone", "new"].map(|key| signs(&mut l, key)), [false, false, true]);
    l.act("new", rekey("bo", "bo")).fails("taken");
    l.assert_verifies();
}

#[test]
fn a_recovered_key_waits_seven_days_in_which_the_old_one_can_stop_it() {
    let mut l = Ledger::new();
    l.enrol("bo", "bearer").unwrap();
    l.enrol("cy", "bearer").unwrap();
    l.act("ann", recover("bo", "cy")).fails("taken");
    l.act("ann", recover("bo", "new")).unwrap();
    let stopped = l.act("ann", recover("cy", "false")).unwrap();
    l.revoke("bo", stopped).fails("not-yours");
    l.revoke("cy", stopped).unwrap();
    l.now += 7 * DAY - 1;
    l.act("new", rekey("bo", "new")).fails("recovery-delay");
    l.now += 1;
    l.act("false", rekey("cy", "false")).fails("not-yours");
    l.act("ann", rekey("bo", "new")).fails("not-yours");
    l.act("new", rekey("bo", "other")).fails("not-yours");
    l.act("other", rekey("bo", "other")).fails("not-yours");
    l.act("new", rekey("bo", "new")).unwrap();
    assert_eq!(["bo", "new"].map(|key| signs(&mut l, key)), [false, true]);
    l.assert_verifies();
}

#[test]
fn a_restore_or_a_jump_of_the_clock_cancels_recoveries() {
    for (cause, recovers, joins) in
        [("integrity", true, true), ("clock", false, true), ("restored", false, false)]
    {
        let mut l = Ledger::new();
        l.act("ann", recover("ann", "new")).unwrap();
        l.act("ann", invite("bo", "code")).unwrap();
        let alarm = l.alarm(cause);
        l.exit(alarm);
        assert_eq!(l.act("code", join("bo-phone")).is_ok(), joins, "{cause}");
        l.now += 7 * DAY;
        assert_eq!(l.act("new", rekey("ann", "new")).is_ok(), recovers, "{cause}");
    }
}

#[test]
fn an_invitation_enrols_one_passkey_under_a_new_name() {
    let mut l = Ledger::new();
    l.act("ann", invite("Ann", "code")).fails("taken");
    l.act("ann", invite("b o", "code")).fails("name");
    l.act("ann", invite("bo", "ann")).fails("taken");
    let invited = l.act("ann", invite("bo", "code")).unwrap();
    l.act("ann", invite("cy", "code")).fails("replayed");
    l.act("ann", invite("bo", "second")).unwrap();
    l.act("other", join("bo-phone")).fails("no-invitation");
    l.act("code", join("bo")).fails("key");
    l.act("code", join("bo-phone")).unwrap();
    l.act("code", join("other-phone")).fails("no-invitation");
    l.act("second", join("other-phone")).fails("taken");
    let held = l.hold(&pay(json!({ "ask": ["why"] })));
    l.approve("bo-phone", held).unwrap();
    l.delegate("bo-phone", json!({})).fails("role");
    l.revoke("ann", invited).fails("first key");
    l.assert_verifies();
}

#[test]
fn an_invitation_ends_within_thirty_days_or_with_its_signers_standing() {
    let mut l = Ledger::new();
    let until = |name, code, time| merged(invite(name, code), json!({ "expires_at": time }));
    l.act("ann", until("bo", "b", START - 1)).fails("30 days");
    l.act("ann", until("bo", "b", START + 30 * DAY + 1)).fails("30 days");
    l.enrol("di", "ratifier").unwrap();
    l.act("di", until("bo", "b", START + 30 * DAY)).unwrap();
    l.enrol("di", "auditor").unwrap();
    l.act("b", join("bo-phone")).fails("role");

    l.act("ann", until("cy", "c", START + 10)).unwrap();
    l.act("ann", until("ed", "e", START + 10)).unwrap();
    l.now += 9;
    l.act("c", join("cy-phone")).unwrap();
    l.now += 1;
    l.act("e", join("ed-phone")).fails("no-invitation");
    l.act("ann", invite("ed", "e")).unwrap();
    assert_eq!(l.governance.authority.invitations.len(), 2, "the expired one is forgotten");
    l.assert_verifies();
}

#[test]
fn a_further_passkey_is_added_by_its_owner_and_ended_by_them_or_a_ratifier() {
    let mut l = Ledger::new();
    l.enrol("bo", "bearer").unwrap();
    l.enrol("cy", "bearer").unwrap();
    let [first, second, unused] = ["1", "2", "3"].map(|code| l.act("bo", pair(code)).unwrap());
    l.act("1", join("bo-phone")).unwrap();
    l.act("2", join("bo-phone")).fails("taken");
    l.act("2", join("spare-phone")).unwrap();
    assert_eq!(l.governance.authority.people.identify(&key("bo-phone")).unwrap(), "bo");
    l.act("bo-phone", pair("4")).unwrap();
    for id in [first, unused] {
        l.revoke("cy", id).fails("not-yours");
        l.revoke("bo", id).unwrap();
    }
    assert_eq!(["bo-phone", "spare-phone"].map(|key| signs(&mut l, key)), [false, true]);
    l.act("3", join("new-phone")).fails("no-invitation");
    l.act("4", join("new-phone")).fails("unknown-key");
    l.revoke("ann", second).unwrap();
    assert!(!signs(&mut l, "spare-phone"));
    l.assert_verifies();
}

#[test]
fn a_statement_has_one_reading_and_from_one_to_sixty_four_good_signatures() {
    let signed = Ledger::empty().sign("ann", founding());
    let (text, good) = (signed.text(), signed.signatures()[0].clone());
    let (gate, key, zeros) = (gate(1).key(), key("ann"), Digest::ZERO);
    let fields = format!(r#""founder":"ann","gate":"{gate}","issued_at":{START},"key":"{key}""#);
    let envelope = format!(r#""ledger":"{zeros}","nonce":"{:032}""#, 0);
    assert_eq!(text, format!(r#"{{"act":"found","format":1,{fields},{envelope}}}"#));
    let taken = |text: &str, signatures| Signed::new(text.into(), signatures, true).is_ok();
    assert_eq!(
        [0, 1, 64, 65].map(|n| taken(text, vec![good.clone(); n])),
        [false, true, true, false]
    );
    for bad in [signature("ann", "git", text), signature("ann", NAMESPACE, "other"), "x".into()] {
        assert!(!taken(text, vec![good.clone(), bad]));
    }
    for other in [text.replacen(':', ": ", 1), text.replacen('{', r#"{"a":1,"#, 1)] {
        assert!(!taken(&other, vec![signature("ann", NAMESPACE, &other)]));
    }
    let unconfirmed = Signed::new(text.into(), vec![good], true).unwrap();
    assert!(unconfirmed.unattended() && !signed.unattended());
}
