//! The kernel's interface for answering another process's system calls: see seccomp_unotify(2).

use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::io::Errno;

use crate::linux::sys::check;

/// No supported processor has smaller pages.
const PAGE_BYTES: usize = 4096;
const PATH_BYTES_MAX: usize = 4096;
const SYNC_WAKE_UP: usize = 1;

pub struct Listener(OwnedFd);

pub enum Answer {
    /// The kernel performs the call, under every other layer as usual.
    Proceed,
    Done(Result<(), Errno>),
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        #[expect(unsafe_code, reason = "no safe wrapper")]
        // SAFETY: this request takes a number, not a pointer. From Linux 6.6 it makes the caller
        // hand its processor straight to the listener; before, it fails and changes nothing.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    /// Fails if the caller has meanwhile been interrupted or killed.
    pub fn receive(&self) -> io::Result<seccomp_notif> {
        #[expect(unsafe_code, reason = "no safe wrapper")]
        // SAFETY: the struct is plain numbers, which the kernel wants zeroed, and the request's
        // number holds the size that is written.
        unsafe {
            let mut call: seccomp_notif = mem::zeroed();
            check(libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call))?;
            Ok(call)
        }
    }

    /// If so, its process id has not been reused, and what was read through that id is the caller's.
    pub fn is_waiting(&self, call: &seccomp_notif) -> bool {
        #[expect(unsafe_code, reason = "no safe wrapper")]
        // SAFETY: the kernel reads one `u64`.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const call.id)
                == 0
        }
    }

    /// A caller that has been killed needs no answer, so this cannot fail.
    pub fn answer(&self, call: &seccomp_notif, answer: Answer) {
        const CONTINUE: u32 = 1;
        let (error, flags) = match answer {
            Answer::Proceed => (0, CONTINUE),
            Answer::Done(result) => (result.err().map_or(0, |errno| -errno.raw_os_error()), 0),
        };
        let mut response = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        #[expect(unsafe_code, reason = "no safe wrapper")]
        // SAFETY: the kernel reads one response.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response)
        };
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The path at an address in the caller's memory. The caller can change it at any moment.
pub fn read_path(call: &seccomp_notif, address: u64) -> Option<Vec<u8>> {
    let (process, start) = (call.pid.try_into().ok()?, usize::try_from(address).ok()?);
    let mut path = Vec::new();
    while path.len() < PATH_BYTES_MAX {
        // A page at a time, since the next one need not be mapped.
        let address = start.checked_add(path.len())?;
        let mut page = [0_u8; PAGE_BYTES];
        let part = page.get_mut(address % PAGE_BYTES..)?;
        let local = libc::iovec { iov_base: part.as_mut_ptr().cast(), iov_len: part.len() };
        let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address), ..local };
        #[expect(unsafe_code, reason = "no safe wrapper")]
        // SAFETY: the kernel writes at most `part`, and the other address is never used in this process.
        check(unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) }).ok()?;
        let text = part.split(|byte| *byte == 0).next()?;
        path.extend_from_slice(text);
        if text.len() < part.len() {
            return Some(path);
        }
    }
    None
}
