//! Job control. The shell watches the gate, so the gate has to stop exactly when the command does.
//!
//! The command stays in the gate's process group, and gets the terminal's signals from the kernel.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use libc::{SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::io::Errno;
use rustix::process::{Pid, getpgrp, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::sys::{self, Disposition};

const SHELLS: [&str; 8] = ["sh", "ash", "bash", "dash", "fish", "ksh", "mksh", "zsh"];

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

    /// An interactive shell takes the terminal for a group of its own, and some fail on exit if
    /// they cannot name the group that they took it from. So it starts in such a group.
    pub fn yields_to(&self, command: &[OsString]) -> bool {
        let Some((program, options)) = command.split_first() else { return false };
        SHELLS.iter().any(|shell| Path::new(program).ends_with(shell))
            && options.iter().all(|option| option.as_encoded_bytes().starts_with(b"-"))
            && tcgetpgrp(io::stdin()) == Ok(getpgrp())
    }

    /// Stops the job as the command was stopped, and returns whether it did, once continued.
    ///
    /// The news may be old, and `fg` may come at any moment. So the stop is made pending first,
    /// where a SIGCONT cancels it, and only then is the command's state asked for.
    pub fn stop_with(&self, stopped_by: i32, is_still_stopped: impl FnOnce() -> bool) -> bool {
        let (signal, usual) = match stopped_by {
            SIGTTIN | SIGTTOU => (stopped_by, Disposition::Default),
            _ => (SIGTSTP, Disposition::Absorb),
        };
        let holder = tcgetpgrp(&self.terminal);
        sys::block_only([signal]);
        sys::raise(signal);
        let stops = is_still_stopped();
        sys::set_disposition(
            signal,
            if stops { Disposition::Default } else { Disposition::Ignore },
        );
        if stops && signal == SIGTSTP && sys::is_pending(signal) {
            // The command cannot reach the rest of the job, such as a script that started the gate.
            sys::kill(0, signal);
        }
        sys::block_only([]);
        sys::set_disposition(signal, usual);
        // `fg` gives the terminal to this group, but a shell inside had it.
        if let Ok(holder) = holder
            && tcgetpgrp(&self.terminal) == Ok(getpgrp())
            && is_inside(holder)
        {
            self.give_terminal(holder);
        }
        stops
    }

    fn give_terminal(&self, group: Pid) {
        sys::block_only([SIGTTOU]);
        let _ = tcsetpgrp(&self.terminal, group);
        sys::block_only([]);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Nothing inside can name this group, so nothing there can hand the terminal back.
        let is_gone = |holder| test_kill_process_group(holder) == Err(Errno::SRCH);
        if tcgetpgrp(&self.terminal).is_ok_and(is_gone) {
            self.give_terminal(getpgrp());
        }
        // Ignoring it first discards a Ctrl-Z that was meant for the command and is still pending.
        sys::set_disposition(SIGTSTP, Disposition::Ignore);
        sys::set_disposition(SIGTSTP, Disposition::Default);
    }
}

/// Whether a group's leader lives in another PID namespace than this process.
fn is_inside(group: Pid) -> bool {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    namespace(&group.as_raw_pid().to_string())
        .is_some_and(|theirs| Some(theirs) != namespace("self"))
}
