//! The gate's hold on a running sandbox.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::de::DeserializeOwned;

use super::channel::{self, Event, Request};
use super::job::Job;
use super::reservation::Reservation;
use super::sharing::Loan;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
const ENDING_MILLISECONDS_MAX: u32 = 10_000;

/// Dropping it kills everything inside, and returns when that is done.
#[derive(Debug)]
pub struct Handle(Arc<Shared>);

impl Handle {
    /// Blocks until the command has ended and nothing is left inside, and gives the command's own status.
    pub fn wait(&self) -> io::Result<ExitStatus> {
        Ok(*self.0.status.wait())
    }

    /// Passes a signal on to the command, if it is still running.
    pub fn signal(&self, signal: i32) {
        let _ = self.0.tell(&Request::Signal(signal), None);
    }

    /// Connects to a loopback port inside, by IPv4 or else IPv6. Blocks.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        self.connect_to((Ipv4Addr::LOCALHOST, port).into())
            .or_else(|first| self.connect_to((Ipv6Addr::LOCALHOST, port).into()).or(Err(first)))
    }

    pub(super) fn watch(
        channel: UnixStream,
        mut keeper: Child,
        job: Option<Job>,
        reservations: Vec<Reservation>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared { channel, sending: Mutex::new(()), status: OnceLock::new() });
        let watched = Arc::clone(&shared);
        thread::Builder::new().name("sandbox".to_owned()).spawn(move || {
            let status = watched.follow(job.as_ref()).unwrap_or_else(|| {
                // The init was killed from outside. The keeper outlasts everything inside.
                let _ = watched.channel.shutdown(Shutdown::Both);
                let _ = keeper.wait();
                ExitStatus::from_raw(libc::SIGKILL)
            });
            drop((job, reservations));
            // Taking namespaces apart is slow and concerns nobody, so the keeper is reaped afterwards.
            let _ = watched.status.set(status);
            let _ = keeper.wait();
        })?;
        Ok(Self(shared))
    }

    pub(super) fn lender(&self) -> Lender {
        Lender(Arc::downgrade(&self.0))
    }

    fn connect_to(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let ((), mut sockets) = self.0.ask(&Request::Socket { ipv6: address.is_ipv6() })?;
        let socket = sockets.pop().ok_or(io::ErrorKind::AddrNotAvailable)?;
        set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIME_MAX))?;
        rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address))?;
        set_socket_timeout(&socket, Timeout::Send, None)?;
        Ok(socket.into())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.0.channel.shutdown(Shutdown::Write);
        self.0.status.wait();
    }
}

/// A sandbox that later ones can borrow layers from, for as long as it runs.
pub struct Lender(Weak<Shared>);

impl Lender {
    pub fn is_running(&self) -> bool {
        self.0.upgrade().is_some_and(|shared| shared.status.get().is_none())
    }

    /// `None` once nothing is left inside that could use them.
    pub fn lend(&self, stores: Vec<PathBuf>) -> io::Result<Option<Loan>> {
        let Some(shared) = self.0.upgrade() else { return Ok(None) };
        let (answer, far_end) = UnixStream::pair()?;
        let asked = shared.tell(&Request::Layers(stores), Some(far_end));
        asked.and_then(|()| Loan::receive(&answer)).map(Some).or_else(|error| {
            // One that does not answer is most likely ending.
            for _ in 0..ENDING_MILLISECONDS_MAX {
                if !self.is_running() {
                    return Ok(None);
                }
                thread::sleep(Duration::from_millis(1));
            }
            Err(error)
        })
    }
}

#[derive(Debug)]
struct Shared {
    channel: UnixStream,
    sending: Mutex<()>,
    status: OnceLock<ExitStatus>,
}

impl Shared {
    fn follow(&self, job: Option<&Job>) -> Option<ExitStatus> {
        loop {
            match (channel::receive(&self.channel).ok()?.0, job) {
                (Event::Ended(status), _) => return Some(ExitStatus::from_raw(status)),
                (Event::Stopped(signal), Some(job)) => {
                    let _held = crate::HELD_WHILE_STOPPED.get().map(|hold| hold());
                    let is_still_stopped =
                        || matches!(self.ask(&Request::IsStopped), Ok((true, _)));
                    if job.stop_with(signal, is_still_stopped) {
                        let _ = self.tell(&Request::Resume, None);
                    }
                }
                _ => {}
            }
        }
    }

    fn ask<T: DeserializeOwned>(&self, question: &Request) -> io::Result<(T, Vec<OwnedFd>)> {
        let (answer, far_end) = UnixStream::pair()?;
        self.tell(question, Some(far_end))?;
        channel::receive(&answer)
    }

    fn tell(&self, request: &Request, answer_to: Option<UnixStream>) -> io::Result<()> {
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        channel::send(&self.channel, request, answer_to.as_ref().map(AsFd::as_fd).as_slice())
    }
}
