//! The one server that stands in for every host. `mocks/internet.py` describes it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;
use tempfile::TempDir;

use crate::tools::{self, Running};

pub struct Internet {
    pub address: String,
    _server: Running,
    folder: TempDir,
}

#[derive(Debug, Deserialize)]
pub struct Request {
    pub url: String,
    pub credential: Option<String>,
}

impl Internet {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let mocks = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/sandbox/mocks");
        let mut command = Command::new("python3");
        command.arg("-B").arg(mocks.join("internet.py")).current_dir(&folder);
        command.env_clear().env("PATH", tools::developer_path()).env("HOME", folder.path());
        let mut server = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let address = BufReader::new(server.0.stdout.take().unwrap()).lines().next();
        Self { address: address.expect("the mock starts").unwrap(), _server: server, folder }
    }

    pub fn authority(&self) -> String {
        fs::read_to_string(self.folder.path().join("ca.pem")).unwrap()
    }

    /// What has reached this host.
    pub fn requests(&self, host: &str) -> Vec<Request> {
        let log = fs::read_to_string(self.folder.path().join("requests.jsonl")).unwrap_or_default();
        let all = log.lines().map(|line| serde_json::from_str::<Request>(line).unwrap());
        all.filter(|request| request.url.starts_with(&format!("https://{host}/"))).collect()
    }

    #[track_caller]
    pub fn assert_always_given(&self, host: &str, credential: &str) {
        let requests = self.requests(host);
        let has_it = |request: &Request| request.credential.as_deref() == Some(credential);
        assert!(!requests.is_empty() && requests.iter().all(has_it), "{requests:?}");
    }
}
