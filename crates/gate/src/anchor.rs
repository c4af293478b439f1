//! What is kept outside the database, so that a restored backup or a jumping clock is noticed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use lychgate_core::{Act, Hex, Millis, Signed, StasisCause, airlock};
use serde::{Deserialize, Serialize};

use crate::GateError;

/// The mark is overwritten in place, so that it can still be written on a full disk.
const MARK_BYTES: usize = 512;

pub struct Anchor {
    folder: PathBuf,
    mark: File,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// A checkpoint that was durable when this was written.
    pub checkpoint: Option<String>,
    /// A boot, its elapsed time, and the ledger's time at that moment.
    pub moment: Option<(Hex<8>, Millis, Millis)>,
    /// The first and last of a run of failed writes, if none has succeeded since.
    pub failing: Option<(Millis, Millis)>,
    /// A stasis that could not be recorded when its cause arose.
    pub owed: Option<StasisCause>,
}

impl Anchor {
    pub fn open(folder: &Path) -> Result<Self, GateError> {
        let mut options = File::options();
        options.read(true).write(true).create(true);
        let mark = std::fs::create_dir_all(folder).and_then(|()| options.open(folder.join("mark")));
        Ok(Self {
            mark: mark.map_err(|error| GateError::file(folder, error))?,
            folder: folder.into(),
        })
    }

    /// The mark is not synced, so a power cut may leave an older one or none. Neither is an alarm.
    pub fn read(&self) -> Mark {
        let mut bytes = [0; MARK_BYTES];
        let read = self.mark.read_exact_at(&mut bytes, 0).ok();
        read.and_then(|()| serde_json::from_slice(bytes.trim_ascii_end()).ok()).unwrap_or_default()
    }

    pub fn write(&self, mark: &Mark) {
        let mut bytes = airlock::to_bytes(mark);
        bytes.resize(MARK_BYTES, b' ');
        if let Err(error) = self.mark.write_all_at(&bytes, 0) {
            tracing::warn!("cannot keep a checkpoint in {}: {error}", self.folder.display());
        }
    }

    /// Durably adds refusals or withdrawals to the outside copy.
    pub fn keep(&self, acts: &[Signed]) -> Result<(), GateError> {
        if acts.is_empty() {
            return Ok(());
        }
        // Each starts its own line, so that a line torn by a crash does not swallow the next.
        let lines =
            Vec::from_iter(acts.iter().flat_map(|act| [b"\n".to_vec(), airlock::to_bytes(act)]));
        let write = || {
            let mut file = File::options().create(true).append(true).open(self.refusals_path())?;
            let is_new = file.metadata()?.len() == 0;
            file.write_all(&lines.concat())?;
            file.sync_data()?;
            if is_new { File::open(&self.folder)?.sync_all() } else { Ok(()) }
        };
        write().map_err(|error: std::io::Error| GateError::file(&self.refusals_path(), error))
    }

    /// The refusals in the outside copy that have not been withdrawn, oldest first.
    pub fn refusals(&self) -> Result<Vec<Signed>, GateError> {
        let failed = |error| GateError::file(&self.refusals_path(), error);
        let file = match File::open(self.refusals_path()) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file.map_err(failed)?,
        };
        let mut standing = BTreeMap::new();
        for (order, line) in BufReader::new(file).split(b'\n').enumerate() {
            let Ok(signed) = serde_json::from_slice::<Signed>(&line.map_err(failed)?) else {
                continue;
            };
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

    fn refusals_path(&self) -> PathBuf {
        self.folder.join("refusals.jsonl")
    }
}
