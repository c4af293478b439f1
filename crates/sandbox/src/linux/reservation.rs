//! Stand-ins on the host for names that a command must not create, since only what exists can be frozen.
//!
//! Each sandbox holds a shared lock on the folder, and the last to end removes the stand-in. One
//! that a kill leaves behind is harmless, and goes at the end of the next run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{process, thread};

use rustix::fs::{
    AtFlags, CWD, FlockOperation, Mode, OFlags, RenameFlags, ResolveFlags, flock, linkat, mkdirat,
    openat, openat2, renameat_with, statat, unlinkat,
};
use rustix::io::Errno;

use super::failure::{During, Failure};
use crate::{Layer, Mount};

const LOCK_WAIT_MILLISECONDS_MAX: u32 = 2_000;

pub struct Reservation {
    folder: OwnedFd,
    /// Each name in the folder, with the text of its stand-in.
    files: Vec<(OsString, String)>,
}

impl Reservation {
    pub fn take_all(mounts: &[Mount]) -> Result<Vec<Self>, Failure> {
        let mut taken = BTreeMap::new();
        for mount in mounts {
            let Mount::Reserve { path, text } = mount else { continue };
            let mut take = || {
                let (folder, name) =
                    path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
                let mut held = taken.remove(folder).map_or_else(|| Self::lock(folder), Ok)?;
                held.fill(name, text.as_deref())?;
                taken.insert(folder, held);
                io::Result::Ok(())
            };
            take().during(Layer::Files, format_args!("reserve {path:?}"))?;
        }
        Ok(taken.into_values().collect())
    }

    fn lock(folder: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        for _ in 0..LOCK_WAIT_MILLISECONDS_MAX {
            match flock(&folder, FlockOperation::NonBlockingLockShared) {
                Err(Errno::WOULDBLOCK) => thread::sleep(Duration::from_millis(1)),
                // Where the file system has no locks, the stand-in is never removed.
                Ok(()) | Err(_) => return Ok(Self { folder, files: Vec::new() }),
            }
        }
        Err(io::Error::other("another process keeps its folder locked"))
    }

    fn fill(&mut self, name: &OsStr, text: Option<&str>) -> io::Result<()> {
        self.files.extend(text.map(|text| (name.to_owned(), text.to_owned())));
        if statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            return Ok(());
        }
        let made = match text {
            Some(text) => self.write_whole(name, text),
            None => mkdirat(&self.folder, name, Mode::from(0o777)).map_err(io::Error::from),
        };
        made.or_else(
            |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
        )
    }

    /// Git outside must never find the file half written.
    fn write_whole(&self, name: &OsStr, text: &str) -> io::Result<()> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let draft =
            format!("lychgate-{}-{}", process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.folder, &draft, flags, Mode::from(0o644))?);
        let placed = file.write_all(text.as_bytes()).and_then(|()| {
            Ok(linkat(&self.folder, &draft, &self.folder, name, AtFlags::empty()).or_else(
                |_| renameat_with(&self.folder, &draft, &self.folder, name, RenameFlags::NOREPLACE),
            )?)
        });
        let _ = unlinkat(&self.folder, &draft, AtFlags::empty());
        placed
    }

    fn holds(&self, name: &OsStr, text: &str) -> io::Result<bool> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(&self.folder, name, flags, Mode::empty())?);
        Ok(io::read_to_string(file.take(text.len() as u64 + 1))? == text)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // INVARIANT: removing a file lifts its protection in every sandbox, so only the last may.
        if flock(&self.folder, FlockOperation::NonBlockingLockExclusive).is_err() {
            return;
        }
        for (name, text) in &self.files {
            if self.holds(name, text).unwrap_or(false) {
                let _ = unlinkat(&self.folder, name, AtFlags::empty());
            }
        }
        let _ = flock(&self.folder, FlockOperation::Unlock);
    }
}
