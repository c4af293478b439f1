//! A fair lock between processes.
//!
//! SQLite's own lock lets a busy writer take turn after turn while another process polls. Here a
//! process that wants the lock first holds the turnstile, so the one leaving cannot re-enter ahead.

use std::fs::File;
use std::io;
use std::path::Path;

pub struct Turnstile {
    queue: File,
    turn: File,
}

impl Turnstile {
    pub fn open(database: &Path) -> io::Result<Self> {
        let open = |suffix| {
            File::options().create(true).append(true).open(database.with_extension(suffix))
        };
        Ok(Self { queue: open("queue")?, turn: open("turn")? })
    }

    pub fn enter(&self) -> io::Result<()> {
        self.queue.lock()?;
        let entered = self.turn.lock();
        self.queue.unlock().and(entered)
    }

    pub fn leave(&self) {
        // Unlocking an open file does not fail, and the lock ends with the process anyway.
        let _ = self.turn.unlock();
    }
}
