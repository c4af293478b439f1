//! The proxy's own address, for agents in containers.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use lychgate_surfaces::http::Proxy;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::Certificate;

/// Connections that have yet to show a token, and how long each has for it.
const STRANGERS_MAX: usize = 512;
const LOGIN_TIME_MAX: Duration = Duration::from_secs(5);

pub struct ProxyEntrance {
    pub listener: TcpListener,
    /// Whether it has the doors' certificate.
    pub has_tls: bool,
}

impl ProxyEntrance {
    /// Accepts until `closing` is cancelled.
    pub(crate) fn serve(
        self,
        certificate: Option<Arc<Certificate>>,
        proxy: Arc<Proxy>,
        closing: CancellationToken,
    ) -> io::Result<impl Future<Output = ()>> {
        let tls = certificate.filter(|_| self.has_tls).map(Certificate::acceptor);
        let tls = tls.transpose().map_err(io::Error::other)?;
        Ok(async move {
            closing.run_until_cancelled(listen(self.listener, tls, proxy)).await;
        })
    }
}

/// In a crowd of strangers the oldest gives way, so that silent connections keep no one out.
async fn listen(listener: TcpListener, tls: Option<TlsAcceptor>, proxy: Arc<Proxy>) {
    let mut strangers = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, tls, proxy) =
            (lychgate_surfaces::accept(&listener).await, tls.clone(), proxy.clone());
        strangers.retain(|stranger| !stranger.is_finished());
        if strangers.len() >= STRANGERS_MAX {
            strangers.pop_front().inspect(JoinHandle::abort);
        }
        strangers.push_back(tokio::spawn(timeout(LOGIN_TIME_MAX, async move {
            match tls {
                Some(tls) => proxy.receive(tls.accept(stream).await.ok()?).await,
                None => proxy.receive(stream).await,
            }
        })));
    }
}
