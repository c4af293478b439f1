//! Ending as the command ended.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};

/// Exits with that code, or dies by that signal, so that a shell sees what it would without the sandbox.
pub fn exit_like(status: ExitStatus) -> ! {
    let _ = io::stdout().flush();
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    #[expect(unsafe_code, reason = "std cannot restore a signal's default action or raise it")]
    // SAFETY: each pointer is to a local that outlives the call, an all-zero signal set is a valid
    // value, and the default action runs none of our code.
    unsafe {
        // This process may hold secrets, and a command that crashes must not get them dumped into
        // its workspace.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_DUMPABLE, 0_usize);
        let mut only = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
    }
    process::exit(128 + signal)
}
