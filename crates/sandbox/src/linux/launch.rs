//! The gate's side of starting a sandbox.

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use super::channel::{self, Event, Group, Plan};
use super::failure::During;
use super::job::Job;
use super::reservation::Reservation;
use super::sharing::{Loan, Turn};
use super::{Handle, inside};
use crate::{Layer, Sandbox, SandboxError, Spec, Stdio};

/// The name by which the keeper knows what it is. It confers nothing: anyone may make a sandbox.
const KEEPER_NAME: &str = "lychgate-sandbox-init";

static CAN_REENTER: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`, before any thread. In a sandbox's first stage it never returns.
pub fn enter_if_child() {
    if std::env::args_os().next().is_some_and(|name| name == KEEPER_NAME) {
        inside::keep();
    }
    CAN_REENTER.store(true, Ordering::Relaxed);
}

/// Applies every layer and starts the command, or fails naming the step, with nothing run. Blocks.
pub fn start(spec: Spec) -> Result<Sandbox, SandboxError> {
    let Spec { command, folder, env, mut mounts, listen, processes_max, stdio } = spec;
    let is_piped = matches!(stdio, Stdio::Piped { .. });
    let reservations = Reservation::take_all(&mounts)?;
    let mut turn = Turn::take(&mut mounts);
    let loans = (turn.as_mut().map_or(Ok(Vec::new()), |turn| turn.borrow(&mut mounts)))
        .during(Layer::Launch, "borrow a running sandbox's layers")?;
    let streams = Streams::open(stdio).during(Layer::Launch, "open the command's streams")?;
    let job = if is_piped { None } else { Job::at_terminal() };
    let group = match &job {
        None if is_piped => Group::Detached,
        Some(job) if job.yields_to(&command) => Group::Foreground,
        None | Some(_) => Group::Gates,
    };
    let plan =
        Plan { command, folder, env, mounts, listen, processes_max, group, loans: loans.len() };
    let (channel, mut keeper) = spawn_keeper().during(Layer::Launch, "run this program again")?;
    let listeners = match hand_over(&channel, &plan, streams.inside, loans) {
        Ok(listeners) => listeners,
        Err(error) => {
            drop(channel);
            let _ = keeper.wait();
            return Err(error);
        }
    };
    let handle = Handle::watch(channel, keeper, job, reservations)
        .during(Layer::Launch, "watch the command")?;
    if let Some(turn) = turn {
        turn.started(handle.lender());
    }
    Ok(Sandbox { listeners, stdin: streams.stdin, stdout: streams.stdout, handle })
}

struct Streams {
    inside: [OwnedFd; 3],
    stdin: Option<OwnedFd>,
    stdout: Option<OwnedFd>,
}

impl Streams {
    fn open(stdio: Stdio) -> io::Result<Self> {
        match stdio {
            Stdio::Inherit => {
                let inside = [
                    io::stdin().as_fd().try_clone_to_owned()?,
                    io::stdout().as_fd().try_clone_to_owned()?,
                    io::stderr().as_fd().try_clone_to_owned()?,
                ];
                Ok(Self { inside, stdin: None, stdout: None })
            }
            Stdio::Piped { stderr } => {
                let (input, stdin) = io::pipe()?;
                let (stdout, output) = io::pipe()?;
                let inside = [input.into(), output.into(), stderr.into()];
                Ok(Self { inside, stdin: Some(stdin.into()), stdout: Some(stdout.into()) })
            }
        }
    }
}

fn spawn_keeper() -> io::Result<(UnixStream, Child)> {
    if !CAN_REENTER.load(Ordering::Relaxed) {
        return Err(io::Error::other("it did not call `enter_if_child` when it started"));
    }
    let (channel, far_end) = UnixStream::pair()?;
    // The channel goes as standard input, which lets std spawn without copying the gate's memory.
    let keeper = Command::new("/proc/self/exe")
        .arg0(KEEPER_NAME)
        .env_clear()
        .stdin(OwnedFd::from(far_end))
        .stdout(process::Stdio::null())
        .stderr(process::Stdio::null())
        .spawn()?;
    Ok((channel, keeper))
}

fn hand_over(
    channel: &UnixStream,
    plan: &Plan,
    streams: [OwnedFd; 3],
    loans: Vec<Loan>,
) -> Result<Vec<TcpListener>, SandboxError> {
    channel::send(channel, plan, &streams.each_ref().map(AsFd::as_fd))
        .and_then(|()| loans.into_iter().try_for_each(|loan| loan.send(channel)))
        .during(Layer::Launch, "send the plan")?;
    let mut listeners = Vec::new();
    loop {
        let (event, descriptors) =
            channel::receive(channel).during(Layer::Launch, "hear from the sandbox")?;
        match event {
            Event::Listening => listeners.extend(descriptors.into_iter().map(TcpListener::from)),
            Event::Started if listeners.len() == plan.listen.len() => return Ok(listeners),
            Event::Failed(failure) => return Err(failure.into()),
            Event::NotRun { missing, cause } => {
                let name = plan.command.first().map(|name| name.to_string_lossy());
                let command = name.unwrap_or_default().into_owned();
                return Err(if missing {
                    SandboxError::NotFound { command }
                } else {
                    SandboxError::NotRunnable { command, cause }
                });
            }
            Event::Started | Event::Stopped(_) | Event::Ended(_) => {
                Err(io::Error::other("some did not arrive"))
                    .during(Layer::Launch, "receive the listening sockets")?;
            }
        }
    }
}
