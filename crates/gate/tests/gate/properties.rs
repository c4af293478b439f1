//! Seeded random histories, and what must hold after any of them.

use lychgate_core::*;
use lychgate_gate::{Clock, Entry};
use lychgate_verify::Finding;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::rig::{HOUR, Rig, approval, refusal};

const TARGETS: [&str; 2] = ["tool", "billing"];
const WHO: [&str; 2] = ["bo", "cy"];
const AMOUNTS: [u64; 4] = [50, 100, 300, 2_000];

#[derive(Clone, Debug)]
enum Step {
    Call { target: usize, who: usize, amount: usize, lose: bool },
    Approve { nth: usize, grant: bool },
    Reject(usize),
    Refuse { target: usize, who: Option<usize> },
    Withdraw(usize),
    Stasis(Option<usize>),
    Exit,
    Revoke(u64),
    Note(String),
    Erase(u64),
    Pass(u64),
    Restart,
}

fn blocking() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..2_usize, prop::option::of(0..2_usize))
            .prop_map(|(target, who)| Step::Refuse { target, who }),
        prop::option::of(0..2_usize).prop_map(Step::Stasis),
        (2..30_u64).prop_map(Step::Revoke),
    ]
}

fn history() -> impl Strategy<Value = Vec<Step>> {
    let call = (0..2_usize, 0..2_usize, 0..4_usize, prop::bool::weighted(0.1));
    let step = prop_oneof![
        16 => call.prop_map(|(target, who, amount, lose)| Step::Call { target, who, amount, lose }),
        6 => (0..3_usize, any::<bool>()).prop_map(|(nth, grant)| Step::Approve { nth, grant }),
        1 => (0..3_usize).prop_map(Step::Reject),
        2 => blocking(),
        2 => (0..2_usize).prop_map(Step::Withdraw),
        3 => Just(Step::Exit),
        1 => ".{0,9}".prop_map(Step::Note),
        2 => (3..30_u64).prop_map(Step::Erase),
        2 => (0..20_u64).prop_map(Step::Pass),
        1 => Just(Step::Restart),
    ];
    prop::collection::vec(step, 5..40)
}

/// A step that makes no sense just then is rejected by the gate, which is part of the history too.
async fn take(rig: &mut Rig, step: &Step) {
    let id = rig.gate.read(|governance, _| governance.activity.size).await.unwrap();
    let pending = async |nth: usize| {
        let nth = move |g: &Governance, now| {
            g.activity.holds.pending(now).nth(nth).map(|(id, hold)| Link { id, hash: hold.hash })
        };
        rig.gate.read(nth).await.unwrap()
    };
    let act = match step.clone() {
        Step::Call { target, who, amount, lose } => {
            let mut args = json!({ "who": WHO[who], "amount": AMOUNTS[amount] });
            if lose {
                args["lose"] = true.into();
            }
            return drop(rig.call(TARGETS[target], "pay", args).await);
        }
        Step::Note(text) => {
            return drop(
                rig.call("notes", "write", json!({ "name": "facts", "content": text }))
                    .await
                    .unwrap(),
            );
        }
        Step::Pass(hours) => return rig.pass(hours * HOUR),
        Step::Restart => return rig.gate = rig.another_gate(),
        Step::Approve { nth, grant } => {
            let terms = GrantTerms {
                until: rig.clock.wall() + 9 * HOUR,
                times: 3,
                args: [].into(),
                attributes: [].into(),
            };
            pending(nth).await.map(|hold| approval(hold, grant.then_some(terms)))
        }
        Step::Reject(nth) => {
            pending(nth).await.map(|hold| Act::Reject { hold, message: String::new() })
        }
        Step::Refuse { target, who } => {
            Some(refusal(&format!("r{id}"), TARGETS[target], who.map(|who| WHO[who])))
        }
        Step::Withdraw(nth) => {
            let nth = move |g: &Governance, now| {
                g.authority.refusals.live(now).nth(nth).map(|(_, r)| r.refusal_id.clone())
            };
            rig.gate
                .read(nth)
                .await
                .unwrap()
                .map(|refusal_id| Act::Withdraw { refusal_id, channel: None })
        }
        Step::Stasis(target) => Some(Act::EnterStasis {
            target: target.map(|n| TARGETS[n].into()),
            note: String::new(),
        }),
        Step::Exit => rig.stases().await.pop().map(|(stasis, _)| Act::ExitStasis { stasis }),
        Step::Revoke(id) => Some(Act::Revoke { id }),
        Step::Erase(id) => Some(Act::Erase { records: [id].into(), old: None }),
    };
    if let Some(act) = act {
        let _ = rig.act(act).await;
    }
}

/// The verdict that each possible call would get now. Nothing is recorded.
async fn verdicts(rig: &Rig) -> Vec<(Verdict, Reason)> {
    let key = rig.store().value("tag key");
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, &key.unwrap().unwrap());
    let actor = rig.agent.as_ref().unwrap().actor().clone();
    let all = rig.gate.read(move |governance, now| {
        let calls = TARGETS
            .into_iter()
            .flat_map(|t| WHO.into_iter().flat_map(move |w| AMOUNTS.map(|a| (t, w, a))));
        let verdict = |(target, who, amount)| {
            let intent =
                Intent::new(target, "pay", Some(json!({ "who": who, "amount": amount })), b"")
                    .unwrap();
            let assessment =
                governance.authority.rulebook().assess(&actor, &intent, &Observed::default(), now);
            let tags = assessment
                .subjects
                .map(|subject| Tag::from_prefix(aws_lc_rs::hmac::sign(&key, &subject.0).as_ref()));
            let case = Case {
                order: None,
                actor: &actor,
                action: Some((&intent, &assessment, &tags)),
                evidence: Evidence::default(),
            };
            let ruling = decide(governance, &case, governance.activity.size, now).ruling;
            (ruling.verdict, ruling.reason)
        };
        calls.map(verdict).collect()
    });
    all.await.unwrap()
}

fn state(governance: &Governance) -> Value {
    json!([governance.authority, governance.activity])
}

fn after<T>(steps: &[Step], then: impl AsyncFnOnce(Rig) -> T) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut rig = Rig::new().await;
        for step in steps {
            take(&mut rig, step).await;
        }
        then(rig).await
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 64, ..Default::default()
    })]

    #[test]
    fn refusing_stopping_and_revoking_never_make_an_allow(steps in history(), blocks in prop::collection::vec(blocking(), 4)) {
        after(&steps, async |mut rig| {
            for block in &blocks {
                let before = verdicts(&rig).await;
                take(&mut rig, block).await;
                for (before, after) in before.iter().zip(verdicts(&rig).await) {
                    assert!(before.0 == Verdict::Allow || after.0 != Verdict::Allow, "{block:?}: {before:?} became {after:?}");
                }
            }
        });
    }

    #[test]
    fn what_a_note_says_never_changes_a_verdict(steps in history(), text in ".{0,40}") {
        after(&steps, async |mut rig| {
            let before = verdicts(&rig).await;
            take(&mut rig, &Step::Note(text)).await;
            assert_eq!(verdicts(&rig).await, before);
        });
    }

    #[test]
    fn a_snapshot_equals_the_full_fold_even_after_erasure(steps in history(), more in history()) {
        after(&steps, async |mut rig| {
            // A long statement makes a snapshot fall due.
            let act = Act::EnterStasis { target: Some("other".into()), note: "x".repeat(210_000) };
            rig.act(act).await.unwrap();
            for step in &more {
                take(&mut rig, step).await;
            }
            // So does a long rejection, but it leaves the large snapshot of authority behind.
            let held = rig.call("billing", "pay", json!({ "amount": 999, "who": "last" })).await.ok().and_then(|reply| reply.pending);
            if let Some(held) = held {
                rig.act(Act::Reject { hold: rig.link(held).await, message: "x".repeat(210_000) }).await.unwrap();
            }
            let running = rig.gate.read(|governance, _| state(governance)).await.unwrap();
            rig.disk.lock().rows_read = 0;
            let (restarted, size) = rig.another_gate().read(|g, _| (state(g), g.activity.size)).await.unwrap();
            assert!((rig.disk.lock().rows_read as u64) < size);
            let folded = rig.gate.look_up(|archive| {
                let mut governance = Governance::default();
                archive.each_row(0..Id::MAX, |row| Entry::new(row).map(|e| governance.apply(&e.record, e.hash).unwrap()))?;
                Ok(state(&governance))
            });
            assert!(restarted == running && restarted == folded.await.unwrap());
        });
    }

    #[test]
    fn every_history_verifies_whole_and_one_decision_at_a_time(steps in history()) {
        after(&steps, async |rig| {
            let report = rig.verify(&rig.export().await);
            assert!(report.result == Finding::Supported || (report.decisions == 0 && report.erased > 0), "{report:?}");
            for id in 0..report.size {
                let export = rig.gate.look_up(move |archive| {
                    let mut export = Vec::new();
                    archive.export_decision(id, &mut export).map(|_| export)
                });
                if let Ok(export) = export.await {
                    assert_eq!((rig.verify(&export).result, rig.verify(&export).witness), (Finding::Supported, None));
                }
            }
        });
    }
}
