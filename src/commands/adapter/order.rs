//! An order as a worker receives it, and the checks that it was really allowed.

use std::collections::BTreeSet;

use lychgate_core::{Digest, Id, Millis, state_digest};
use lychgate_ledger::{Checkpoint, GateKey, leaf_hash, root_from_proof};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Deserialize)]
pub struct Order {
    pub id: Id,
    pub lease: Id,
    pub lease_expires_at: Millis,
    pub offered_before: bool,
    pub action: Action,
    pub precondition: Option<Value>,
    pub hashes: Hashes,
    proof: Proof,
}

#[derive(Deserialize, PartialEq)]
pub struct Action {
    target: String,
    pub operation: String,
    pub args: Value,
}

#[derive(Serialize, Deserialize)]
pub struct Hashes {
    decision: Digest,
    state: Option<Digest>,
    order: Digest,
}

#[derive(Deserialize)]
struct Proof {
    order: String,
    record: String,
    path: Vec<Digest>,
    checkpoint: String,
}

/// The ledger whose allows a worker obeys.
pub struct Trust {
    pub root: Digest,
    pub keys: BTreeSet<GateKey>,
}

impl Order {
    /// Without `trust`, this shows only that the order agrees with the record beside it.
    pub fn check(&self, trust: Option<&Trust>) -> Result<(), &'static str> {
        #[derive(Deserialize)]
        struct Text {
            action: Action,
            precondition: Option<Value>,
        }
        let Self { hashes, proof, .. } = self;
        let ensure = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);

        let is_stated =
            |text: Text| text.action == self.action && text.precondition == self.precondition;
        ensure(
            Digest::of(proof.order.as_bytes()) == hashes.order
                && serde_json::from_str(&proof.order).is_ok_and(is_stated),
            "its action and precondition do not have the order's hash",
        )?;
        ensure(
            self.precondition.as_ref().map(state_digest) == hashes.state,
            "its precondition does not have the state's hash",
        )?;
        let record: Value = serde_json::from_str(&proof.record).unwrap_or_default();
        let ruled = |field| record.pointer("/event/decision/ruling")?.get(field)?.as_str();
        ensure(
            leaf_hash(proof.record.as_bytes()) == hashes.decision
                && record.get("id") == Some(&self.id.into())
                && ruled("verdict") == Some("allow")
                && ruled("order") == Some(&hashes.order.to_string()),
            "its record is not an allow of this order",
        )?;

        let Some(Trust { root, keys }) = trust else { return Ok(()) };
        let checkpoint = Checkpoint::open(&proof.checkpoint, keys)
            .map_err(|_| "its checkpoint is not signed by a known gate key")?;
        ensure(checkpoint.ledger == *root, "its checkpoint is of another ledger")?;
        let tree = root_from_proof(hashes.decision, self.id, checkpoint.size, &proof.path);
        ensure(tree == Some(checkpoint.tree), "its record is not under its checkpoint")
    }
}
