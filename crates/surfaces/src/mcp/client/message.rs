//! Reads what a client sent, through the airlock.

use hyper::HeaderMap;
use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{BULK_BYTES_MAX, Charter, Digest, Intent, McpServer, is_bulkier};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tools::{EXPECT, route};
use crate::mcp::headers;
use crate::mcp::relay::arguments_of;
use crate::mcp::wire::{
    self, HEADER_MISMATCH, INVALID_PARAMS, INVALID_REQUEST, LEGACY, MODERN, PARSE_ERROR, Params,
};
use crate::mcp::wishes::{Abilities, Level, Wishes};
use crate::raw;

const BATCH_MESSAGES_MAX: usize = 64;
const REMOVED_SINCE_2026: [&str; 5] =
    ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];

pub enum Message {
    Request(Box<Request>),
    /// With the id of the request, as JSON.
    Cancel(String),
    /// To one of the gate's questions. It has no result if it is an error.
    Reply(u64, Option<Value>),
    Batch(Vec<Message>),
    Ignored,
}

pub struct Request {
    pub id: Box<RawValue>,
    pub work: Work,
    pub terms: Terms,
}

/// What a request carries besides its action.
#[derive(Default)]
pub struct Terms {
    pub is_modern: bool,
    pub wishes: Wishes,
    pub progress_token: Option<Box<RawValue>>,
    /// Parameters and `_meta` that the protocol does not define.
    pub extras: Params,
    pub responses: Option<Value>,
    pub state: Option<Value>,
    /// The same for each round of one call.
    pub subject: Option<Digest>,
}

pub enum Work {
    Hello(&'static str, Abilities),
    Discover,
    Ping,
    Tools,
    Listen(Value),
    /// Its operation is the tool's name, and it has no target yet.
    Call(Intent),
    /// Its operation is the method, and it has no target yet.
    Method(Intent),
    Unknown(Intent),
    /// With the JSON-RPC error that it gets, unless it was meant as a tool call.
    Malformed(Malformed, Option<i64>),
    /// In a revision that the gate does not speak, or not saying which.
    Unspoken(Box<RawValue>),
}

/// A message, and what came with it.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub headers: Option<&'a HeaderMap>,
    pub charter: &'a Charter,
}

impl Reader<'_> {
    pub fn read(self) -> Message {
        // Only 2025-03-26 has batches.
        let is_batch = self.bytes.trim_ascii_start().starts_with(b"[")
            && self.bytes.len() <= airlock::PROPOSAL_BYTES_MAX
            && !is_bulkier(self.bytes, BULK_BYTES_MAX);
        let batch =
            is_batch.then(|| serde_json::from_slice::<Vec<&RawValue>>(self.bytes).ok()).flatten();
        match batch.filter(|batch| (1..=BATCH_MESSAGES_MAX).contains(&batch.len())) {
            Some(batch) => Message::Batch(
                batch
                    .iter()
                    .map(|one| Reader { bytes: one.get().as_bytes(), ..self }.one())
                    .collect(),
            ),
            None => self.one(),
        }
    }

    fn one(self) -> Message {
        self.parse().unwrap_or_else(|malformed| {
            let (id, code) = salvage(self.bytes);
            let terms = Terms {
                is_modern: memchr::memmem::find(self.bytes, wire::VERSION.as_bytes()).is_some(),
                ..Terms::default()
            };
            Message::Request(Box::new(Request {
                id,
                work: Work::Malformed(malformed, code),
                terms,
            }))
        })
    }

    fn parse(self) -> Result<Message, Malformed> {
        let Value::Object(mut message) = airlock::parse_wrapped(self.bytes, 2)? else {
            return Err(self.refuse("a message must be one JSON object, or a batch of 1 to 64"));
        };
        let params = wire::params(message.remove("params").unwrap_or_default());
        let result = message.remove("result");
        Ok(match (message.get("id"), message.get("method").and_then(Value::as_str)) {
            (Some(id @ (Value::String(_) | Value::Number(_))), Some(method)) => {
                let mut terms = Terms::default();
                let work = self.work(method, params, &mut terms)?;
                Message::Request(Box::new(Request { id: raw(id), work, terms }))
            }
            (None, Some("notifications/cancelled")) => {
                Message::Cancel(params.get("requestId").map(Value::to_string).unwrap_or_default())
            }
            (None, Some(method)) if method.starts_with("notifications/") => Message::Ignored,
            (Some(id), None) if result.is_some() || message.contains_key("error") => {
                Message::Reply(id.as_u64().unwrap_or_default(), result)
            }
            _ => return Err(self.refuse("a request needs an `id` and a `method`")),
        })
    }

    fn work(self, method: &str, mut params: Params, terms: &mut Terms) -> Result<Work, Malformed> {
        let meta = wire::params(params.remove("_meta").unwrap_or_default());
        if let Some(fault) = self
            .revision(method, &meta, terms)
            .or_else(|| self.mismatch(method, &params, terms.is_modern))
        {
            return Ok(fault);
        }
        let unknown = |params: Params| {
            Intent::new("", method, Some(params.into()), self.bytes).map(Work::Unknown)
        };
        Ok(match method {
            _ if terms.is_modern && REMOVED_SINCE_2026.contains(&method) => unknown(params)?,
            "initialize" => {
                let asked = LEGACY.into_iter().find(|known| {
                    params.get("protocolVersion").is_some_and(|asked| asked == known)
                });
                let abilities = params.get("capabilities").map(Abilities::of).unwrap_or_default();
                Work::Hello(asked.or(LEGACY.first().copied()).unwrap_or_default(), abilities)
            }
            "server/discover" => Work::Discover,
            "ping" => Work::Ping,
            "tools/list" => Work::Tools,
            "subscriptions/listen" => {
                Work::Listen(params.remove("notifications").unwrap_or_default())
            }
            "tools/call" => {
                terms.take(method, &mut params, meta);
                let mut args = params.remove("arguments").filter(|args| !args.is_null());
                let expect = args.as_mut().and_then(|args| args.as_object_mut()?.remove(EXPECT));
                let name = params.get("name").and_then(Value::as_str);
                let name = name.ok_or_else(|| self.refuse("a call needs a tool's `name`"))?;
                Work::Call(Intent::new("", name, args, self.bytes)?.expecting(expect, self.bytes)?)
            }
            _ if McpServer::METHODS.contains(&method) && !McpServer::is_addition(method) => {
                terms.take(method, &mut params, meta);
                Work::Method(Intent::new("", method, Some(params.into()), self.bytes)?)
            }
            _ => unknown(params)?,
        })
    }

    /// Finds which revision the request is in, or what is wrong with how it says so.
    fn revision(self, method: &str, meta: &Params, terms: &mut Terms) -> Option<Work> {
        let header = self.headers.and_then(|headers| headers.get(headers::VERSION));
        let header = header.map(|header| header.to_str().unwrap_or_default());
        let declared = meta.get(wire::VERSION).and_then(Value::as_str);
        let named = declared.or(header.filter(|_| method != "initialize"));
        terms.is_modern = named.is_some_and(|named| !LEGACY.contains(&named))
            || matches!(method, "server/discover" | "subscriptions/listen");
        if declared.is_some() && self.headers.is_some() && header != declared {
            let fault = self.refuse("the header `MCP-Protocol-Version` does not match the body");
            return Some(Work::Malformed(fault, Some(HEADER_MISMATCH)));
        }
        if !terms.is_modern {
            return None;
        }
        if let Some(requested) = named.filter(|named| *named != MODERN) {
            let data = json!({ "supported": wire::revisions(), "requested": requested });
            let error = json!({ "code": wire::UNSUPPORTED_VERSION, "message": "Unsupported protocol version", "data": data });
            return Some(Work::Unspoken(raw(&error)));
        }
        let Some(capabilities) =
            meta.get(wire::CAPABILITIES).filter(|all| all.is_object() && declared.is_some())
        else {
            let message = format!("`_meta` needs `{}` and `{}`", wire::VERSION, wire::CAPABILITIES);
            return Some(Work::Unspoken(wire::error(INVALID_PARAMS, &message)));
        };
        terms.wishes.abilities = Abilities::of(capabilities);
        terms.wishes.level = meta.get(wire::LOG_LEVEL).and_then(Level::of);
        None
    }

    fn mismatch(self, method: &str, params: &Params, is_modern: bool) -> Option<Work> {
        let is_mirror = |name: &str| {
            name.starts_with("mcp-") && name != headers::SESSION && name != headers::VERSION
        };
        let headers = self
            .headers
            .filter(|all| is_modern || all.keys().any(|name| is_mirror(name.as_str())))?;
        let tool = params.get("name").and_then(Value::as_str).filter(|_| method == "tools/call");
        let surface = tool.and_then(|tool| route(self.charter, tool));
        let schema = surface.and_then(|(target, operation)| {
            self.charter.operation(&target, &operation)?.1.schema()
        });
        let name = headers::mismatch(headers, is_modern, method, params, schema)?;
        let fault =
            self.refuse(&format!("the header `{name}` is missing, or does not match the body"));
        Some(Work::Malformed(fault, Some(HEADER_MISMATCH)))
    }

    fn refuse(self, fault: &str) -> Malformed {
        Malformed::new(fault, self.bytes)
    }
}

impl Terms {
    /// Leaves in `params` only the action's arguments.
    fn take(&mut self, method: &str, params: &mut Params, mut meta: Params) {
        let own = arguments_of(method);
        if params.keys().any(|key| !own.contains(&key.as_str())) {
            (*params, self.extras) = std::mem::take(params)
                .into_iter()
                .partition(|(key, _)| own.contains(&key.as_str()));
            self.responses = self.extras.remove("inputResponses").filter(|_| self.is_modern);
            self.state = self.extras.remove("requestState").filter(|_| self.is_modern);
            self.extras.retain(|key, _| !could_be_taken_for(key, own));
        }
        self.subject = self.is_modern.then(|| Digest::of(&airlock::to_bytes(&(method, &params))));
        self.progress_token = meta.remove("progressToken").map(|token| raw(&token));
        self.wishes.progress = self.progress_token.is_some();
        meta.retain(|key, _| !key.starts_with(wire::RESERVED_META));
        self.extras.extend((!meta.is_empty()).then(|| ("_meta".into(), meta.into())));
    }
}

/// Some servers ignore case in keys, and would take `Arguments` in place of what was judged.
fn could_be_taken_for(key: &str, own: &[&str]) -> bool {
    let letters = key.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let mut taken = own.iter().chain(&["meta", "inputResponses", "requestState", "task"]);
    !key.is_ascii() || taken.any(|word| word.eq_ignore_ascii_case(&letters))
}

/// The id of a message that the airlock refused, so that its sender is not left waiting.
fn salvage(bytes: &[u8]) -> (Box<RawValue>, Option<i64>) {
    #[derive(Deserialize)]
    struct Envelope {
        // Not a `Value`, since what is too bulky to parse comes here.
        id: Box<RawValue>,
        method: Option<String>,
    }
    match serde_json::from_str::<Envelope>(&String::from_utf8_lossy(bytes)) {
        Ok(Envelope { id, method: Some(method) })
            if id.get().starts_with(|c| matches!(c, '"' | '-' | '0'..='9')) =>
        {
            (id, (method != "tools/call").then_some(INVALID_REQUEST))
        }
        Err(error) if !error.is_data() => (Box::default(), Some(PARSE_ERROR)),
        _ => (Box::default(), Some(INVALID_REQUEST)),
    }
}
