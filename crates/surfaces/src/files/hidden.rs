//! The real files that are left out of the copy.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::repository::{Part, config};
use super::side::Place;

const INCLUDES_MAX: usize = 256;

/// With one of these in its name, an environment file is a pattern for others and has no values.
const PATTERNS: [&str; 7] =
    ["example", "sample", "template", "dist", "default", "defaults", "schema"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hidden {
    /// Keys and secret files, with all that is under them.
    pub secret: BTreeSet<PathBuf>,
    /// Named in `[sandbox] read`.
    pub granted: BTreeSet<PathBuf>,
}

impl Hidden {
    pub fn hides(&self, path: &Path, is_folder: bool) -> bool {
        self.secret.iter().any(|secret| path.starts_with(secret))
            || (!is_folder
                && (is_environment_file(path) || may_have_token(path))
                && !self.granted.contains(path))
    }

    pub fn hides_file(&self, path: &Path) -> bool {
        self.hides(path, false)
    }
}

/// A spare copy of git's config, or a store of credentials beside it.
fn may_have_token(path: &Path) -> bool {
    let name = name(path);
    (name.starts_with(b"config") || name.ends_with(b"credentials")) && Part::of(path) == Part::Other
}

fn name(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}

/// The files with a token that the repository's config includes.
pub fn included_secrets(place: &Place) -> BTreeSet<PathBuf> {
    let (mut secret, mut files) = (BTreeSet::new(), vec![place.absolute(".git/config".as_ref())]);
    for number in 0..INCLUDES_MAX {
        let Some(file) = files.get(number).cloned() else { break };
        let Some(text) = file.is_file().then(|| std::fs::read(&file).ok()).flatten() else {
            continue;
        };
        let config = config(&text);
        files.extend(
            config
                .values("include", "path")
                .chain(config.values("includeif", "path"))
                .map(|path| crate::host_path(file.parent().unwrap_or(&file), path)),
        );
        let has_token = number > 0 && config.for_inside(false).is_some();
        secret.extend(has_token.then(|| place.relative(&file.canonicalize().ok()?)).flatten());
    }
    secret
}

/// `.env`, `.env.local`, `prod.env`, `.envrc` and the like.
pub fn is_environment_file(path: &Path) -> bool {
    let name = name(path);
    let is_like = matches!(name, b".envrc" | b".flaskenv")
        || name.ends_with(b".env")
        || [&b".env."[..], b".env-", b".env_", b".dev.vars"]
            .iter()
            .any(|start| name.starts_with(start));
    let is_pattern =
        |word: &[u8]| PATTERNS.iter().any(|pattern| word.eq_ignore_ascii_case(pattern.as_bytes()));
    is_like
        && !name.split(|byte| b".-_".contains(byte)).any(is_pattern)
        && super::repository::top(path).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn environment_files_are_hidden_and_their_patterns_are_not() {
        let hidden = Hidden { granted: ["api/.env".into()].into(), ..Hidden::default() };
        for path in [".env", "web/.env.local", "prod.env", ".envrc", ".env.production"] {
            assert!(hidden.hides_file(Path::new(path)), "{path}");
        }
        for path in ["api/.env", ".env.example", "sample.env", "env.rs", ".git/refs/heads/a.env"] {
            assert!(!hidden.hides_file(Path::new(path)), "{path}");
        }
        assert!(!hidden.hides(Path::new(".env"), true), "a folder of that name is a virtualenv");
    }
}
