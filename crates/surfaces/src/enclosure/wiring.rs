//! Joins the listeners inside a running sandbox to the proxy and to granted ports.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use lychgate_sandbox::{Handle, Opening, Sandbox};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::plan::{Listener, Plan};
use crate::http::Doors;

const CONNECTIONS_PER_PORT_MAX: usize = 256;

/// Dropping it ends everything inside.
pub struct Running {
    pub handle: Arc<Handle>,
    /// For an agent whose gate is here: the listeners at `DOOR_HTTP` and `DOOR_MCP`, for the caller to serve.
    pub doors: Vec<TcpListener>,
    /// For a server: its standard input and output.
    pub pipes: Option<(OwnedFd, OwnedFd)>,
    pub warnings: Vec<String>,
    pub exclusions: Vec<Opening>,
    _tasks: JoinSet<io::Result<()>>,
}

/// `serve` is given each listener that leads to the gate, and hands back those that it leaves as doors.
pub fn connect<F: Future<Output = io::Result<()>> + Send + 'static>(
    sandbox: Sandbox,
    plan: Plan,
    known: &Doors,
    serve: impl Fn(TcpListener, SocketAddr, Listener) -> Result<F, TcpListener>,
) -> io::Result<Running> {
    let (Sandbox { listeners, stdin, stdout, handle }, exclusions) = (sandbox, plan.openings());
    let (handle, mut tasks, mut doors, mut warnings) =
        (Arc::new(handle), JoinSet::new(), Vec::new(), plan.warnings);
    for (listener, (address, kind)) in listeners.into_iter().zip(plan.listeners) {
        let (listener, known) = (adopt(listener)?, known.clone());
        if kind == Listener::Port {
            tasks.spawn(forward(listener, move || host_port(known.clone(), address.port())));
            continue;
        }
        match serve(listener, address, kind) {
            Ok(serving) => drop(tasks.spawn(serving)),
            Err(door) => doors.push(door),
        }
    }
    for port in plan.publish {
        let handle = Arc::downgrade(&handle);
        let inside = move || {
            let handle = handle.upgrade().ok_or(io::ErrorKind::NotConnected);
            async move {
                let stream = tokio::task::spawn_blocking(move || handle?.connect(port)).await??;
                stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream))
            }
        };
        match std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Ok(listener) => drop(tasks.spawn(forward(adopt(listener)?, inside))),
            Err(error) => warnings.push(format!("port {port} is not published: {error}")),
        }
    }
    Ok(Running { handle, doors, pipes: stdin.zip(stdout), warnings, exclusions, _tasks: tasks })
}

/// A grant does not open a gate's own door, where people's acts come in.
async fn host_port(doors: Doors, port: u16) -> io::Result<TcpStream> {
    if !doors.on_port(port)?.is_empty() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    TcpStream::connect(
        &[SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()][..],
    )
    .await
}

async fn forward<F>(listener: TcpListener, dial: impl Fn() -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<TcpStream>> + Send + 'static,
{
    each_connection(listener, move |mut near| {
        let far = dial();
        async move {
            let mut far = far.await?;
            far.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
        }
    })
    .await
}

pub async fn each_connection<F>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F,
) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let seats = Arc::new(Semaphore::new(CONNECTIONS_PER_PORT_MAX));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let near = crate::accept(&listener).await;
        let serving = serve(near);
        tokio::spawn(async move {
            let _seat = seat;
            serving.await
        });
    }
    Ok(())
}

fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
}

impl Running {
    pub async fn wait(&self) -> io::Result<std::process::ExitStatus> {
        let handle = self.handle.clone();
        tokio::task::spawn_blocking(move || handle.wait()).await?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A waiting thread may still hold the handle.
        self.handle.signal(rustix::process::Signal::KILL.as_raw());
    }
}
