//! Looking at the host's files, some of which an earlier run may have made.

use std::ffi::OsString;
use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

/// The kernel's own limit.
const LINKS_MAX: usize = 40;

/// Where a path leads, and all that it depends on to get there.
pub struct Trace {
    /// With no link in it.
    pub real: PathBuf,
    pub exists: bool,
    /// Everything on the way that exists, links and the end included.
    pub passed: Vec<PathBuf>,
    /// Each link that was followed, with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Trace {
    pub fn missing(real: PathBuf) -> Self {
        Self { real, exists: false, passed: Vec::new(), links: Vec::new() }
    }
}

pub fn trace(path: &Path) -> io::Result<Trace> {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut ahead = parts(&path::absolute(path)?);
    let mut found = Trace { exists: true, ..Trace::missing(PathBuf::new()) };
    while let Some(part) = ahead.pop() {
        if part == "/" {
            found.real = part.into();
        } else if part == ".." {
            found.real.pop();
        } else if part != "." {
            found.real.push(part);
            let Some(entry) = unless_missing(fs::symlink_metadata(&found.real))? else {
                found.exists = false;
                continue;
            };
            found.passed.push(found.real.clone());
            if entry.is_symlink() {
                if found.links.len() == LINKS_MAX {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                }
                let target = fs::read_link(&found.real)?;
                ahead.extend(parts(&target));
                found.links.push((found.real.clone(), target));
                found.real.pop();
            }
        }
    }
    Ok(found)
}

/// The start of a regular file. It cannot be made to wait, as a named pipe would make it.
pub fn read_start(path: &Path, bytes_max: u64) -> io::Result<Option<String>> {
    if !unless_missing(fs::metadata(path))?.is_some_and(|found| found.is_file()) {
        return Ok(None);
    }
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let mut bytes = Vec::new();
    file.take(bytes_max).read_to_end(&mut bytes)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

/// What is in a folder, or nothing if it cannot be listed.
pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
