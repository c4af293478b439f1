//! How git in a sandbox finds the gate, with nothing changed in the repository's own config.
//!
//! HTTPS goes to the proxy as it is, and SSH to the bridge. Only a path has to be rewritten.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lychgate_core::Charter;
use lychgate_sandbox::Mount;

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

/// Adds what remotes on this machine need to `mounts`, and gives git's settings for them.
pub fn reroute(
    charter: &Charter,
    workspace: &Path,
    mounts: &mut Vec<Mount>,
) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for git in charter.targets.values().filter_map(|target| target.endpoint.git()) {
        let Ok(address) = Address::parse(&git.url) else { continue };
        let Some(path) = address.path(workspace).filter(|_| !address.is_in(workspace)) else {
            continue;
        };
        let (place, relative) = (address.place_from(workspace), relative(workspace, &path));
        let spellings =
            [&relative, &workspace.join(&relative), &path].map(|p| p.display().to_string());
        let spellings = spellings.into_iter().chain([format!("file://{place}"), git.url.clone()]);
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
