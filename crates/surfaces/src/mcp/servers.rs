//! The servers behind the gate, each started on first use and again after it exits.

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::{Drift, McpServer, Operation, Outcome};
use lychgate_gate::Permit;
use parking_lot::Mutex;

use super::connection::Connection;
use super::{Launcher, McpError};
use crate::{Output, not_sent};

pub struct Servers {
    launcher: Launcher,
    /// A lock for each target, so that one slow start holds up no other.
    slots: Mutex<BTreeMap<String, Arc<Slot>>>,
}

type Slot = tokio::sync::Mutex<Option<(McpServer, Arc<Connection>)>>;

impl Servers {
    pub fn new(launcher: Launcher) -> Self {
        Self { launcher, slots: Mutex::default() }
    }

    pub async fn drift(
        &self,
        target: &str,
        server: &McpServer,
        tool: &str,
        pinned: &Operation,
    ) -> Option<Drift> {
        let tools = async { self.connect(target, server).await?.tools().await };
        match tools.await {
            Ok(tools) => (tools.get(tool) != pinned.tool.as_ref()).then_some(Drift::Changed),
            Err(error) => {
                tracing::warn!("MCP server `{target}`: {error}");
                Some(Drift::Unreachable)
            }
        }
    }

    pub async fn perform(&self, server: &McpServer, permit: Permit) -> (Outcome, Output) {
        // Only the process whose tools were just observed may get the call, so none is started here.
        let slot = self.slot(permit.action().intent.target());
        let running = slot
            .lock()
            .await
            .as_ref()
            .filter(|(started, _)| started == server)
            .map(|(_, c)| c.clone());
        match running {
            Some(connection) => {
                let lines = self
                    .launcher
                    .enclosure
                    .as_ref()
                    .map(|(enclosure, _)| enclosure.proxy.lines(&permit.action().charter));
                let (outcome, mut output) = connection.call(permit).await;
                // A server may be given the same secret as an HTTP target.
                if let (Some(lines), Output::Result(json) | Output::Error(json)) =
                    (lines, &mut output)
                    && lines.leaks(json.get().as_bytes())
                {
                    *json =
                        serde_json::from_slice(&lines.mask(json.get().into())).unwrap_or_default();
                }
                (outcome, output)
            }
            None => not_sent("the server was being replaced"),
        }
    }

    pub async fn stop(&self) {
        let slots = std::mem::take(&mut *self.slots.lock());
        let running = slots.into_values().filter_map(|slot| slot.try_lock().ok()?.take());
        let stops = running.map(|(_, connection)| async move { connection.stop().await });
        tokio::task::JoinSet::from_iter(stops).join_all().await;
    }

    async fn connect(&self, target: &str, server: &McpServer) -> Result<Arc<Connection>, McpError> {
        let slot = self.slot(target);
        let mut slot = slot.lock().await;
        if let Some((_, connection)) =
            slot.as_ref().filter(|(started, c)| started == server && c.is_alive())
        {
            return Ok(connection.clone());
        }
        *slot = None;
        let connection = Arc::new(Connection::start(&self.launcher, target, server).await?);
        *slot = Some((server.clone(), connection.clone()));
        Ok(connection)
    }

    fn slot(&self, target: &str) -> Arc<Slot> {
        self.slots.lock().entry(target.into()).or_default().clone()
    }
}
