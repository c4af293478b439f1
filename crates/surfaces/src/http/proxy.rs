//! The proxy's connections: CONNECT, TLS, and each request through the gate.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{Charter, Kind, Reason};
use lychgate_gate::{Abandoned, Called, Caller, Gate, GateError, Reply, Wait};
use parking_lot::RwLock;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::LazyConfigAcceptor;

use super::address::Doors;
use super::authority::Authority;
use super::body::BODY_BYTES_MAX;
use super::exchange::{Answered, Exchange};
use super::guests::Guests;
use super::line::Lines;
use super::location::Route;
use super::login::{CHALLENGE, NO_TOKEN};
use super::relay::{Relayed, drop_hop_headers, join, scrub_headers};
use super::scrub::Scrubber;
use crate::git::{Chunks, Errand, Kept, Mirrors};
use crate::metered::{FREE_BYTES, weight};
use crate::share::{Held, Pool};

const CONNECTIONS_MAX: usize = 1_024;
/// With those whose clients have left, which go on to their outcomes.
const REQUESTS_MAX: usize = 4_096;
/// Of all request bodies being judged at once.
const BUFFERED_BYTES_MAX: usize = 512 << 20;
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Proxy {
    pub authority: Authority,
    pub guests: Guests,
    pub(crate) gate: Gate,
    pub(crate) folder: PathBuf,
    pub(crate) mirrors: Mirrors,
    pub(crate) doors: Doors,
    lines: RwLock<Option<Arc<Lines>>>,
    connections: Arc<Semaphore>,
    requests: Arc<Pool>,
    buffers: Arc<Pool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    /// Clients know that it is a proxy.
    Proxy,
    /// Clients take it for the server itself.
    Direct,
}

type Answer = Response<Either<Either<Relayed, Chunks>, Full<Bytes>>>;

/// One client's connection, or a tunnel within it.
struct Visit {
    proxy: Arc<Proxy>,
    caller: Caller,
    route: Route,
    /// A guest's seat is kept with its connection instead.
    seat: Option<Arc<OwnedSemaphorePermit>>,
    /// The `Proxy-Authorization` that let the connection in, which each request must repeat.
    password: Option<Vec<u8>>,
    kept: Kept,
}

impl Proxy {
    /// Paths in the charter are relative to `folder`.
    pub fn new(
        gate: Gate,
        authority: Authority,
        folder: PathBuf,
        doors: Doors,
        mirrors: Mirrors,
    ) -> Self {
        Self {
            authority,
            guests: Guests::default(),
            gate,
            folder,
            mirrors,
            doors,
            lines: RwLock::default(),
            connections: Semaphore::new(CONNECTIONS_MAX).into(),
            requests: Pool::new(REQUESTS_MAX),
            buffers: Pool::new(BUFFERED_BYTES_MAX),
        }
    }

    /// Whatever connects is taken to be `caller`, so the listener must be inside its sandbox.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        entrance: Entrance,
        caller: Caller,
    ) -> io::Result<()> {
        let port = (entrance == Entrance::Direct).then_some(listener.local_addr()?.port());
        while let Ok(seat) = self.connections.clone().acquire_owned().await {
            let stream = crate::accept(&listener).await;
            let route = Route { port, ..Route::default() };
            tokio::spawn(
                Visit {
                    proxy: self.clone(),
                    caller: caller.clone(),
                    route,
                    seat: Some(seat.into()),
                    password: None,
                    kept: Kept::default(),
                }
                .open(stream),
            );
        }
        Ok(())
    }

    /// Serves one connection that is known to be `caller`'s. With a `port`, it is a direct one.
    pub async fn visit(
        self: Arc<Self>,
        stream: DuplexStream,
        caller: Caller,
        port: Option<u16>,
    ) -> Option<()> {
        self.visit_with(stream, caller, port, None).await
    }

    pub(super) async fn visit_with(
        self: Arc<Self>,
        stream: DuplexStream,
        caller: Caller,
        port: Option<u16>,
        password: Option<Vec<u8>>,
    ) -> Option<()> {
        let (route, kept) = (Route { port, ..Route::default() }, Kept::default());
        Visit { proxy: self, caller, route, seat: None, password, kept }.open(stream).await
    }

    /// Whether these bytes hold the real value of a secret that the gate has read.
    pub fn leaks(&self, bytes: &[u8]) -> bool {
        self.lines(&self.gate.charter()).leaks(bytes)
    }

    pub(crate) fn lines(&self, charter: &Arc<Charter>) -> Arc<Lines> {
        let current = self.lines.read().clone();
        match current {
            Some(lines) if Arc::ptr_eq(&lines.charter, charter) => lines,
            before => self
                .lines
                .write()
                .insert(Lines::new(charter.clone(), self, before.as_deref()).into())
                .clone(),
        }
    }
}

/// A request's whole body, for which `room` grows.
async fn buffer(mut body: Incoming, room: &mut Held) -> Result<Bytes, &'static str> {
    const NO_ROOM: &str =
        "this run has its share of the proxy's 512 MiB for bodies; send it again later";
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|_| "its body was cut short")?.into_data().unwrap_or_default();
        let length = bytes.len() + data.len();
        if length > BODY_BYTES_MAX {
            return Err("its body is larger than 128 MiB");
        }
        if !room.grow_to(length.saturating_sub(FREE_BYTES)) {
            return Err(NO_ROOM);
        }
        bytes.extend_from_slice(&data);
    }
    if room.grow_to(weight(&bytes)) { Ok(bytes.into()) } else { Err(NO_ROOM) }
}

impl Visit {
    /// Nothing here resolves a name or connects anywhere. That waits for an allow.
    async fn open(
        mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<()> {
        let mut stream = BufReader::with_capacity(512, stream);
        let is_tls = tokio::select! {
            start = stream.fill_buf() => start.ok()?.first() == Some(&TLS_HANDSHAKE),
            () = self.proxy.guests.closing() => return None,
        };
        if !is_tls {
            return self.converse(stream).await;
        }
        let hello = LazyConfigAcceptor::new(Default::default(), stream).await.ok()?;
        self.route.tls_name = hello.client_hello().server_name().map(str::to_ascii_lowercase);
        let tunnelled = self.route.tunnel.as_deref().and_then(|to| Some(to.rsplit_once(':')?.0));
        // A client sends no name when it was given an address, which without a tunnel is loopback.
        let host = self.route.tls_name.as_deref().or(tunnelled).unwrap_or("127.0.0.1");
        let stream = hello.into_stream(self.proxy.authority.serve_as(host).ok()?).await.ok()?;
        self.route.tls = true;
        self.converse(stream).await
    }

    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<()> {
        let this = Arc::new(self);
        let service = service_fn(|request| {
            let this = this.clone();
            async move { Ok::<_, Infallible>(this.answer(request).await) }
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        let connection =
            server.auto_date_header(false).serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection.with_upgrades());
        tokio::select! {
            served = &mut connection => return served.ok(),
            () = this.proxy.guests.closing() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        // Something in between may carry several clients' requests on one connection.
        let given = request.headers().get(header::PROXY_AUTHORIZATION).map(HeaderValue::as_bytes);
        if self.password.as_deref().is_some_and(|password| Some(password) != given) {
            let mut answer = own_answer(StatusCode::PROXY_AUTHENTICATION_REQUIRED, NO_TOKEN, None);
            let headers = [(header::PROXY_AUTHENTICATE, CHALLENGE), (header::CONNECTION, "close")];
            answer
                .headers_mut()
                .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
            return answer;
        }
        if request.method() == Method::CONNECT && self.route.tunnel.is_none() && !self.route.tls {
            return self.tunnel(request);
        }
        // A task of its own sees a request through to its outcome even if the client goes away.
        // A held one then stops waiting, and its item stays for the retry.
        let (_present, gone) = tokio::sync::oneshot::channel::<()>();
        let answered =
            tokio::spawn(async move { self.exchange(request, async { drop(gone.await) }).await });
        answered.await.unwrap_or(Err(GateError::Stopped)).unwrap_or_else(|error| {
            let status = if matches!(error, GateError::Busy) {
                StatusCode::TOO_MANY_REQUESTS
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            };
            own_answer(status, &error.told(), None)
        })
    }

    fn tunnel(&self, request: Request<Incoming>) -> Answer {
        let route = Route { tunnel: Some(request.uri().to_string()), ..Route::default() };
        let inner = Visit {
            proxy: self.proxy.clone(),
            caller: self.caller.clone(),
            route,
            seat: self.seat.clone(),
            password: None,
            kept: Kept::default(),
        };
        tokio::spawn(async move {
            inner.open(TokioIo::new(hyper::upgrade::on(request).await.ok()?)).await
        });
        Response::new(Either::Right(Full::default()))
    }

    async fn exchange(
        &self,
        mut request: Request<Incoming>,
        gone: impl Future<Output = ()>,
    ) -> Result<Answer, GateError> {
        let (proxy, upgrade) = (&*self.proxy, hyper::upgrade::on(&mut request));
        let ((head, body), run) = (request.into_parts(), self.caller.root());
        let Some(turn) = proxy.requests.share(run).hold(1) else {
            let why = "this run has its share of the proxy's 4,096 requests; send it again later";
            return Ok(own_answer(StatusCode::TOO_MANY_REQUESTS, why, None));
        };
        if let Some(errand) = Errand::of(proxy, &self.route, &head) {
            let (proxy, caller, kept) =
                (self.proxy.clone(), self.caller.clone(), self.kept.clone());
            let answer = errand.answer(proxy, caller, kept, head.headers, body, turn);
            return Ok(answer.map(|chunks| Either::Left(Either::Right(chunks))));
        }
        let mut room = proxy.buffers.share(run).nothing();
        let body = buffer(body, &mut room).await;
        let exchange =
            Exchange { proxy, route: &self.route, head, body, ready: Default::default() };
        let abandoned = async {
            gone.await;
            Abandoned::Left
        };
        let Called { reply, output } = proxy
            .gate
            .call(&exchange, &self.caller, Err(Malformed::unread()), Wait::AsProxied, abandoned)
            .await?;
        let Answered { mut response, credential, action } = match output {
            Some(Ok(answered)) => answered,
            Some(Err(why)) => {
                return Ok(own_answer(
                    StatusCode::BAD_GATEWAY,
                    &format!("it was allowed, but {why}"),
                    Some(&reply),
                ));
            }
            None => return Ok(not_allowed(&reply, &exchange)),
        };
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let is_encoded = response
            .headers()
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding != "identity");
        if (is_encoded && credential.is_some())
            || (is_upgrade && action.intent.args().get("websocket").is_none())
        {
            return Ok(own_answer(
                StatusCode::BAD_GATEWAY,
                "it was sent, but the reply is in a form that the gate cannot check",
                Some(&reply),
            ));
        }
        drop_hop_headers(response.headers_mut(), is_upgrade);
        credential.as_ref().inspect(|credential| scrub_headers(response.headers_mut(), credential));
        response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        let is_model = action
            .charter
            .targets
            .get(action.intent.target())
            .is_some_and(|target| target.endpoint.kind() == Kind::Model);
        let mut meter = is_model.then(|| (Default::default(), proxy.gate.clone(), action.decision));
        if response.status().is_client_error() {
            meter.take().inspect(|_| proxy.gate.record_usage(action.decision, 0));
        }
        if is_upgrade {
            let (joined, gate, seat) = (
                join(upgrade, hyper::upgrade::on(&mut response), credential.clone()),
                proxy.gate.clone(),
                self.seat.clone(),
            );
            tokio::spawn(async move {
                let _seat = seat;
                tokio::select! {
                    _ = joined => {}
                    () = gate.until_blocked(&action) => {}
                }
            });
        }
        Ok(response.map(|body| {
            Either::Left(Either::Left(Relayed {
                body,
                scrubber: credential.map(Scrubber::new),
                meter,
            }))
        }))
    }
}

fn not_allowed(reply: &Reply, exchange: &Exchange<'_>) -> Answer {
    let status = match reply.reason {
        _ if reply.outcome.is_some() && !reply.repeat => StatusCode::GATEWAY_TIMEOUT,
        // This is the status on which clients fall back from a WebSocket to plain requests.
        Reason::Malformed if exchange.head.headers.contains_key(header::UPGRADE) => {
            StatusCode::UPGRADE_REQUIRED
        }
        Reason::Malformed => StatusCode::BAD_REQUEST,
        _ => StatusCode::FORBIDDEN,
    };
    let message = format!("{} ({}). {}", reply.verdict, reply.reason, reply.next);
    let mut answer = own_answer(status, &message, Some(reply));
    // Git prints a refusal only if it is plain text.
    let client = exchange.head.headers.get(header::USER_AGENT);
    if client.is_some_and(|client| client.as_bytes().starts_with(b"git/")) {
        answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        *answer.body_mut() = Either::Right(format!("Lychgate: {message}\n").into());
    }
    answer
}

/// The message stands where model SDKs, `gh` and npm each look for one.
pub(super) fn own_body(message: &str, reply: Option<&Reply>) -> Vec<u8> {
    let message = format!("Lychgate: {message}");
    let body = json!({ "message": message, "error": { "type": "lychgate", "message": message }, "lychgate": reply });
    [airlock::to_bytes(&body), b"\n".into()].concat()
}

fn own_answer(status: StatusCode, message: &str, reply: Option<&Reply>) -> Answer {
    let mut response = Response::new(Either::Right(Full::from(own_body(message, reply))));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(reply) = reply {
        headers.insert("lychgate-verdict", HeaderValue::from_static(reply.verdict.word()));
        headers.insert("lychgate-reason", HeaderValue::from_static(reply.reason.word()));
        headers.insert("lychgate-decision", reply.decision.into());
    }
    response
}
