//! One listening address, where everything that a client can hold has a bound.
//!
//! A connection waits in the lobby until its first request shows which door it is for, and counts
//! against that door from then on. So a crowd at one door leaves room at another, even at one
//! address. A request costs a few atomic operations: only a connection takes a lock or a timer.

mod body;
mod connection;
mod exchange;
mod load;
mod seat;
mod tls;

use std::pin::{Pin, pin};
use std::sync::Arc;

use axum::Router;
use opentelemetry_sdk::trace::SdkTracer;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub use self::body::Unread;
pub use self::connection::serve_tunnel;
pub use self::load::{Allowance, DoorLoad, Limits, Load};
use self::seat::{Roster, Seat};
pub use self::tls::{Certificate, CertificateError};
use crate::Door;

/// What the connections to one address share.
pub struct Hall {
    pub doors: Vec<Door>,
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub tracer: Option<SdkTracer>,
    pub settle: Settle,
    pub load: Arc<Load>,
    pub roster: Mutex<Roster>,
}

/// Completes once the work that requests have queued so far is done.
pub type Settle = Box<dyn Fn() -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

impl Hall {
    /// Accepts until `stop` completes, and then lets each connection finish its request.
    pub async fn listen(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let (hall, mut stop, mut connections) = (Arc::new(self), pin!(stop), JoinSet::new());
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                stream = lychgate_surfaces::accept(&listener) => {
                    let (seat, dismissed) = Seat::in_lobby(hall.clone());
                    connections.spawn(connection::serve(stream, seat, dismissed));
                }
            }
        }
        drop(listener);
        hall.roster.lock().dismiss_all();
        while connections.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use axum::extract::Request;
    use axum::http::StatusCode;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;
    use tokio::time::{Duration, sleep};

    use super::*;

    async fn echo(request: Request) -> StatusCode {
        tokio::spawn(async {
            let tunnel = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let (mut from, mut to) = tokio::io::split(tunnel);
            tokio::io::copy(&mut from, &mut to).await
        });
        StatusCode::SWITCHING_PROTOCOLS
    }

    #[tokio::test]
    async fn an_upgraded_connection_outlives_the_time_outs_and_counts_until_it_closes() {
        let read_timeout = Duration::from_millis(200);
        let load = Arc::new(Load::new(Limits { read_timeout, ..Limits::default() }));
        let hall = Hall {
            doors: vec![Door::Agent],
            router: Router::new().fallback(echo),
            tls: None,
            tracer: None,
            settle: Box::new(|| Box::pin(async {})),
            load: load.clone(),
            roster: Mutex::default(),
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(hall.listen(listener, std::future::pending()));
        let head = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n";
        client.write_all(head).await.unwrap();
        sleep(read_timeout * 6).await;
        let open = || load.doors.at(Door::Agent).connections.used.load(Relaxed);
        assert_eq!(open(), 1);

        client.write_all(b"hello").await.unwrap();
        client.shutdown().await.unwrap();
        let mut heard = String::new();
        client.read_to_string(&mut heard).await.unwrap();
        assert!(heard.starts_with("HTTP/1.1 101") && heard.ends_with("\r\n\r\nhello"), "{heard}");
        assert_eq!(open(), 0);
    }
}
