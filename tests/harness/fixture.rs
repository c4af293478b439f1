//! The MCP server in `mcp_server.py`, in either revision and on either transport.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use super::Project;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harness/mcp_server.py");

pub struct Fixture {
    /// The start of its table in the config.
    pub table: String,
    pub port: String,
    process: Option<Child>,
}

impl Fixture {
    /// `era` is `old` or `new`, and `transport` is `stdio` or `http`.
    pub fn new(project: &Project, name: &str, era: &str, transport: &str) -> Self {
        if transport == "http" {
            return Self::listening(project, name, era, "0");
        }
        let table = format!(
            "[mcp.{name}]\ncommand = {:?}\n",
            ["python3", "-B", SCRIPT, era, "stdio", name]
        );
        Self { table, port: String::new(), process: None }
    }

    pub fn listening(project: &Project, name: &str, era: &str, port: &str) -> Self {
        let mut command = project.command_of("python3", &["-B", SCRIPT, era, "http", name, port]);
        let (mut process, mut port) =
            (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut port).unwrap();
        let table = format!("[mcp.{name}]\nurl = 'http://127.0.0.1:{}/mcp'\n", port.trim());
        Self { table, port: port.trim().into(), process: Some(process) }
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.process.as_mut().map(|process| process.kill().and_then(|()| process.wait()));
    }
}

impl Project {
    /// Ratifies a config in an empty project.
    pub fn init(&self, toml: &str, policy: &str) {
        self.write("lychgate.toml", toml);
        self.set_policy(policy);
        self.ok(&["init", "--yes", "--name", "founder"]);
    }

    /// The messages with this method that have reached the fixture called `name`.
    pub fn received(&self, name: &str, method: &str) -> Vec<Value> {
        let log = self.read(&format!("{name}.log"));
        let messages = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|message| message["method"] == method).collect()
    }
}
