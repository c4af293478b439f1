//! Where a browser on this machine comes back to: a loopback port, as in RFC 8252.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::LoginError;

const RECEIVED: &str = "Lychgate has the answer. Close this page and go back to the terminal.\n";
const UNEXPECTED: &str = "This is not the login that Lychgate is waiting for.\n";

pub struct Listener {
    socket: TcpListener,
    pub url: String,
}

impl Listener {
    pub async fn bind(port: u16) -> Result<Self, LoginError> {
        let failed = |error| LoginError::Listen(port, error);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
        let url = format!("http://{}/callback", socket.local_addr().map_err(failed)?);
        Ok(Self { socket, url })
    }

    /// The first request whose address `read` accepts. Any page can send others, so they end nothing.
    pub async fn first<T: Send + 'static>(
        &self,
        read: impl Fn(&str) -> Option<T> + Send + Sync + 'static,
    ) -> T {
        // Side by side, since browsers open spare connections and send nothing on them.
        let (read, mut connections) = (Arc::new(read), JoinSet::new());
        loop {
            tokio::select! {
                stream = crate::accept(&self.socket) => {
                    connections.spawn(answer(stream, read.clone()));
                }
                Some(done) = connections.join_next() => {
                    if let Ok(Some(found)) = done {
                        return found;
                    }
                }
            }
        }
    }
}

async fn answer<T>(stream: TcpStream, read: Arc<impl Fn(&str) -> Option<T>>) -> Option<T> {
    let found = Mutex::new(None);
    let service = service_fn(|request: Request<Incoming>| {
        let accepted = read(&request.uri().to_string());
        let (status, text) = match accepted {
            Some(_) => (StatusCode::OK, RECEIVED),
            None => (StatusCode::BAD_REQUEST, UNEXPECTED),
        };
        *found.lock() = accepted;
        let mut page = Response::new(Full::<Bytes>::from(text));
        *page.status_mut() = status;
        page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        std::future::ready(Ok::<_, Infallible>(page))
    });
    // The answer counts even if the browser leaves before it has the page.
    let _ = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    found.into_inner()
}
