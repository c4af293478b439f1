//! A fair lock between processes.
//!
//! SQLite's own lock lets a busy writer take turn after turn while another process polls. Here a
//! process that wants the lock first holds the turnstile, so the one leaving cannot re-enter ahead.

use std::any::Any;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use parking_lot::{ArcRwLockReadGuard, RawRwLock, RwLock};

/// Read for as long as any turnstile in this process is held.
static TURNS: LazyLock<Arc<RwLock<()>>> = LazyLock::new(Arc::default);

pub type Awake = ArcRwLockReadGuard<RawRwLock, ()>;

pub struct Turnstile {
    queue: File,
    turn: File,
    held: Option<Awake>,
}

/// Waits until this process holds no ledger's lock, and keeps it so while the result lives. A process
/// that is about to be suspended takes this, or no one could refuse until it was resumed.
pub fn between_turns() -> Box<dyn Any> {
    Box::new(TURNS.write())
}

/// Keeps `between_turns` waiting while the result lives.
pub fn stay_awake() -> Awake {
    TURNS.read_arc()
}

impl Turnstile {
    pub fn open(database: &Path) -> io::Result<Self> {
        let open = |suffix| {
            File::options().create(true).append(true).open(database.with_extension(suffix))
        };
        Ok(Self { queue: open("queue")?, turn: open("turn")?, held: None })
    }

    pub fn enter(&mut self) -> io::Result<()> {
        let held = stay_awake();
        self.queue.lock()?;
        let entered = self.turn.lock();
        self.queue.unlock().and(entered).map(|()| self.held = Some(held))
    }

    pub fn leave(&mut self) {
        // Unlocking an open file does not fail, and the lock ends with the process anyway.
        let _ = self.turn.unlock();
        self.held = None;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_pause_waits_for_the_turn_to_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut turnstile = Turnstile::open(&folder.path().join("ledger.db")).unwrap();
        turnstile.enter().unwrap();
        let (paused, heard) = mpsc::channel();
        std::thread::spawn(move || {
            let _pause = between_turns();
            paused.send(())
        });
        assert!(heard.recv_timeout(Duration::from_millis(100)).is_err());
        turnstile.leave();
        assert!(heard.recv_timeout(Duration::from_secs(30)).is_ok());
    }
}
