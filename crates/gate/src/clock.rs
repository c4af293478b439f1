//! The gate's two clocks: the calendar's, and one that only counts time passing.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lychgate_core::{Digest, Hex, Millis};

pub trait Clock: Send + Sync {
    /// Since the Unix epoch.
    fn wall(&self) -> Millis;
    /// Since some moment in this boot, sleep included, with a name for the boot.
    fn elapsed(&self) -> (Hex<8>, Millis);

    fn pause(&self, length: Duration) {
        std::thread::sleep(length);
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn wall(&self) -> Millis {
        let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        since.as_millis().try_into().unwrap_or(Millis::MAX)
    }

    fn elapsed(&self) -> (Hex<8>, Millis) {
        // Where the system does not name its boots, each process counts as one.
        static BOOT: LazyLock<Hex<8>> = LazyLock::new(|| {
            let id = std::fs::read("/proc/sys/kernel/random/boot_id");
            id.map_or_else(|_| crate::random(), |id| Hex::from_prefix(&Digest::of(&id).0))
        });
        (*BOOT, zeitstempel::now() / 1_000_000)
    }
}
