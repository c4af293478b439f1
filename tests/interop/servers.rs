//! The reference MCP servers, and a small repository for them to work on.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::tools;

/// Keeps the developer's own git settings, and the time of day, out of the results.
const GIT_ENV: [(&str, &str); 4] = [
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_AUTHOR_DATE", "1700000000 +0000"),
    ("GIT_COMMITTER_DATE", "1700000000 +0000"),
];

pub const NOTES: &str = "línea one 🚪\n\t\"quoted\" \\ and \u{2028} end\n";

pub struct Repository(TempDir);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(TempDir::new().unwrap());
        repository.reset();
        repository
    }

    /// One commit, a change that is not staged, and a binary file that is not tracked.
    pub fn reset(&self) {
        let root = self.root();
        fs::remove_dir_all(&root).and_then(|()| fs::create_dir(&root)).unwrap();
        self.git(&["init", "--quiet", "--initial-branch", "main"]);
        self.git(&["config", "user.name", "Ann"]);
        self.git(&["config", "user.email", "ann@example.com"]);
        self.write("notes.txt", "first\n");
        self.git(&["add", "."]);
        self.git(&["commit", "--quiet", "--message", "Start the notes"]);
        self.write("notes.txt", NOTES);
        self.write("bytes.png", Vec::from_iter(0..=u8::MAX));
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

    /// How to start npm's `@modelcontextprotocol/server-memory`, with its graph in the repository.
    pub fn memory_server(&self) -> Value {
        json!({
            "command": tools::node_modules().join(".bin/mcp-server-memory"),
            "args": [],
            "env": { "MEMORY_FILE_PATH": self.path("memory.jsonl") },
        })
    }
}

/// How to start npm's `@modelcontextprotocol/server-everything`.
pub fn everything_server() -> Value {
    json!({ "command": tools::node_modules().join(".bin/mcp-server-everything"), "args": ["stdio"] })
}

/// How to start PyPI's `mcp-server-time`.
pub fn time_server() -> Value {
    let program = tools::python_program("mcp-server-time");
    json!({ "command": program, "args": ["--local-timezone", "UTC"] })
}

/// The start of a server's table in `lychgate.toml`. A JSON list of strings is also TOML.
pub fn table(name: &str, server: &Value) -> String {
    let args = server["args"].as_array().unwrap();
    let command = Value::from_iter([&server["command"]].into_iter().chain(args).cloned());
    let env = server["env"].as_object().into_iter().flatten();
    let env = String::from_iter(env.map(|(name, value)| format!("env.{name} = {value}\n")));
    format!("[mcp.{name}]\ncommand = {command}\n{env}")
}
