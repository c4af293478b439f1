//! The private folder of one call: its frozen files and its throw-away home.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::files::side::Side;

/// It is removed when dropped. The lock tells other gates that it is in use, and ends with a kill.
pub struct Scratch {
    folder: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new(within: &Path) -> io::Result<Self> {
        fs::create_dir_all(within)?;
        // So that no sweep finds the folder before it is locked.
        let making = File::open(within)?;
        making.lock_shared()?;
        let folder =
            tempfile::Builder::new().prefix("call-").tempdir_in(within.canonicalize()?)?.keep();
        let scratch = Self { _lock: File::open(&folder)?, folder };
        scratch._lock.lock()?;
        [scratch.files(), scratch.home()].iter().try_for_each(fs::create_dir)?;
        Ok(scratch)
    }

    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

/// Removes what killed gates have left.
pub fn sweep(within: &Path) -> io::Result<()> {
    let sweeping = File::open(within)?;
    sweeping.try_lock()?;
    let left = within.read_dir()?.flatten().filter_map(|entry| {
        let lock = File::open(entry.path()).ok()?;
        lock.try_lock().ok().map(|()| Scratch { folder: entry.path(), _lock: lock })
    });
    let left = Vec::from_iter(left);
    // Removal can be slow, and need not hold up new calls.
    drop(sweeping);
    drop(left);
    Ok(())
}

/// The command may have left links, or folders that it closed.
fn remove(folder: &Path) {
    let Some((within, name)) = folder.parent().zip(folder.file_name()) else { return };
    if let Err(error) = Side::open(within, None).and_then(|side| side.wipe(name.as_ref())) {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}
