//! A server over Streamable HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use lychgate_core::McpRemote;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::access::Access;
use super::events::Events;
use super::hub::Hub;
use super::parties::{Lost, Outgoing, Posted};
use super::{Launcher, McpError, REPLY_BYTES_MAX};
use crate::EXPIRED;
use crate::mcp::{headers, wire};

const EXCHANGES_MAX: usize = 1_024;
const NOTICE_TIME_MAX: Duration = Duration::from_secs(10);
/// How long a stream may take to end after its answer, so that its connection can be used again.
const LINGER_TIME_MAX: Duration = Duration::from_secs(1);
const RETRY_TIME_MIN: Duration = Duration::from_millis(100);
const RETRY_TIME_MAX: Duration = Duration::from_secs(30);

pub struct Remote {
    hub: Arc<Hub>,
    /// It may hold a secret, so no message quotes it.
    url: String,
    headers: HeaderMap,
    access: Access,
    session: Mutex<Option<HeaderValue>>,
}

impl Remote {
    pub fn new(hub: Arc<Hub>, launcher: &Launcher, remote: &McpRemote) -> Result<Self, McpError> {
        let url = launcher.expand(&remote.url)?;
        let access = Access::new(launcher, &hub.target, remote)?;
        let mut headers = HeaderMap::new();
        for (name, value) in &remote.headers {
            let pair = name.parse().ok().zip(launcher.expand(value)?.parse().ok());
            let (name, value): (hyper::header::HeaderName, _) =
                pair.ok_or_else(|| McpError::Start(format!("its header `{name}` is not valid")))?;
            headers.insert(name, value);
        }
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        Ok(Self { hub, url, headers, access, session: Mutex::default() })
    }

    /// Sends each message as a request of its own, until it is told to close.
    pub async fn run(self, mut outgoing: mpsc::Receiver<Outgoing>) {
        let (this, mut exchanges) = (Arc::new(self), JoinSet::new());
        while let Some(message) = outgoing.recv().await {
            while exchanges.try_join_next().is_some() {}
            if exchanges.len() >= EXCHANGES_MAX {
                exchanges.join_next().await;
            }
            let this = this.clone();
            match message {
                Outgoing::Close => break,
                Outgoing::Request(posted) => drop(exchanges.spawn(this.request(*posted))),
                Outgoing::Message(bytes) => drop(exchanges.spawn(this.tell(bytes))),
                Outgoing::Ready(bytes) => {
                    this.clone().tell(bytes).await;
                    exchanges.spawn(this.listen());
                }
            }
        }
        this.hub.close();
        if this.session.lock().is_some() {
            let _ = this.send(Method::DELETE, HeaderMap::new(), Bytes::new()).await;
        }
    }

    async fn tell(self: Arc<Self>, bytes: Vec<u8>) {
        let _ =
            timeout(NOTICE_TIME_MAX, self.send(Method::POST, HeaderMap::new(), bytes.into())).await;
    }

    async fn request(self: Arc<Self>, posted: Posted) {
        let Posted { id, bytes, headers, permit, settled } = posted;
        if permit.is_some_and(|permit| permit.redeem().is_none()) {
            return self.hub.end(id, Err(Lost::Unsent(EXPIRED.into())));
        }
        // Hanging up is how a request is cancelled since 2026-07-28.
        let is_over = async {
            if settled.await.is_ok() {
                sleep(LINGER_TIME_MAX).await;
            }
        };
        tokio::select! {
            biased;
            () = is_over => {}
            // This does nothing to a request that has had its answer.
            Err(lost) = self.exchange(id, headers, bytes.into()) => self.hub.end(id, Err(lost)),
        }
    }

    /// Relays the response, and ends with what to report if the answer was not in it.
    async fn exchange(&self, id: u64, headers: HeaderMap, body: Bytes) -> Result<Infallible, Lost> {
        let had_session = self.session.lock().is_some();
        let sent = body.clone();
        let response = self.send(Method::POST, headers, body).await?;
        let status = response.status();
        if let Some(session) = response.headers().get(headers::SESSION).filter(|_| !had_session) {
            *self.session.lock() = Some(session.clone()).filter(|_| status.is_success());
        }
        if had_session && status == StatusCode::NOT_FOUND {
            return Err(Lost::Forgotten);
        }
        if is_stream(&response) {
            return Err(self.follow(id, response).await);
        }
        let body = Limited::new(response.into_body(), REPLY_BYTES_MAX).collect().await;
        let body = body.map_err(|error| Lost::Unanswered(cause(&*error)))?.to_bytes();
        self.hub.receive(self.access.mask(body.into()), Some(id));
        Err(match status {
            // Many servers say this, not 404, of a session from before they were restarted.
            StatusCode::BAD_REQUEST if had_session && !is_a_tool_call(&sent) => Lost::Forgotten,
            // But it does not promise that nothing was done.
            StatusCode::BAD_REQUEST if had_session && self.hub.is_waiting(id) => {
                let why = "it gave status 400 and no answer";
                self.hub.end(id, Err(Lost::Unanswered(why.into())));
                self.hub.close();
                Lost::Unanswered(why.into())
            }
            _ if status.is_client_error() || status.is_redirection() => {
                Lost::Unsent(format!("it turned the request away with status {status}"))
            }
            _ => Lost::Unanswered(format!("it gave status {status} and no answer")),
        })
    }

    /// Resumes a stream that the server cuts short. That asks for the rest, and repeats nothing.
    async fn follow(&self, id: u64, mut response: Response<Incoming>) -> Lost {
        let mut events = Events::default();
        while self.relay(response, &mut events, Some(id)).await
            && events.last_id.is_some()
            && self.hub.is_waiting(id)
        {
            sleep(events.retry.unwrap_or_default().clamp(RETRY_TIME_MIN, RETRY_TIME_MAX)).await;
            match self.open_stream(&events).await {
                Ok(resumed) if is_stream(&resumed) => response = resumed,
                _ => break,
            }
        }
        Lost::Unanswered("its stream ended without an answer".into())
    }

    /// Keeps open the stream for what belongs to no request, if the server has one.
    async fn listen(self: Arc<Self>) {
        let (mut events, mut pause) = (Events::default(), RETRY_TIME_MIN);
        loop {
            match self.open_stream(&events).await {
                Ok(response) if is_stream(&response) => {
                    self.relay(response, &mut events, None).await;
                    self.hub.doubt_tools();
                }
                Ok(response) if !response.status().is_server_error() => return,
                Ok(_) | Err(_) => {}
            }
            sleep(events.retry.unwrap_or_default().clamp(pause, RETRY_TIME_MAX)).await;
            pause = (pause * 2).min(RETRY_TIME_MAX);
        }
    }

    async fn open_stream(&self, events: &Events) -> Result<Response<Incoming>, Lost> {
        let mut headers = HeaderMap::new();
        if let Some(id) = events.last_id.as_ref().and_then(|id| HeaderValue::from_bytes(id).ok()) {
            headers.insert("last-event-id", id);
        }
        self.send(Method::GET, headers, Bytes::new()).await
    }

    /// False if it stopped at an event that is too large.
    async fn relay(
        &self,
        response: Response<Incoming>,
        events: &mut Events,
        id: Option<u64>,
    ) -> bool {
        let mut body = response.into_body();
        events.reset();
        while let Some(Ok(frame)) = body.frame().await {
            let piece = frame.into_data().unwrap_or_default();
            events.push(&piece, |data| self.hub.receive(self.access.mask(data), id));
            if events.held_bytes() > REPLY_BYTES_MAX {
                return false;
            }
        }
        true
    }

    /// INVARIANT: only a 401 is tried again, since the server has then done nothing.
    async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Lost> {
        headers.extend(self.headers.clone());
        if method == Method::POST {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let revision = *self.hub.revision.lock();
        if !revision.is_empty() {
            headers.insert(headers::VERSION, HeaderValue::from_static(revision));
        }
        if let Some(session) = self.session.lock().clone().filter(|_| revision != wire::MODERN) {
            headers.insert(headers::SESSION, session);
        }
        let mut proof = self.access.proof().await?;
        for may_retry in [true, false] {
            let (mut url, mut sent) = (self.url.clone(), headers.clone());
            proof.add_to(&mut url, &mut sent);
            let request = Request::builder().method(&method).uri(url).body(Full::new(body.clone()));
            let mut request = request.map_err(|error| Lost::Unsent(error.to_string()))?;
            *request.headers_mut() = sent;
            let client = self.access.line.client().map_err(Lost::Unsent)?;
            let response = client.request(request).await.map_err(|error| match cause(&error) {
                why if error.is_connect() => Lost::Unsent(format!("it cannot be reached: {why}")),
                why => Lost::Unanswered(format!("the connection to it broke: {why}")),
            })?;
            match response.status() {
                StatusCode::UNAUTHORIZED if may_retry => proof = self.access.renew(&proof).await?,
                StatusCode::UNAUTHORIZED => break,
                StatusCode::FORBIDDEN => {
                    return self.access.lacks_scope(response.headers()).map_or(Ok(response), Err);
                }
                _ => return Ok(response),
            }
        }
        Err(self.access.turned_down(&proof))
    }
}

fn is_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE);
    response.status().is_success()
        && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

fn is_a_tool_call(request: &[u8]) -> bool {
    let request: serde_json::Value = serde_json::from_slice(request).unwrap_or_default();
    request.get("method").is_some_and(|method| method == "tools/call")
}
