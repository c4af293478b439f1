//! Snapshots let a gate start without reading the whole history. They are caches: one that is
//! missing, stale in format or not signed by a key on this machine is passed over.
//!
//! Authority is large and changes rarely, activity the reverse, so they are written apart.

use lychgate_core::{Activity, Authority, Digest, Event, Governance, Link, airlock};
use lychgate_ledger::{Checkpoint, Frontier, GateKey, GateSigner};
use lychgate_store::Store;
use serde::de::DeserializeOwned;

use crate::chain::{Chain, has_commit};
use crate::{GateError, Keyring};

const AUTHORITY: &str = "authority snapshot";
const ACTIVITY: &str = "activity snapshot";
/// Changes whenever the fold's state changes meaning, which makes gates fold again.
const VERSION: &str = concat!("1 ", env!("CARGO_PKG_VERSION"));

const RECORDS_BETWEEN_MIN: usize = 2_048;
/// Writing this many bytes of snapshot costs about a twentieth of a decision.
const BYTES_PER_RECORD: usize = 400;
/// Checking a signature costs about as much as folding this many records.
const RECORDS_PER_ACT: usize = 24;

/// How much folding a start-up would have to do.
#[derive(Default)]
pub struct Debt {
    records: usize,
    authority_changed: bool,
    authority_bytes: usize,
    activity_bytes: usize,
}

impl Debt {
    pub fn add(&mut self, event: &Event) {
        self.records += match event {
            Event::Act(signed) => RECORDS_PER_ACT + signed.text().len() / 100,
            _ => 1,
        };
        self.authority_changed |= event.governs();
    }

    pub fn is_due(&self) -> bool {
        let bytes =
            self.activity_bytes + if self.authority_changed { self.authority_bytes } else { 0 };
        self.records >= RECORDS_BETWEEN_MIN.max(bytes / BYTES_PER_RECORD)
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
        store.set_value(name, &value).map(|()| value.len())
    };
    if debt.authority_changed {
        debt.authority_bytes = put(AUTHORITY, airlock::to_bytes(authority))?;
    }
    debt.activity_bytes = put(ACTIVITY, airlock::to_bytes(&(authority.head, tree, activity)))?;
    (debt.records, debt.authority_changed) = (0, false);
    Ok(())
}

/// The state at the latest snapshot, or the empty state.
pub fn read(store: &mut dyn Store, keyring: &Keyring) -> Result<Chain, GateError> {
    // Another gate may write new ones between the two reads.
    for _ in 0..3 {
        let (Some(first), Some(second)) = (store.value(AUTHORITY)?, store.value(ACTIVITY)?) else {
            break;
        };
        let Some(authority) = open::<Authority>(AUTHORITY, &first, keyring) else { break };
        let Some((head, tree, activity)) =
            open::<(Option<Link>, Frontier, Activity)>(ACTIVITY, &second, keyring)
        else {
            break;
        };
        let debt =
            Debt { authority_bytes: first.len(), activity_bytes: second.len(), ..Debt::default() };
        let chain = Chain {
            governance: Governance { authority, activity, sparse: false },
            tree,
            debt,
            news: true,
        };
        if let Some(checkpoint) =
            chain.checkpoint().filter(|_| head == chain.governance.authority.head)
        {
            return Ok(if has_commit(store, checkpoint)? { chain } else { Chain::default() });
        }
    }
    Ok(Chain::default())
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
