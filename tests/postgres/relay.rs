//! The network between a gate and its database. The tests and `cargo xtask` share this file.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// Relays a new loopback port to `port`, with `delay` each way, and gives the new port.
///
/// For each connection `guard` gives a function that sees each piece, with whether it is going to
/// the server. If that says `false`, the piece is lost and the connection ends.
pub fn relay<G: Fn(bool, &[u8]) -> bool + Send + Sync + 'static>(
    port: u16,
    delay: Duration,
    guard: impl Fn() -> G + Send + 'static,
) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let own = listener.local_addr()?.port();
    spawn(move || {
        for near in listener.incoming().flatten() {
            let guard = Arc::new(guard());
            let _ = TcpStream::connect(("127.0.0.1", port)).and_then(|far| {
                let up = guard.clone();
                carry(near.try_clone()?, far.try_clone()?, delay, move |piece| up(true, piece))?;
                carry(far, near, delay, move |piece| guard(false, piece))
            });
        }
    });
    Ok(own)
}

fn carry(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    passes: impl Fn(&[u8]) -> bool + Send + 'static,
) -> Result<()> {
    to.set_nodelay(true)?;
    let (wire, arrivals) = mpsc::channel();
    spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Some(piece @ [_, ..]) = from.read(&mut buffer).ok().and_then(|n| buffer.get(..n))
        {
            if !passes(piece) || wire.send((Instant::now() + delay, piece.to_vec())).is_err() {
                break;
            }
        }
    });
    spawn(move || {
        let _ = arrivals.iter().try_for_each(|(due, piece): (Instant, Vec<u8>)| {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
