//! The servers behind the gate, each started on first use and again after it exits.

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::{Drift, McpServer, Operation, Outcome};
use lychgate_gate::Permit;
use parking_lot::Mutex;

use super::server::{Call, Connection, Lost, Tenancy};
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
                let intent = &permit.action().intent;
                if McpServer::METHODS.contains(&intent.operation()) {
                    return not_sent("only tools are called");
                }
                let params =
                    serde_json::json!({ "name": intent.operation(), "arguments": intent.args() });
                let params = super::wire::params(params);
                let call =
                    Call { method: "tools/call", params, permit: Some(permit), ..Call::default() };
                match connection.call(call).await {
                    Ok(Ok(result)) => {
                        match super::wire::field(&super::wire::fields(&result), "isError") {
                            Some(true) => (Outcome::Failed, Output::Result(result)),
                            _ => (Outcome::Done, Output::Result(result)),
                        }
                    }
                    Ok(Err(error)) => (Outcome::Failed, Output::Error(error)),
                    Err(Lost::Unanswered(why)) => (Outcome::Unknown, Output::Failure(why)),
                    Err(lost) => not_sent(&McpError::from(lost).to_string()),
                }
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
            slot.as_ref().filter(|(started, c)| started == server && c.hub.is_open())
        {
            return Ok(connection.clone());
        }
        *slot = None;
        let connection =
            Arc::new(Connection::start(&self.launcher, target, server, Tenancy::default()).await?);
        *slot = Some((server.clone(), connection.clone()));
        Ok(connection)
    }

    fn slot(&self, target: &str) -> Arc<Slot> {
        self.slots.lock().entry(target.into()).or_default().clone()
    }
}
