//! The runs that one token has open from this machine: a file for each, locked while its host lives.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use lychgate_core::Id;
use tempfile::NamedTempFile;

#[derive(Default)]
pub struct Register(pub PathBuf);

impl Register {
    /// The run counts as attended for as long as the returned file is open.
    pub fn enter(&self, run: Id) -> io::Result<File> {
        std::fs::create_dir_all(&self.0)?;
        // INVARIANT: locked before it has its name, or another host could end a run that is going.
        let file = NamedTempFile::new_in(&self.0)?;
        file.as_file().lock()?;
        Ok(file.persist(self.0.join(run.to_string()))?)
    }

    /// One that stays is only ended again.
    pub fn strike(&self, run: Id) {
        let _ = std::fs::remove_file(self.0.join(run.to_string()));
    }

    pub fn abandoned(&self) -> Vec<Id> {
        let entries = self.0.read_dir().into_iter().flatten().flatten();
        let runs = entries.filter_map(|entry| {
            File::open(entry.path()).ok()?.try_lock_shared().ok()?;
            entry.file_name().to_str()?.parse().ok()
        });
        runs.collect()
    }
}
