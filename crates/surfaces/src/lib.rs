//! What the gate performs itself. A surface takes a [`Permit`] and never decides.

pub mod mcp;
pub mod memory;

use std::sync::Arc;

use lychgate_core::{Charter, Drift, Endpoint, Intent, Outcome, Proposal};
use lychgate_gate::{Called, Caller, Gate, GateError, Permit, Surface, Wait};
use serde_json::value::RawValue;

/// A gate with every built-in surface behind it.
#[derive(Clone)]
pub struct Surfaces {
    pub gate: Gate,
    servers: Arc<mcp::Servers>,
}

/// A surface's answer, in MCP's terms.
pub enum Output {
    /// A tool result, byte for byte.
    Result(Box<RawValue>),
    /// A JSON-RPC error, byte for byte.
    Error(Box<RawValue>),
    /// Why there is neither.
    Failure(String),
}

impl Surfaces {
    pub fn new(gate: Gate, launcher: mcp::Launcher) -> Self {
        Self { gate, servers: Arc::new(mcp::Servers::new(launcher)) }
    }

    pub async fn call(
        &self,
        caller: &Caller,
        proposal: Proposal,
        wait: Wait,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Called<Output>, GateError> {
        self.gate.call(self, caller, proposal, wait, cancelled).await
    }

    /// Stops every server that was started, and waits for the outcomes so far to be recorded.
    pub async fn stop(&self) {
        self.servers.stop().await;
        let _ = self.gate.read(|_, _| ()).await;
    }
}

impl Surface for Surfaces {
    type Output = Output;

    async fn observe(&self, charter: &Charter, intent: &Intent) -> Option<Drift> {
        let (target, terms) = charter.operation(intent.target(), intent.operation())?;
        match &target.endpoint {
            Endpoint::Mcp(server) => {
                Box::pin(self.servers.drift(intent.target(), server, intent.operation(), terms))
                    .await
            }
            Endpoint::Adapter {} | Endpoint::Memory {} => None,
        }
    }

    async fn perform(&self, permit: Permit) -> (Outcome, Output) {
        let charter = permit.action().charter.clone();
        match charter.targets.get(permit.action().intent.target()).map(|target| &target.endpoint) {
            Some(Endpoint::Mcp(server)) => Box::pin(self.servers.perform(server, permit)).await,
            Some(Endpoint::Memory {}) => Box::pin(memory::perform(&self.gate, permit)).await,
            Some(Endpoint::Adapter {}) | None => not_sent("the gate does not perform this target"),
        }
    }
}

fn not_sent(why: &str) -> (Outcome, Output) {
    (Outcome::Failed, Output::Failure(format!("It was allowed but not sent: {why}.")))
}

const EXPIRED: &str = "its permit expired";

fn raw(value: &impl serde::Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}
