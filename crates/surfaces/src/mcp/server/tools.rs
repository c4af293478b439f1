//! What a server offers: read once for a ratification to pin, and again to compare with that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lychgate_core::{McpServer, airlock};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Connection, Launcher, McpError, Tenancy};
use crate::mcp::wishes::Abilities;

const TOOL_PAGES_MAX: usize = 1_000;
const TOOLS_MAX: usize = 100_000;
/// No more could be ratified from another machine. They may take four times this once parsed.
const TOOLS_BYTES_MAX: usize = 64 << 20;
const LIST_TIME_MAX: Duration = Duration::from_secs(30);
/// A remote server's notice of a change can be lost, or never sent.
const REMOTE_LIST_LIFE: Duration = Duration::from_secs(30);

/// Each of [`McpServer::METHODS`] that a server has only with some capability.
const NEEDS: [(&str, &str); 9] = [
    ("resources/list", "/resources"),
    ("resources/templates/list", "/resources"),
    ("resources/read", "/resources"),
    ("resources/subscribe", "/resources/subscribe"),
    ("resources/unsubscribe", "/resources/subscribe"),
    ("prompts/list", "/prompts"),
    ("prompts/get", "/prompts"),
    ("completion/complete", "/completions"),
    ("logging/setLevel", "/logging"),
];

pub type Tools = BTreeMap<String, Value>;
pub(super) type Reading = (Instant, Arc<Tools>);

#[derive(Clone, Default)]
pub struct Offer {
    pub tools: Tools,
    /// Its operations that are not tools.
    pub methods: BTreeSet<String>,
    pub instructions: String,
}

/// Connects just to read what it offers to the most able client.
pub async fn read_offer(
    launcher: &Launcher,
    name: &str,
    server: &McpServer,
) -> Result<Offer, McpError> {
    let tenancy = Tenancy { abilities: Abilities::ALL.toward(server), ..Tenancy::default() };
    let connection = Connection::start(launcher, name, server, tenancy).await?;
    let tools = timeout(LIST_TIME_MAX, connection.read_tools()).await;
    connection.stop().await;
    let methods = McpServer::METHODS.into_iter().filter(|method| {
        NEEDS.iter().all(|(needy, capability)| needy != method || connection.has(capability))
    });
    let instructions = connection.hello.get("instructions").and_then(Value::as_str);
    Ok(Offer {
        tools: tools.map_err(|_| McpError::Silent)??,
        methods: methods.map(String::from).collect(),
        instructions: instructions.unwrap_or_default().into(),
    })
}

impl Connection {
    /// The tools that it offers now. They are read again whenever they may have changed.
    pub async fn tools(&self) -> Result<Arc<Tools>, McpError> {
        let mut reading = self.tools.lock().await;
        let is_deaf = self.changes.lock().as_ref().is_some_and(|listen| !listen.is_open());
        let is_old =
            |(at, _): &Reading| self.server.remote.is_some() && at.elapsed() > REMOTE_LIST_LIFE;
        if self.hub.tools_changed.swap(false, Relaxed)
            || is_deaf
            || reading.as_ref().is_some_and(is_old)
        {
            *reading = None;
        }
        if let Some((_, tools)) = &*reading {
            return Ok(tools.clone());
        }
        let read = Box::pin(async {
            self.listen_for_changes().await;
            self.read_tools().await
        });
        let tools = timeout(LIST_TIME_MAX, read).await.map_err(|_| McpError::Silent)??;
        Ok(reading.insert((Instant::now(), Arc::new(tools))).1.clone())
    }

    /// Before 2026-07-28 a server tells of changes unasked.
    async fn listen_for_changes(&self) {
        let lists = ["tools", "prompts", "resources"].into_iter();
        let lists = lists.filter(|list| self.has(&format!("/{list}/listChanged")));
        let filter = serde_json::Map::from_iter(
            lists.map(|list| (format!("{list}ListChanged"), true.into())),
        );
        let is_listening = self.changes.lock().as_ref().is_some_and(|listen| listen.is_open());
        if self.is_modern && !filter.is_empty() && !is_listening {
            let listen = self.listen(filter.into(), None).await.ok();
            *self.changes.lock() = listen;
        }
    }

    fn has(&self, capability: &str) -> bool {
        let found = self.hello.get("capabilities").and_then(|all| all.pointer(capability));
        found.is_some_and(|found| found.is_object() || *found == true)
    }

    async fn read_tools(&self) -> Result<Tools, McpError> {
        let (mut tools, mut cursors, mut params) = (Tools::new(), BTreeSet::new(), json!({}));
        let mut size = 0;
        'pages: while cursors.len() < TOOL_PAGES_MAX && size < TOOLS_BYTES_MAX {
            let page = match self.ask("tools/list", params).await {
                Err(McpError::Protocol(_)) if !self.has("/tools") => return Ok(Tools::new()),
                page => page?,
            };
            for tool in page.get("tools").and_then(Value::as_array).into_iter().flatten() {
                let name = tool.get("name").and_then(Value::as_str);
                let name = name.ok_or_else(|| McpError::Protocol("a tool has no name".into()))?;
                if McpServer::METHODS.contains(&name) {
                    return Err(McpError::Protocol(format!(
                        "a tool is called `{name}`, like a method"
                    )));
                }
                // Through the airlock, so that equal definitions compare equal to the pinned one.
                let bytes = airlock::to_bytes(tool);
                let parsed = lychgate_core::bulk(&bytes, usize::MAX).unwrap_or_default();
                size += bytes.len().max(parsed / 4);
                let tool = airlock::parse(&bytes).map_err(|e| McpError::Protocol(e.fault))?;
                if tools.insert(name.into(), tool.clone()).is_some_and(|other| other != tool) {
                    return Err(McpError::Protocol(format!("two tools are called `{name}`")));
                }
                if tools.len() > TOOLS_MAX || size > TOOLS_BYTES_MAX {
                    break 'pages;
                }
            }
            match page.get("nextCursor").and_then(Value::as_str) {
                Some(cursor) if cursors.insert(cursor.to_owned()) => {
                    size += cursor.len();
                    params = json!({ "cursor": cursor })
                }
                _ => return Ok(tools),
            }
        }
        Err(McpError::Protocol(
            "its list of tools goes past 1,000 pages, 100,000 tools or 64 MiB".into(),
        ))
    }
}
