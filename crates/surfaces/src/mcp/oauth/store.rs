//! Logins on disk: a folder for each target, and in it a private file for each URL.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use lychgate_core::{Digest, Hex};
use serde::{Deserialize, Serialize};
use url::Url;

use super::LoginError;
use super::client::{Client, Tokens};

/// More than the largest tokens that servers put in a header.
const RESERVED_BYTES: usize = 64 << 10;

/// Changes with every write, which tells a caller whether someone else has tried a refresh.
pub type Serial = Hex<8>;

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub serial: Serial,
    pub client: Client,
    pub scopes: BTreeSet<String>,
    pub tokens: Tokens,
    /// Why the last refresh failed, if it did.
    pub failure: Option<String>,
}

pub struct Store {
    folder: PathBuf,
    path: PathBuf,
    /// The next grant, until it is whole.
    draft: PathBuf,
}

/// The right to change a target's logins. The system takes it back from a process that dies.
pub struct Lock<'a> {
    store: &'a Store,
    folder: File,
}

/// Room on disk for the next grant.
pub struct Room<'a> {
    lock: Lock<'a>,
    draft: File,
}

impl Store {
    /// INVARIANT: the URL names the file, so a target that is pointed elsewhere has no token.
    pub fn new(logins: &Path, target: &str, url: &Url) -> Self {
        let folder = logins.join(file_name(target));
        let path = folder.join(file_name(url.as_str())).with_extension("json");
        Self { draft: path.with_extension("draft"), path, folder }
    }

    pub fn read(&self) -> Result<Option<Grant>, LoginError> {
        read(&self.path)
    }

    pub async fn lock(&self) -> Result<Lock<'_>, LoginError> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.map_err(at(&self.folder))?;
        let lock = Lock { store: self, folder: locked(&self.folder).await? };
        // A whole draft is a refresh that a crash interrupted, and holds the only live token.
        if read(&self.draft)?.is_some() {
            lock.adopt_draft()?;
        }
        Ok(lock)
    }
}

impl<'a> Lock<'a> {
    pub fn reserve(self) -> Result<Room<'a>, LoginError> {
        let path = &self.store.draft;
        let draft = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let draft = draft.map_err(at(path))?;
        // Blanks, so that what is written over them is JSON at once.
        draft.write_all_at(&vec![b' '; RESERVED_BYTES], 0).map_err(at(path))?;
        Ok(Room { lock: self, draft })
    }

    fn adopt_draft(&self) -> Result<(), LoginError> {
        let Store { draft, path, .. } = self.store;
        fs::rename(draft, path).and_then(|()| self.folder.sync_all()).map_err(at(path))
    }
}

impl Room<'_> {
    pub fn save(self, grant: &Grant) -> Result<(), LoginError> {
        let write = || {
            let bytes = serde_json::to_vec(grant)?;
            self.draft.write_all_at(&bytes, 0)?;
            self.draft.set_len(bytes.len() as u64)?;
            self.draft.sync_all()
        };
        write().map_err(at(&self.lock.store.draft))?;
        self.lock.adopt_draft()
    }
}

/// The folder itself stays, since other processes may be waiting for its lock.
pub async fn remove_all(logins: &Path, target: &str) -> Result<bool, LoginError> {
    let folder = logins.join(file_name(target));
    if !folder.exists() {
        return Ok(false);
    }
    let lock = locked(&folder).await?;
    let remove = || {
        let files = fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()?;
        files.iter().try_for_each(|file| fs::remove_file(file.path()))?;
        lock.sync_all().map(|()| !files.is_empty())
    };
    remove().map_err(at(&folder))
}

async fn locked(folder: &Path) -> Result<File, LoginError> {
    let file = File::open(folder).map_err(at(folder))?;
    let waited = tokio::task::spawn_blocking(|| file.lock().map(|()| file)).await;
    waited.map_err(io::Error::other).and_then(|locked| locked).map_err(at(folder))
}

/// A damaged file counts as none: the remedy is the same, and the parser's error could quote it.
fn read(path: &Path) -> Result<Option<Grant>, LoginError> {
    match fs::read(path) {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(path)(error)),
    }
}

/// A digest, since neither a URL nor an unratified name is safe in a path.
fn file_name(text: &str) -> String {
    format!("{:.32}", Digest::of(text.as_bytes()).to_string())
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> LoginError {
    move |error| LoginError::File(path.into(), error)
}
