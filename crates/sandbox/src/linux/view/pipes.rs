//! Named pipes in readable folders. A read-only mount does not stop writes to one, and Landlock
//! cannot take back under the private home or `/tmp` what it allows there. So they are hidden.

use std::collections::VecDeque;
use std::os::unix::fs::FileTypeExt;

use super::draft::Draft;
use super::trace::entries;
use crate::Opening;

/// Of each grant, nearest first. More would slow every launch.
const ENTRIES_MAX: usize = 20_000;

pub fn hide(draft: &mut Draft) {
    for grant in draft.granted.clone() {
        let (mut folders, mut left) = (VecDeque::from([grant]), ENTRIES_MAX);
        while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
            // There the command has a copy, or has been given the real thing to write.
            if draft.is_writable(&folder) {
                continue;
            }
            for entry in entries(&folder).take(left) {
                left -= 1;
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push_back(entry.path()),
                    Ok(kind) if kind.is_fifo() => draft.hide(&entry.path()),
                    Ok(_) | Err(_) => {}
                }
            }
        }
    }
    let what = "a host's named pipe can be opened if it is in a toolchain, is deep in a large granted \
        folder, or is made in a visible folder after the launch";
    draft.exclusions.push(Opening::new(what, "the kernel cannot make a pipe read-only"));
}
