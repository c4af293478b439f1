//! A gate that lies. It has its own key, so every hash and checkpoint that it writes is in order.

use lychgate_core::{Record, airlock};
use lychgate_gate::{Archive, Keyring};
use lychgate_ledger::{Checkpoint, Frontier, leaf_hash};
use lychgate_store::{Changes, Payloads, Row, Sqlite, Store, StoreError};
use serde_json::Value;

use super::Project;

impl Project {
    /// Rewrites the last record of its SQLite ledger, as JSON, and its payload.
    pub fn forge_last(&self, edit: impl FnOnce(&mut Value, &mut Option<Vec<u8>>)) {
        let mut store: Box<dyn Store> = Box::new(Sqlite::open(&self.database()).unwrap());
        let keys = Archive::new(store.connect().unwrap()).fold().unwrap().authority.gate_keys;
        let mut rows = store.page(0..u64::MAX, Payloads::With).unwrap();
        let mut last = rows.pop().unwrap();
        let mut record = serde_json::from_slice(&last.record).unwrap();
        edit(&mut record, &mut last.payload);
        last.record = airlock::to_bytes(&serde_json::from_value::<Record>(record).unwrap());

        let (mut tree, mut nodes) = (Frontier::default(), Vec::new());
        rows.iter().for_each(|row| tree.push(leaf_hash(&row.record), |_| {}));
        tree.push(leaf_hash(&last.record), |node| nodes.extend(node.0));
        let head =
            Checkpoint { ledger: leaf_hash(&rows[0].record), size: tree.size(), tree: tree.root() };
        let mut keyring = Keyring::new(self.database().with_file_name("gate-keys"));
        rows.push(Row {
            nodes,
            checkpoint: Some(head.sign(keyring.signer(&keys).unwrap())),
            ..last
        });
        let all = Changes { clears_all: true, rows, ..Changes::default() };
        store.change(|_, _| Ok::<_, StoreError>(all)).unwrap();
    }
}
