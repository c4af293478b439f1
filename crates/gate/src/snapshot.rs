//! Snapshots let a gate start without reading the whole history. They are caches: one that is
//! missing, stale in format or not signed by a key on this machine is passed over.
//!
//! Authority is large and changes rarely, activity the reverse, so they are written apart, and
//! the older authority is brought up to date from the governance chain.

use lychgate_core::{Act, Activity, Authority, Digest, Event, Governance, Link, airlock};
use lychgate_ledger::{Checkpoint, Frontier, GateKey, GateSigner};
use lychgate_store::Store;
use serde::de::DeserializeOwned;

use crate::chain::{Chain, has_commit};
use crate::{GateError, Keyring, archive};

const AUTHORITY: &str = "authority snapshot";
const ACTIVITY: &str = "activity snapshot";
/// Changes whenever the fold's state changes meaning, which makes gates fold again.
const VERSION: &str = concat!("1 ", env!("CARGO_PKG_VERSION"));

const RECORDS_BETWEEN_MIN: usize = 2_048;
/// Writing this many bytes of snapshot costs about a twentieth of a decision.
const BYTES_PER_RECORD: usize = 400;
/// Folding one record costs about as much as reading a fifth of this many bytes of snapshot.
const BYTES_READ_PER_RECORD: usize = 3_000;
/// Checking a signature costs about as much as folding this many records.
const RECORDS_PER_ACT: usize = 24;

/// How much folding a start-up would have to do.
#[derive(Default)]
pub struct Debt {
    activity: Part,
    /// Counts only the governance chain, which is all that authority needs to catch up.
    authority: Part,
}

#[derive(Default)]
struct Part {
    records: usize,
    /// The size of its last snapshot, or zero if it has none.
    bytes: usize,
}

impl Debt {
    pub fn add(&mut self, event: &Event) {
        let records = match event {
            Event::Act(signed) => RECORDS_PER_ACT + signed.text().len() / 100,
            _ => 1,
        };
        if matches!(event, Event::Act(signed) if matches!(signed.act(), Act::GateKeys { .. })) {
            // The old key's snapshots will not outlast its file.
            (self.authority.bytes, self.activity) =
                (0, Part { records: RECORDS_BETWEEN_MIN, bytes: 0 });
        }
        self.activity.records += records;
        self.authority.records += if event.governs() { records } else { 0 };
    }

    pub fn is_due(&self) -> bool {
        self.activity.records >= RECORDS_BETWEEN_MIN.max(self.activity.bytes / BYTES_PER_RECORD)
    }
}

/// Call it at the end of a commit's records, under the lock.
pub fn write(
    chain: &mut Chain,
    store: &mut dyn Store,
    signer: &GateSigner,
) -> Result<(), GateError> {
    let Chain { governance: Governance { authority, activity, .. }, tree, debt, .. } = chain;
    let mut put = |name: &str, state: Vec<u8>| {
        let seal =
            Checkpoint { ledger: domain(name), size: 0, tree: Digest::of(&state) }.sign(signer);
        let value = [airlock::to_bytes(&(signer.key(), seal)), b"\n".into(), state].concat();
        store.set_value(name, &value).map(|()| Part { records: 0, bytes: value.len() })
    };
    // A small one is always written; a large one, once catching up would cost a part of reading it.
    if debt.authority.records * BYTES_READ_PER_RECORD >= debt.authority.bytes {
        debt.authority = put(AUTHORITY, airlock::to_bytes(authority))?;
    }
    debt.activity = put(ACTIVITY, airlock::to_bytes(&(authority.head, tree, activity)))?;
    Ok(())
}

/// The state at the latest snapshot, or the empty state.
pub fn read(store: &mut dyn Store, keyring: &Keyring) -> Result<Chain, GateError> {
    // In this order, another gate's writing between the two reads leaves authority merely older.
    let (Some(first), Some(second)) = (store.value(AUTHORITY)?, store.value(ACTIVITY)?) else {
        return Ok(Chain::default());
    };
    let activity = open::<(Option<Link>, Frontier, Activity)>(ACTIVITY, &second, keyring);
    let Some((authority, (head, tree, activity))) =
        open::<Authority>(AUTHORITY, &first, keyring).zip(activity)
    else {
        return Ok(Chain::default());
    };
    let mut debt = Debt::default();
    let mut governance = Governance { authority, activity: Activity::default(), sparse: true };
    // Each link's hash is bound by the next, and the last by the signed snapshot.
    let links =
        archive::chain(store, governance.authority.head.map_or(0, |known| known.id + 1), head);
    let follows = links.is_ok_and(|links| {
        links
            .iter()
            .inspect(|entry| debt.add(&entry.record.event))
            .all(|entry| governance.apply(&entry.record, entry.hash).is_ok())
    });
    (debt.authority.bytes, debt.activity) = (first.len(), Part { records: 0, bytes: second.len() });
    let governance = Governance { activity, sparse: false, ..governance };
    let chain = Chain { governance, tree, debt, news: true, ..Chain::default() };
    match chain.checkpoint().filter(|_| follows && chain.governance.authority.head == head) {
        Some(checkpoint) if has_commit(store, checkpoint)? => Ok(chain),
        _ => Ok(Chain::default()),
    }
}

fn open<T: DeserializeOwned>(name: &str, value: &[u8], keyring: &Keyring) -> Option<T> {
    let (seal, state) = value.split_at(value.iter().position(|byte| *byte == b'\n')? + 1);
    let (key, seal): (GateKey, String) = serde_json::from_slice(seal).ok()?;
    let expected = Checkpoint { ledger: domain(name), size: 0, tree: Digest::of(state) };
    (keyring.holds(&key) && Checkpoint::open(&seal, [&key]) == Ok(expected)).then_some(())?;
    serde_json::from_str(std::str::from_utf8(state).ok()?).ok()
}

/// Stands where a checkpoint has its ledger's root, so that a seal can never pass for one.
fn domain(name: &str) -> Digest {
    Digest::of(format!("{name} {VERSION}").as_bytes())
}
