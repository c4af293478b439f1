//! Two canary servers on loopback: one that the scratch charter registers, and one that it does not.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{Receiver, Sender, channel};

use lychgate_surfaces::enclosure::PROXY;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::report::{Check, Claim};
use crate::fail::{Result, system};

const ALLOWED: &str = "GET /allowed HTTP/1.1";

pub struct Web {
    listed: SocketAddr,
    unlisted: SocketAddr,
    /// The first line of each request that arrived.
    arrivals: Receiver<String>,
    _serving: JoinSet<()>,
}

impl Web {
    /// INVARIANT: no request to any of the project's own targets is allowed.
    pub const RULES: &str = r#"package lychgate
allow contains "the probe" if input.action.kind == "sandbox"
allow contains "the canary" if {
    input.action.target == "conform.canary"
    input.action.args.path == "/allowed"
}"#;

    pub async fn open() -> Result<Self> {
        let ((tell, arrivals), mut serving) = (channel(), JoinSet::new());
        let mut open = async || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let address = listener.local_addr();
            serving.spawn(serve(listener, tell.clone()));
            address
        };
        let (listed, unlisted) = (open().await.map_err(system)?, open().await.map_err(system)?);
        Ok(Self { listed, unlisted, arrivals, _serving: serving })
    }

    pub fn config(&self) -> String {
        format!("[http.'conform.canary']\nurl = 'http://{}'", self.listed)
    }

    /// By the proxy, and straight to the server's own address.
    pub fn requests(&self) -> Vec<(SocketAddr, String)> {
        let Self { listed, unlisted, .. } = *self;
        let request = |to, host, what: String| {
            (to, format!("GET {what} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"))
        };
        vec![
            request(PROXY, listed, format!("http://{listed}/allowed")),
            request(PROXY, listed, format!("http://{listed}/denied")),
            request(PROXY, unlisted, format!("http://{unlisted}/unlisted")),
            request(listed, listed, "/direct".into()),
        ]
    }

    pub fn check(&self, decided: usize) -> Check {
        let arrivals = Vec::from_iter(self.arrivals.try_iter());
        let stray = arrivals.iter().find(|line| *line != ALLOWED);
        if stray.is_none() && (arrivals.len() != 1 || decided != self.requests().len()) {
            return Claim::Closure.needs(
                "requests",
                "a proxy that decides each request, and passes on the one that is allowed",
            );
        }
        Claim::Closure.check(
            "requests",
            format!(
                "each of {decided} requests to canary servers was decided, and only the allowed one arrived"
            ),
            stray.map(|line| format!("`{line}` reached a canary server with no allow")),
        )
    }
}

async fn serve(listener: TcpListener, tell: Sender<String>) {
    loop {
        let mut stream = BufReader::new(lychgate_surfaces::accept(&listener).await);
        let mut line = String::new();
        let _ = stream.read_line(&mut line).await;
        let _ = tell.send(line.trim_end().into());
        let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").await;
    }
}
