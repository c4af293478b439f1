//! The gate as an MCP server, whatever carries the messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{Endpoint, Id, Intent, Outcome, Proposal, Verdict};
use lychgate_gate::{Called, Caller, GateError, Wait};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::tools::{self, EXPECT, STATE, route, tools};
use super::wire::{LEGACY as REVISIONS, identity};
use crate::{Output, Surfaces, raw};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INTERNAL_ERROR: i32 = -32603;

#[derive(Clone)]
pub struct Front {
    surfaces: Surfaces,
    /// Whether the transport can carry a notice that the tools have changed.
    notifies: bool,
    calls: Arc<Mutex<HashMap<CallKey, Arc<Notify>>>>,
}

/// A request that has been read, with what a transport needs to know of it.
pub struct Received<F> {
    pub reply: F,
    /// It was not JSON-RPC at all.
    pub is_malformed: bool,
    pub opens_session: bool,
}

/// A run, a session and a request's id.
type CallKey = (Id, String, String);
type Answer = Result<Box<RawValue>, Box<RawValue>>;

impl Front {
    pub fn new(surfaces: Surfaces, notifies: bool) -> Self {
        Self { surfaces, notifies, calls: Arc::default() }
    }

    /// Reads one message at once, so that order is kept, and gives the work of answering it.
    pub fn receive(
        &self,
        caller: &Caller,
        session: &str,
        bytes: &[u8],
    ) -> Option<Received<impl Future<Output = Vec<u8>> + use<>>> {
        let (id, work) = match self.read(caller, session, bytes) {
            Ok(request) => request?,
            Err(malformed) => {
                let (id, code) = salvage(bytes);
                (id, Work::Malformed(malformed, code))
            }
        };
        let key = (caller.actor().run, session.to_owned(), id.get().to_owned());
        let cancel = Arc::new(Notify::new());
        self.calls.lock().insert(key.clone(), cancel.clone());
        let (this, caller) = (self.clone(), caller.clone());
        let is_malformed = matches!(work, Work::Malformed(_, Some(_)));
        let opens_session = matches!(work, Work::Hello(_));
        let reply = async move {
            let answer = this.answer(&caller, work, &cancel).await;
            this.calls.lock().remove(&key);
            response(
                &id,
                answer.unwrap_or_else(|failure| {
                    Err(error(
                        INTERNAL_ERROR,
                        &format!("Lychgate: {failure}. Nothing was performed."),
                    ))
                }),
            )
        };
        Some(Received { reply, is_malformed, opens_session })
    }

    /// `None` for a message that gets no reply.
    fn read(
        &self,
        caller: &Caller,
        session: &str,
        bytes: &[u8],
    ) -> Result<Option<(Box<RawValue>, Work)>, Malformed> {
        let refuse = |fault| Malformed::new(fault, bytes);
        let Value::Object(mut message) = airlock::parse_wrapped(bytes, 2)? else {
            return Err(refuse("a message must be one JSON object"));
        };
        let mut params = message.remove("params").unwrap_or_default();
        let (id, method) = match (message.get("id"), message.get("method").and_then(Value::as_str))
        {
            (Some(id @ (Value::String(_) | Value::Number(_))), Some(method)) => (raw(id), method),
            (None, Some("notifications/cancelled")) => {
                let id = params.get("requestId").map(Value::to_string).unwrap_or_default();
                self.calls
                    .lock()
                    .get(&(caller.actor().run, session.into(), id))
                    .inspect(|call| call.notify_one());
                return Ok(None);
            }
            (None, Some(method)) if method.starts_with("notifications/") => return Ok(None),
            (Some(_), None) if message.contains_key("result") || message.contains_key("error") => {
                return Ok(None);
            }
            _ => return Err(refuse("a request needs an `id` and a `method`")),
        };
        let work = match method {
            "initialize" => {
                let asked = params.get("protocolVersion").and_then(Value::as_str);
                let revision =
                    REVISIONS.iter().find(|known| Some(**known) == asked).or(REVISIONS.first());
                let capabilities = json!({ "tools": { "listChanged": self.notifies } });
                Work::Hello(raw(
                    &json!({ "protocolVersion": revision, "capabilities": capabilities, "serverInfo": identity() }),
                ))
            }
            "ping" => Work::Ready(Ok(raw(&json!({})))),
            "tools/list" => Work::List,
            "tools/call" => {
                let mut args =
                    params.get_mut("arguments").map(Value::take).filter(|args| !args.is_null());
                let expect = args.as_mut().and_then(|args| args.as_object_mut()?.remove(EXPECT));
                let name = params
                    .get("name")
                    .and_then(Value::as_str)
                    .ok_or_else(|| refuse("a call needs a tool's `name`"))?;
                Work::Call(Intent::new("", name, args, bytes)?.expecting(expect, bytes)?)
            }
            _ => Work::Ready(Err(error(METHOD_NOT_FOUND, "Method not found"))),
        };
        Ok(Some((id, work)))
    }

    async fn answer(
        &self,
        caller: &Caller,
        work: Work,
        cancel: &Notify,
    ) -> Result<Answer, GateError> {
        let gate = &self.surfaces.gate;
        let (proposal, code): (Proposal, _) = match work {
            Work::Hello(result) => return Ok(Ok(result)),
            Work::Ready(answer) => return Ok(answer),
            Work::List => {
                let scope = gate.reach(caller).await?;
                return Ok(Ok(raw(
                    &json!({ "tools": tools(&gate.charter(), |target, op| scope.reaches(target, op)) }),
                )));
            }
            Work::Malformed(malformed, code) => (Err(malformed), code),
            Work::Call(named) if named.operation() == STATE => {
                return Ok(Ok(tools::read_state(gate, caller, named).await));
            }
            Work::Call(named) => {
                let mut route = route(&gate.charter(), named.operation());
                if route.is_none() {
                    // Another process may just have ratified it.
                    gate.read(|_, _| ()).await?;
                    route = self::route(&gate.charter(), named.operation());
                }
                (
                    Ok(match route {
                        Some((target, operation)) => named.addressed(target, operation),
                        None => named,
                    }),
                    None,
                )
            }
        };
        let adapter = proposal.as_ref().ok().and_then(|intent| {
            match &gate.charter().targets.get(intent.target())?.endpoint {
                Endpoint::Adapter(adapter) => Some(Duration::from_millis(adapter.lease_ms)),
                _ => None,
            }
        });
        let abandoned = async {
            cancel.notified().await;
            lychgate_gate::Abandoned::Cancelled
        };
        let Called { mut reply, output } =
            self.surfaces.call(caller, proposal, Wait::AsProxied, abandoned).await?;
        if let Some(lease) = adapter.filter(|_| reply.verdict == Verdict::Allow) {
            // The order stands whatever happens here, so the agent must hear of it.
            reply = tokio::select! {
                settled = gate.outcome(caller, reply.clone(), lease) => settled.unwrap_or(reply),
                () = cancel.notified() => reply,
            };
        }
        let is_error = reply.order.is_none()
            || matches!(reply.outcome, Some(Outcome::Failed | Outcome::Unknown));
        let facts = String::from_utf8_lossy(&airlock::to_bytes(&reply)).into_owned();
        let text = match output {
            Some(Output::Result(result)) => return Ok(Ok(result)),
            Some(Output::Error(error)) => return Ok(Err(error)),
            _ if code.is_some() => {
                return Ok(Err(raw(
                    &json!({ "code": code, "message": reply.next, "data": reply }),
                )));
            }
            Some(Output::Failure(why)) => format!("{why}\n{facts}"),
            None => facts,
        };
        // No `structuredContent`: clients check that against the tool's own output schema.
        Ok(Ok(raw(
            &json!({ "content": [{ "type": "text", "text": text }], "isError": is_error, "_meta": { "lychgate": reply } }),
        )))
    }
}

enum Work {
    Hello(Box<RawValue>),
    Ready(Answer),
    List,
    /// Its operation is the tool's name, and it has no target yet.
    Call(Intent),
    /// With the JSON-RPC error that it gets, unless it was meant as a tool call.
    Malformed(Malformed, Option<i32>),
}

/// The id of a message that the airlock refused, so that its sender is not left waiting.
fn salvage(bytes: &[u8]) -> (Box<RawValue>, Option<i32>) {
    #[derive(Deserialize)]
    struct Envelope {
        id: Value,
        method: Option<String>,
    }
    match serde_json::from_str::<Envelope>(&String::from_utf8_lossy(bytes)) {
        Ok(Envelope { id, method }) if id.is_string() || id.is_number() => {
            (raw(&id), (method.as_deref() != Some("tools/call")).then_some(INVALID_REQUEST))
        }
        Err(error) if !error.is_data() => (Box::default(), Some(PARSE_ERROR)),
        _ => (Box::default(), Some(INVALID_REQUEST)),
    }
}

fn error(code: i32, message: &str) -> Box<RawValue> {
    raw(&json!({ "code": code, "message": message }))
}

fn response(id: &RawValue, answer: Answer) -> Vec<u8> {
    #[derive(Serialize)]
    struct Response<'a> {
        jsonrpc: &'a str,
        id: &'a RawValue,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a RawValue>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a RawValue>,
    }
    let (result, error) = (answer.as_deref().ok(), answer.as_ref().err().map(AsRef::as_ref));
    airlock::to_bytes(&Response { jsonrpc: "2.0", id, result, error })
}
