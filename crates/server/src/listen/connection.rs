//! One connection, from its handshake until it closes, is too slow or is told to go.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::either::Either;

use super::{Hall, Seat, exchange};

/// Also the largest head of a request.
const BUFFER_BYTES_MAX: usize = 64 << 10;
/// How often a connection is looked at within one read time-out.
const LOOKS: u32 = 4;
/// Two minutes by default, which outlasts the minute for which load balancers keep an idle one.
const IDLE_LOOKS: u32 = 4 * LOOKS;

/// It keeps its seat, so that a connection still counts once it has been upgraded.
struct Socket<S> {
    stream: S,
    seat: Arc<Seat>,
}

pub async fn serve(stream: TcpStream, seat: Arc<Seat>, mut dismissed: oneshot::Receiver<()>) {
    let mut stalled = pin!(stalled(&seat));
    let stream = match &seat.hall.tls {
        None => Either::Left(stream),
        Some(tls) => tokio::select! {
            shaken = Box::pin(tls.accept(stream)) => match shaken {
                Ok(stream) => Either::Right(Box::new(stream)),
                Err(_) => return,
            },
            _ = &mut dismissed => return,
            () = &mut stalled => return,
        },
    };
    converse(stream, &seat, stalled, pin!(async { dismissed.await.is_ok() })).await;
}

/// Serves the requests inside a tunnel, under the same limits as any others.
pub async fn serve_tunnel(stream: DuplexStream, hall: Arc<Hall>, dismissed: impl Future) {
    let seat = Seat::in_tunnel(hall);
    let closing = async {
        dismissed.await;
        false
    };
    converse(stream, &seat, pin!(stalled(&seat)), pin!(closing)).await;
}

/// `dismissed` says whether it has to give way at once, or the door is closing.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    seat: &Arc<Seat>,
    mut stalled: impl Future<Output = ()> + Unpin,
    mut dismissed: impl Future<Output = bool> + Unpin,
) {
    let socket = TokioIo::new(Socket { stream, seat: seat.clone() });
    let service = service_fn(|request| exchange::answer(seat.clone(), request));
    let connection =
        http1::Builder::new().max_buf_size(BUFFER_BYTES_MAX).serve_connection(socket, service);
    let (mut connection, mut is_last) = (pin!(connection.with_upgrades()), false);
    loop {
        tokio::select! {
            biased;
            // First, so that a body which it finds late is told so in the same turn.
            () = &mut stalled => return,
            _ = &mut connection => return,
            gives_way = &mut dismissed, if !is_last => {
                let is_owed_nothing = !seat.is_seated() || seat.progress.is_idle();
                if seat.progress.begun.load(Relaxed) == 0 || (gives_way && is_owed_nothing) {
                    return;
                }
                connection.as_mut().graceful_shutdown();
                is_last = true;
            }
        }
    }
}

/// Completes when the client has kept the gate waiting for too long.
async fn stalled(seat: &Seat) {
    let (progress, load) = (&seat.progress, &seat.hall.load);
    let (mut before, mut looks) = ((0, 0, 0, false), 0);
    loop {
        sleep(load.limits.read_timeout / LOOKS).await;
        let now @ (begun, ended, _, awaits_body) = (
            progress.begun.load(Relaxed),
            progress.ended.load(Relaxed),
            progress.writes.load(Relaxed),
            progress.awaits_body.load(Relaxed),
        );
        looks = if now == before { u32::saturating_add(looks, 1) } else { 0 };
        before = now;
        if looks >= LOOKS && progress.awaits_reader.load(Relaxed) {
            load.too_slow.fetch_add(1, Relaxed);
            return;
        } else if looks >= LOOKS && (begun == 0 || awaits_body) {
            if progress.is_late.swap(true, Relaxed) {
                return;
            }
            load.too_slow.fetch_add(1, Relaxed);
            // A request gets until the next look to answer that its body was late.
            if begun == 0 {
                return;
            }
        } else if looks >= IDLE_LOOKS && begun == ended {
            return;
        }
    }
}

impl<S> Socket<S> {
    fn flushed<T>(&self, result: Poll<T>) -> Poll<T> {
        self.seat.progress.awaits_reader.store(result.is_pending(), Relaxed);
        result
    }

    fn wrote<T>(&self, result: Poll<T>) -> Poll<T> {
        self.seat.progress.writes.fetch_add(result.is_ready().into(), Relaxed);
        self.flushed(result)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.stream).poll_flush(context);
        self.flushed(result)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
