//! What the running kernel can close, and what it therefore leaves open.

use libc::c_long;

use super::sys;
use crate::Opening;

/// Before this version (Linux 5.19) Landlock forbids moving any file to another folder.
pub const LANDLOCK_VERSION_MIN: c_long = 2;

#[derive(Clone, Copy)]
pub struct Kernel {
    /// Zero where there is no Landlock.
    pub landlock: c_long,
    pub release: (u32, u32),
    pub as_root: bool,
}

impl Kernel {
    pub fn running() -> Self {
        let name = rustix::system::uname();
        let release = name.release().to_string_lossy();
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let mut next = || numbers.next().and_then(Result::ok).unwrap_or(0);
        Self {
            landlock: sys::landlock_version().unwrap_or(0),
            release: (next(), next()),
            as_root: rustix::process::getuid().is_root() || rustix::process::geteuid().is_root(),
        }
    }

    pub fn guards_socket_files(self) -> bool {
        self.landlock >= 9
    }

    /// Whether `pid_max` belongs to the PID namespace. Before, it was one setting for the machine.
    pub fn has_own_pid_max(self) -> bool {
        self.release >= (6, 14)
    }

    pub fn exclusions(self) -> Vec<Opening> {
        let gaps = [
            (
                self.landlock < 3,
                "a file given as standard input can be truncated (Linux 6.2 closes this)",
            ),
            (
                self.landlock < 6,
                "a command that shares the terminal can signal the gate and the rest of its process \
                 group (Linux 6.12 closes this)",
            ),
            (
                !self.guards_socket_files(),
                "a host's Unix socket in a visible folder can be reached if it was made after the \
                 launch, by a relative path or from another network namespace (Linux 7.1 closes this)",
            ),
            (
                self.as_root,
                "the gate runs as root, so files that only root may read are readable in every \
                 visible folder but /etc",
            ),
            (
                self.as_root && !self.has_own_pid_max(),
                "root's processes are not limited in number (Linux 6.14 closes this)",
            ),
        ];
        let open = gaps.into_iter().filter(|(is_open, _)| *is_open);
        open.map(|(_, words)| Opening::new(words, "this machine's kernel, or the gate's user"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_kernel_cannot_close_is_listed() {
        let count =
            |landlock, release, as_root| Kernel { landlock, release, as_root }.exclusions().len();
        assert_eq!(count(9, (7, 1), false), 0);
        assert_eq!(count(9, (7, 1), true), 1);
        assert_eq!(count(6, (6, 12), false), 1);
        assert_eq!(count(4, (6, 8), false), 2);
        assert_eq!(count(2, (6, 1), true), 5);
    }
}
