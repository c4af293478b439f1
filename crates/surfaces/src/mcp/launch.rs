//! Starting a server's process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use lychgate_core::McpServer;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::McpError;

/// Where servers run, and the values kept for their `${NAME}`s outside the project and the ledger.
#[derive(Clone, Default)]
pub struct Launcher {
    pub folder: PathBuf,
    pub variables: BTreeMap<String, String>,
}

/// A server and everything that it forks. All of it is killed when this is dropped.
pub struct Process {
    pub child: Child,
    group: Option<Pid>,
}

impl Launcher {
    pub(super) fn spawn(&self, server: &McpServer) -> Result<Process, McpError> {
        let words =
            server.command.iter().map(|word| self.expand(word)).collect::<Result<Vec<_>, _>>()?;
        let (program, arguments) =
            words.split_first().ok_or_else(|| McpError::Start("the command is empty".into()))?;
        let mut command = Command::new(if program.contains('/') {
            self.folder.join(program)
        } else {
            program.into()
        });
        command.args(arguments).current_dir(&self.folder).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).env_remove("LYCHGATE_TOKEN");
        for (name, value) in &server.env {
            command.env(name, self.expand(value)?);
        }
        // The unexpanded name is shown, since the expanded one may hold a secret.
        let name = server.command.first().map_or("", String::as_str);
        let child =
            command.spawn().map_err(|error| McpError::Start(format!("`{name}`: {error}")))?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Process { child, group })
    }

    /// Fills in `${NAME}` and `${NAME:-default}`, from the environment first.
    fn expand(&self, mut text: &str) -> Result<String, McpError> {
        let mut expanded = String::new();
        while let Some((before, (inside, after))) =
            text.split_once("${").and_then(|(b, rest)| Some((b, rest.split_once('}')?)))
        {
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, value)| (name, Some(value)));
            let value = std::env::var(name).ok().or_else(|| self.variables.get(name).cloned());
            expanded.extend([
                before,
                value.as_deref().or(default).ok_or_else(|| McpError::Unset(name.into()))?,
            ]);
            text = after;
        }
        Ok(expanded + text)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It fails only if they have all gone already.
        let _ = self.group.map(|group| kill_process_group(group, Signal::KILL));
    }
}
