//! An export in the hands of a gate, which can change anything and sign the result.

use std::collections::BTreeSet;

use lychgate_core::*;
use lychgate_ledger::{Checkpoint, Frontier, Node, inclusion_proof, leaf_hash};
use lychgate_verify::export::{Covers, Header, Line};
use lychgate_verify::{Finding, Report, Request, verify};

use super::{Ledger, gate};

#[derive(Clone)]
pub struct Row {
    pub record: Vec<u8>,
    pub payload: Option<Vec<u8>>,
    pub about: Option<Id>,
    pub governs: bool,
}

#[derive(Clone)]
pub struct Export {
    pub rows: Vec<Row>,
    pub covers: Covers,
    /// For one decision: the records that are written, each with its proof.
    pub only: Option<BTreeSet<Id>>,
    /// Which gate signs it.
    pub gate: u8,
}

impl Row {
    pub fn event(&self) -> Event {
        Record::parse(&self.record).unwrap().event
    }
}

impl Ledger {
    pub fn export(&self) -> Export {
        Export { rows: self.rows.clone(), covers: Covers::All, only: None, gate: 1 }
    }

    /// One decision, with the governance chain and the records in `with`.
    pub fn export_of(&self, id: Id, with: &[Id]) -> Export {
        let chain = (0..=self.last()).filter(|id| self.row(*id).governs);
        let only = Some(chain.chain([id]).chain(with.iter().copied()).collect());
        let others = (0..=self.last()).filter(|other| *other != id);
        Export { covers: Covers::Decision(id), only, ..self.export() }.without(others)
    }
}

impl Export {
    /// Withholds these payloads.
    pub fn without(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        ids.into_iter().for_each(|id| self.rows[usize::try_from(id).unwrap()].payload = None);
        self
    }

    /// Rewrites the last record.
    pub fn forged(mut self, edit: impl FnOnce(&mut Record)) -> Self {
        let row = self.rows.last_mut().unwrap();
        let mut record = Record::parse(&row.record).unwrap();
        edit(&mut record);
        (row.record, row.about) = (airlock::to_bytes(&record), record.event.about());
        self
    }

    /// Merges `changes` into the last record's event, as JSON.
    pub fn doctored(self, changes: serde_json::Value) -> Self {
        self.forged(|record| {
            record.event = super::read(super::merged(serde_json::json!(record.event), changes))
        })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let ledger = leaf_hash(&self.rows[0].record);
        Checkpoint { ledger, size: self.rows.len() as u64, tree: tree(&self.rows) }
    }

    pub fn proof(&self, id: Id) -> Vec<Digest> {
        let node = |Node { last, height }| {
            let end = usize::try_from(last).unwrap() + 1;
            Ok::<_, ()>(tree(&self.rows[end - (1 << height)..end]))
        };
        inclusion_proof(id, self.rows.len() as u64, node).unwrap()
    }

    pub fn text(&self) -> String {
        let is_written = |(id, _): &(Id, &Row)| self.only.iter().all(|only| only.contains(id));
        let rows = Vec::from_iter((0..).zip(&self.rows).filter(is_written));
        let followed = BTreeSet::from_iter(rows.iter().filter_map(|(_, row)| row.about));
        let (checkpoint, covers) = (self.checkpoint().sign(&gate(self.gate)), self.covers.clone());
        let (records, scope) = (rows.len() as u64, None);
        let header = Header { lychgate_export: 1, checkpoint, records, covers, scope };
        let mut out = Vec::new();
        header.write(&mut out).unwrap();
        for (id, Row { record, payload, .. }) in rows {
            let proof = self.only.as_ref().map(|_| self.proof(id));
            let is_followed = followed.contains(&id);
            Line::write(&mut out, record, payload.as_deref(), proof.as_deref(), is_followed)
                .unwrap();
        }
        String::from_utf8(out).unwrap()
    }

    pub fn request(&self) -> Request {
        Request::new(self.checkpoint().ledger)
    }

    pub fn verify(&self) -> Report {
        self.verify_for(&self.request())
    }

    pub fn verify_for(&self, request: &Request) -> Report {
        verify(self.text().as_bytes(), request).unwrap()
    }
}

pub trait Found {
    fn assert_supported(&self) -> &Self;
    fn assert_defeated(&self, witness: &str);
    fn assert_lacks(&self, what: &str);
}

impl Found for Report {
    #[track_caller]
    fn assert_supported(&self) -> &Self {
        assert_eq!(self.result, Finding::Supported, "{self:?}");
        self
    }

    #[track_caller]
    fn assert_defeated(&self, witness: &str) {
        let names_it = self.witness.as_ref().is_some_and(|found| found.contains(witness));
        assert!(self.result == Finding::Defeated && names_it, "not `{witness}`: {self:?}");
    }

    #[track_caller]
    fn assert_lacks(&self, what: &str) {
        let names_it = self.missing.as_ref().is_some_and(|found| found.contains(what));
        assert!(self.result == Finding::NotEstablished && names_it, "not `{what}`: {self:?}");
    }
}

fn tree(rows: &[Row]) -> Digest {
    let mut tree = Frontier::default();
    rows.iter().for_each(|row| tree.push(leaf_hash(&row.record), |_| {}));
    tree.root()
}
