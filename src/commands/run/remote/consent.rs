//! The person here did not ratify the gate's charter, so it opens nothing of theirs until they agree.

use std::path::{Path, PathBuf};

use lychgate_core::{Digest, SandboxGrants, Visible, Workspace};

use crate::fail::{Result, at};
use crate::signing::confirm;

/// What they have agreed to for one ledger: a file for each grant.
pub struct Consent(PathBuf);

impl Consent {
    /// A root is only the gate's own word, so the answer does not pass to another host's name.
    pub fn new(folder: &Path, root: Digest, server: &str) -> Self {
        let url = url::Url::parse(server).ok();
        let host = url.as_ref().and_then(url::Url::host_str).unwrap_or(server);
        Self(folder.join(super::short_name(&[&root.0, host.as_bytes()])))
    }

    /// Shows all the grants, and asks if any is new.
    pub fn obtain(&self, grants: &SandboxGrants, yes: bool) -> Result {
        let all = openings(grants);
        if !all.is_empty() {
            note!(
                "lychgate: the gate gives the agent, on this machine: {}",
                Visible(&all.join(", "))
            );
        }
        let new = Vec::from_iter(all.iter().filter(|it| !self.covers(it)).map(String::as_str));
        if new.is_empty() {
            return Ok(());
        }
        if new.len() < all.len() {
            note!("lychgate: new since you agreed: {}", Visible(&new.join(", ")));
        }
        confirm(yes, "Give these to this gate's agents, now and in later runs?")?;
        std::fs::create_dir_all(&self.0).map_err(at(&self.0))?;
        new.into_iter().try_for_each(|it| std::fs::write(self.file(it), it).map_err(at(&self.0)))
    }

    pub fn covers_reading(&self, path: &str) -> bool {
        self.covers(&reading(path))
    }

    fn covers(&self, opening: &str) -> bool {
        self.file(opening).exists()
    }

    fn file(&self, opening: &str) -> PathBuf {
        self.0.join(Digest::of(opening.as_bytes()).to_string())
    }
}

/// INVARIANT: each kind starts in its own way, so that agreeing to one never covers another.
fn openings(grants: &SandboxGrants) -> Vec<String> {
    let SandboxGrants { read, env, ports, publish, git_identity, workspace, processes: _ } = grants;
    let is_live = *workspace == Workspace::Live;
    (is_live.then(|| "the workspace to change with no decision".into()).into_iter())
        .chain(read.iter().map(|path| reading(path)))
        .chain(env.iter().map(|name| format!("${name}")))
        .chain(ports.iter().map(|port| format!("port {port}")))
        .chain(publish.iter().map(|port| format!("listening on port {port}")))
        .chain(git_identity.then(|| "your name and email from git".into()))
        .collect()
}

fn reading(path: &str) -> String {
    format!("reading {path}")
}
