//! The network inside: loopback, and the sockets on it that the gate answers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with};

use crate::Layer;
use crate::linux::channel::{self, Event};
use crate::linux::failure::{During, Failure};
use crate::linux::sys;

const PENDING_CONNECTIONS_MAX: i32 = 4096;

/// Runs while the init still has its capabilities, which ports below 1024 need.
pub fn open(channel: &UnixStream, addresses: &[SocketAddr]) -> Result<(), Failure> {
    tcp_socket(false).and_then(sys::raise_loopback).during(Layer::Network, "bring up loopback")?;
    for address in addresses {
        listener(address)
            .and_then(|socket| channel::send(channel, &Event::Listening, &[socket.as_fd()]))
            .during(Layer::Network, format_args!("listen on {address}"))?;
    }
    Ok(())
}

pub fn tcp_socket(ipv6: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

fn listener(address: &SocketAddr) -> io::Result<OwnedFd> {
    if !address.ip().is_loopback() {
        return Err(io::Error::other("it is not a loopback address"));
    }
    let socket = tcp_socket(address.is_ipv6())?;
    bind(&socket, address)?;
    listen(&socket, PENDING_CONNECTIONS_MAX)?;
    Ok(socket)
}
