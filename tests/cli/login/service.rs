//! A remote MCP server and its authorization server, strict about all that a client must send.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use lychgate_core::Digest;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::harness::eventually;

pub const RESOURCE: &str = "/metadata";
pub const ISSUER: &str = "/.well-known/oauth-authorization-server";
/// The id and secret of a client that was registered by hand.
pub const CLIENT: (&str, &str) = ("by hand", "canary:client/secret");

pub struct Service {
    pub origin: String,
    state: Arc<Mutex<State>>,
}

/// What a test may change and look at.
#[derive(Default)]
pub struct State {
    /// What a GET finds, by path. Text is a redirect.
    pub documents: BTreeMap<String, Value>,
    pub challenge: String,
    /// What a redirect has besides its `code` and `state`.
    pub redirect: Vec<(&'static str, String)>,
    pub life_seconds: u64,
    /// It issues no refresh token, and goes on taking those that it did issue.
    pub omits_refresh_token: bool,
    /// It turns down every token.
    pub is_closed: bool,
    /// The status and error with which a refresh fails.
    pub refusal: Option<(u16, &'static str)>,
    /// While this is set, a refresh takes effect but is not answered.
    pub stalls: bool,
    /// The authorization request behind each live token.
    pub tokens: BTreeMap<String, Form>,
    /// Each request's path and `Authorization`.
    pub requests: Vec<(String, String)>,
    pub refreshes: usize,
    pub challenges: usize,
    pub calls: usize,
    issued: usize,
    /// Each client's redirect.
    clients: BTreeMap<String, String>,
}

type Form = BTreeMap<String, String>;
/// A status, one more header and a body.
type Answer = (u16, String, Value);

impl Service {
    pub fn at(ip: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let resource =
            json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin] });
        let issuer = json!({
            "issuer": origin,
            "authorization_endpoint": format!("{origin}/authorize?tenant=1"),
            "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"),
            "revocation_endpoint": format!("{origin}/revoke"),
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": true,
        });
        let state = Arc::new(Mutex::new(State {
            documents: [(RESOURCE.into(), resource), (ISSUER.into(), issuer)].into(),
            challenge: format!(r#"Bearer scope="read", resource_metadata="{origin}{RESOURCE}""#),
            redirect: vec![("iss", origin.clone())],
            life_seconds: 3_600,
            ..State::default()
        }));
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        Self { origin, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set(&self, document: &str, field: &str, value: Value) {
        self.state().documents.get_mut(document).unwrap()[field] = value;
    }

    pub fn end_access_tokens(&self) {
        self.state().tokens.retain(|token, _| !token.contains("access"));
    }

    pub fn was_asked_for(&self, path: &str) -> bool {
        self.state().requests.iter().any(|request| request.0 == path)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head =
        Vec::from_iter((&mut reader).lines().map_while(Result::ok).take_while(|l| l.len() > 1));
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; header("content-length: ").parse().unwrap_or_default()];
    reader.read_exact(&mut body).ok()?;
    let url =
        Url::parse(&format!("http://{}{}", header("host: "), head.first()?.split(' ').nth(1)?));
    let (url, authorization) = (url.unwrap(), header("authorization: "));

    let (status, more, answer) = state.lock().unwrap().answer(&url, authorization, &body);
    if url.path() == "/token" {
        eventually(|| (!state.lock().unwrap().stalls).then_some(()));
        // Long enough for a second refresh to be sent, if a client would send one.
        std::thread::sleep(Duration::from_millis(50));
    }
    let answer = if answer.is_null() { String::new() } else { answer.to_string() };
    let head = format!("content-type: application/json\r\ncontent-length: {}", answer.len());
    write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n{more}{head}\r\n\r\n{answer}").ok()
}

impl State {
    fn answer(&mut self, url: &Url, authorization: &str, body: &[u8]) -> Answer {
        self.requests.push((url.path().into(), authorization.into()));
        let form = Form::from_iter(form_urlencoded::parse(body).into_owned());
        let message: Value = serde_json::from_slice(body).unwrap_or_default();
        let refused = |error| (400, String::new(), json!({ "error": error }));
        match (url.path(), self.documents.get(url.path())) {
            (_, Some(Value::String(to))) => (307, format!("location: {to}\r\n"), Value::Null),
            (_, Some(document)) => (200, String::new(), document.clone()),
            ("/register", _) if message["application_type"] == "native" => {
                let id = format!("client-{}", self.clients.len());
                self.clients
                    .insert(id.clone(), message["redirect_uris"][0].as_str().unwrap().into());
                (201, String::new(), json!({ "client_id": id }))
            }
            ("/authorize", _) => self.authorize(url.query_pairs().into_owned().collect()),
            ("/token" | "/revoke", _) if !self.knows(&form, authorization) => {
                refused("invalid_client")
            }
            ("/token", _) => self.trade(&form).unwrap_or(refused("invalid_grant")),
            ("/revoke", _) => {
                self.tokens.remove(&form["token"]);
                (200, String::new(), Value::Null)
            }
            (path, _) if path.ends_with("/mcp") => self.mcp(url, authorization, &message),
            _ => (404, String::new(), Value::Null),
        }
    }

    fn authorize(&mut self, asked: Form) -> Answer {
        let fixed = ["tenant", "response_type", "code_challenge_method"].map(|name| &*asked[name]);
        assert_eq!(fixed, ["1", "code", "S256"]);
        let (client, back) = (&asked["client_id"], &asked["redirect_uri"]);
        assert!(client == CLIENT.0 || self.clients[client] == *back);
        let mut back = Url::parse(back).unwrap();
        let own = [("state", asked["state"].clone()), ("code", self.issue("code", &asked))];
        back.query_pairs_mut().extend_pairs(own.iter().chain(&self.redirect));
        (302, format!("location: {back}\r\n"), Value::Null)
    }

    fn knows(&self, form: &Form, authorization: &str) -> bool {
        let methods =
            self.documents.get(ISSUER).map(|i| &i["token_endpoint_auth_methods_supported"]);
        let basic = BASE64_STANDARD.encode("by+hand:canary%3Aclient%2Fsecret");
        match form.get("client_secret") {
            _ if form["client_id"] != CLIENT.0 => self.clients.contains_key(&form["client_id"]),
            secret if methods == Some(&json!(["client_secret_post"])) => {
                authorization.is_empty() && secret.is_some_and(|secret| secret == CLIENT.1)
            }
            secret => secret.is_none() && authorization == format!("Basic {basic}"),
        }
    }

    /// A code and a refresh token each work once.
    fn trade(&mut self, form: &Form) -> Option<Answer> {
        let asked = if form["grant_type"] == "refresh_token" {
            self.refreshes += 1;
            if let Some((status, error)) = self.refusal {
                let said = json!({ "error": error, "error_description": form["refresh_token"] });
                return Some((status, String::new(), said));
            }
            let asked = self.tokens.get(&form["refresh_token"])?.clone();
            self.tokens
                .retain(|token, _| self.omits_refresh_token || *token != form["refresh_token"]);
            asked
        } else {
            let proof =
                BASE64_URL_SAFE_NO_PAD.encode(Digest::of(form["code_verifier"].as_bytes()).0);
            self.tokens.remove(&form["code"]).filter(|asked| {
                asked["code_challenge"] == proof && asked["redirect_uri"] == form["redirect_uri"]
            })?
        };
        assert!(["resource", "client_id"].iter().all(|name| asked[*name] == form[*name]));
        let tokens = json!({
            "access_token": self.issue("access", &asked),
            "refresh_token": (!self.omits_refresh_token).then(|| self.issue("refresh", &asked)),
            "token_type": "bearer",
            "expires_in": self.life_seconds,
        });
        Some((200, String::new(), tokens))
    }

    fn issue(&mut self, kind: &str, asked: &Form) -> String {
        self.issued += 1;
        let token = format!("canary/{kind}-{:04}", self.issued);
        self.tokens.insert(token.clone(), asked.clone());
        token
    }

    fn mcp(&mut self, url: &Url, authorization: &str, message: &Value) -> Answer {
        // So that only a test's own calls meet a 401, and not the gate's standing stream.
        if message["method"].is_null() {
            return (405, String::new(), Value::Null);
        }
        let asked = self
            .tokens
            .get(authorization.trim_start_matches("Bearer "))
            .filter(|_| !self.is_closed);
        let Some(asked) = asked.filter(|asked| url.as_str().starts_with(&asked["resource"])) else {
            self.challenges += usize::from(message["method"] == "tools/call");
            return (401, format!("www-authenticate: {}\r\n", self.challenge), Value::Null);
        };
        let scope = asked.get("scope").cloned().unwrap_or_default();
        let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
        let (field, answer) = match (message["method"].as_str(), message["params"]["name"].as_str())
        {
            _ if message["id"].is_null() => return (202, String::new(), Value::Null),
            (Some("initialize"), _) => (
                "result",
                json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } }),
            ),
            (Some("tools/list"), _) => {
                ("result", json!({ "tools": [tool("read"), tool("write")] }))
            }
            (_, Some("write")) if !scope.contains("write") => {
                let lack = r#"Bearer error="insufficient_scope", scope="write $(evil)""#;
                return (403, format!("www-authenticate: {lack}\r\n"), Value::Null);
            }
            (Some("tools/call"), _) => {
                self.calls += 1;
                let live = Vec::from_iter(self.tokens.keys().cloned()).join(" ");
                (
                    "result",
                    json!({ "content": [{ "type": "text", "text": format!("{scope}: {live}") }] }),
                )
            }
            _ => ("error", json!({ "code": -32601, "message": "Method not found" })),
        };
        (200, String::new(), json!({ "jsonrpc": "2.0", "id": message["id"], field: answer }))
    }
}
