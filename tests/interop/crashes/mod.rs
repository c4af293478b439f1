//! Gates on SQLite under load, while they are killed, their disk fills up and their writes fail.

mod disk;
mod errors;
mod kills;

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::fixture::Fixture;
use crate::harness::serving::ANY_PORT;
use crate::harness::{Project, Server};
use crate::load::{Load, budgets};

const SERVE: [&str; 3] = ["serve", "--listen", ANY_PORT];

/// A ledger, the target that counts its effects, and what its gates' callers have seen.
struct Site {
    project: Project,
    load: Load,
    token: String,
    worker: String,
    _tool: Fixture,
}

impl Site {
    fn new(mut project: Project, gates: usize) -> Self {
        project.store = None;
        let tool = Fixture::new(&project, "tool", "old", "http");
        let billing =
            "[adapter.billing]\nprefix = 'b_'\noperations.echo = { harm = 'restorable' }\n";
        let toml = format!("{}harm = 'restorable'\n{billing}{}", tool.table, budgets());
        project.init(&toml, r#"allow contains "open" if true"#);
        let worker = project.ok(&["token", "create", "--adapter", "billing"]);
        let (token, load) = (project.token("bot"), Load::new("echo", gates));
        Self { project, load, token, worker, _tool: tool }
    }

    /// Has it add its errors to the log that the audit reads.
    fn logged(&self, mut command: Command) -> Command {
        let log = File::options().create(true).append(true).open(self.project.outside("gates.log"));
        command.stderr(log.unwrap());
        command
    }

    fn log(&self) -> String {
        fs::read_to_string(self.project.outside("gates.log")).unwrap()
    }

    fn serve(&self, gate: usize) -> Server {
        self.start(gate, self.project.command(&SERVE))
    }

    fn start(&self, gate: usize, command: Command) -> Server {
        let server = Server::start(self.logged(command));
        self.load.aim(gate, &server.url);
        server
    }

    /// `kill -9`, of a gate that must still be running.
    fn kill(&self, gate: usize, mut server: Server) {
        self.load.aim(gate, "");
        assert_eq!(server.child.try_wait().unwrap(), None, "{}", self.log());
    }

    fn under_load(&self, faults: impl FnOnce()) {
        self.load.during(&self.token, &self.worker, faults);
    }

    /// The status and the reply, for a call of the tool that is no part of the load.
    fn call(&self, gate: &Server, call: u64, padding: usize) -> (u16, Value) {
        let (call, padding) = (1_000_000 + call, "x".repeat(padding));
        let args = json!({ "call": call, "customer": call, "account": "own", "padding": padding });
        let intent = json!({ "target": "tool", "operation": "echo", "args": args });
        gate.call("POST", "/v1/intents", &self.token, &intent)
    }

    fn effects(&self) -> usize {
        self.project.received("tool", "tools/call").len()
            + self.load.performed.lock().unwrap().len()
    }

    /// On a slow machine, writes may have failed for long enough to cause one.
    fn end_any_stasis(&self) {
        for stasis in self.project.list(&["stasis", "status"]) {
            assert_eq!(stasis["cause"], "write_failure");
            self.project.ok(&["stasis", "exit", "--yes"]);
        }
    }

    /// Gives the ledger's records.
    fn audit(&self) -> Vec<Value> {
        assert!(!self.log().contains("panicked"), "{}", self.log());
        let log = self.load.audit(&self.project, &self.project.received("tool", "tools/call"));
        assert_eq!(self.project.list(&["stasis", "status"]), [Value::Null; 0]);
        log
    }
}
