//! What an action draws, on which total, and what passing a budget leads to.

use lychgate_core::*;
use serde_json::{Value, json};

use crate::rig::*;

fn with(budgets: &[Value]) -> Ledger {
    Ledger::with(json!({ "budgets": Vec::from_iter(budgets.iter().cloned().map(budget)) }))
}

fn amount(text: &str) -> Amount {
    read(json!(text))
}

#[test]
fn a_budget_may_be_met_exactly_and_only_allows_are_debited() {
    let mut l = with(&[json!({ "measure": { "sum": "amount" }, "max": "10.5" })]);
    l.allow(&pay(json!({ "amount": 10 })));
    let held = l.rule(&pay(json!({ "amount": 0.5, "ask": ["why"] })));
    let denied = l.rule(&pay(json!({ "amount": 0.500_000_000_1 })));
    let charge = |amount| {
        read::<Charge>(
            json!({ "meter": "*/pay sum args.amount per day", "until": START + DAY, "amount": amount, "spent": "10" }),
        )
    };
    assert_eq!((held.reason, held.charges), (Reason::NeedsApproval, vec![charge("0.5")]));
    assert_eq!((denied.reason, denied.charges), (Reason::OverBudget, vec![charge("0.500000001")]));
    l.allow(&call("billing/pay", json!({ "amount": 0.5 })));
    l.allow(&pay(json!({ "amount": 0 })));
    l.expect(&pay(json!({ "amount": 1e-30 })), "over_budget");
    l.expect(&pay(json!({ "amount": "0" })), "invalid_args");
    l.allow(&call("tool/look", json!({})));
    l.assert_verifies();
}

#[test]
fn a_total_starts_again_with_each_calendar_period() {
    for (per, length) in [("hour", HOUR), ("day", DAY), ("month", 28 * DAY)] {
        let mut l = with(&[json!({ "per": per })]);
        l.now += 5;
        l.allow(&pay(json!({ "n": 1 })));
        l.tick(START + length - 1);
        l.expect(&pay(json!({})), "over_budget");
        l.now += 1;
        l.allow(&pay(json!({})));
        l.assert_verifies();
    }
}

#[test]
fn a_run_shares_its_total_with_its_sub_agents_only() {
    let (mut l, call) = (with(&[json!({ "per": "run" })]), pay(json!({})));
    let [run, other] = [(); 2].map(|()| l.run(json!({})).unwrap());
    let child = l.sub_agent(run).unwrap();
    assert_eq!(l.rule(&call.within(child)).charges[0].run, Some(run));
    l.allow(&call);
    l.tick(START + MINUTE);
    l.expect(&call.within(run), "over_budget");
    l.expect(&call, "over_budget");
    l.allow(&call.within(other));
    l.assert_verifies();
}

#[test]
fn each_value_of_by_has_a_total_however_it_is_spelt() {
    let per_customer = json!({ "by": "run.customer", "max": "2" });
    let mut l = with(&[json!({ "max": "9" }), json!({ "by": "who" }), per_customer]);
    let [c, d] = ["c", "d"].map(|name| sealed(&mut l, json!({ "customer": name })));
    for (actor, args, said) in [
        (&c, json!({ "who": 7 }), "allow"),
        (&c, json!({ "who": "7" }), "over_budget"),
        (&c, json!({}), "allow"),
        (&d, json!({ "n": 1 }), "over_budget"),
        (&c, json!({ "who": 8 }), "over_budget"),
        (&d, json!({ "who": 8 }), "allow"),
    ] {
        l.expect(&pay(args).by(actor), said);
    }
    let Governance { authority, activity, .. } = &l.governance;
    assert_eq!(activity.spending().fullest(&authority.charter.budgets[2], START), (amount("2"), 2));
    l.assert_verifies();
}

#[test]
fn two_limits_on_one_thing_share_a_total_that_outlasts_a_change_of_limit() {
    let limit = |max, over| json!({ "max": max, "over": over });
    let mut l = with(&[limit("1", "ask"), limit("1.5", "ask"), limit("2", "deny")]);
    l.allow(&pay(json!({})));
    let Ruling { causes, charges, hold, .. } = l.rule(&pay(json!({})));
    assert_eq!((causes, charges.len()), (vec![Cause::Budget("*/pay count per day".into())], 1));
    l.approve("ann", hold.unwrap()).unwrap();
    l.expect(&pay(json!({})), "approved");
    l.expect(&pay(json!({})), "over_budget");
    assert_eq!(l.governance.activity.total_before(&charges[0]), amount("2"));
    l.ratify("ann", json!({ "budgets": [budget(limit("3", "deny"))] })).unwrap();
    assert_eq!([(); 2].map(|()| l.says(&pay(json!({})))), ["allow", "over_budget"]);
    l.assert_verifies();
}

#[test]
fn a_budget_covers_the_surfaces_that_it_names_or_weighs() {
    let weights = json!({ "weights": { "none": "0", "restorable": "2.5" } });
    let budgets = [
        json!({ "operation": null, "max": "99" }),
        json!({ "operation": null, "max": "99", "targets": ["changes", "notes"] }),
        json!({ "operation": null, "max": "99", "targets": ["billing"], "measure": weights }),
        json!({ "operation": "request/answer", "per": "hour" }),
    ];
    let part = |harm| merged(operation(""), json!({ "harm": harm }));
    let mut l = Ledger::with(json!({ "budgets": budgets.map(budget), "targets": {
        "changes": target(json!({ "files": {} }), &["apply"]),
        "tool": { "operations": { "request/meta": part("mitigable"), "request/answer": part("none") } },
        "billing": { "operations": { "request/meta": part("none") } },
    } }));
    let (all, named) = ("*/* count per day: 1", "changes,notes/* count per day: 1");
    for (surface, meters) in [
        ("tool/look", &[all][..]),
        ("notes/read", &[all, named]),
        ("changes/apply", &[named]),
        ("billing/look", &[all]),
        ("billing/pay", &[all, "billing/* weights none=0 restorable=2.5 per day: 2.5"]),
        // A harmless part of a call to a server is charged only by a budget that names it.
        ("tool/request/answer", &["*/request/answer count per hour: 1"]),
        ("tool/request/meta", &[all]),
        ("billing/request/meta", &[all]),
    ] {
        let charges = l.rule(&call(surface, json!({}))).charges;
        let drawn = charges.iter().map(|charge| format!("{}: {}", charge.meter, charge.amount));
        assert_eq!(Vec::from_iter(drawn), meters, "{surface}");
    }
    l.assert_verifies();
}

#[test]
fn an_irreversible_action_asks_unless_a_budget_over_time_covers_it() {
    let mut l = Ledger::with_terms("tool/pay", json!({ "harm": "irreversible" }));
    for loose in [json!({ "per": "run" }), json!({ "targets": ["billing"] })] {
        l.ratify("ann", json!({ "budgets": [budget(loose)] })).unwrap();
        assert_eq!(l.rule(&pay(json!({}))).causes, [Cause::Irreversible]);
    }
    l.ratify("ann", json!({ "budgets": [budget(json!({}))] })).unwrap();
    l.allow(&pay(json!({})));
    l.assert_verifies();
}

#[test]
fn a_models_use_replaces_its_reservation_once_and_within_an_hour() {
    let sum = |of| budget(json!({ "measure": { "sum": of }, "max": "1000" }));
    let model = target(json!({ "model": HttpTarget::default() }), &["pay"]);
    let mut l =
        Ledger::with(json!({ "budgets": [sum("tokens"), sum("n")], "targets": { "llm": model } }));
    let spend =
        |l: &mut Ledger, at, tokens| l.allow(&call(at, json!({ "tokens": tokens, "n": tokens })));
    let spent_after = |l: &mut Ledger, decision: Id| {
        l.event(json!({ "usage": { "decision": decision, "tokens": 3 } })).unwrap();
        let charges = l.rule(&pay(json!({ "tokens": 0, "n": 0 }))).charges;
        Vec::from_iter(charges.iter().map(|charge| charge.spent.to_string()))
    };
    l.now += 5;
    let [first, late, tool] =
        ["llm/pay", "llm/pay", "billing/pay"].map(|at| spend(&mut l, at, 100));
    assert_eq!(spent_after(&mut l, tool), ["300", "300"]);
    l.tick(l.now + HOUR - 1);
    assert_eq!(spent_after(&mut l, first), ["203", "300"]);
    assert_eq!(spent_after(&mut l, first), ["203", "300"]);
    l.now += 1;
    assert_eq!(spent_after(&mut l, late), ["203", "300"]);
    l.assert_verifies();
}
