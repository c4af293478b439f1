//! The gate as an MCP server over Streamable HTTP: its sessions, and the replies to one request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use hyper::HeaderMap;
use lychgate_core::Id;
use lychgate_gate::{Caller, random};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Out;
use super::errand::Errand;
use super::message::{Message, Reader, Work};
use super::session::{Carrier, Session};
use crate::Surfaces;
use crate::mcp::headers::SESSION;
use crate::mcp::wishes::Abilities;

const SESSIONS_MAX: usize = 16_384;
const SESSIONS_PER_RUN_MAX: usize = 256;
const SESSION_ID_BYTES_MAX: usize = 128;
const QUEUED_NOTES_MAX: usize = 256;

#[derive(Clone)]
pub struct Front {
    surfaces: Surfaces,
    /// With when each was last used. A session is its run's alone, whoever learns its id.
    sessions: Arc<Mutex<Sessions>>,
}

type Sessions = BTreeMap<(Id, String), (Instant, Arc<Session>)>;

/// What goes into one HTTP response.
pub struct Replies {
    outs: mpsc::Receiver<Out>,
    /// The id of the session that the request opened.
    pub opened: Option<String>,
    /// Cancelled if this is dropped before its reply.
    errand: Option<Arc<Errand>>,
}

impl Front {
    pub fn new(surfaces: Surfaces) -> Self {
        Self { surfaces, sessions: Arc::default() }
    }

    /// `None` if the session has ended. A message that gets no reply has no `Out`.
    pub fn post(&self, caller: &Caller, headers: &HeaderMap, bytes: &[u8]) -> Option<Replies> {
        let message =
            Reader { bytes, headers: Some(headers), charter: &self.surfaces.gate.charter() }.read();
        let (mut opened, mut id) = (None, id_in(headers));
        if let Message::Request(request) = &message {
            if let Work::Hello(_, Abilities(bits)) = request.work {
                id = opened.insert(format!("{}-{bits}", random::<16>()));
            } else if request.terms.is_modern {
                id = "";
            }
        }
        let (outlet, outs) = mpsc::channel(QUEUED_NOTES_MAX);
        let errand = self.session(caller, id)?.receive(message, &outlet).and_then(|received| {
            // A task of its own sees an effect through to its outcome even if the client goes away.
            tokio::spawn(received.work);
            received.errand
        });
        Some(Replies { outs, opened, errand })
    }

    /// The stream for what belongs to no request.
    pub fn get(&self, caller: &Caller, headers: &HeaderMap) -> Option<Replies> {
        let (outlet, outs) = mpsc::channel(QUEUED_NOTES_MAX);
        tokio::spawn(self.session(caller, id_in(headers))?.stand(outlet));
        Some(Replies { outs, opened: None, errand: None })
    }

    pub fn delete(&self, caller: &Caller, headers: &HeaderMap) -> Option<()> {
        self.session(caller, id_in(headers)).map(|session| session.end())
    }

    pub fn names_session(headers: &HeaderMap) -> bool {
        !id_in(headers).is_empty()
    }

    /// Ends every stream that would otherwise stay open.
    pub fn close(&self) {
        let sessions = std::mem::take(&mut *self.sessions.lock());
        sessions.values().for_each(|(_, session)| session.end());
    }

    /// An id ends with its client's abilities, so that a session outlives a restart of the gate.
    fn session(&self, caller: &Caller, id: &str) -> Option<Arc<Session>> {
        let (key, mut sessions) = ((caller.actor().run, id.to_owned()), self.sessions.lock());
        if let Some((used, session)) = sessions.get_mut(&key) {
            *used = Instant::now();
            return Some(session.clone()).filter(|session| !session.ended.is_set());
        }
        let own = sessions.range((key.0, String::new())..(key.0 + 1, String::new()));
        let crowd = if own.clone().count() >= SESSIONS_PER_RUN_MAX {
            Some(own)
        } else {
            (sessions.len() >= SESSIONS_MAX).then(|| sessions.range(..))
        };
        let is_streaming =
            |session: &Session| session.standing().is_some_and(|outlet| !outlet.is_closed());
        let oldest = crowd.and_then(|crowd| {
            crowd.min_by_key(|(_, (used, session))| (is_streaming(session), *used))
        });
        if let Some((_, session)) =
            oldest.map(|(key, _)| key.clone()).and_then(|key| sessions.remove(&key))
        {
            session.end();
        }
        let abilities = Abilities(
            id.rsplit_once('-').and_then(|(_, bits)| bits.parse().ok()).unwrap_or_default(),
        );
        let carrier = if id.is_empty() { Carrier::Sessionless } else { Carrier::Http };
        let session = Session::new(self.surfaces.clone(), caller.clone(), carrier, abilities);
        sessions.insert(key, (Instant::now(), session.clone()));
        Some(session)
    }
}

fn id_in(headers: &HeaderMap) -> &str {
    let id = headers.get(SESSION).and_then(|id| id.to_str().ok());
    id.filter(|id| id.len() <= SESSION_ID_BYTES_MAX).unwrap_or_default()
}

impl Replies {
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Out>> {
        let out = std::task::ready!(self.outs.poll_recv(context));
        if let Some(Out::Last(..)) = out {
            self.errand = None;
            self.outs.close();
        }
        Poll::Ready(out)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.errand.iter().for_each(|errand| errand.cancel());
    }
}
