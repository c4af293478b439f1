//! A receipt: the gate's signed word that one person's act is in the ledger. It shows no other act.

use lychgate_core::{Act, Digest, Event, FORMAT, Record};
use lychgate_ledger::{Checkpoint, leaf_hash, root_from_proof};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::report::{Fault, ensure};
use crate::{Report, Request};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    /// The format's version.
    pub lychgate_receipt: u32,
    pub checkpoint: String,
    /// The ledger's first record, which names its first gate key.
    pub founding: Box<RawValue>,
    pub record: Box<RawValue>,
    pub proof: Vec<Digest>,
}

impl Receipt {
    pub(crate) fn check(&self, request: &Request, report: &mut Report) -> Result<(), Fault> {
        if self.lychgate_receipt != FORMAT {
            return Err(Fault::Missing(format!("a verifier for format {}", self.lychgate_receipt)));
        }
        let defeated = |cause: &dyn std::fmt::Display| {
            Fault::Defeated(format!("the receipt is not sound: {cause}"))
        };
        let [founding, bytes] = [&self.founding, &self.record].map(|raw| raw.get().as_bytes());
        let checkpoint = Checkpoint::claimed(&self.checkpoint).map_err(|e| defeated(&e))?;
        let same_ledger = leaf_hash(founding) == request.root && checkpoint.ledger == request.root;
        ensure(same_ledger, || "the receipt is from another ledger".into())?;
        let record = Record::parse(bytes).map_err(|e| defeated(&e))?;
        let tree = root_from_proof(leaf_hash(bytes), record.id, checkpoint.size, &self.proof);
        ensure(tree == Some(checkpoint.tree), || "the record is not under the checkpoint".into())?;

        let first_key = match Record::parse(founding).map_err(|e| defeated(&e))?.event {
            Event::Act(signed) => {
                if let Act::Found { gate, .. } = signed.act() {
                    Some(*gate)
                } else {
                    None
                }
            }
            _ => None,
        };
        Checkpoint::open(&self.checkpoint, first_key.iter().chain(&request.gate_keys)).map_err(|_| {
            Fault::Missing("the key that signed it, which is not the ledger's first: give a later one with `--gate-key` (`lychgate root --gate-keys` prints them)".into())
        })?;
        (report.receipt, report.records) = (Some(record.id), 1);
        (report.size, report.ends_at) = (checkpoint.size, record.time.ms);
        report.checkpoint = request.since.is_none().then(|| self.checkpoint.clone());
        report.attested.push("the signer's authority");
        Ok(())
    }
}
