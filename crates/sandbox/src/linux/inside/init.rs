//! Process 1 inside: starts the command, reaps orphans, serves the gate, and leaves nothing behind.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, wait};

use super::{network, overlay};
use crate::Layer;
use crate::linux::channel::{self, Event, Group, Plan, Request};
use crate::linux::failure::{During, Failure, describe};
use crate::linux::sharing::Roots;
use crate::linux::sys;

pub fn run(
    channel: &UnixStream,
    plan: Plan,
    streams: [OwnedFd; 3],
    layers: &Roots,
) -> Result<(), Failure> {
    // The kernel drops every other signal to a namespace's first process.
    sys::block_only([libc::SIGCHLD]);
    let children =
        sys::signal_descriptor(libc::SIGCHLD).during(Layer::Launch, "watch for children")?;
    let last = match spawn(plan, streams) {
        Ok(command) => {
            let served = Init { channel, command, layers, status: None }.serve(&children);
            // In a PID namespace this reaches exactly the processes inside.
            sys::kill(-1, libc::SIGKILL);
            while retry_on_intr(|| wait(EVERY_CHILD)).is_ok() {}
            Event::Ended(served.unwrap_or(libc::SIGKILL))
        }
        Err(error) => Event::NotRun {
            missing: error.kind() == io::ErrorKind::NotFound,
            cause: describe(&error),
        },
    };
    channel::send(channel, &last, &[]).during(Layer::Launch, "report to the gate")
}

/// Includes children that were cloned to signal nothing when they end.
const EVERY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());

fn spawn(plan: Plan, [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<Pid> {
    let (program, arguments) = plan.command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&plan.env).stdin(stdin).stdout(stdout).stderr(stderr);
    if plan.group != Group::Gates {
        command.process_group(0);
    }
    sys::prepare_child(&mut command, plan.group == Group::Foreground);
    Ok(Pid::from_child(&command.spawn()?))
}

struct Init<'a> {
    channel: &'a UnixStream,
    command: Pid,
    layers: &'a Roots,
    status: Option<i32>,
}

impl Init<'_> {
    /// Returns the command's wait status, or an error as soon as the gate is gone.
    fn serve(mut self, children: &OwnedFd) -> io::Result<i32> {
        channel::send(self.channel, &Event::Started, &[])?;
        loop {
            let mut watched =
                [PollFd::new(self.channel, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
            retry_on_intr(|| poll(&mut watched, None))?;
            let [gate, _] = watched;
            let _ = rustix::io::read(children, &mut [0; size_of::<libc::signalfd_siginfo>()]);
            self.reap()?;
            if let Some(status) = self.status {
                return Ok(status);
            }
            if !gate.revents().is_empty() {
                self.answer()?;
            }
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        let changes = EVERY_CHILD | WaitOptions::NOHANG | WaitOptions::UNTRACED;
        while self.status.is_none() {
            match wait(changes) {
                Ok(Some((child, change))) if child == self.command => {
                    if let Some(signal) = change.stopping_signal() {
                        channel::send(self.channel, &Event::Stopped(signal), &[])?;
                    } else {
                        self.status = Some(change.as_raw());
                    }
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn answer(&self) -> io::Result<()> {
        let (request, mut attached) = channel::receive(self.channel)?;
        let asker = attached.pop().map(UnixStream::from);
        let command = self.command.as_raw_pid();
        // An answer that cannot be given fails for the asker alone, whose socket closes.
        match (request, asker) {
            (Request::Signal(signal), _) => sys::kill(command, signal),
            (Request::Resume, _) => sys::kill(-command, libc::SIGCONT),
            (Request::Socket { ipv6 }, Some(asker)) => {
                let _ = network::tcp_socket(ipv6)
                    .and_then(|socket| channel::send(&asker, &(), &[socket.as_fd()]));
            }
            (Request::IsStopped, Some(asker)) => {
                let _ = channel::send(&asker, &self.is_stopped(), &[]);
            }
            (Request::Layers(stores), Some(asker)) => {
                let _ = overlay::lend(self.layers, stores).and_then(|loan| loan.send(&asker));
            }
            (Request::Socket { .. } | Request::IsStopped | Request::Layers(_), None) => {}
        }
        Ok(())
    }

    /// `wait` cannot tell: it does not report a continued process that is already exiting.
    fn is_stopped(&self) -> bool {
        let status =
            fs::read(format!("/proc/{}/stat", self.command.as_raw_pid())).unwrap_or_default();
        status.rsplit(|byte| *byte == b')').next().is_some_and(|fields| fields.starts_with(b" T"))
    }
}
