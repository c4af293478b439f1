//! Restores that meet other trouble. The simulation found each of these.

use std::path::PathBuf;
use std::sync::Arc;

use lychgate_core::*;
use lychgate_gate::Permit;
use serde_json::json;

use crate::rig::{HOUR, Rig};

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
    for (jump, is_noticed_twice) in [(0, false), (DAY_MS, false), (0, true)] {
        let rig = Rig::new().await;
        let order = async || rig.call("billing", "pay", json!({ "amount": 1 })).await.unwrap();
        let expired = order().await.decision;
        rig.pass(2 * HOUR);
        let (open, backup) = (order().await.decision, rig.backup());
        order().await;
        rig.restore(&backup);
        rig.pass(2 * HOUR);
        rig.clock.0.lock().1 += jump;
        if is_noticed_twice {
            rig.gate.note_restore(Id::MAX).await.unwrap();
        }
        exit_all(&rig).await;
        for (id, outcome) in [(expired, Outcome::Failed), (open, Outcome::Unknown)] {
            let story = rig.gate.story(id).await.unwrap();
            assert_eq!(story.outcome, Some(outcome), "{jump} {is_noticed_twice}");
        }
        rig.assert_verifies().await;
    }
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
