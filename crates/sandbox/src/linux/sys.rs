//! The system calls that neither std nor rustix offers safely.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{mem, ptr};

use libc::{c_int, c_long};
use rustix::process::Pid;

/// What a signal does to this process.
#[derive(Clone, Copy)]
pub enum Disposition {
    Default,
    Ignore,
    /// Like `Ignore`, except that a new program starts with the default.
    Absorb,
}

#[derive(Clone, Copy)]
pub enum Reach {
    ThisMount,
    WholeTree,
}

pub fn unshare(namespaces: c_int) -> io::Result<()> {
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: it takes no pointer, and without CLONE_FILES it invalidates no descriptor.
    check(unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) }).map(drop)
}

/// Returns the child's id in the parent, and `None` in the child. For the keeper only.
pub fn fork() -> io::Result<Option<Pid>> {
    #[expect(unsafe_code, reason = "the first process of a PID namespace has to be forked")]
    // SAFETY: the keeper is entered before any thread is started and starts none, so the child
    // inherits no lock that another thread holds.
    check(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Closes every descriptor but the standard three. For the start of `main` only.
pub fn close_inherited() -> io::Result<()> {
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: nothing has been opened yet, so no value owns any of these descriptors.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3_u32, u32::MAX, 0_u32) }).map(drop)
}

/// Adds `MOUNT_ATTR_*` flags to a mount.
pub fn restrict_mount(mount: impl AsFd, attributes: u64, reach: Reach) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = match reach {
        Reach::ThisMount => libc::AT_EMPTY_PATH,
        Reach::WholeTree => libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
    };
    let (mount, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: the kernel reads an empty C string and `size` bytes of `change`, and keeps neither.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const change, size)
    };
    check(result).map(drop)
}

/// Brings up the loopback interface of the network that this socket belongs to.
pub fn raise_loopback(socket: impl AsFd) -> io::Result<()> {
    interface_flags(socket, "lo", libc::SIOCSIFFLAGS, libc::IFF_UP).map(drop)
}

pub fn is_up(socket: impl AsFd, interface: &str) -> io::Result<bool> {
    Ok(interface_flags(socket, interface, libc::SIOCGIFFLAGS, 0)? & libc::IFF_UP != 0)
}

fn interface_flags(
    socket: impl AsFd,
    interface: &str,
    call: libc::c_ulong,
    flags: c_int,
) -> io::Result<c_int> {
    let mut name = [0; libc::IFNAMSIZ];
    for (slot, byte) in name.iter_mut().zip(interface.bytes()) {
        *slot = libc::c_char::from_ne_bytes([byte]);
    }
    let ifru_flags = libc::c_short::try_from(flags).map_err(io::Error::other)?;
    let mut request =
        libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags } };
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: both calls use one `ifreq`, and of its union only the flags, which were set above.
    unsafe {
        check(libc::syscall(libc::SYS_ioctl, socket.as_fd().as_raw_fd(), call, &raw mut request))?;
        Ok(request.ifr_ifru.ifru_flags.into())
    }
}

/// Whether each of some calls fails as the filter would have it. Their arguments are invalid, so
/// with no filter they do nothing, and fail in another way.
pub fn try_filtered_calls() -> BTreeMap<String, bool> {
    let calls: [(&str, c_long, [c_long; 2], c_int); 6] = [
        ("typing into the terminal", libc::SYS_ioctl, [-1, 0x5412], libc::EPERM),
        ("new user namespaces", libc::SYS_unshare, [-1, 0], libc::EPERM),
        ("joining a namespace", libc::SYS_setns, [-1, 0], libc::EPERM),
        ("vsock", libc::SYS_socket, [libc::AF_VSOCK.into(), -1], libc::EAFNOSUPPORT),
        ("io_uring", libc::SYS_io_uring_setup, [0, 0], libc::ENOSYS),
        ("keyrings", libc::SYS_keyctl, [-1, 0], libc::ENOSYS),
    ];
    let refuses = |(name, call, [first, second], errno): (&str, c_long, [c_long; 2], c_int)| {
        #[expect(unsafe_code, reason = "no wrapper takes invalid arguments")]
        // SAFETY: each fails on these numbers, and the only pointer among them is null.
        let result = check(unsafe { libc::syscall(call, first, second, 0_usize) });
        (name.to_owned(), result.is_err_and(|error| error.raw_os_error() == Some(errno)))
    };
    calls.map(refuses).into()
}

/// The version of Landlock that the kernel offers.
pub fn landlock_version() -> io::Result<c_long> {
    const ASK_VERSION: u32 = 1;
    #[expect(unsafe_code, reason = "the landlock crate does not tell the version in advance")]
    // SAFETY: with this flag the kernel wants a null pointer, and opens nothing.
    check(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0_usize, ASK_VERSION)
    })
}

/// Puts the calling thread and its descendants under a seccomp filter.
pub fn install_filter(filter: &mut [libc::sock_filter]) -> io::Result<()> {
    set_filter(filter, 0).map(drop)
}

/// The same, returning the descriptor on which the calls that it reports arrive. Once a call has been
/// read from there, only a fatal signal interrupts it.
pub fn install_reporting_filter(filter: &mut [libc::sock_filter]) -> io::Result<OwnedFd> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = c_int::try_from(set_filter(filter, flags)?).map_err(io::Error::other)?;
    #[expect(unsafe_code, reason = "the descriptor comes as a number")]
    // SAFETY: with these flags the kernel returns a descriptor that is new and ours.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

fn set_filter(filter: &mut [libc::sock_filter], flags: libc::c_ulong) -> io::Result<c_long> {
    let len = u16::try_from(filter.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_mut_ptr() };
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: the kernel copies `len` instructions from a slice of that length.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    check(result)
}

pub fn set_disposition(signal: c_int, disposition: Disposition) {
    extern "C" fn absorb(_: c_int) {}
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
        Disposition::Absorb => absorb as extern "C" fn(c_int) as libc::sighandler_t,
    };
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: the only handler installed does nothing, which is safe at any moment.
    unsafe {
        libc::signal(signal, handler)
    };
}

/// Sends a signal to the calling thread, and returns once it has had its effect.
pub fn raise(signal: c_int) {
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::raise(signal)
    };
}

/// Sends any signal by its number. Zero stands for the caller's process group and -1 for every process.
pub fn kill(process: libc::pid_t, signal: c_int) {
    #[expect(unsafe_code, reason = "rustix takes only the signals that it can name")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::kill(process, signal)
    };
}

/// Makes these the only signals that the calling thread blocks.
pub fn block_only(signals: impl IntoIterator<Item = c_int>) {
    let set = signal_set(signals);
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: it reads one initialised set, and the old one is not asked for.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, ptr::null_mut())
    };
}

/// A descriptor that is readable while this blocked signal is pending.
pub fn signal_descriptor(signal: c_int) -> io::Result<OwnedFd> {
    let set = signal_set([signal]);
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: it reads one initialised set, and the descriptor that it returns is new and ours.
    unsafe {
        check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))
            .map(|descriptor| OwnedFd::from_raw_fd(descriptor))
    }
}

pub fn is_pending(signal: c_int) -> bool {
    let mut pending = signal_set([]);
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: both calls are given one initialised set.
    unsafe {
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1
    }
}

/// Makes the command start with no signal blocked and, if asked, with its group holding the terminal.
pub fn prepare_child(command: &mut Command, takes_terminal: bool) {
    #[expect(unsafe_code, reason = "std passes the signal mask on, and knows no terminals")]
    // SAFETY: between fork and exec this makes only async-signal-safe calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            if takes_terminal {
                block_only([libc::SIGTTOU]);
                libc::tcsetpgrp(libc::STDIN_FILENO, libc::getpid());
            }
            block_only([]);
            Ok(())
        })
    };
}

/// Ends the process at once, running no exit handler.
pub fn exit_now(code: c_int) -> ! {
    #[expect(unsafe_code, reason = "std's exit runs handlers that belong to the gate")]
    // SAFETY: it takes no pointer and does not return.
    unsafe {
        libc::_exit(code)
    }
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: a signal set is plain bits, and a number out of range is refused, not written.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

pub fn check<T: PartialOrd + From<i8>>(result: T) -> io::Result<T> {
    if result < T::from(0) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
