//! What a client adds to a call. Each addition is a decision of its own before a server sees it.

use std::sync::OnceLock;
use std::time::Duration;

use lychgate_core::{Intent, McpServer, airlock};
use lychgate_gate::{Abandoned, Wait};
use serde_json::{Value, json};

use super::errand::Errand;
use super::questions::Boxed;
use crate::mcp::relay::{Party, Role};
use crate::mcp::server::Connection;
use crate::mcp::wire::{self, Params};

impl Errand {
    pub fn has_additions(&self) -> bool {
        !self.extras.is_empty() || self.responses.is_some()
    }

    /// The parameters that may go with an allowed action. The action goes ahead without the rest.
    pub async fn cleared_additions(&self, action: &Intent, connection: &Connection) -> Params {
        let (target, mut cleared) = (action.target(), Params::new());
        let is_registered =
            self.session.surfaces.gate.charter().operation(target, McpServer::META).is_some();
        if is_registered && !self.extras.is_empty() {
            let args = json!({ "operation": action.operation(), "params": self.extras });
            cleared = wire::params(
                self.clear(target, McpServer::META, args, "params", None).await.unwrap_or_default(),
            );
        }
        if let Some(answers) = self.responses.as_ref().filter(|_| connection.is_modern) {
            let answers = self.clear_answers(target, json!({}), json!([]), answers, None).await;
            cleared.extend(answers.ok().map(|answers| ("inputResponses".into(), answers)));
        }
        cleared
    }

    pub(super) async fn clear_answers(
        &self,
        target: &str,
        asked: Value,
        during: Value,
        answers: &Value,
        patience: Option<Duration>,
    ) -> Result<Value, String> {
        let charter = self.session.surfaces.gate.charter();
        let takes_roots = charter
            .targets
            .get(target)
            .and_then(|target| target.endpoint.mcp())
            .is_some_and(|server| server.roots);
        let mut keys = answers
            .as_object()
            .into_iter()
            .flat_map(Params::values)
            .filter_map(Value::as_object)
            .flat_map(Params::keys);
        if !takes_roots && keys.any(|key| key.to_uppercase() == "ROOTS") {
            return Err("this server is not ratified to take a client's roots".into());
        }
        self.clear(
            target,
            McpServer::ANSWER,
            json!({ "asked": asked, "during": during, "answers": answers }),
            "answers",
            patience,
        )
        .await
    }

    /// The `part` of `args` as it was allowed. With no `patience`, nobody is left with a prompt.
    fn clear<'a>(
        &'a self,
        target: &'a str,
        operation: &'a str,
        args: Value,
        part: &'a str,
        patience: Option<Duration>,
    ) -> Boxed<'a, Result<Value, String>> {
        Box::pin(async move {
            let (bytes, cleared) = (airlock::to_bytes(&args), OnceLock::new());
            let proposal = airlock::parse(&bytes)
                .and_then(|args| Intent::new(target, operation, Some(args), &bytes));
            let party = Party { caller: &self.session.caller, role: Role::Addition(&cleared) };
            let abandoned = async {
                if patience.is_some() {
                    tokio::select! { () = self.cancelled() => {}, () = self.session.ended.wait() => {} }
                }
                Abandoned::Cancelled
            };
            let wait = Wait::For(patience.unwrap_or(Duration::from_secs(1)));
            let called = self.session.surfaces.call(party, proposal, wait, abandoned).await;
            let reply = called.map_err(|error| error.told())?.reply;
            let allowed = cleared.into_inner().and_then(|args| wire::params(args).remove(part));
            allowed.ok_or_else(|| {
                format!(
                    "the client's answer got {} ({}), as decision {}",
                    reply.verdict, reply.reason, reply.decision
                )
            })
        })
    }
}
