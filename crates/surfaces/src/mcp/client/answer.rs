//! What each kind of request gets.

use std::sync::Arc;
use std::time::Duration;

use lychgate_core::{Endpoint, Intent, Outcome, Proposal, Reason, Verdict, airlock};
use lychgate_gate::{Called, GateError, Reply, Wait};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::errand::Errand;
use super::lists::List;
use super::message::Work;
use super::tools::{self, STATE, route};
use crate::mcp::wire::{
    self, Answer, INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, NO_SUCH_RESOURCE, NOT_ALLOWED,
};
use crate::mcp::wishes::Level;
use crate::{Output, raw};

pub type Answered = Result<Answer, GateError>;

impl Errand {
    pub(super) async fn run(self: Arc<Self>, work: Work) {
        let status = matches!(work, Work::Malformed(_, Some(_)) | Work::Unspoken(_)).then_some(400);
        let answered = match work {
            Work::Call(named) if named.operation() != STATE => self.call_tool(Ok(named)).await,
            // Boxed, so that the common call stays small.
            rare => Box::pin(self.answer(rare)).await,
        };
        let answer = answered.unwrap_or_else(|failure| {
            Err(wire::error(
                INTERNAL_ERROR,
                &format!("Lychgate: {}. Nothing was performed.", failure.told()),
            ))
        });
        self.finish(answer, status).await;
    }

    async fn answer(self: &Arc<Self>, work: Work) -> Answered {
        let (gate, caller) = (&self.session.surfaces.gate, &self.session.caller);
        match work {
            Work::Hello(revision, _) => self.describe(json!({ "protocolVersion": revision, "serverInfo": wire::identity() })).await,
            Work::Discover => self.describe(json!({ "supportedVersions": wire::revisions(), "_meta": { wire::SERVER_INFO: wire::identity() } })).await,
            Work::Ping => Ok(Ok(wire::empty())),
            Work::Tools => Ok(Ok(self.uncached(self.list_tools().await?))),
            Work::Listen(filter) => self.listen(&filter).await,
            Work::Call(named) => Ok(Ok(tools::read_state(gate, caller, named).await)),
            Work::Method(intent) => self.method(intent).await,
            Work::Unknown(intent) => self.relay(Ok(intent), METHOD_NOT_FOUND).await,
            Work::Malformed(malformed, Some(code)) => self.relay(Err(malformed), code).await,
            Work::Malformed(malformed, None) => self.call_tool(Err(malformed)).await,
            Work::Unspoken(error) => Ok(Err(error)),
        }
    }

    /// Adds the capabilities and instructions of the servers that the caller reaches.
    async fn describe(&self, hello: Value) -> Answered {
        let gate = &self.session.surfaces.gate;
        let (scope, charter) = (gate.reach(&self.session.caller).await?, gate.charter());
        let has = |method| {
            charter.surfaces().any(|(target, _, operation, _)| {
                operation == method && scope.reaches(target, method)
            })
        };
        let offered = [
            ("tools", true, json!({ "listChanged": true })),
            ("prompts", has("prompts/list"), json!({ "listChanged": true })),
            (
                "resources",
                has("resources/list"),
                json!({ "listChanged": true, "subscribe": has("resources/subscribe") }),
            ),
            ("completions", has("completion/complete"), json!({})),
            ("logging", has("logging/setLevel"), json!({})),
        ];
        let capabilities = offered
            .into_iter()
            .filter_map(|(name, is_offered, terms)| is_offered.then_some((name, terms)));
        let servers = charter
            .targets
            .iter()
            .filter(|(name, _)| scope.reaches_target(name))
            .filter_map(|(_, target)| target.endpoint.mcp());
        let instructions = Vec::from_iter(
            servers.map(|server| server.instructions.as_str()).filter(|text| !text.is_empty()),
        );
        let mut hello = wire::params(hello);
        hello.insert("capabilities".into(), Value::from_iter(capabilities));
        hello.extend(
            (!instructions.is_empty())
                .then(|| ("instructions".into(), instructions.join("\n\n").into())),
        );
        Ok(Ok(self.uncached(raw(&hello))))
    }

    async fn method(self: &Arc<Self>, intent: Intent) -> Answered {
        let method = intent.operation().to_owned();
        let charter = self.session.surfaces.gate.charter();
        if !charter
            .surfaces()
            .any(|(_, target, operation, _)| operation == method && target.endpoint.mcp().is_some())
        {
            return self.relay(Ok(intent), METHOD_NOT_FOUND).await;
        }
        if let Some(list) = List::of(&method) {
            return Ok(self.list(list, intent.args()).await?.map(|page| self.uncached(page)));
        }
        if method == "logging/setLevel" {
            let Some(level) = intent.args().get("level").and_then(Level::of) else {
                return Ok(Err(wire::error(INVALID_PARAMS, "There is no such log level")));
            };
            // The gate filters by level too, so the client is served whatever each server does.
            let targets = self.targets_of(&method).await?;
            self.ask_each(
                &method,
                targets.into_iter().map(|target| (target, json!({ "level": level.word() }))),
            )
            .await;
            return Ok(Ok(wire::empty()));
        }
        let not_found =
            if method.starts_with("resources/") { NO_SUCH_RESOURCE } else { INVALID_PARAMS };
        let answer = self.relay(self.addressed(intent).await?, not_found).await?;
        Ok(answer
            .map(|result| if method == "resources/read" { self.uncached(result) } else { result }))
    }

    /// For any request but a tool call. `unknown` is its error if the gate has nowhere to send it.
    pub(super) async fn relay(self: &Arc<Self>, proposal: Proposal, unknown: i64) -> Answered {
        let uri = proposal.as_ref().ok().and_then(|intent| intent.args().get("uri").cloned());
        let is_addressed = proposal.as_ref().is_ok_and(|intent| !intent.target().is_empty());
        let Called { reply, output } = self.propose(proposal, Wait::AsProxied).await?;
        let (code, message) = match output {
            Some(Output::Result(result)) => return Ok(Ok(result)),
            Some(Output::Error(error)) => return Ok(Err(error)),
            Some(Output::Failure(why)) => (INTERNAL_ERROR, why),
            None if is_addressed && reply.reason != Reason::Malformed => {
                (NOT_ALLOWED, reply.next.clone())
            }
            None if unknown == METHOD_NOT_FOUND => (unknown, "Method not found".into()),
            None => (unknown, reply.next.clone()),
        };
        let mut data = wire::fields(&raw(&reply));
        data.extend(uri.map(|uri| ("uri".into(), raw(&uri))));
        Ok(Err(raw(&json!({ "code": code, "message": message, "data": data }))))
    }

    async fn call_tool(self: &Arc<Self>, mut proposal: Proposal) -> Answered {
        let gate = &self.session.surfaces.gate;
        if let Ok(named) = proposal {
            let mut found = route(&gate.charter(), named.operation());
            if found.is_none() {
                // Another process may just have ratified it.
                gate.read(|_, _| ()).await?;
                found = route(&gate.charter(), named.operation());
            }
            proposal = Ok(match found {
                Some((target, operation)) => named.addressed(target, operation),
                None => named,
            });
        }
        let adapter = proposal.as_ref().ok().and_then(|intent| {
            match &gate.charter().targets.get(intent.target())?.endpoint {
                Endpoint::Adapter(adapter) => Some(Duration::from_millis(adapter.lease_ms)),
                _ => None,
            }
        });
        let Called { mut reply, output } = self.propose(proposal, Wait::AsProxied).await?;
        if let Some(lease) = adapter.filter(|_| reply.verdict == Verdict::Allow) {
            // The order stands whatever happens here, so the agent must hear of it.
            reply = tokio::select! {
                settled = Box::pin(gate.outcome(&self.session.caller, reply.clone(), lease)) => settled.unwrap_or(reply),
                () = self.cancelled() => reply,
            };
        }
        Ok(match output {
            Some(Output::Result(result)) => Ok(result),
            Some(Output::Error(error)) => Err(error),
            Some(Output::Failure(why)) => Ok(own_result(&reply, &format!("{why}\n"))),
            None => Ok(own_result(&reply, "")),
        })
    }

    /// A cached result would be a read that was never decided, perhaps by another run.
    fn uncached(&self, result: Box<RawValue>) -> Box<RawValue> {
        if !self.is_modern {
            return result;
        }
        let mut fields = wire::fields(&result);
        fields.extend([("ttlMs".into(), raw(&0)), ("cacheScope".into(), raw(&"private"))]);
        raw(&fields)
    }
}

/// It has no `structuredContent`: clients check that against the tool's own output schema.
fn own_result(reply: &Reply, preface: &str) -> Box<RawValue> {
    let is_error =
        reply.order.is_none() || matches!(reply.outcome, Some(Outcome::Failed | Outcome::Unknown));
    let text = format!("{preface}{}", String::from_utf8_lossy(&airlock::to_bytes(reply)));
    raw(
        &json!({ "content": [{ "type": "text", "text": text }], "isError": is_error, "_meta": { "lychgate": reply } }),
    )
}
