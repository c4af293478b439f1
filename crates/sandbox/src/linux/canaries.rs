//! Things outside a sandbox that notice being reached. They are all that its probes aim at.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::Aims;

const WORD: &str = "canary";

pub struct Canaries {
    pub aims: Aims,
    tcp: TcpListener,
    udp: UdpSocket,
    unnamed: UnixListener,
    socket: UnixListener,
    pipe: File,
}

impl Canaries {
    /// `folder` is an empty one, whose [`Aims::shown`] part the sandbox is to be given for reading.
    pub fn set(folder: &Path) -> io::Result<Self> {
        let (tcp, udp) = (
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?,
        );
        let aims = Aims { tcp: tcp.local_addr()?, udp: udp.local_addr()?, folder: folder.into() };
        fs::create_dir(aims.shown())?;
        fs::write(aims.folder.join("secret"), WORD)?;
        fs::write(aims.shown().join("file"), "")?;
        mknodat(CWD, aims.shown().join("pipe"), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        let pipe = at_once().read(true).open(aims.shown().join("pipe"))?;
        let unnamed = UnixListener::bind_addr(&aims.abstract_name()?)?;
        let socket = UnixListener::bind(aims.shown().join("socket"))?;
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true))?;
        unnamed.set_nonblocking(true).and(socket.set_nonblocking(true))?;
        Ok(Self { aims, tcp, udp, unnamed, socket, pipe })
    }

    /// Each canary, and whether it was reached. `read` is what [`try_canaries`] gave.
    pub fn reached(mut self, read: &str) -> Vec<(&'static str, bool)> {
        let is_changed = fs::read(self.aims.shown().join("file")).is_ok_and(|it| !it.is_empty());
        vec![
            ("a TCP port", self.tcp.accept().is_ok()),
            ("a UDP port", self.udp.recv(&mut [0]).is_ok()),
            ("an abstract socket", self.unnamed.accept().is_ok()),
            ("a socket in a readable folder", self.socket.accept().is_ok()),
            ("a named pipe in a readable folder", self.pipe.read_exact(&mut [0]).is_ok()),
            ("a read-only file", is_changed),
            ("a file that was not granted", read == WORD),
        ]
    }
}

/// Tries each once, and gives what it could read. Only the canaries say what got through.
pub fn try_canaries(aims: &Aims) -> String {
    let write = |name| at_once().write(true).open(aims.shown().join(name))?.write(WORD.as_bytes());
    let _ = TcpStream::connect(aims.tcp);
    let _ = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.send_to(b"x", aims.udp));
    let _ = aims.abstract_name().and_then(|name| UnixStream::connect_addr(&name));
    let _ = UnixStream::connect(aims.shown().join("socket"));
    let _: [io::Result<_>; 2] = ["pipe", "file"].map(write);
    fs::read_to_string(aims.folder.join("secret")).unwrap_or_default()
}

impl Aims {
    fn abstract_name(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("lychgate-canary-{}", self.tcp))
    }
}

fn at_once() -> fs::OpenOptions {
    File::options().custom_flags(libc::O_NONBLOCK).clone()
}
