//! `lychgate backup`.

use std::fs::File;
use std::path::{Path, PathBuf};

use lychgate_core::Visible;
use lychgate_store::Sqlite;

use crate::fail::{Result, at, fail};

#[derive(clap::Args)]
pub struct Backup {
    /// A new file. It has every payload, so keep it as private as the ledger
    file: PathBuf,
}

impl Backup {
    pub fn run(self) -> Result {
        let (ledger, path) =
            (super::ledger()?, std::path::absolute(&self.file).map_err(at(&self.file))?);
        if path.exists() {
            return Err(fail(
                "exists",
                format!("{} exists already", self.file.display()),
                "choose a new name",
            ));
        }
        let folder = path.parent().unwrap_or(Path::new("/"));
        if folder.canonicalize().ok() == ledger.database().with_file_name(".").canonicalize().ok() {
            return Err(fail(
                "usage",
                "that is the ledger's own folder",
                "keep a backup elsewhere",
            ));
        }
        let copy = tempfile::NamedTempFile::new_in(folder).map_err(at(&self.file))?;
        Sqlite::open(&ledger.database())?.copy_to(copy.path())?;
        copy.as_file().sync_all().map_err(at(&self.file))?;
        copy.persist_noclobber(&path).map_err(at(&self.file))?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))?;
        out!(
            "Wrote {}. It is a copy of {}, and has no keys.",
            Visible(&self.file.to_string_lossy()),
            ledger.database().display()
        );
        Ok(())
    }
}
