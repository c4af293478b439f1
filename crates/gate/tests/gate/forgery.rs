//! A gate that lies has its own key, so every hash and checkpoint below is in order.

use lychgate_core::*;
use lychgate_gate::KeyFile;
use lychgate_ledger::{Checkpoint, Frontier, leaf_hash};
use lychgate_verify::export::{Header, Line};
use lychgate_verify::{Finding, Report};
use serde_json::json;

use crate::rig::{Rig, approval, refusal};

/// Rewrites the ledger's last record, and signs the result with the gate's key.
async fn forged(rig: &Rig, edit: impl FnOnce(&mut Record)) -> Report {
    let export = String::from_utf8(rig.export().await).unwrap();
    let mut header = Header::parse(export.lines().next().unwrap().as_bytes()).unwrap();
    let lines = Vec::from_iter(
        export.lines().skip(1).map(|line| serde_json::from_str::<Line<'_>>(line).unwrap()),
    );
    let mut records =
        Vec::from_iter(lines.iter().map(|line| line.record.get().as_bytes().to_vec()));
    let mut last = Record::parse(&records.pop().unwrap()).unwrap();
    edit(&mut last);
    records.push(airlock::to_bytes(&last));

    let mut tree = Frontier::default();
    records.iter().for_each(|record| tree.push(leaf_hash(record), |_| {}));
    let keys = rig.gate.read(|governance, _| governance.authority.gate_keys.clone()).await.unwrap();
    header.checkpoint = Checkpoint { ledger: rig.root, size: tree.size(), tree: tree.root() }
        .sign(rig.keyring().signer(&keys).unwrap());
    let mut out = Vec::new();
    header.write(&mut out).unwrap();
    for (record, line) in records.iter().zip(&lines) {
        Line::write(
            &mut out,
            record,
            line.payload.map(|payload| payload.get().as_bytes()),
            None,
            line.followed,
        )
        .unwrap();
    }
    rig.verify(&out)
}

async fn witness(rig: &Rig, edit: impl FnOnce(&mut Decision)) -> String {
    let report = forged(rig, |record| {
        if let Event::Decision(decision) = &mut record.event {
            edit(decision);
        }
    });
    let report = report.await;
    assert_eq!(report.result, Finding::Defeated);
    report.witness.unwrap()
}

fn allow(decision: &mut Decision) {
    let ruling = &mut decision.ruling;
    (ruling.verdict, ruling.reason, ruling.hold, ruling.blocked_by) =
        (Verdict::Allow, Reason::Policy, None, None);
    ruling.causes.clear();
}

#[tokio::test]
async fn a_wrong_verdict_signed_with_the_gates_own_key_is_defeated() {
    let rig = Rig::new().await;
    let pay = async |amount: u64| {
        rig.call("billing", "pay", json!({ "amount": amount, "who": "bo" })).await.unwrap()
    };
    pay(2_000).await;
    assert_eq!(
        forged(&rig, |_| {}).await.result,
        Finding::Supported,
        "the forger's own work is sound"
    );
    assert!(
        witness(&rig, allow)
            .await
            .ends_with("is recorded as allow (policy) but recomputes as deny (policy)")
    );

    let held = pay(450).await.decision;
    let invented = |decision: &mut Decision| {
        allow(decision);
        (decision.ruling.reason, decision.ruling.approvals) = (Reason::Approved, vec![1]);
    };
    assert!(witness(&rig, invented).await.ends_with("recomputes as hold (needs_approval)"));
    rig.act(approval(rig.link(held).await, None)).await.unwrap();
    assert!(witness(&rig, |decision| decision.ruling.charges.clear()).await.contains("debits"));

    pay(60).await;
    let fresh_budget = |decision: &mut Decision| {
        allow(decision);
        decision.tags.as_mut().unwrap().by = vec![Hex([9; 16])];
        (decision.ruling.charges[0].by, decision.ruling.charges[0].spent) =
            (Some(Hex([9; 16])), Amount::ZERO);
    };
    assert!(witness(&rig, fresh_budget).await.contains("tags do not stand for its values"));

    rig.act(refusal("no", "billing", None)).await.unwrap();
    pay(1).await;
    assert!(witness(&rig, allow).await.ends_with("recomputes as hold (refused)"));
    let before_the_refusal = rig.link(2).await;
    assert_eq!(
        forged(&rig, |record| record.governance = Some(before_the_refusal)).await.result,
        Finding::Defeated
    );
    assert_eq!(
        forged(&rig, |record| record.time.ms -= 1).await.witness.unwrap(),
        "record 9: time runs backwards"
    );
}

#[tokio::test]
async fn the_gate_cannot_sign_for_a_person() {
    let rig = Rig::new().await;
    let held = rig.call("tool", "pay", json!({ "amount": 200 })).await.unwrap().decision;
    let act = approval(rig.link(held).await, None);
    let by_stranger = rig.sign(&KeyFile::generate().unwrap(), act.clone());
    rig.act(act).await.unwrap();
    let report = forged(&rig, |record| record.event = Event::Act(by_stranger.into())).await;
    assert!(report.witness.unwrap().contains("is not the current key of anyone"));
}

#[tokio::test]
async fn a_gate_cannot_hand_out_a_refused_order_or_one_order_twice() {
    let rig = Rig::new().await;
    let scope = Scope { targets: ["billing".into()].into(), ..Scope::default() };
    let token = Some(Digest::of(b"worker"));
    let terms = Terms {
        holder: Holder::Adapter,
        name: "billing".into(),
        parent: None,
        scope,
        expires_at: None,
        token,
    };
    let worker = rig.act(Act::Delegate(terms)).await.unwrap().record.id;
    let pay = async |who| {
        rig.call("billing", "pay", json!({ "amount": 1, "who": who })).await.unwrap().decision
    };
    let claim = async || rig.gate.claim(worker, 1, std::time::Duration::ZERO).await.unwrap();
    let forged_claim = async |edit: &dyn Fn(&mut Claim)| {
        let edit = |record: &mut Record| {
            if let Event::Claim(claim) = &mut record.event {
                edit(claim);
            }
        };
        forged(&rig, edit).await.result
    };
    let (first, _, _) = (pay("al").await, pay("al").await, pay("bo").await);
    let (first, _) = (rig.link(first).await, claim().await);
    let lease = Lease { worker, until: claim().await[0].lease_expires_at, again_until: None };
    assert_eq!(forged_claim(&|_| {}).await, Finding::Supported);
    assert_eq!(forged_claim(&|claim| claim.order = first).await, Finding::Defeated);
    let repeatable = Fate::Leased(Lease { again_until: Some(Millis::MAX), ..lease });
    assert_eq!(forged_claim(&|claim| claim.fate = repeatable).await, Finding::Defeated);

    rig.act(refusal("no", "billing", Some("bo"))).await.unwrap();
    assert!(claim().await.is_empty());
    assert_eq!(forged_claim(&|_| {}).await, Finding::Supported);
    assert_eq!(forged_claim(&|claim| claim.fate = Fate::Leased(lease)).await, Finding::Defeated);
}
