//! Finding a program on the host.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The file that a shell in `cwd` would run for this name. Links are left unresolved, since a
/// program may depend on the name that it was started by.
pub fn find_program(name: &str, cwd: &Path) -> Option<PathBuf> {
    let found = if name.contains('/') {
        Some(cwd.join(name)).filter(|path| is_executable(path))
    } else {
        env::split_paths(&env::var_os("PATH")?)
            .map(|folder| cwd.join(folder).join(name))
            .find(|path| is_executable(path))
    };
    found.map(|path| path.components().collect())
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
