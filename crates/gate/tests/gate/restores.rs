//! Restores that meet other trouble.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::*;
use lychgate_gate::{Clock, Permit};
use serde_json::json;
use tokio::sync::oneshot;

use crate::rig::{HOUR, Rig, refusal};

/// While it performs, the ledger is restored.
struct Restoring<'a>(&'a Rig, PathBuf);

impl lychgate_gate::Surface for Restoring<'_> {
    type Output = ();

    async fn observe(&self, _: &Arc<Charter>, proposal: Proposal) -> (Proposal, Option<Drift>) {
        (proposal, None)
    }

    async fn perform(&self, _: Permit) -> (Outcome, ()) {
        self.0.restore(&self.1);
        (Outcome::Done, ())
    }
}

#[tokio::test]
async fn an_order_that_was_open_in_the_backup_is_unknown_whatever_other_alarms_there_are() {
    for (days, is_noticed_twice) in [(0, false), (1, false), (-1, false), (0, true)] {
        let rig = Rig::new().await;
        let order = async || rig.call("billing", "pay", json!({ "amount": 1 })).await.unwrap();
        let expired = order().await.decision;
        rig.pass(2 * HOUR);
        let (open, backup) = (order().await.decision, rig.backup());
        order().await;
        rig.restore(&backup);
        rig.pass(2 * HOUR);
        let jumped = rig.clock.wall().saturating_add_signed(days * DAY_MS.cast_signed());
        rig.clock.0.lock().1 = jumped;
        if is_noticed_twice {
            rig.gate.note_restore(Id::MAX).await.unwrap();
        }
        exit_all(&rig).await;
        let ended = (days >= 0).then_some(Outcome::Failed);
        for (id, outcome) in [(expired, ended), (open, Some(Outcome::Unknown))] {
            let story = rig.gate.story(id).await.unwrap();
            assert_eq!(story.outcome, outcome, "{days} {is_noticed_twice}");
        }
        rig.assert_verifies().await;
    }
}

#[tokio::test]
async fn the_stasis_ends_only_with_every_open_order_written_off() {
    for fails_first in [false, true] {
        let rig = Rig::new().await;
        let (scope, token) = (Scope::default(), Some(Digest::of(b"worker")));
        let (holder, name) = (Holder::Adapter, "billing".into());
        let terms = Terms { holder, name, parent: None, scope, expires_at: None, token };
        let worker = rig.act(Act::Delegate(terms)).await.unwrap().record.id;
        let order = rig.call("billing", "pay", json!({ "amount": 1 })).await.unwrap().decision;
        // This gate has passed it over as expired by the time that it is told of the restore.
        rig.pass(2 * HOUR);
        assert!(rig.gate.claim(worker, 1, Duration::ZERO).await.unwrap().is_empty());
        rig.gate.note_restore(0).await.unwrap();

        if fails_first {
            rig.disk.lock().hides_orders = true;
            let (stasis, _) = rig.stases().await[0];
            rig.act(Act::ExitStasis { stasis }).await.unwrap_err();
            rig.disk.lock().hides_orders = false;
        }
        rig.exit(StasisCause::Restored).await;
        assert_eq!(rig.gate.story(order).await.unwrap().outcome, Some(Outcome::Unknown));
    }
}

#[tokio::test]
async fn a_slow_gate_does_not_put_back_the_mark_of_an_anchor_that_it_shares() {
    let rig = Rig::new().await;
    let (second, (committed, is_committed)) = (rig.another_gate(), oneshot::channel());
    let (go_on, may_go_on) = oneshot::channel();
    rig.disk.lock().after_commit = Some(Box::new(|| {
        committed.send(()).unwrap();
        may_go_on.blocking_recv().unwrap()
    }));
    let (_, backup) = tokio::join!(rig.reason(2_000), async {
        is_committed.await.unwrap();
        let backup = rig.backup();
        second.act(rig.sign(&rig.key, refusal("no", "tool", None))).await.unwrap();
        go_on.send(()).unwrap();
        backup
    });
    rig.restore(&backup);
    rig.exit(StasisCause::Restored).await;
    assert_eq!(rig.reason(1).await, Reason::Refused);
}

#[tokio::test]
async fn an_earlier_restores_alarm_does_not_hide_a_later_one_once_the_clock_is_set_back() {
    let rig = Rig::new().await;
    let first = rig.backup();
    rig.pass(2 * DAY_MS);
    rig.reason(2_000).await;
    rig.restore(&first);
    rig.exit(StasisCause::Restored).await;
    let second = rig.backup();

    rig.restore(&first);
    rig.clock.0.lock().1 -= DAY_MS;
    exit_all(&rig).await;
    // With no clock's alarm, this one's time is the clock's.
    rig.restore(&first);
    exit_all(&rig).await;
    rig.restore(&second);
    assert!(rig.stases().await.iter().any(|(_, cause)| *cause == StasisCause::Restored));
}

#[tokio::test]
async fn an_outcome_is_not_recorded_against_what_has_taken_its_decisions_place() {
    let rig = Rig::new().await;
    let intent = Intent::new("tool", "pay", Some(json!({ "amount": 1 })), b"");
    let lost = rig.propose(&Restoring(&rig, rig.backup()), intent).await.unwrap().decision;
    assert_eq!(rig.stases().await[0].0.id, lost);
    assert_eq!(rig.store().following(lost).unwrap(), [0; 0]);
}

/// The clock's first, since other statements are timed by it.
async fn exit_all(rig: &Rig) {
    let mut stases = rig.stases().await;
    stases.sort_by_key(|(_, cause)| *cause != StasisCause::Clock);
    for (stasis, _) in stases {
        rig.act(Act::ExitStasis { stasis }).await.unwrap();
    }
}
