//! A client of either revision, on either transport, that answers every question the same way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Mcp, Project, Server};

pub struct Peer {
    pub is_new: bool,
    pub hello: Value,
    /// The `content` of its answers.
    pub says: Value,
    /// The notifications and questions that have come in the course of requests.
    pub heard: Vec<Value>,
    pub session: Option<String>,
    link: Link,
}

enum Link {
    Stdio(Mcp),
    Http { url: String, token: String },
}

/// The messages of one HTTP response.
pub struct Stream {
    pub status: u16,
    lines: std::io::Lines<BufReader<Box<dyn Read + Send>>>,
}

impl Peer {
    pub fn stdio(project: &Project, era: &str) -> Self {
        Self::new(Link::Stdio(project.mcp()), era)
    }

    pub fn http(gate: &Server, token: &str, era: &str) -> Self {
        Self::new(Link::Http { url: format!("{}/mcp", gate.url), token: token.into() }, era)
    }

    fn new(link: Link, era: &str) -> Self {
        let (is_new, says) = (era == "new", json!({ "name": "Ann" }));
        let mut peer =
            Self { is_new, hello: Value::Null, says, heard: Vec::new(), session: None, link };
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities() });
        peer.hello = if is_new {
            peer.result("server/discover", json!({}))
        } else {
            peer.result("initialize", hello)
        };
        peer
    }

    /// The first text of a tool's result.
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments)["content"][0]["text"].as_str().unwrap_or_default().into()
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let mut reply = self.request(method, params);
        assert!(reply["result"].is_object(), "{method}: {reply}");
        reply["result"].take()
    }

    /// The last reply, after any rounds of questions.
    pub fn request(&mut self, method: &str, mut params: Value) -> Value {
        loop {
            let reply = self.round(method, params.clone());
            let Some(questions) = reply["result"]["inputRequests"].as_object() else {
                return reply;
            };
            self.heard.extend(questions.values().cloned());
            params["inputResponses"] =
                questions.iter().map(|(key, question)| (key, self.answer(question))).collect();
            params["requestState"] = reply["result"]["requestState"].clone();
        }
    }

    /// Every request has id 1.
    pub fn round(&mut self, method: &str, params: Value) -> Value {
        let mut stream = self.start(method, params);
        loop {
            let message = self.next(&mut stream);
            if message["method"].is_null() {
                return message;
            }
            if !message["id"].is_null() {
                self.send(&json!({ "jsonrpc": "2.0", "id": message["id"], "result": self.answer(&message) }), &[]);
            }
            self.heard.push(message);
        }
    }

    pub fn start(&mut self, method: &str, params: Value) -> Option<Stream> {
        let request = self.message(method, params);
        self.send(&request, &[])
    }

    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.is_new {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities();
        }
        json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
    }

    pub fn next(&mut self, stream: &mut Option<Stream>) -> Value {
        match (&mut self.link, stream) {
            (Link::Stdio(mcp), _) => mcp.receive(),
            (_, stream) => stream.as_mut().unwrap().next().unwrap(),
        }
    }

    /// `headers` replace the ones that mirror the message.
    pub fn send(&mut self, message: &Value, headers: &[(&str, &str)]) -> Option<Stream> {
        if let Link::Stdio(mcp) = &mut self.link {
            mcp.send(message.to_string().as_bytes());
            return None;
        }
        let name = message["params"]["name"].as_str().or(message["params"]["uri"].as_str());
        let mirrors = [
            ("mcp-protocol-version", Some("2026-07-28")),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", name),
        ];
        let mirrors = mirrors
            .into_iter()
            .filter(|(name, _)| self.is_new && headers.iter().all(|(given, _)| given != name));
        let all = Vec::from_iter(
            mirrors.filter_map(|(name, value)| Some((name, value?))).chain(headers.iter().copied()),
        );
        self.exchange("POST", &all, message.to_string())
    }

    /// Gives the connection, on HTTP, without waiting for the response to begin.
    pub fn send_unread(&mut self, request: &Value) -> Option<TcpStream> {
        let Link::Http { url, token } = &self.link else {
            return self.send(request, &[]).and(None);
        };
        let mut connection = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
        let (body, name) = (request.to_string(), request["params"]["name"].as_str().unwrap());
        let headers = match &self.session {
            Some(id) => format!("mcp-session-id: {id}"),
            None => format!(
                "mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\nmcp-name: {name}"
            ),
        };
        let head =
            format!("POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}");
        write!(connection, "{head}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        Some(connection)
    }

    /// `None` on stdio, where every message comes the same way.
    pub fn exchange(
        &mut self,
        method: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Option<Stream> {
        let Link::Http { url, token } = &self.link else { return None };
        let request = ureq::http::Request::builder().method(method).uri(url);
        let request = request
            .header("authorization", format!("Bearer {token}"))
            .header("accept", "application/json, text/event-stream");
        let headers =
            headers.iter().copied().chain(self.session.as_deref().map(|id| ("mcp-session-id", id)));
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let config = config.timeout_global(Some(std::time::Duration::from_secs(60)));
        let response = ureq::Agent::from(config.build()).run(request.body(body).unwrap()).unwrap();
        if let Some(id) = response.headers().get("mcp-session-id") {
            self.session = Some(id.to_str().unwrap().into());
        }
        let status = response.status().as_u16();
        let body: Box<dyn Read + Send> = Box::new(response.into_body().into_reader());
        Some(Stream { status, lines: BufReader::new(body).lines() })
    }

    fn answer(&self, question: &Value) -> Value {
        match question["method"].as_str() {
            Some("roots/list") => json!({ "roots": [{ "uri": "file:///" }] }),
            _ => json!({ "action": "accept", "content": self.says }),
        }
    }
}

impl Iterator for Stream {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        self.lines
            .find_map(|line| serde_json::from_str(line.unwrap().trim_start_matches("data:")).ok())
    }
}

fn capabilities() -> Value {
    json!({ "elicitation": {}, "sampling": {}, "roots": {} })
}
