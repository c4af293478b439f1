//! The reference MCP servers for files and for git, working on a small repository.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::tools;

/// Keeps the developer's own git settings out of the results.
const GIT_ENV: [(&str, &str); 2] =
    [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")];

pub const NOTES: &str = "línea one 🚪\n\t\"quoted\" \\ and \u{2028} end\n";

pub struct Repository(TempDir);

impl Repository {
    /// One commit, a change that is not staged, and a binary file that is not tracked.
    pub fn new() -> Self {
        let repository = Self(TempDir::new().unwrap());
        repository.git(&["init", "--quiet", "--initial-branch", "main"]);
        repository.git(&["config", "user.name", "Ann"]);
        repository.git(&["config", "user.email", "ann@example.com"]);
        repository.write("notes.txt", "first\n");
        repository.git(&["add", "."]);
        repository.git(&["commit", "--quiet", "--message", "Start the notes"]);
        repository.write("notes.txt", NOTES);
        repository.write("bytes.png", Vec::from_iter(0..=u8::MAX));
        repository
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn git(&self, args: &[&str]) -> String {
        tools::stdout(Command::new("git").args(args).envs(GIT_ENV).current_dir(self.root()))
    }

    /// How to start npm's `@modelcontextprotocol/server-filesystem`, as `.mcp.json` has it.
    pub fn files_server(&self) -> Value {
        json!({
            "command": tools::node_modules().join(".bin/mcp-server-filesystem"),
            "args": [self.root()],
        })
    }

    /// How to start PyPI's `mcp-server-git`, as `.mcp.json` has it.
    pub fn git_server(&self) -> Value {
        json!({
            "command": tools::python_program("mcp-server-git"),
            "args": ["--repository", self.root()],
            "env": Value::from_iter(GIT_ENV),
        })
    }
}

/// The start of a server's table in `lychgate.toml`. A JSON list of strings is also TOML.
pub fn table(name: &str, server: &Value) -> String {
    let args = server["args"].as_array().unwrap();
    let command = Value::from_iter([&server["command"]].into_iter().chain(args).cloned());
    let env = server["env"].as_object().into_iter().flatten();
    let env = String::from_iter(env.map(|(name, value)| format!("env.{name} = {value}\n")));
    format!("[mcp.{name}]\ncommand = {command}\n{env}")
}
