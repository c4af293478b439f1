//! Job control. The shell watches the gate, so the gate has to stop exactly when the command does.
//!
//! The command stays in the gate's process group, and gets the terminal's signals from the kernel.

use std::fs::{self, File};

use libc::SIGTSTP;
use rustix::io::Errno;
use rustix::process::{Pid, getpgrp, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::sys::{self, Disposition};

pub struct Job {
    terminal: File,
}

impl Job {
    /// `None` where this process has no terminal, and so no job control.
    pub fn at_terminal() -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        // The command may ignore Ctrl-Z, or tidy the screen before it stops.
        sys::set_disposition(SIGTSTP, Disposition::Absorb);
        Some(Self { terminal })
    }

    /// Stops the whole job, which the command cannot do from inside.
    pub fn stop_until_continued(&self) {
        let holder = tcgetpgrp(&self.terminal);
        sys::set_disposition(SIGTSTP, Disposition::Ignore);
        sys::kill(0, SIGTSTP);
        // Only a signal to this very thread is sure to stop the process before the next line.
        sys::set_disposition(SIGTSTP, Disposition::Default);
        sys::raise(SIGTSTP);
        sys::set_disposition(SIGTSTP, Disposition::Absorb);
        // `fg` gives the terminal to this group, but a shell inside had taken it for its own.
        if let Ok(holder) = holder
            && tcgetpgrp(&self.terminal) == Ok(getpgrp())
            && is_inside(holder)
        {
            let _ = tcsetpgrp(&self.terminal, holder);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // A shell inside cannot name this group, so it cannot hand the terminal back when it ends.
        if tcgetpgrp(&self.terminal)
            .is_ok_and(|holder| test_kill_process_group(holder) == Err(Errno::SRCH))
        {
            let _ = tcsetpgrp(&self.terminal, getpgrp());
        }
        sys::set_disposition(SIGTSTP, Disposition::Default);
    }
}

/// Whether a group's leader lives in another PID namespace than this process.
fn is_inside(group: Pid) -> bool {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    namespace(&group.as_raw_pid().to_string())
        .is_some_and(|theirs| Some(theirs) != namespace("self"))
}
