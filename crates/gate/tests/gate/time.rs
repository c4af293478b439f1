use lychgate_core::*;
use lychgate_gate::{Clock, GateError, KeyFile};
use serde_json::json;

use crate::rig::{HOUR, Rig, approval, refusal};

fn rejection<T>(result: Result<T, GateError>) -> String {
    result.err().unwrap().to_string()
}

#[tokio::test]
async fn sleep_reboots_and_small_steps_cause_no_stasis() {
    let rig = Rig::new().await;
    rig.pass(3 * DAY_MS);
    assert_eq!(rig.reason(1).await, Reason::Policy);
    rig.clock.0.lock().1 -= 60_000;
    assert_eq!(rig.reason(1).await, Reason::Policy);
    let later = rig.clock.wall() + 30 * DAY_MS;
    *rig.clock.0.lock() = (1, later, 5_000);
    assert_eq!(rig.reason(1).await, Reason::Policy);
    rig.assert_verifies().await;
}

#[tokio::test]
async fn a_jump_either_way_is_not_adopted_until_a_ratifier_signs_for_it() {
    for (jump, boot) in
        [(DAY_MS.cast_signed(), 0), (-DAY_MS.cast_signed(), 0), (-DAY_MS.cast_signed(), 1)]
    {
        let rig = Rig::new().await;
        let before = rig.clock.wall();
        *rig.clock.0.lock() = (boot, before.saturating_add_signed(jump), HOUR);
        assert_eq!(rig.reason(1).await, Reason::Stasis);
        rig.pass(HOUR);
        assert_eq!(rig.reason(1).await, Reason::Stasis);
        assert_eq!(rig.gate.read(|_, now| now).await.unwrap(), before + HOUR);
        rig.act(Act::EnterStasis { target: None, note: String::new() }).await.unwrap();

        for (stasis, _) in rig.stases().await {
            rig.act(Act::ExitStasis { stasis }).await.unwrap();
        }
        assert_eq!(rig.reason(1).await, Reason::Policy);
        assert_eq!(rig.gate.read(|_, now| now).await.unwrap(), rig.clock.wall());
        rig.assert_verifies().await;
    }
}

#[tokio::test]
async fn statements_approvals_grants_refusals_and_budgets_end_on_time() {
    let rig = Rig::new().await;
    let held =
        rig.link(rig.call("tool", "pay", json!({ "amount": 450 })).await.unwrap().decision).await;
    let stale = rig.sign(&rig.key, approval(held, None));
    rig.pass(HOUR);
    assert_eq!(rejection(rig.gate.act(stale).await), "the statement has expired");
    let grant = GrantTerms {
        until: rig.clock.wall() + HOUR,
        times: 9,
        args: [].into(),
        attributes: [].into(),
    };
    rig.act(approval(held, Some(grant))).await.unwrap();
    rig.pass(HOUR - 1);
    assert_eq!(rig.reason(101).await, Reason::Approved);
    rig.pass(1);
    assert_eq!(rig.reason(101).await, Reason::NeedsApproval);
    rig.pass(22 * HOUR);
    assert_eq!(rig.reason(450).await, Reason::NeedsApproval, "the approval ended with its item");

    for _ in 0..5 {
        assert_eq!(rig.reason(100).await, Reason::Policy, "a new day");
    }
    assert_eq!(rig.reason(1).await, Reason::NeedsApproval);

    let mut brief = refusal("brief", "tool", None);
    if let Act::Refuse(refusal) = &mut brief {
        refusal.expires_at = Some(rig.clock.wall() + HOUR);
    }
    rig.act(brief).await.unwrap();
    rig.pass(HOUR - 1);
    assert_eq!(rig.reason(0).await, Reason::Refused);
    rig.pass(1);
    assert_eq!(rig.reason(0).await, Reason::Policy);
    rig.assert_verifies().await;
}

#[tokio::test]
async fn a_permit_that_waited_too_long_performs_nothing() {
    let rig = Rig::new().await;
    for (delay, outcome) in [(4_999, Outcome::Done), (5_000, Outcome::Failed)] {
        *rig.effects.delay.lock() = delay;
        assert_eq!(
            rig.call("tool", "pay", json!({ "amount": 1 })).await.unwrap().outcome,
            Some(outcome)
        );
    }
    assert_eq!(rig.effects.performed.lock().len(), 1);
}

#[tokio::test]
async fn a_lost_key_is_replaced_only_after_a_delay_that_the_old_key_can_cancel() {
    let rig = Rig::new().await;
    let [old, new] = [(); 2].map(|()| KeyFile::generate().unwrap());
    let enrol = |key: &KeyFile| Act::Enrol {
        name: "bo".into(),
        key: key.public().clone(),
        roles: [Role::Bearer].into(),
        approves: Scope::default(),
    };
    rig.act(enrol(&old)).await.unwrap();
    assert!(rejection(rig.act(enrol(&new)).await).contains("already in use"));
    let recover = async || {
        rig.act(Act::Recover { name: "bo".into(), key: new.public().clone() })
            .await
            .unwrap()
            .record
            .id
    };
    let claim = async |key: &KeyFile| {
        rig.gate
            .act(rig.sign(key, Act::Rekey { name: "bo".into(), key: new.public().clone() }))
            .await
    };

    let id = recover().await;
    rig.gate.act(rig.sign(&old, Act::Revoke { id })).await.unwrap();
    rig.pass(RECOVERY_DELAY_MS);
    assert!(rejection(claim(&new).await).starts_with("only `bo`"));

    recover().await;
    rig.clock.0.lock().1 += RECOVERY_DELAY_MS;
    rig.exit(StasisCause::Clock).await;
    assert!(
        rejection(claim(&new).await).starts_with("only `bo`"),
        "moving the clock is no shortcut"
    );

    recover().await;
    rig.pass(RECOVERY_DELAY_MS - 1);
    assert!(rejection(claim(&new).await).contains("delay"));
    rig.pass(1);
    claim(&rig.key).await.unwrap_err();
    claim(&new).await.unwrap();
    rig.assert_verifies().await;
}
