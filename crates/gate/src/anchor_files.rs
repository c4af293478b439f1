//! Where an anchor's bytes are kept.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::GateError;
use crate::anchor::MARK_BYTES;

pub const MARK: &str = "mark";
const LOCK_TRIES_MAX: usize = 50;
const LOCK_PAUSE: Duration = Duration::from_micros(200);

/// An anchor's two files. Other processes may be using them too.
pub trait AnchorFiles: Send {
    /// Empty if there is none.
    fn read_mark(&self) -> Vec<u8>;
    /// Reads it and writes what `change` gives, as one step: in place, and with no sync.
    fn change_mark(
        &self,
        change: &mut dyn FnMut(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<(), GateError>;
    /// Empty if there are none.
    fn read_refusals(&self) -> Result<Vec<u8>, GateError>;
    /// Durably. After an error, any first part of them may have been added.
    fn append_refusals(&self, bytes: &[u8]) -> Result<(), GateError>;
}

pub struct Folder {
    path: PathBuf,
    mark: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, GateError> {
        let mut options = File::options();
        options.read(true).write(true).create(true);
        let mark = std::fs::create_dir_all(path).and_then(|()| options.open(path.join(MARK)));
        Ok(Self { mark: mark.map_err(|error| GateError::file(path, error))?, path: path.into() })
    }

    fn refusals(&self) -> PathBuf {
        self.path.join("refusals.jsonl")
    }
}

impl AnchorFiles for Folder {
    fn read_mark(&self) -> Vec<u8> {
        let mut bytes = vec![0; MARK_BYTES];
        self.mark.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap_or_default()
    }

    fn change_mark(
        &self,
        change: &mut dyn FnMut(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<(), GateError> {
        // It goes ahead in the end, so that a process that is suspended here holds up no other.
        for _ in 0..LOCK_TRIES_MAX {
            let Err(TryLockError::WouldBlock) = self.mark.try_lock() else { break };
            std::thread::sleep(LOCK_PAUSE);
        }
        let written = change(&self.read_mark()).map(|bytes| self.mark.write_all_at(&bytes, 0));
        let _ = self.mark.unlock();
        written.unwrap_or(Ok(())).map_err(|error| GateError::file(&self.path, error))
    }

    fn read_refusals(&self) -> Result<Vec<u8>, GateError> {
        match std::fs::read(self.refusals()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read.map_err(|error| GateError::file(&self.refusals(), error)),
        }
    }

    fn append_refusals(&self, bytes: &[u8]) -> Result<(), GateError> {
        let write = || {
            let mut file = File::options().create(true).append(true).open(self.refusals())?;
            let is_new = file.metadata()?.len() == 0;
            file.write_all(bytes)?;
            file.sync_data()?;
            if is_new { File::open(&self.path)?.sync_all() } else { Ok(()) }
        };
        write().map_err(|error: io::Error| GateError::file(&self.refusals(), error))
    }
}
