//! One running server: requests out, replies back by id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lychgate_core::{McpServer, Outcome, Visible, airlock};
use lychgate_gate::Permit;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::launch::Process;
use super::{Launcher, REVISIONS, identity, lines};
use crate::{EXPIRED, Output, not_sent};

const REPLY_BYTES_MAX: usize = 256 << 20;
const TOOL_PAGES_MAX: usize = 1_000;
/// Long enough for `npx` or `uvx` to fetch a server for the first time.
const START_TIME_MAX: Duration = Duration::from_secs(120);
const LIST_TIME_MAX: Duration = Duration::from_secs(30);
const EXIT_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum McpError {
    #[error("it cannot be started: {0}")]
    Start(String),
    #[error("the variable `{0}` is not set")]
    Unset(String),
    #[error("it exited without answering")]
    Closed,
    #[error("it did not answer in time")]
    Silent,
    #[error("it does not speak MCP as expected: {}", Visible(.0))]
    Protocol(String),
}

pub type Tools = BTreeMap<String, Value>;

pub struct Connection {
    /// `None` once it has been told to stop.
    outbox: Mutex<Option<mpsc::UnboundedSender<Outgoing>>>,
    inbox: Arc<Inbox>,
    next_id: AtomicU64,
    tools: tokio::sync::Mutex<Option<Arc<Tools>>>,
    process: Mutex<Option<Process>>,
    tasks: [JoinHandle<()>; 2],
}

type Answer = Result<Box<RawValue>, Box<RawValue>>;

struct Inbox {
    /// `None` once the server has closed its output.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<Option<Answer>>>>>,
    tools_changed: AtomicBool,
}

enum Outgoing {
    Line(Vec<u8>),
    /// The permit travels to the pipe, so that a call stuck behind a slow one expires unsent.
    Call(u64, Box<Permit>),
}

/// Starts a server just to read its tools.
pub async fn list_tools(
    launcher: &Launcher,
    name: &str,
    server: &McpServer,
) -> Result<Tools, McpError> {
    let connection = Connection::start(launcher, name, server).await?;
    let tools = connection.read_tools().await;
    connection.stop().await;
    tools
}

impl Connection {
    pub async fn start(
        launcher: &Launcher,
        name: &str,
        server: &McpServer,
    ) -> Result<Self, McpError> {
        let (process, input, output) = Box::pin(launcher.spawn(name, server)).await?;
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let inbox = Arc::new(Inbox {
            waiting: Mutex::new(Some(HashMap::new())),
            tools_changed: false.into(),
        });
        let tasks = [
            tokio::spawn(write(input, outgoing, inbox.clone())),
            tokio::spawn(read(output, outbox.downgrade(), inbox.clone())),
        ];
        let (outbox, process) = (Mutex::new(Some(outbox)), Mutex::new(Some(process)));
        let connection =
            Self { outbox, inbox, next_id: 1.into(), tools: None.into(), process, tasks };

        let hello = json!({ "protocolVersion": REVISIONS.first(), "capabilities": {}, "clientInfo": identity() });
        let answer = connection.ask("initialize", &hello, START_TIME_MAX).await?;
        let revision = answer.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
        if !REVISIONS.contains(&revision) {
            return Err(McpError::Protocol(format!("revision `{revision}` is not supported")));
        }
        connection.send(Outgoing::Line(line(
            &json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        )));
        Ok(connection)
    }

    pub fn is_alive(&self) -> bool {
        self.tasks.iter().all(|task| !task.is_finished())
    }

    /// The tools that it offers now. They are read again whenever it says that they changed.
    pub async fn tools(&self) -> Result<Arc<Tools>, McpError> {
        let mut tools = self.tools.lock().await;
        if self.inbox.tools_changed.swap(false, Relaxed) {
            *tools = None;
        }
        match &*tools {
            Some(tools) => Ok(tools.clone()),
            None => Ok(tools.insert(Arc::new(self.read_tools().await?)).clone()),
        }
    }

    pub async fn call(&self, permit: Permit) -> (Outcome, Output) {
        #[derive(Deserialize)]
        struct Verdict {
            #[serde(rename = "isError")]
            is_error: Option<bool>,
        }
        let Some(mut request) = self.expect() else { return not_sent("the server had exited") };
        self.send(Outgoing::Call(request.id, Box::new(permit)));
        match (&mut request.answer).await {
            Ok(Some(Ok(result))) => match serde_json::from_str(result.get()) {
                Ok(Verdict { is_error: Some(true) }) => (Outcome::Failed, Output::Result(result)),
                Ok(_) => (Outcome::Done, Output::Result(result)),
                Err(_) => (Outcome::Unknown, Output::Result(result)),
            },
            Ok(Some(Err(error))) => (Outcome::Failed, Output::Error(error)),
            Ok(None) => not_sent(EXPIRED),
            Err(_) => {
                (Outcome::Unknown, Output::Failure("The server exited without answering.".into()))
            }
        }
    }

    /// Closes its input, which asks it to exit, and kills what is left a moment later.
    pub async fn stop(&self) {
        self.outbox.lock().take();
        let process = self.process.lock().take();
        if let Some(mut process) = process {
            let _ = timeout(EXIT_TIME_MAX, process.exited()).await;
        }
    }

    async fn read_tools(&self) -> Result<Tools, McpError> {
        let (mut tools, mut cursors, mut params) = (Tools::new(), BTreeSet::new(), json!({}));
        while cursors.len() < TOOL_PAGES_MAX {
            let page = self.ask("tools/list", &params, LIST_TIME_MAX).await?;
            for tool in page.get("tools").and_then(Value::as_array).into_iter().flatten() {
                let name = tool.get("name").and_then(Value::as_str);
                let name = name.ok_or_else(|| McpError::Protocol("a tool has no name".into()))?;
                // Through the airlock, so that equal definitions compare equal to the pinned one.
                let tool = airlock::parse(&airlock::to_bytes(tool))
                    .map_err(|e| McpError::Protocol(e.fault))?;
                if tools.insert(name.into(), tool.clone()).is_some_and(|other| other != tool) {
                    return Err(McpError::Protocol(format!("two tools are called `{name}`")));
                }
            }
            match page.get("nextCursor").and_then(Value::as_str) {
                Some(cursor) if cursors.insert(cursor.to_owned()) => {
                    params = json!({ "cursor": cursor })
                }
                _ => return Ok(tools),
            }
        }
        Err(McpError::Protocol("its list of tools does not end".into()))
    }

    async fn ask(&self, method: &str, params: &Value, limit: Duration) -> Result<Value, McpError> {
        let mut request = self.expect().ok_or(McpError::Closed)?;
        self.send(Outgoing::Line(request_line(request.id, method, params)));
        match timeout(limit, &mut request.answer).await.map_err(|_| McpError::Silent)? {
            Ok(Some(Ok(result))) => {
                serde_json::from_str(result.get()).map_err(|e| McpError::Protocol(e.to_string()))
            }
            Ok(Some(Err(error))) => {
                Err(McpError::Protocol(format!("`{method}` failed with {:.300}", error.get())))
            }
            Ok(None) | Err(_) => Err(McpError::Closed),
        }
    }

    fn expect(&self) -> Option<Request<'_>> {
        let (id, (sender, answer)) = (self.next_id.fetch_add(1, Relaxed), oneshot::channel());
        self.inbox.waiting.lock().as_mut()?.insert(id, sender);
        Some(Request { connection: self, id, answer })
    }

    fn send(&self, message: Outgoing) {
        if self.outbox.lock().as_ref().is_none_or(|outbox| outbox.send(message).is_err()) {
            self.inbox.waiting.lock().take();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

/// A request in flight. If it is dropped unanswered, the server is told to stop working on it.
struct Request<'a> {
    connection: &'a Connection,
    id: u64,
    answer: oneshot::Receiver<Option<Answer>>,
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if self.connection.inbox.take(self.id).is_some() {
            let notice = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": self.id } });
            self.connection.send(Outgoing::Line(line(&notice)));
        }
    }
}

impl Inbox {
    fn take(&self, id: u64) -> Option<oneshot::Sender<Option<Answer>>> {
        self.waiting.lock().as_mut()?.remove(&id)
    }

    fn answer(&self, id: u64, answer: Option<Answer>) {
        let _ = self.take(id).map(|waiting| waiting.send(answer));
    }
}

async fn write(
    mut input: pipe::Sender,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    inbox: Arc<Inbox>,
) {
    #[derive(Serialize)]
    struct Call<'a> {
        name: &'a str,
        arguments: &'a Value,
    }
    while let Some(message) = outgoing.recv().await {
        let bytes = match message {
            Outgoing::Line(bytes) => bytes,
            Outgoing::Call(id, permit) => match permit.redeem() {
                // INVARIANT: what is sent is the canonical action, and nothing else of the agent's.
                Some(action) => request_line(
                    id,
                    "tools/call",
                    &Call { name: action.intent.operation(), arguments: action.intent.args() },
                ),
                None => {
                    inbox.answer(id, None);
                    continue;
                }
            },
        };
        if input.write_all(&bytes).await.is_err() {
            inbox.waiting.lock().take();
            return;
        }
    }
}

async fn read(
    output: pipe::Receiver,
    outbox: mpsc::WeakUnboundedSender<Outgoing>,
    inbox: Arc<Inbox>,
) {
    #[derive(Deserialize)]
    struct Message {
        id: Option<Value>,
        method: Option<String>,
        result: Option<Box<RawValue>>,
        error: Option<Box<RawValue>>,
    }
    let mut output = BufReader::with_capacity(1 << 16, output);
    while let Ok(Some(bytes)) = lines::next(&mut output, REPLY_BYTES_MAX).await {
        // Servers do print stray lines to their output.
        let Ok(Message { id, method, result, error }) = serde_json::from_slice(&bytes) else {
            continue;
        };
        match (method.as_deref(), id) {
            (None, Some(id)) => {
                let answer =
                    error.map(Err).or(result.map(Ok)).unwrap_or_else(|| Ok(Box::default()));
                inbox.answer(id.as_u64().unwrap_or_default(), Some(answer));
            }
            (Some("notifications/tools/list_changed"), None) => {
                inbox.tools_changed.store(true, Relaxed)
            }
            (Some(method), Some(id)) => {
                let reply = match method {
                    "ping" => json!({ "jsonrpc": "2.0", "id": id, "result": {} }),
                    _ => {
                        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Method not found" } })
                    }
                };
                let _ = outbox.upgrade().map(|outbox| outbox.send(Outgoing::Line(line(&reply))));
            }
            (_, None) => {}
        }
    }
    inbox.waiting.lock().take();
}

fn request_line(id: u64, method: &str, params: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Message<'a, P> {
        jsonrpc: &'a str,
        id: u64,
        method: &'a str,
        params: P,
    }
    line(&Message { jsonrpc: "2.0", id, method, params })
}

fn line(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = airlock::to_bytes(message);
    bytes.push(b'\n');
    bytes
}
