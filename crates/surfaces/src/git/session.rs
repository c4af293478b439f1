//! A request from the agent's git, which reaches the proxy as smart HTTP or over the bridge.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, Response};
use lychgate_core::{Intent, Reason, Visible};
use lychgate_gate::{Abandoned, Called, Caller, Reply, Surface, Wait};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use url::Url;

use super::address::decoded;
use super::snapshot::{Fetch, Snapshot};
use super::wire::{CHUNK_BYTES, Chunks, FLUSH, line};
use super::{
    Address, FETCH, Fault, GATE_HOST, RECEIVE_PACK, REGISTER, UPLOAD_PACK, receive, upload,
};
use crate::http::{Proxy, Route, locate, parse_site};
use crate::share::Held;

/// What one connection was last shown. Over HTTP, one conversation takes several requests.
#[derive(Clone, Default)]
pub struct Kept(Arc<Mutex<Option<Arc<Snapshot>>>>);

pub struct Errand {
    service: &'static str,
    pub(super) part: Part,
    place: String,
    /// `None` if no target is at that place.
    target: Option<String>,
}

/// How much of a conversation one request carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Opening,
    Rest,
    Whole,
}

pub(super) struct Session {
    pub proxy: Arc<Proxy>,
    pub errand: Errand,
    pub headers: HeaderMap,
    pub output: Sender<Bytes>,
    caller: Caller,
    kept: Kept,
    broken: Arc<Notify>,
}

impl Errand {
    /// `None` for a request that belongs to the HTTP surface.
    pub fn of(proxy: &Proxy, route: &Route, head: &Parts) -> Option<Self> {
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let (ending, service, part) = match head.method {
            Method::GET if path.ends_with("/info/refs") => {
                ("/info/refs", query.strip_prefix("service=")?, Part::Opening)
            }
            Method::POST => path.rsplit_once('/').map(|(_, last)| (last, last, Part::Rest))?,
            _ => return None,
        };
        let service = [UPLOAD_PACK, RECEIVE_PACK].into_iter().find(|known| *known == service)?;
        let mut url = locate(route, head).ok()?;
        let (place, part) = if url.host_str() == Some(GATE_HOST) {
            (decoded(query), Part::Whole)
        } else {
            url.set_query(None);
            (Address::Web(parse_site(url.as_str().strip_suffix(ending)?).ok()?).place(), part)
        };
        let charter = proxy.gate.charter();
        let target = charter.targets.iter().find(|(_, target)| {
            let address = target.endpoint.git().and_then(|git| Address::parse(&git.url).ok());
            address.is_some_and(|address| address.place_from(&proxy.folder) == place)
        });
        let target = target.map(|(name, _)| name.clone());
        (target.is_some() || part == Part::Whole).then_some(Self { service, part, place, target })
    }

    /// The conversation is a task of its own, which sees a push through even if the client goes.
    pub fn answer(
        self,
        proxy: Arc<Proxy>,
        caller: Caller,
        kept: Kept,
        headers: HeaderMap,
        body: Incoming,
        request: Held,
    ) -> Response<Chunks> {
        let ((output, chunks), broken) = (Chunks::new(), Arc::new(Notify::new()));
        let kind = if self.part == Part::Opening { "advertisement" } else { "result" };
        let mut response = Response::new(chunks);
        let media = format!("application/x-{}-{kind}", self.service).parse();
        response.headers_mut().extend(media.map(|media| (CONTENT_TYPE, media)));
        let (input, writer) = tokio::io::duplex(CHUNK_BYTES);
        tokio::spawn(pump(body, writer, broken.clone()));
        let session = Session { proxy, errand: self, headers, output, caller, kept, broken };
        tokio::spawn(async move {
            let _request = request;
            let serving = async {
                if session.errand.service == UPLOAD_PACK {
                    upload::serve(&session, input).await
                } else {
                    receive::serve(&session, input).await
                }
            };
            let served =
                session.proxy.mirrors.seated(session.caller.root(), Box::pin(serving)).await;
            if let Err(Fault(why)) = served {
                session.send(line(format!("ERR Lychgate: {}", session.printable(&why)))).await;
            }
        });
        response
    }
}

/// Whether a request for an HTTP target is part of a push, however it is spelt.
pub fn is_push(head: &Parts, url: &Url, has_body: bool) -> bool {
    let names = |text: &str, mark: &str| {
        // Some servers undo escapes twice.
        text.contains(['%', '-']) && decoded(&decoded(text)).to_ascii_lowercase().contains(mark)
    };
    let query = url.query().unwrap_or_default();
    if matches!(head.method, Method::GET | Method::HEAD) && !has_body {
        // This leaves the manual page of that name readable.
        return names(query, "service=git-receive-pack");
    }
    let types = head.headers.get_all(CONTENT_TYPE).iter().flat_map(|media| media.to_str());
    [url.path(), query].into_iter().chain(types).any(|text| names(text, RECEIVE_PACK))
}

impl Session {
    /// What this conversation has been shown already, or else a new reading.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, Fault> {
        let kept = self.kept.0.lock().clone();
        match kept.filter(|kept| kept.is_fresh() && Some(&kept.name) == self.errand.target.as_ref())
        {
            Some(kept) => Ok(kept),
            None => self.fetch(&[]).await,
        }
    }

    /// Reads the remote, if that is allowed, with these reviews besides its usual refs.
    pub async fn fetch(&self, reviews: &[&str]) -> Result<Arc<Snapshot>, Fault> {
        self.kept.0.lock().take();
        let Errand { place, target, .. } = &self.errand;
        let mut args = json!({ "remote": place });
        if let Some(args) = args.as_object_mut().filter(|_| !reviews.is_empty()) {
            args.insert("refs".into(), json!(reviews));
        }
        let proposal = Intent::new(target.as_deref().unwrap_or_default(), FETCH, Some(args), b"");
        match self.call(&Fetch(&self.proxy), proposal).await? {
            Called { output: Some(Ok(taken)), .. } => {
                Ok(self.kept.0.lock().insert(taken.into()).clone())
            }
            Called { output: Some(Err(why)), reply } => Err(Fault(format!(
                "reading the remote was allowed (decision {}), but failed: {why}",
                reply.decision
            ))),
            Called { output: None, reply } => Err(Fault(told(&reply))),
        }
    }

    pub async fn call<S: Surface>(
        &self,
        surface: &S,
        proposal: lychgate_core::Proposal,
    ) -> Result<Called<S::Output>, Fault> {
        let gone = async {
            tokio::select! {
                () = self.output.closed() => Abandoned::Left,
                () = self.broken.notified() => Abandoned::Left,
            }
        };
        Ok(self.proxy.gate.call(surface, &self.caller, proposal, Wait::AsProxied, gone).await?)
    }

    /// Over HTTP, the refs come after a line that names the service.
    pub async fn announce(&self) {
        if self.errand.part == Part::Opening {
            self.send([&line(format!("# service={}\n", self.errand.service)), FLUSH].concat())
                .await;
        }
    }

    pub async fn send(&self, bytes: Vec<u8>) {
        // A client that has gone needs no answer.
        let _ = self.output.send(bytes.into()).await;
    }

    /// Text from git, the remote or the agent, with no secret or login, and nothing that draws.
    pub fn printable(&self, text: &str) -> String {
        let masked = self.proxy.lines(&self.proxy.gate.charter()).mask(text.into());
        let plain = without_logins(&String::from_utf8_lossy(&masked));
        let lines = plain.lines().map(|line| Visible(line.trim_end()).to_string());
        Vec::from_iter(lines).join("\n")
    }
}

/// The verdict, its rules and what to do next.
pub(super) fn told(reply: &Reply) -> String {
    let Reply { verdict, reason, decision, next, .. } = reply;
    let rules = String::from_iter(reply.rules.iter().map(|rule| format!("\n  {}", Visible(rule))));
    let remedy =
        if *reason == Reason::Unregistered { format!("\nOr {REGISTER}.") } else { String::new() };
    format!("{verdict} ({reason}), decision {decision}{rules}\n{next}{remedy}")
}

fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let start = parts.next();
    let rests = parts.map(|part| {
        let authority = part.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rfind('@').and_then(|at| part.get(at + 1..)).unwrap_or(part)
    });
    Vec::from_iter(start.into_iter().chain(rests)).join("://")
}

/// A body that is cut short means that the client has gone. One that just ends does not.
async fn pump(mut body: Incoming, mut to: DuplexStream, broken: Arc<Notify>) {
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return broken.notify_one() };
        // Once the session stops reading, the rest is dropped, so that the client gets to listen.
        let _ = to.write_all(&frame.into_data().unwrap_or_default()).await;
    }
}
