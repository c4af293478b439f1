use lychgate_core::*;
use lychgate_gate::GateError;
use lychgate_store::{Changes, StoreError};
use serde_json::json;

use crate::rig::{Fault, Rig, refusal};

#[tokio::test]
async fn nothing_runs_unrecorded_however_commits_fail() {
    let rig = Rig::new().await;
    let kinds = [Fault::None, Fault::Lost, Fault::LandedButFailed];
    for round in 0..81_usize {
        let faults = [1, 3, 9, 27].map(|place| kinds[round / place % 3]);
        rig.disk.lock().faults = faults.into();
        for _ in 0..3 {
            let before = rig.effects.performed.lock().len();
            let reply = rig.call("tool", "pay", json!({ "amount": 5, "round": round })).await;
            let allowed = reply.is_ok_and(|reply| reply.verdict == Verdict::Allow);
            assert_eq!(
                rig.effects.performed.lock().len(),
                before + usize::from(allowed),
                "{faults:?}"
            );
        }
    }
    rig.disk.lock().faults.clear();
    let performed = rig.effects.performed.lock().clone();
    assert!((10..=100).contains(&performed.len()) && performed.is_sorted_by(|a, b| a < b));
    for id in performed {
        assert_eq!(rig.gate.story(id).await.unwrap().decision.ruling.verdict, Verdict::Allow);
    }
    rig.assert_verifies().await;
}

#[tokio::test]
async fn a_commit_whose_result_is_unknown_is_resolved_by_reading_the_head() {
    let rig = Rig::new().await;
    for (fault, id) in [(Fault::Lost, None), (Fault::LandedButFailed, Some(3))] {
        rig.disk.lock().faults = [fault].into();
        let reply = rig.call("tool", "pay", json!({ "amount": 1 })).await;
        assert_eq!(reply.ok().map(|reply| reply.decision), id);
        assert_eq!(*rig.effects.performed.lock(), Vec::from_iter(id));
    }
}

#[tokio::test]
async fn a_retry_is_told_of_an_allow_only_by_a_gate_that_has_seen_a_commit_through_since() {
    let mut rig = Rig::new().await;
    let retry = async |rig: &Rig, faults: &[Fault]| {
        rig.disk.lock().faults = faults.iter().copied().collect();
        let intent = Intent::new("billing", "pay", Some(json!({ "amount": 1 })), b"").unwrap();
        let reply = rig.propose(&rig.effects, intent.with_key(b"once")).await;
        reply.ok().map(|reply| (reply.decision, reply.repeat))
    };
    assert_eq!(retry(&rig, &[Fault::LandedButFailed, Fault::Lost]).await, None);
    rig.gate = rig.another_gate();
    assert_eq!(retry(&rig, &[Fault::Lost; 2]).await, None);
    assert_eq!(retry(&rig, &[]).await, Some((3, true)));
    assert_eq!(retry(&rig, &[Fault::Lost; 2]).await, Some((3, true)), "it writes only once");
}

#[tokio::test]
async fn a_lasting_write_failure_causes_stasis_and_a_brief_one_does_not() {
    let mut rig = Rig::new().await;
    for (first, second, after) in [
        (15_000, 14_999, Reason::Policy),
        (15_001, 15_001, Reason::Policy),
        (15_000, 15_000, Reason::Stasis),
    ] {
        for wait in [first, second, 0] {
            rig.disk.lock().faults = [Fault::Lost].into();
            rig.call("billing", "pay", json!({ "amount": 1 })).await.unwrap_err();
            rig.pass(wait);
        }
        rig.gate = rig.another_gate();
        assert_eq!(rig.call("billing", "pay", json!({ "amount": 1 })).await.unwrap().reason, after);
    }
    rig.exit(StasisCause::WriteFailure).await;
    assert_eq!(rig.reason(1).await, Reason::Policy);
}

#[tokio::test]
async fn the_last_of_the_disk_is_for_people() {
    let rig = Rig::new().await;
    rig.disk.lock().is_full = true;

    assert!(matches!(
        rig.call("tool", "pay", json!({ "amount": 1 })).await,
        Err(GateError::DiskFull)
    ));
    rig.act(refusal("no", "tool", None)).await.unwrap();
    rig.disk.lock().is_full = false;
    assert_eq!(rig.reason(1).await, Reason::Refused);
}

#[tokio::test]
async fn a_call_whose_outcome_was_never_recorded_becomes_unknown_at_its_deadline() {
    let rig = Rig::new().await;
    rig.disk.lock().faults = [Fault::LandedButFailed, Fault::Lost].into();
    rig.call("tool", "pay", json!({ "amount": 1 })).await.unwrap_err();
    rig.stases().await;
    rig.pass(70_000);
    assert_eq!([rig.reason(2).await, rig.reason(1).await], [Reason::Policy, Reason::NeedsApproval]);
}

#[tokio::test]
async fn start_up_reads_a_snapshot_and_passes_over_a_doctored_one() {
    let mut rig = Rig::new().await;
    for n in 0..100 {
        rig.act(refusal(&format!("r{n}"), "tool", Some(&format!("c-{n}")))).await.unwrap();
    }
    let mut store = rig.store();
    let mut rows_at_start = || {
        rig.disk.lock().rows_read = 0;
        rig.gate = rig.another_gate();
        rig.disk.lock().rows_read
    };
    let rows = rows_at_start();
    assert!(rows < 50, "{rows}");

    let name = store.value_names().unwrap().into_iter().find(|name| name.starts_with("authority"));
    let name = name.unwrap();
    let snapshot = String::from_utf8(store.value(&name).unwrap().unwrap()).unwrap();
    let doctored = Changes::value(&name, snapshot.replace("\"c-1\"", "\"c-x\""));
    store.change(|_, _| Ok::<_, StoreError>(doctored)).unwrap();
    assert!(rows_at_start() >= 103);
    assert_eq!(
        rig.call("tool", "pay", json!({ "amount": 1, "who": "c-1" })).await.unwrap().reason,
        Reason::Refused
    );
}
