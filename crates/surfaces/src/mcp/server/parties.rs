//! What passes between a connection, its transport and the clients that use it.

use std::pin::Pin;
use std::sync::{Arc, Weak};

use hyper::HeaderMap;
use lychgate_core::Id;
use lychgate_gate::Permit;
use tokio::sync::{broadcast, oneshot};

use crate::mcp::wire::{Answer, Fields};
use crate::mcp::wishes::Abilities;

/// A client, as a server's notifications and questions reach it.
pub trait Patron: Send + Sync {
    fn hear(&self, target: &str, method: &str, params: Fields);

    /// The client's answer, once the gate has allowed it. `during` lists the calls under way.
    fn ask(
        self: Arc<Self>,
        target: String,
        method: String,
        params: Fields,
        during: serde_json::Value,
    ) -> Pin<Box<dyn Future<Output = Answer> + Send>>;
}

/// Whose connection it is.
#[derive(Clone, Default)]
pub struct Tenancy {
    /// `None` if runs share it.
    pub run: Option<Id>,
    /// Whom it may ask things before the first call, if it has a `run`.
    pub client: Option<Weak<dyn Patron>>,
    pub abilities: Abilities,
    pub news: Option<broadcast::Sender<Arc<News>>>,
}

/// A change at a server, for whoever listens for it.
pub struct News {
    pub target: String,
    /// The only run that may hear of it, if it came from that run's own connection.
    pub run: Option<Id>,
    pub method: String,
    pub params: Fields,
}

pub type Ending = Result<Answer, Lost>;

/// Why a request has no answer.
pub enum Lost {
    Unsent(String),
    Unauthorized,
    /// With the command that a person must run.
    NoLogin(String),
    /// The server no longer knows the session, and so did not act.
    Forgotten,
    /// The server may have acted.
    Unanswered(String),
}

pub enum Outgoing {
    Request(Box<Posted>),
    /// A notification or a reply.
    Message(Vec<u8>),
    /// The end of the handshake, which no request may overtake.
    Ready(Vec<u8>),
    Close,
}

pub struct Posted {
    pub id: u64,
    pub bytes: Vec<u8>,
    pub headers: HeaderMap,
    /// It travels to the transport, so that a call stuck behind a slow one expires unsent.
    pub permit: Option<Permit>,
    /// Gets a value when the request has its answer, and closes if it is given up.
    pub settled: oneshot::Receiver<()>,
}
