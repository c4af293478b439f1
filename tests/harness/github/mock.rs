//! As much of GitHub's REST API as the adapter uses, over a real bare repository.
//!
//! It serves `acme/app` under `/api/v3`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use url::Url;

use super::hub::Hub;

pub const TOKEN: &str = "test-github-token";

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    hub: Arc<Mutex<Hub>>,
}

/// Stands in for the usual answer to one request, which it gets by calling its second argument.
pub type Trick = Box<dyn FnOnce(&mut Hub, &dyn Fn(&mut Hub) -> Reply) -> Reply + Send>;

pub struct Reply(pub u16, pub Vec<(&'static str, String)>, pub Value);

impl Reply {
    pub fn error(status: u16, message: &str) -> Self {
        Self(status, Vec::new(), json!({ "message": message }))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.1.push((name, value.to_string()));
        self
    }

    pub fn of(status: u16, body: Value) -> Self {
        Self(status, Vec::new(), body)
    }
}

impl Mock {
    /// `main` has `LICENSE`, `old.txt`, `src/lib/a.rs`, the program `run.sh` and the link `link`.
    pub fn start(path: PathBuf) -> Self {
        std::fs::create_dir(&path).unwrap();
        let hub = Hub { path, ..Hub::default() };
        hub.git(&["init", "--bare", "--initial-branch", "main"], b"").unwrap();
        let files = ["LICENSE", "old.txt", "src/lib/a.rs"].map(|path| (path, "100644"));
        for (path, mode) in files.into_iter().chain([("run.sh", "100755"), ("link", "120000")]) {
            hub.push("main", path, mode);
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/api/v3", listener.local_addr().unwrap());
        let mock = Self { url, hub: Arc::new(Mutex::new(hub)) };
        let server = mock.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                server.serve(stream.unwrap());
            }
        });
        mock
    }

    pub fn hub(&self) -> MutexGuard<'_, Hub> {
        self.hub.lock().unwrap()
    }

    /// Plays a trick on the next request that starts with this.
    pub fn on(
        &self,
        request: &str,
        trick: impl FnOnce(&mut Hub, &dyn Fn(&mut Hub) -> Reply) -> Reply + Send + 'static,
    ) {
        self.hub().tricks.push((request.into(), Box::new(trick)));
    }

    /// How many requests started with this.
    pub fn count(&self, request: &str) -> usize {
        self.hub().requests.iter().filter(|made| made.starts_with(request)).count()
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
        let header = |name: &str| {
            let mut headers = head.iter().filter_map(|line| line.split_once(": "));
            headers.find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        let mut body = vec![0; header("content-length").map_or(0, |n| n.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let mut words = head.first()?.split(' ');
        let (method, url) = (words.next()?, Url::parse(&self.url).ok()?.join(words.next()?).ok()?);
        let Reply(status, headers, body) = if header("user-agent").is_none() {
            Reply::error(403, "Request forbidden by administrative rules.")
        } else if header("x-github-api-version") != Some("2022-11-28") {
            Reply::error(400, "That version is not supported.")
        } else if header("authorization") != Some(&format!("Bearer {TOKEN}")) {
            Reply::error(401, "Bad credentials")
        } else {
            self.route(method, &url, &serde_json::from_slice(&body).unwrap_or_default())
        };
        let headers: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let body = body.to_string();
        let head =
            format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}", body.len());
        write!(stream, "{head}\r\n{headers}\r\n{body}").ok()
    }

    fn route(&self, method: &str, url: &Url, body: &Value) -> Reply {
        let mut hub = self.hub();
        let (by_name, by_id) = ("/api/v3/repos/acme/app", "/api/v3/repositories/7");
        if hub.is_transferred && url.path().starts_with(by_name) {
            let moved = Reply::error(if method == "GET" { 301 } else { 307 }, "Moved Permanently");
            return moved.with("location", url.as_str().replace(by_name, by_id));
        }
        let path = [by_name, by_id].iter().find_map(|start| url.path().strip_prefix(start));
        let path = path.map_or(url.path(), |path| path.trim_start_matches('/'));
        let path = url::form_urlencoded::parse(path.replace('+', "%2B").as_bytes())
            .map(|(name, _)| name)
            .collect::<String>();
        let request = format!("{method} {path}");
        hub.requests.push(request.clone());
        let usual = |hub: &mut Hub| {
            let reply = if method == "GET" { hub.read(&path, url) } else { hub.write(&path, body) };
            reply.unwrap_or_else(|| Reply::error(404, "Not Found"))
        };
        match hub.tricks.iter().position(|(start, _)| request.starts_with(start)) {
            Some(at) => hub.tricks.remove(at).1(&mut hub, &usual),
            None => usual(&mut hub),
        }
    }
}
