//! One server that the gate is connected to: the handshake, and requests in its revision.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::HeaderMap;
use lychgate_core::McpServer;
use lychgate_gate::Permit;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::hub::{HAD_EXITED, Hub};
use super::launch::Process;
use super::parties::{Ending, Lost, Outgoing, Patron, Posted, Tenancy};
use super::remote::Remote;
use super::tools::Reading;
use super::{Launcher, McpError, pipe};
use crate::mcp::headers;
use crate::mcp::wire::{self, LEGACY, MODERN, Params};
use crate::mcp::wishes::Wishes;

/// Long enough for `npx` or `uvx` to fetch a server for the first time.
const START_TIME_MAX: Duration = Duration::from_secs(120);
const REMOTE_START_TIME_MAX: Duration = Duration::from_secs(20);
const ACKNOWLEDGE_TIME_MAX: Duration = Duration::from_secs(2);
const EXIT_TIME_MAX: Duration = Duration::from_secs(1);

pub struct Connection {
    pub hub: Arc<Hub>,
    pub server: McpServer,
    pub is_modern: bool,
    /// The result of `initialize` or `server/discover`.
    pub(super) hello: Value,
    pub(super) tools: tokio::sync::Mutex<Option<Reading>>,
    /// Its subscription to changes of the lists.
    pub(super) changes: Mutex<Option<Request>>,
    watches: Mutex<BTreeMap<String, Weak<Watch>>>,
    running: Mutex<Option<(Option<Process>, JoinSet<()>)>>,
}

#[derive(Default)]
pub struct Call<'a> {
    pub method: &'a str,
    pub params: Params,
    /// That of the tool which it calls.
    pub schema: Option<&'a Value>,
    pub wishes: Wishes,
    pub patron: Option<Arc<dyn Patron>>,
    pub permit: Option<Permit>,
}

/// A request in flight. If it is dropped unanswered, the server is told to stop working on it.
pub struct Request {
    hub: Arc<Hub>,
    id: u64,
    ending: oneshot::Receiver<Ending>,
    is_cancelled_by_notice: bool,
}

/// A subscription to one resource, which ends when the last client lets go of it.
pub struct Watch {
    connection: Weak<Connection>,
    uri: String,
    listen: Option<Request>,
}

impl Connection {
    pub async fn start(
        launcher: &Launcher,
        name: &str,
        server: &McpServer,
        tenancy: Tenancy,
    ) -> Result<Self, McpError> {
        let enclosure = launcher.enclosure.as_ref().map(|(enclosure, _)| enclosure.clone());
        let ((hub, outgoing), mut tasks) = (Hub::new(name, tenancy, enclosure), JoinSet::new());
        let (process, limit) = if let Some(remote) = &server.remote {
            tasks.spawn(Remote::new(hub.clone(), launcher, remote)?.run(outgoing));
            (None, REMOTE_START_TIME_MAX)
        } else {
            let (process, input, output) = Box::pin(launcher.spawn(name, server)).await?;
            tasks.spawn(pipe::write(hub.clone(), input, outgoing));
            tasks.spawn(pipe::read(hub.clone(), output));
            (Some(process), START_TIME_MAX)
        };
        let (hello, tools, changes, watches) = Default::default();
        let (server, running) = (server.clone(), Mutex::new(Some((process, tasks))));
        let mut this =
            Self { hub, server, is_modern: false, hello, tools, changes, watches, running };
        timeout(limit, this.greet()).await.map_err(|_| McpError::Silent)??;
        Ok(this)
    }

    pub async fn call(&self, call: Call<'_>) -> Ending {
        self.post(call).await?.ending().await
    }

    /// Subscribes to a resource. The ending is the server's own where it gave one.
    pub async fn watch(
        self: &Arc<Self>,
        uri: &str,
        mut call: Call<'_>,
    ) -> Result<Arc<Watch>, Ending> {
        let listen = if self.is_modern {
            let filter = json!({ "resourceSubscriptions": [uri] });
            Some(self.listen(filter, call.permit.take()).await?)
        } else {
            match self.call(call).await {
                Ok(Ok(_)) => None,
                refused => return Err(refused),
            }
        };
        let mut watches = self.watches.lock();
        watches.retain(|_, watch| watch.strong_count() > 0);
        Ok(watches.get(uri).and_then(Weak::upgrade).filter(|watch| watch.is_live()).unwrap_or_else(
            || {
                let watch =
                    Arc::new(Watch { connection: Arc::downgrade(self), uri: uri.into(), listen });
                watches.insert(uri.into(), Arc::downgrade(&watch));
                watch
            },
        ))
    }

    /// Asks it to end, and kills what is left a moment later.
    pub async fn stop(&self) {
        let Some((process, mut tasks)) = self.running.lock().take() else { return };
        let _ = self.hub.outbox.try_send(Outgoing::Close);
        let ended = async {
            match process {
                Some(mut process) => process.exited().await,
                None => drop(tasks.join_next().await),
            }
        };
        let _ = timeout(EXIT_TIME_MAX, ended).await;
        self.hub.close();
    }

    /// A request of the gate's own, with its result parsed.
    pub(super) async fn ask(&self, method: &str, params: Value) -> Result<Value, McpError> {
        let wishes = Wishes { abilities: self.hub.tenancy.abilities, ..Wishes::default() };
        let call = Call { method, params: wire::params(params), wishes, ..Call::default() };
        match self.call(call).await? {
            Ok(result) => {
                serde_json::from_str(result.get()).map_err(|e| McpError::Protocol(e.to_string()))
            }
            Err(error) => {
                Err(McpError::Protocol(format!("`{method}` failed with {:.300}", error.get())))
            }
        }
    }

    pub(super) async fn listen(
        &self,
        filter: Value,
        permit: Option<Permit>,
    ) -> Result<Request, Ending> {
        let (params, acknowledged) =
            (wire::params(json!({ "notifications": filter })), self.hub.acknowledged.notified());
        let call = Call { method: "subscriptions/listen", params, permit, ..Call::default() };
        let mut request = self.post(call).await.map_err(Err)?;
        tokio::select! {
            ending = request.ending() => Err(ending),
            _ = timeout(ACKNOWLEDGE_TIME_MAX, acknowledged) => Ok(request),
        }
    }

    /// `initialize` goes first. A server without it must say so, while an older one may exit or stay
    /// silent at anything else.
    async fn greet(&mut self) -> Result<(), McpError> {
        let capabilities = self.hub.tenancy.abilities.capabilities();
        let hello = json!({ "protocolVersion": LEGACY.first(), "capabilities": capabilities, "clientInfo": wire::identity() });
        match self.ask("initialize", hello).await {
            Ok(hello) => {
                let given =
                    hello.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
                let revision = LEGACY.into_iter().find(|known| *known == given);
                *self.hub.revision.lock() = revision.ok_or_else(|| {
                    McpError::Protocol(format!("revision `{given}` is not supported"))
                })?;
                let ready = wire::notification("notifications/initialized", &Params::new());
                let _ = self.hub.outbox.send(Outgoing::Ready(ready)).await;
                self.hello = hello;
            }
            Err(error @ (McpError::Unauthorized | McpError::NoLogin(_))) => return Err(error),
            Err(first) => {
                (self.is_modern, *self.hub.revision.lock()) = (true, MODERN);
                self.hello = self.ask("server/discover", json!({})).await.map_err(|_| first)?;
            }
        }
        Ok(())
    }

    async fn post(&self, call: Call<'_>) -> Result<Request, Lost> {
        let room = self.hub.outbox.reserve().await.map_err(|_| Lost::Unsent(HAD_EXITED.into()))?;
        let Call { method, mut params, schema, wishes, patron, permit } = call;
        let (id, ending, settled) = self.hub.expect(patron)?;
        self.add_meta(&mut params, id, wishes);
        let by_headers = self.is_modern && self.server.remote.is_some();
        let headers =
            if by_headers { headers::mirror(method, &params, schema) } else { HeaderMap::new() };
        let bytes = wire::request(id, method, &NameFirst(&params));
        room.send(Outgoing::Request(Box::new(Posted { id, bytes, headers, permit, settled })));
        Ok(Request { hub: self.hub.clone(), id, ending, is_cancelled_by_notice: !by_headers })
    }

    fn add_meta(&self, params: &mut Params, id: u64, wishes: Wishes) {
        let mut own = Vec::from_iter(wishes.progress.then(|| ("progressToken", id.into())));
        if self.is_modern {
            own.extend([
                (wire::VERSION, MODERN.into()),
                (wire::CLIENT_INFO, wire::identity()),
                (wire::CAPABILITIES, wishes.abilities.toward(&self.server).capabilities().into()),
            ]);
            own.extend(wishes.level.map(|level| (wire::LOG_LEVEL, level.word().into())));
        }
        if !own.is_empty() {
            let mut meta = wire::params(params.remove("_meta").unwrap_or_default());
            meta.extend(own.into_iter().map(|(key, value)| (key.to_owned(), value)));
            params.insert("_meta".into(), meta.into());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hub.close();
    }
}

impl Request {
    pub fn is_open(&self) -> bool {
        self.hub.is_waiting(self.id)
    }

    async fn ending(&mut self) -> Ending {
        (&mut self.ending)
            .await
            .unwrap_or_else(|_| Err(Lost::Unanswered("it exited without answering".into())))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.hub.give_up(self.id) && self.is_cancelled_by_notice {
            let notice =
                wire::notification("notifications/cancelled", &json!({ "requestId": self.id }));
            let _ = self.hub.outbox.try_send(Outgoing::Message(notice));
        }
    }
}

impl Watch {
    pub fn is_live(&self) -> bool {
        self.connection.upgrade().is_some_and(|connection| connection.hub.is_open())
            && self.listen.as_ref().is_none_or(Request::is_open)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(connection) = self.connection.upgrade().filter(|_| self.listen.is_none()) else {
            return;
        };
        let bytes = wire::request(
            connection.hub.new_id(),
            "resources/unsubscribe",
            &json!({ "uri": self.uri }),
        );
        let _ = connection.hub.outbox.try_send(Outgoing::Message(bytes));
    }
}

/// Puts a call's `name` before its arguments, where someone who reads a server's log looks for it.
struct NameFirst<'a>(&'a Params);

impl Serialize for NameFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rest = self.0.iter().filter(|(key, _)| *key != "name");
        serializer.collect_map(self.0.get_key_value("name").into_iter().chain(rest))
    }
}
