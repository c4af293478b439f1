//! JSON-RPC as both sides of the gate write it, and the protocol's fixed words.

use std::collections::BTreeMap;

use lychgate_core::airlock;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::raw;

/// The revision in which each request stands alone.
pub const MODERN: &str = "2026-07-28";
/// The revisions that begin with `initialize`, newest first.
pub const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub const RESERVED_META: &str = "io.modelcontextprotocol/";
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
/// Before 2026-07-28, which uses [`INVALID_PARAMS`].
pub const NO_SUCH_RESOURCE: i64 = -32002;
/// The gate's own, from the range that is left to implementations.
pub const NOT_ALLOWED: i64 = -32010;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// A result or an error, byte for byte.
pub type Answer = Result<Box<RawValue>, Box<RawValue>>;
/// An object read one level deep, so that its values are relayed untouched.
pub type Fields = BTreeMap<String, Box<RawValue>>;
pub type Params = Map<String, Value>;

pub fn revisions() -> Vec<&'static str> {
    [MODERN].into_iter().chain(LEGACY).collect()
}

pub fn identity() -> Value {
    json!({ "name": "lychgate", "version": env!("CARGO_PKG_VERSION") })
}

pub fn request(id: u64, method: &str, params: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Request<'a, P> {
        jsonrpc: &'a str,
        id: u64,
        method: &'a str,
        params: P,
    }
    airlock::to_bytes(&Request { jsonrpc: "2.0", id, method, params })
}

pub fn notification(method: &str, params: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Notification<'a, P> {
        jsonrpc: &'a str,
        method: &'a str,
        params: P,
    }
    airlock::to_bytes(&Notification { jsonrpc: "2.0", method, params })
}

pub fn response(id: &RawValue, answer: &Answer) -> Vec<u8> {
    let (field, value) = match answer {
        Ok(result) => (r#","result":"#, result),
        Err(error) => (r#","error":"#, error),
    };
    [r#"{"jsonrpc":"2.0","id":"#, id.get(), field, value.get(), "}"].concat().into()
}

pub fn error(code: i64, message: &str) -> Box<RawValue> {
    raw(&json!({ "code": code, "message": message }))
}

pub fn empty() -> Box<RawValue> {
    raw(&Params::new())
}

/// Empty if it is not an object.
pub fn fields(object: &RawValue) -> Fields {
    serde_json::from_str(object.get()).unwrap_or_default()
}

pub fn field<T: serde::de::DeserializeOwned>(fields: &Fields, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

/// Empty if it is not an object.
pub fn params(value: Value) -> Params {
    if let Value::Object(params) = value { params } else { Params::new() }
}
