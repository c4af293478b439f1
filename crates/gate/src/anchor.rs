//! What is kept outside the database, so that a restored backup or a jumping clock is noticed.

use std::collections::BTreeMap;

use lychgate_core::{Act, Digest, Governance, Hex, Id, Millis, Signed, StasisCause, airlock};
use lychgate_ledger::Checkpoint;
use lychgate_store::Store;
use serde::{Deserialize, Serialize};

use crate::chain::Chain;
use crate::{AnchorFiles, GateError, archive};

/// The start of the keys by which the store lists refusals and withdrawals.
pub const INDEX: &[u8] = b"r";
/// The mark is overwritten in place, so that it can still be written on a full disk.
pub const MARK_BYTES: usize = 768;
const READS_MAX: usize = 3;

/// Gates may share one, or each have their own.
pub struct Anchor {
    files: Box<dyn AnchorFiles>,
    /// So that a lasting failure is logged once.
    is_behind: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// A checkpoint that was durable when this was written.
    pub checkpoint: Option<String>,
    /// The copy has the refusals and withdrawals before this record.
    pub kept: Id,
    /// The latest that the ledger's time has been, even in records that are lost. A restore that was
    /// noticed after it is not noticed again.
    pub time: Millis,
    pub moment: Option<Moment>,
    /// The first and last of a run of failed writes, if none has succeeded since.
    pub failing: Option<(Millis, Millis)>,
    /// A stasis that could not be recorded when its cause arose.
    pub owed: Option<StasisCause>,
}

/// A machine's elapsed time, and the ledger's time and size then.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub boot: Hex<8>,
    pub elapsed: Millis,
    pub time: Millis,
    pub size: u64,
}

impl Mark {
    pub fn claimed(&self) -> Option<Checkpoint> {
        Checkpoint::claimed(self.checkpoint.as_deref()?).ok()
    }

    /// For a chain that extends the checkpoint. If others have written since, the ledger is not failing.
    pub fn follow(&mut self, chain: &Chain) {
        if self.claimed().is_none_or(|marked| marked.size < chain.tree.size()) {
            self.failing = None;
            self.owed.take_if(|cause| *cause == StasisCause::WriteFailure);
            self.move_to(chain);
        }
    }

    pub fn move_to(&mut self, chain: &Chain) {
        self.checkpoint = chain.note().cloned();
        let Governance { authority, activity, .. } = &chain.governance;
        self.time = self.time.max(activity.time).max(authority.restored_at);
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (digest, text) = bytes.trim_ascii_end().split_at_checked(64)?;
        (digest == Digest::of(text).to_string().as_bytes()).then_some(())?;
        serde_json::from_slice(text).ok()
    }

    fn to_bytes(&self) -> Vec<u8> {
        let text = airlock::to_bytes(self);
        let mut bytes = [Digest::of(&text).to_string().into_bytes(), text].concat();
        bytes.resize(MARK_BYTES, b' ');
        bytes
    }
}

impl crate::Archive {
    /// Whether it lacks a commit that the anchor in this folder has seen. It changes neither.
    pub fn is_behind(&mut self, anchor: &std::path::Path) -> Result<bool, GateError> {
        let mark = std::fs::read(anchor.join(crate::anchor_files::MARK)).unwrap_or_default();
        let Some(marked) = Mark::parse(&mark).and_then(|mark| mark.claimed()) else {
            return Ok(false);
        };
        Ok(crate::chain::find_commit(&mut *self.store, marked)?.is_none())
    }
}

impl Anchor {
    pub fn new(files: Box<dyn AnchorFiles>) -> Self {
        Self { files, is_behind: false }
    }

    /// The mark is not synced, so a power cut may leave an older one or none. Neither is an alarm.
    /// Nor is one that is read while another gate writes it, which its digest shows.
    pub fn read(&self) -> Mark {
        (0..READS_MAX).find_map(|_| Mark::parse(&self.files.read_mark())).unwrap_or_default()
    }

    /// Writes the mark that `change` gives for the one that is there, if it gives one.
    pub fn change(&self, mut change: impl FnMut(&Mark) -> Option<Mark>) {
        let written = self.files.change_mark(&mut |found| {
            change(&Mark::parse(found).unwrap_or_default()).map(|mark| mark.to_bytes())
        });
        if let Err(error) = written {
            tracing::warn!("cannot keep a checkpoint: {error}");
        }
    }

    /// Adds the refusals and withdrawals that the mark says it lacks, whichever gate took them.
    pub fn catch_up(&mut self, mark: &mut Mark, chain: &Chain, store: &mut dyn Store) {
        let mut read = || {
            let ids = store
                .keyed(INDEX)?
                .into_iter()
                .filter(|id| (mark.kept..chain.tree.size()).contains(id));
            ids.map(|id| Ok(archive::entry(store, id)?.signed().cloned()))
                .filter_map(Result::transpose)
                .collect()
        };
        let is_behind = chain.governance.authority.refusals.changed >= Some(mark.kept);
        let acts: Result<Vec<_>, GateError> = if is_behind { read() } else { Ok(Vec::new()) };
        if acts.is_ok_and(|acts| self.keep(&acts)) {
            mark.kept = mark.kept.max(chain.tree.size());
        }
    }

    /// Says whether they were added. A refusal must count even if they were not, and `catch_up`
    /// tries again.
    pub fn keep(&mut self, acts: &[Signed]) -> bool {
        if acts.is_empty() {
            return true;
        }
        let appended = self.append(acts);
        if let (Err(error), false) = (&appended, self.is_behind) {
            tracing::error!("a restore would lose a refusal, or bring one back: {error}");
        }
        self.is_behind = appended.is_err();
        appended.is_ok()
    }

    /// Durably adds refusals or withdrawals to the outside copy. One may be added twice.
    fn append(&self, acts: &[Signed]) -> Result<(), GateError> {
        // Each starts its own line, so that a line torn by a crash does not swallow the next.
        let lines =
            Vec::from_iter(acts.iter().flat_map(|act| [b"\n".to_vec(), airlock::to_bytes(act)]));
        self.files.append_refusals(&lines.concat())
    }

    /// The refusals in the outside copy that have not been withdrawn, oldest first.
    pub fn refusals(&self) -> Result<Vec<Signed>, GateError> {
        let mut standing = BTreeMap::new();
        for (order, line) in self.files.read_refusals()?.split(|byte| *byte == b'\n').enumerate() {
            let Ok(signed) = serde_json::from_slice::<Signed>(line) else { continue };
            match signed.act() {
                Act::Refuse(refusal) => {
                    drop(standing.insert(refusal.refusal_id.clone(), (order, signed)))
                }
                Act::Withdraw { refusal_id, .. } => drop(standing.remove(refusal_id)),
                _ => {}
            }
        }
        Ok(BTreeMap::from_iter(standing.into_values()).into_values().collect())
    }
}
