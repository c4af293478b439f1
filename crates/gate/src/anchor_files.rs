//! Where an anchor's bytes are kept.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::GateError;

/// An anchor's two files. Other processes may be using them too.
pub trait AnchorFiles: Send {
    fn read_mark(&self, bytes: &mut [u8]) -> Result<(), GateError>;
    /// In place, and with no sync.
    fn write_mark(&self, bytes: &[u8]) -> Result<(), GateError>;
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
        let mark = std::fs::create_dir_all(path).and_then(|()| options.open(path.join("mark")));
        Ok(Self { mark: mark.map_err(|error| GateError::file(path, error))?, path: path.into() })
    }

    fn refusals(&self) -> PathBuf {
        self.path.join("refusals.jsonl")
    }
}

impl AnchorFiles for Folder {
    fn read_mark(&self, bytes: &mut [u8]) -> Result<(), GateError> {
        self.mark.read_exact_at(bytes, 0).map_err(|error| GateError::file(&self.path, error))
    }

    fn write_mark(&self, bytes: &[u8]) -> Result<(), GateError> {
        self.mark.write_all_at(bytes, 0).map_err(|error| GateError::file(&self.path, error))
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
