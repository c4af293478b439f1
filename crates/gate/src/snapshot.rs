//! Snapshots let a gate start without reading the whole history. They are caches: one that is
//! missing, of another version or not signed by a key that can be trusted is passed over.
//!
//! Authority is large and changes rarely, activity the reverse, so they are written apart, and
//! the older authority is brought up to date from the governance chain.

use lychgate_core::{Act, Activity, Authority, Digest, Event, Governance, Link, airlock};
use lychgate_ledger::{Checkpoint, Frontier, GateKey, GateSigner};
use lychgate_store::{Changes, Store};
use serde::de::DeserializeOwned;

use crate::chain::{Chain, find_commit};
use crate::{GateError, Keyring, archive};

// The number changes whenever the fold's state changes meaning, which makes gates fold again. Each
// version has its own, so that two can run side by side.
const AUTHORITY: &str = concat!("authority snapshot 2 ", env!("CARGO_PKG_VERSION"));
const ACTIVITY: &str = concat!("activity snapshot 2 ", env!("CARGO_PKG_VERSION"));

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

/// Call it at the end of a commit's records.
pub fn write(chain: &mut Chain, changes: &mut Changes, signer: &GateSigner) {
    let Chain { governance: Governance { authority, activity, .. }, tree, debt, .. } = chain;
    let mut put = |name: &str, state: Vec<u8>| {
        let seal = sealed(name, &state).sign(signer);
        let value = [airlock::to_bytes(&(signer.key(), seal)), b"\n".into(), state].concat();
        let part = Part { records: 0, bytes: value.len() };
        changes.values.push((name.into(), value));
        part
    };
    // A small one is always written; a large one, once catching up would cost a part of reading it.
    if debt.authority.records * BYTES_READ_PER_RECORD >= debt.authority.bytes {
        debt.authority = put(AUTHORITY, airlock::to_bytes(authority));
    }
    debt.activity = put(ACTIVITY, airlock::to_bytes(&(authority.head, tree, activity)));
}

/// The state at the store's head, from the latest snapshot if there is one.
pub fn load(store: &mut dyn Store, keyring: &Keyring) -> Result<Chain, GateError> {
    let (snapshot, size) = (read(store, keyring)?, store.size()?);
    if let Some((mut chain, key)) = snapshot {
        chain.catch_up(store, size)?;
        // Whoever has a key that has since been removed could have written it.
        if keyring.holds(&key) || chain.governance.authority.gate_keys.contains(&key) {
            return Ok(chain);
        }
    }
    let mut chain = Chain::default();
    chain.catch_up(store, size).map(|()| chain)
}

/// The state at the latest snapshot, and the key that vouches for it.
fn read(store: &mut dyn Store, keyring: &Keyring) -> Result<Option<(Chain, GateKey)>, GateError> {
    // In this order, another gate's writing between the two reads leaves authority merely older.
    let (Some(first), Some(second)) = (store.value(AUTHORITY)?, store.value(ACTIVITY)?) else {
        return Ok(None);
    };
    let Some((key, (head, tree, activity))) =
        open::<(Option<Link>, Frontier, Activity)>(ACTIVITY, &second, |_| true)
    else {
        return Ok(None);
    };
    // INVARIANT: authority says whose keys count, so it is taken only on this machine's own word.
    // Otherwise it is folded from people's signatures.
    let authority = open::<Authority>(AUTHORITY, &first, |key| keyring.holds(key));
    let authority = authority.map(|(_, authority)| authority).unwrap_or_default();
    let mut debt = Debt::default();
    let mut governance = Governance { authority, activity: Activity::default(), sparse: true };
    // Each link's hash is bound by the next, and the last by the signed snapshot.
    let links =
        archive::chain(store, governance.authority.head.map_or(0, |known| known.id + 1), head);
    if let Some(error) = links.as_ref().err().filter(|error| error.is_unreachable()) {
        return Err(error.clone());
    }
    let follows = links.is_ok_and(|links| {
        links
            .iter()
            .inspect(|entry| debt.add(&entry.record.event))
            .all(|entry| governance.apply(&entry.record, entry.hash).is_ok())
    });
    (debt.authority.bytes, debt.activity) = (first.len(), Part { records: 0, bytes: second.len() });
    let is_vouched = follows
        && governance.authority.head == head
        && (keyring.holds(&key) || governance.authority.gate_keys.contains(&key));
    let governance = Governance { activity, sparse: false, ..governance };
    let chain = Chain { governance, tree, debt, news: true, ..Chain::default() };
    let Some(checkpoint) = chain.checkpoint().filter(|_| is_vouched) else { return Ok(None) };
    let note = find_commit(store, checkpoint)?;
    Ok(note.map(|note| (Chain { signed: Some((note, checkpoint.tree)), ..chain }, key)))
}

fn open<T: DeserializeOwned>(
    name: &str,
    value: &[u8],
    may_sign: impl FnOnce(&GateKey) -> bool,
) -> Option<(GateKey, T)> {
    let (seal, state) = value.split_at(value.iter().position(|byte| *byte == b'\n')? + 1);
    let (key, seal): (GateKey, String) = serde_json::from_slice(seal).ok()?;
    (may_sign(&key) && Checkpoint::open(&seal, [&key]) == Ok(sealed(name, state))).then_some(())?;
    Some((key, serde_json::from_str(std::str::from_utf8(state).ok()?).ok()?))
}

/// The name stands where a checkpoint has its ledger's root, so that a seal can never pass for one.
fn sealed(name: &str, state: &[u8]) -> Checkpoint {
    Checkpoint { ledger: Digest::of(name.as_bytes()), size: 0, tree: Digest::of(state) }
}
