//! The keeper and the init: the whole path from a plan to a confined command.

mod access;
mod calls;
mod filter;
mod init;
mod listener;
mod network;
mod overlay;
mod privileges;
mod removal;
mod root;
mod tree;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{env, fs, io};

use rustix::fs::FileType;
use rustix::process::{
    DumpableBehavior, Signal, WaitOptions, getegid, geteuid, set_dumpable_behavior,
    set_parent_process_death_signal, setsid, waitpid,
};

pub use access::confine_files;
pub use filter::filter_calls;

use super::channel::{self, Event, Group, Plan};
use super::failure::{During, Failure};
use super::kernel::Kernel;
use super::sharing::{Loan, Roots};
use super::sys::{self, Disposition};
use crate::{HOST_NAME, Layer};

/// The keeper's `main`. The channel to the gate is its standard input.
pub fn keep() -> ! {
    // The terminal's signals are meant for the command.
    sys::block_only(1..=libc::SIGRTMAX());
    sys::set_disposition(libc::SIGCHLD, Disposition::Default);
    let closed = sys::close_inherited();
    let Ok(channel) = io::stdin().as_fd().try_clone_to_owned() else { sys::exit_now(1) };
    let channel = UnixStream::from(channel);
    if let Err(failure) = launch(&channel, closed) {
        let _ = channel::send(&channel, &Event::Failed(failure), &[]);
    }
    sys::exit_now(0)
}

fn launch(channel: &UnixStream, closed: io::Result<()>) -> Result<(), Failure> {
    let (plan, streams) =
        channel::receive::<Plan>(channel).during(Layer::Launch, "read the plan")?;
    let loans: Vec<_> = (0..plan.loans)
        .map(|_| Loan::receive(channel))
        .collect::<io::Result<_>>()
        .during(Layer::Launch, "read the plan")?;
    closed.during(Layer::Launch, "close inherited descriptors")?;
    let streams = checked(streams).during(Layer::Launch, "take the command's streams")?;
    if plan.group == Group::Detached {
        setsid().during(Layer::Launch, "leave the terminal's session")?;
    }
    let kernel = Kernel::running();
    let mut layers = Roots::new();
    for loan in loans {
        let borrowed = overlay::borrow(loan);
        layers.extend(borrowed.during(Layer::Overlay, "share a running sandbox's layers")?);
    }
    let (remover, referrer) =
        removal::prepare(&plan.mounts).during(Layer::Files, "open the layers' places")?.unzip();
    enter_user_namespace()?;
    sys::unshare(libc::CLONE_NEWPID).during(Layer::Namespaces, "make a PID namespace")?;
    if let Some(init) = sys::fork().during(Layer::Launch, "start the first process")? {
        drop((streams, layers, referrer));
        // Should it fail, the listener closes, and `rmdir` inside fails instead of waiting.
        let _ = remover.map(|remover| remover.serve());
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(init), WaitOptions::empty()));
        return Ok(());
    }
    // INVARIANT: nothing inside holds a folder of the host's.
    drop(remover);
    confine(channel, &plan, &streams, kernel, &mut layers)?;
    if let Some(referrer) = &referrer {
        referrer.refer().during(Layer::Launch, "hand the keeper its listener")?;
    }
    init::run(channel, plan, streams, &layers)
}

/// Applies the remaining layers to the init, from which the command inherits them.
fn confine(
    channel: &UnixStream,
    plan: &Plan,
    streams: &[OwnedFd; 3],
    kernel: Kernel,
    layers: &mut Roots,
) -> Result<(), Failure> {
    set_parent_process_death_signal(Some(Signal::KILL))
        .during(Layer::Launch, "follow the keeper")?;
    sys::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWNET)
        .during(Layer::Namespaces, "make the mount, IPC, UTS and network namespaces")?;
    rustix::system::sethostname(HOST_NAME.as_bytes())
        .during(Layer::Namespaces, "set the host name")?;
    network::open(channel, &plan.listen)?;
    let writable = root::enter(plan, streams, kernel, layers)?;
    privileges::give_up(plan.processes_max)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during(Layer::Privileges, "shield the first process")?;
    env::set_current_dir(&plan.folder)
        .during(Layer::Files, format_args!("enter {:?}", plan.folder))?;
    confine_files(kernel, &writable, streams)?;
    filter_calls()
}

/// The user keeps their own ids, and no other id exists inside.
fn enter_user_namespace() -> Result<(), Failure> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    sys::unshare(libc::CLONE_NEWUSER).during(Layer::Namespaces, "make a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .during(Layer::Namespaces, "map the user into the namespace")
}

fn checked(streams: Vec<OwnedFd>) -> io::Result<[OwnedFd; 3]> {
    for stream in &streams {
        // An open folder is a way into the host's file system.
        if FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode).is_dir() {
            return Err(io::Error::other("one of them is a folder"));
        }
    }
    streams.try_into().map_err(|_| io::Error::other("some did not arrive"))
}
