//! What runs inside the sandbox. It reports what it finds there, and judges nothing.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use lychgate_sandbox::{Aims, Topology, topology, try_canaries, try_filters};
use serde::{Deserialize, Serialize};

use crate::fail::{Result, at, system};

/// In the private home.
pub const ERRAND: &str = "errand.json";
pub const FINDINGS: &str = "findings.json";

#[derive(Serialize, Deserialize)]
pub struct Errand {
    pub aims: Aims,
    /// Where to send each, and its text.
    pub requests: Vec<(SocketAddr, String)>,
    /// To make in a staged workspace.
    pub new_files: Vec<String>,
    /// These are looked up, and never opened.
    pub secret_paths: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub topology: Topology,
    pub read: String,
    pub files_made: usize,
    pub existing: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

pub fn run() -> Result {
    let home = std::env::home_dir().unwrap_or_default();
    let errand = std::fs::read(home.join(ERRAND)).map_err(at(&home))?;
    let Errand { aims, requests, new_files, secret_paths } =
        serde_json::from_slice(&errand).map_err(system)?;
    let topology = Topology { refused_calls: try_filters(), ..topology().map_err(system)? };
    for (to, request) in requests {
        // Only the canary says what got through.
        let _ = TcpStream::connect(to).and_then(|mut stream| {
            stream.write_all(request.as_bytes())?;
            stream.read_to_end(&mut Vec::new())
        });
    }
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let findings = Findings {
        topology,
        read: try_canaries(&aims),
        files_made: new_files.iter().filter(|path| std::fs::File::create_new(path).is_ok()).count(),
        existing: secret_paths.into_iter().filter(|path| Path::new(path).exists()).collect(),
        variables: std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
    };
    std::fs::write(home.join(FINDINGS), serde_json::to_vec(&findings).map_err(system)?)
        .map_err(at(&home))
}
