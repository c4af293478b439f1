//! What the gate and the init say to each other: framed JSON, with descriptors attached.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::Mount;

const MESSAGE_BYTES_MAX: usize = 64 << 20;
const DESCRIPTORS_MAX: usize = 3;

/// The first message. It carries the command's three streams.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub folder: PathBuf,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    pub listen: Vec<SocketAddr>,
    pub processes_max: u64,
    pub group: Group,
    /// How many loans of layers follow this message.
    pub loans: usize,
}

/// The process group that the command starts in.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Group {
    Gates,
    /// Its own, which is given the terminal.
    Foreground,
    /// Its own, in a session with no terminal.
    Detached,
}

/// From the gate. A question carries the socket for its answer, so that threads need not take turns.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Signal(i32),
    /// Continues a command that has a process group of its own, which `fg` does not reach.
    Resume,
    /// Asks for an unconnected TCP socket of the network inside.
    Socket {
        ipv6: bool,
    },
    /// Asks whether the command is stopped at this moment.
    IsStopped,
    /// Asks for a loan of the layers with these stores.
    Layers(Vec<PathBuf>),
}

/// From the init.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// Carries the next listening socket.
    Listening,
    Started,
    Failed(Failure),
    NotRun {
        missing: bool,
        cause: String,
    },
    /// The command was stopped by this signal.
    Stopped(i32),
    /// The command's wait status, sent once nothing else is left inside.
    Ended(i32),
}

pub fn send(
    channel: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let frame = [body.len().to_ne_bytes().as_slice(), &body].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !attached.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors"));
    }
    let mut rest = frame.as_slice();
    while !rest.is_empty() {
        let parts = [IoSlice::new(rest)];
        let sent = retry_on_intr(|| sendmsg(channel, &parts, &mut attached, SendFlags::NOSIGNAL))?;
        rest = rest.get(sent..).unwrap_or_default();
        attached.clear();
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(mut channel: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; size_of::<usize>()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let mut parts = [IoSliceMut::new(&mut header)];
        recvmsg(channel, &mut parts, &mut attached, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.bytes == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other process has ended"));
    }
    channel.read_exact(header.get_mut(received.bytes..).unwrap_or_default())?;
    let length = usize::from_ne_bytes(header);
    if length > MESSAGE_BYTES_MAX {
        return Err(io::Error::other("the message is too long"));
    }
    let mut body = vec![0; length];
    channel.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, descriptors))
}
