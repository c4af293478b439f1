//! What a client sent is what is judged, and what is judged is what a server gets.

use std::sync::LazyLock;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use lychgate_core::{Charter, Endpoint, Intent, McpServer, Target};
use lychgate_surfaces::mcp::parsers::{self, Message, Reader, Request, Work};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::airlock::{binds, can_be_read_back};
use crate::cut;
use crate::json::Json;

/// It has one tool, `go`, whose arguments are mirrored in headers.
static CHARTER: LazyLock<Charter> = LazyLock::new(|| {
    let to = json!({ "properties": { "city": { "x-mcp-header": "City" } } });
    let schema = json!({ "properties": { "to": to, "days": { "x-mcp-header": "Days" } } });
    let go = json!({ "harm": "none", "bearer": { "named": "ann" }, "quorum": 1, "tool": { "inputSchema": schema } });
    let operations = [("go".into(), serde_json::from_value(go).unwrap())].into();
    let target = Target { endpoint: Endpoint::Mcp(McpServer::default()), operations };
    Charter { targets: [("trips".into(), target)].into(), ..Charter::default() }
});

/// `headers` are `name:value`, parted by `|`. With none, the message came on standard input.
pub fn check(headers: &[u8], body: &[u8]) -> bool {
    let pairs = headers.split(|byte| *byte == b'|').map(|header| cut(header, b':'));
    let headers = HeaderMap::from_iter(pairs.filter_map(|(name, value)| {
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
    }));
    let headers = Some(&headers).filter(|all| !all.is_empty());
    match read(body, headers) {
        Message::Batch(batch) => {
            let sent: Vec<&RawValue> = serde_json::from_slice(body).unwrap();
            assert_eq!(batch.len(), sent.len());
            let each = batch.into_iter().zip(sent);
            each.filter(|(message, sent)| one(message, sent.get().as_bytes(), headers)).count() > 0
        }
        message => one(&message, body, headers),
    }
}

fn read(bytes: &[u8], headers: Option<&HeaderMap>) -> Message {
    Reader { bytes, headers, charter: &CHARTER }.read()
}

fn one(message: &Message, bytes: &[u8], headers: Option<&HeaderMap>) -> bool {
    let sent = Json::read(bytes);
    let Message::Request(request) = message else {
        assert!(!matches!(message, Message::Batch(_)), "a batch is inside a batch");
        let sent = sent.unwrap();
        let is_call = sent.get("id").and(sent.get("method").and_then(Json::text)).is_some();
        assert!(!is_call, "a request would get no reply");
        return true;
    };
    let Request { id, work, terms } = &**request;
    let reply = one_line(parsers::response(id, &Ok(Box::default())));
    if let Work::Malformed(refusal, _) = work {
        binds(refusal, bytes);
        return false;
    }
    let sent = sent.expect("it is not JSON");
    assert_eq!(Json::read(&reply).unwrap().get("id"), sent.get("id"));
    let (Work::Call(intent) | Work::Method(intent) | Work::Unknown(intent)) = work else {
        return !matches!(work, Work::Unspoken(_));
    };
    can_be_read_back(intent.args());
    if matches!(work, Work::Unknown(_)) {
        return true;
    }
    is_what_was_sent(intent, &sent);
    headers.inspect(|headers| agree(headers, &sent));
    // No tool is offered under a method's name.
    if matches!(work, Work::Call(_)) && McpServer::METHODS.contains(&intent.operation()) {
        return true;
    }

    let (method, mut params) = parsers::request_of(intent);
    for key in terms.extras.keys() {
        let taken = ["name", "arguments"].into_iter().filter(|_| method == "tools/call");
        let mut taken = taken.chain(params.keys().map(String::as_str));
        assert!(taken.all(|own| own.to_uppercase() != key.to_uppercase()), "{key} is let through");
    }
    params.extend(terms.extras.clone());
    let schema = CHARTER.operation("trips", intent.operation()).and_then(|(_, go)| go.schema());
    let mirror = parsers::mirror(&method, &params, schema);
    assert_eq!(parsers::mismatch(&mirror, true, &method, &params, schema), None);
    let forwarded = one_line(parsers::request(1, &method, &params));
    let Message::Request(again) = read(&forwarded, Some(&mirror)) else { panic!("no request") };
    let (Work::Call(again) | Work::Method(again)) = again.work else { panic!("no action") };
    assert_eq!((again.operation(), again.args()), (intent.operation(), intent.args()));
    true
}

fn is_what_was_sent(intent: &Intent, sent: &Json) {
    let method = sent.get("method").and_then(Json::text).unwrap();
    let param = |name: &str| sent.get("params")?.get(name);
    if method != "tools/call" {
        assert_eq!(intent.operation(), method);
        let same = |(key, value): (&String, &Value)| param(key) == Some(&Json::of(value));
        return assert!(intent.args().as_object().unwrap().iter().all(same));
    }
    assert_eq!(param("name").and_then(Json::text), Some(intent.operation()));
    let mut args = match param("arguments") {
        Some(Json::Object(args)) => args.clone(),
        None | Some(Json::Word("null")) => [].into(),
        Some(other) => panic!("{other:?} is taken as arguments"),
    };
    args.remove("lychgate_expect");
    assert_eq!(Json::of(intent.args()), Json::Object(args));
}

/// Whatever routes by the headers must not have seen another call than the gate does.
fn agree(headers: &HeaderMap, sent: &Json) {
    let at = |path: &[&str]| path.iter().try_fold(sent, |json, key| json.get(key))?.text();
    let is_tool = at(&["method"]) == Some("tools/call");
    let is_go = is_tool && at(&["params", "name"]) == Some("go");
    for (name, text) in [
        ("mcp-method", at(&["method"])),
        ("mcp-name", at(&["params", "name"]).filter(|_| is_tool)),
        ("mcp-param-city", at(&["params", "arguments", "to", "city"]).filter(|_| is_go)),
    ] {
        let mut plain = headers.get_all(name).iter().filter(|v| !v.as_bytes().starts_with(b"=?"));
        assert!(text.is_none_or(|text| plain.all(|value| value == text)), "{name} differs");
    }
}

fn one_line(message: Vec<u8>) -> Vec<u8> {
    assert!(!message.contains(&b'\n') && !message.contains(&b'\r'));
    message
}
