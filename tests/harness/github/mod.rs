//! `examples/pull-request`, served, beside a mock of GitHub.

pub mod hub;
pub mod mock;

use std::fs::File;
use std::process::{Child, Command};

use self::mock::{Mock, TOKEN};
use super::{BINARY, Project, Server};

pub struct Rig {
    pub project: Project,
    pub server: Server,
    pub github: Mock,
    pub agent: String,
    pub adapter: String,
}

/// Dropping it is `kill -9`.
pub struct Worker(pub Child);

impl Rig {
    pub fn new(lease: &str) -> Self {
        let project = Project::example("pull-request");
        let config = project.read("lychgate.toml").replace("\"5m\"", &format!("{lease:?}"));
        project.write("lychgate.toml", &config);
        project.ok(&["init", "--yes", "--name", "founder"]);
        Self {
            github: Mock::start(project.outside("app.git").into()),
            agent: project.token("coder"),
            adapter: project.ok(&["token", "create", "--adapter", "github"]),
            server: project.serve(),
            project,
        }
    }

    /// The worker's command, with no project, home or proxy. What it says goes to [`Self::log`].
    pub fn command(&self, gate: &str, more: &[&str]) -> Command {
        let log = File::options().append(true).create(true).open(self.project.outside("log"));
        let mut command = Command::new(BINARY);
        command.args(["adapter", "github", "--repo", "acme/app", "--server", gate]);
        command.args(["--api-url", &self.github.url]).args(more);
        command.current_dir("/").env_clear().stderr(log.unwrap());
        command.env("GITHUB_TOKEN", TOKEN).env("LYCHGATE_TOKEN", &self.adapter);
        command
    }

    /// A worker that checks every proof.
    pub fn worker(&self) -> Worker {
        let root = self.project.ok(&["root"]);
        Worker(self.command(&self.server.url, &["--root", &root]).spawn().unwrap())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.project.outside("log")).unwrap_or_default()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
