//! How git in a sandbox finds the gate, with nothing changed in the repository's own config.
//!
//! HTTPS goes to the proxy as it is, and SSH to the bridge. Only a path has to be rewritten.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lychgate_core::GitTarget;
use lychgate_sandbox::Mount;
use serde::{Deserialize, Serialize};

use super::address::stem;
use super::{Address, GATE_HOST};

pub const SSH_VARIABLES: [(&str, &str); 2] =
    [("GIT_SSH_COMMAND", "/run/lychgate/bin/lychgate git-ssh"), ("GIT_SSH_VARIANT", "ssh")];

/// `git clone` wants a repository at a path before it will rewrite it. This is the least that passes
/// for one. A spelling that is not rewritten gets an error from it, not an empty clone.
const STAND_IN: [(&str, &str); 4] = [
    ("HEAD", "ref: refs/heads/none\n"),
    ("objects/none", ""),
    ("refs/none", ""),
    (
        "config",
        "[core]\nrepositoryformatversion = 1\n[extensions]\nlychgate-needs-the-absolute-path\n",
    ),
];

/// A remote that is a path on the gate's machine.
#[derive(Serialize, Deserialize)]
pub struct LocalRemote {
    url: String,
    /// What the gate knows it by.
    place: String,
}

impl LocalRemote {
    /// `folder` is the gate's project.
    pub(crate) fn of(git: &GitTarget, folder: &Path) -> Option<Self> {
        let address = Address::parse(&git.url).ok()?;
        (matches!(address, Address::Local(_)) && !address.is_in(folder))
            .then(|| Self { url: git.url.clone(), place: address.place_from(folder) })
    }
}

/// Adds what such remotes need to `mounts`, and gives git's settings for them.
pub fn reroute(
    remotes: &[LocalRemote],
    workspace: &Path,
    mounts: &mut Vec<Mount>,
) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for LocalRemote { url, place } in remotes {
        let Some(path) = Address::parse(url).ok().and_then(|address| address.path(workspace))
        else {
            continue;
        };
        let relative = relative(workspace, &path);
        let spellings =
            [&relative, &workspace.join(&relative), &path].map(|p| p.display().to_string());
        let spellings = spellings.into_iter().chain([format!("file://{place}"), url.clone()]);
        let key = format!("url.{GATE_HOST}:{place}.insteadOf");
        let stems = BTreeSet::from_iter(spellings.map(|spelling| stem(&spelling).to_owned()));
        settings.extend(stems.into_iter().map(|spelling| (key.clone(), spelling)));

        let is_in_the_way = |mount: &Mount| {
            mount.path().starts_with(&path)
                || (path.starts_with(mount.path())
                    && !matches!(mount, Mount::Write { from, to } if from != to))
        };
        if path.is_dir() && !mounts.iter().any(is_in_the_way) {
            mounts.extend(STAND_IN.map(|(name, text)| Mount::Text {
                to: path.join(name),
                text: text.into(),
                executable: false,
            }));
        }
    }
    // The longest match wins, so this keeps a remote at `/src/app` from claiming `/src/app-work`.
    for own in ["", "file://"].map(|scheme| format!("{scheme}{}", workspace.display())) {
        if settings.iter().any(|(_, spelling)| own.starts_with(spelling) && own != *spelling) {
            settings.push((format!("url.{own}.insteadOf"), own));
        }
    }
    settings
}

fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    from.components().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}
