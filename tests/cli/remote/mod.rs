//! Agents on another machine, which here is a folder and a home that share nothing with the gate's.

mod changes;
mod container;
mod errors;
mod grants;
mod mcp;
mod run;
pub mod tunnel;
mod workspace;

use std::process::{Command, Output};

use crate::harness::{BINARY, Project, Server, without_proxies};
use crate::wire::SECRET;

/// A gate that has [`SECRET`] in `TOKEN`, and a machine that has only its address and a token.
struct Team {
    gate: Project,
    server: Server,
    laptop: Project,
    token: String,
}

impl Team {
    fn new(toml: &str, policy: &str) -> Self {
        Self::of(Project::new(&format!("{toml}\n[approvals]\nwait = '0s'"), policy))
    }

    fn of(gate: Project) -> Self {
        let token = gate.ok(&["token", "create", "--application", "laptop"]);
        let laptop = Project::empty();
        std::fs::create_dir(laptop.outside("person")).unwrap();
        Self { server: serve(&gate), gate, laptop, token }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = without_proxies(self.laptop.command_of(BINARY, args));
        command.env("HOME", self.laptop.outside("person")).env("LYCHGATE_TOKEN", &self.token);
        command.env("LYCHGATE_SERVER", &self.server.url);
        command
    }

    fn agent(&self, script: &str) -> Command {
        self.command(&["run", "--yes", "--", "bash", "-c", script])
    }

    fn stop_gate(&mut self) {
        self.server.child.kill().and_then(|()| self.server.child.wait()).unwrap();
    }

    /// What a script that must succeed prints, and then what `run` says.
    #[track_caller]
    fn ok(&self, script: &str) -> String {
        said(self.agent(script).output().unwrap(), true)
    }
}

fn serve(gate: &Project) -> Server {
    let command = gate.command(&["serve", "--listen", "127.0.0.1:0"]);
    let mut command = without_proxies(command);
    command.env("TOKEN", SECRET);
    Server::start(command)
}

#[track_caller]
fn said(output: Output, should_succeed: bool) -> String {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), should_succeed, "{text}");
    text
}

/// A target that takes [`SECRET`], at a mock.
fn api(mock: &str) -> String {
    format!(
        "[http.api]\nurl = 'http://api.test'\nconnect = '{mock}'\nlabels = ['private']
        secret = {{ env = 'TOKEN', header = 'Authorization', format = 'Bearer {{}}' }}\n"
    )
}
