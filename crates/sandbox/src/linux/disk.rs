//! What keeping a copy in step needs from the kernel: news of changes, and durability.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::retry_on_intr;

/// More than the longest event, which is 16 bytes and a name.
const EVENTS_BYTES: usize = 16 << 10;
/// A command that never stops writing must not keep the caller reading.
const READS_MAX: usize = 1024;

/// Tells that something changed in some folders. Its descriptor never blocks.
#[derive(Debug)]
pub struct Watch(OwnedFd);

impl Watch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Watches a folder and what is directly in it, for anything but reads. A link is refused.
    pub fn add(&self, folder: &Path) -> io::Result<()> {
        let changes = WatchFlags::CREATE
            | WatchFlags::MODIFY
            // The only sign of a write through a memory map.
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB
            | WatchFlags::MOVE
            | WatchFlags::MOVE_SELF
            | WatchFlags::DELETE
            | WatchFlags::DELETE_SELF;
        let manner = WatchFlags::DONT_FOLLOW | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK;
        inotify::add_watch(&self.0, folder, changes | manner)?;
        Ok(())
    }

    /// Discards the waiting events, and returns whether there were any.
    pub fn drain(&self) -> bool {
        let mut events = [0; EVENTS_BYTES];
        let mut read = || retry_on_intr(|| rustix::io::read(&self.0, &mut events)).is_ok();
        (0..READS_MAX).take_while(|_| read()).count() > 0
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Makes durable all that was written to the file system that this file or folder is on.
pub fn sync_file_system(on: impl AsFd) -> io::Result<()> {
    Ok(rustix::fs::syncfs(on)?)
}
