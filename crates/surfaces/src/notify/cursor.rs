//! How far one receiver has got, in a file that every gate on the ledger shares.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use lychgate_core::{Digest, Id, Millis};
use serde::{Deserialize, Serialize};

use super::outbox::Outbox;

/// It holds ids, and nothing that an erasure would have to reach.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first record that has not been scanned.
    pub next: Id,
    /// The digest of the record before that, by which a restored ledger is noticed.
    pub seen: Option<Digest>,
    /// The latest ratification that a courier has worked under.
    pub ratification: Id,
    /// By decision: when its outcome becomes unknown, which no record will say.
    pub deadlines: BTreeMap<Id, Millis>,
    pub outbox: Outbox,
}

/// The path, without an extension.
pub struct CursorFile(pub PathBuf);

impl CursorFile {
    /// The turn lasts while the file is open. `None` if another courier has it.
    pub fn take_turn(&self) -> io::Result<Option<File>> {
        let open = || File::options().create(true).append(true).open(self.0.with_extension("lock"));
        let file = open()
            .or_else(|_| {
                // Another process may make the folder first, and opening tells what else is wrong.
                let _ = self.0.parent().map(fs::create_dir);
                open()
            })
            .map_err(|error| self.at(&error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.at(&error)),
        }
    }

    /// One that is missing or damaged starts again, which repeats messages but loses none.
    pub fn read(&self) -> io::Result<Cursor> {
        match fs::read(self.0.with_extension("json")) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).unwrap_or_default()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Cursor::default()),
            Err(error) => Err(self.at(&error)),
        }
    }

    /// Only during a turn.
    pub fn write(&self, cursor: &Cursor) -> io::Result<()> {
        let fresh = self.0.with_extension("new");
        let replace = || {
            let mut file = File::create(&fresh)?;
            file.write_all(&serde_json::to_vec(cursor)?)?;
            file.sync_data()?;
            fs::rename(&fresh, self.0.with_extension("json"))
        };
        replace().map_err(|error| self.at(&error))
    }

    fn at(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("its cursor, {}: {error}", self.0.display()))
    }
}
