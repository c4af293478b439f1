//! The official MCP clients, each behind a small script in `peers/`.
//!
//! A script's last argument says whom to connect to: `stdio`, or `url` and `token`. With `says`, it
//! gives that as its answer to every question. It then reads
//! lines, each a tool call or `null` for the list of tools, and prints each result as a line.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::eventually;
use crate::tools::{self, Running};

#[derive(Clone, Copy)]
pub enum Sdk {
    Python,
    /// npm's `@modelcontextprotocol/sdk`.
    TypeScript1,
    /// npm's `@modelcontextprotocol/client`.
    TypeScript2,
}

pub struct Client {
    script: Running,
    results: BufReader<ChildStdout>,
}

impl Sdk {
    /// Clients that know `server/discover` try it first, and so speak 2026-07-28 to the gate.
    pub fn connect(self, peer: Value) -> Client {
        self.start(peer, "auto")
    }

    /// Goes straight to `initialize`, as the gate does, so that results have the same revision.
    pub fn connect_directly(self, server: &Value) -> Client {
        self.start(json!({ "stdio": server }), "legacy")
    }

    fn start(self, mut peer: Value, negotiation: &str) -> Client {
        peer["negotiation"] = negotiation.into();
        let mut command = self.script();
        command.arg(peer.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = Running(command.spawn().unwrap());
        Client { results: BufReader::new(script.0.stdout.take().unwrap()), script }
    }

    fn script(self) -> Command {
        let peers = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/peers");
        let (program, script, major) = match self {
            Self::Python => (tools::python_program("python"), "client.py", None),
            Self::TypeScript1 => ("node".into(), "client.cjs", Some("1")),
            Self::TypeScript2 => ("node".into(), "client.cjs", Some("2")),
        };
        let mut command = Command::new(program);
        command.arg(peers.join(script)).args(major).env("NODE_PATH", tools::node_modules());
        command
    }
}

impl Client {
    pub fn tools(&mut self) -> Vec<Value> {
        self.ask(&Value::Null)["tools"].as_array().unwrap().clone()
    }

    pub fn call(&mut self, name: &str, arguments: &Value) -> Value {
        self.ask(&json!({ "name": name, "arguments": arguments }))
    }

    fn ask(&mut self, request: &Value) -> Value {
        writeln!(self.script.0.stdin.as_mut().unwrap(), "{request}").unwrap();
        let mut line = String::new();
        self.results.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the client failed on {request}"))
    }
}

impl Drop for Client {
    /// The end of its input makes the script close its session and stop any server that it started.
    fn drop(&mut self) {
        drop(self.script.0.stdin.take());
        let status = eventually(|| self.script.0.try_wait().unwrap());
        assert!(status.success() || std::thread::panicking(), "the client did not close cleanly");
    }
}
