//! What both trees held when they last agreed. A change is a difference from it, on either side.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use lychgate_core::{Digest, Hex, Id};
use serde::{Deserialize, Serialize};

use super::repository::Part;
use super::side::{FILE_BYTES_MAX, Form, Meta, Side, Stamp, whole};

/// An entry's content, as far as it matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub form: Form,
    pub mode: u32,
    pub digest: [u8; 32],
}

/// One value for each tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Both<T> {
    pub real: T,
    pub copy: T,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Node {
    pub version: Version,
    /// One can be absent for good: a folder that only the other tree has something left in.
    pub stamps: Both<Stamp>,
    pub role: Role,
    /// The run that created it, unless someone else has changed it since.
    pub made_in: Option<Id>,
    pub children: BTreeMap<OsString, Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Copied,
    /// A large ignored folder, seen through an overlay.
    Layer,
    /// A large ignored folder that the agent has removed, or has its own of.
    Apart,
    /// A store of git objects. The copy has only new ones, and reads the rest from the real store.
    Borrowed,
}

/// Works out the version of whatever is read through it.
pub struct Versioning {
    content: Box<dyn Read>,
    context: Context,
    meaning: Option<Digest>,
    meta: Meta,
}

impl Versioning {
    pub fn open(side: &Side, path: &Path, meta: &Meta, part: Part) -> io::Result<Self> {
        let (mut content, mut meaning) = (side.content(path, meta)?, None);
        if meta.size > FILE_BYTES_MAX {
            meaning = Some(Digest::of(format!("{:?}", (meta.size, meta.modified)).as_bytes()));
        } else if meta.form == Form::File && part.is_translated() {
            let bytes = whole(content)?;
            meaning = part.meaning(&bytes)?;
            content = Box::new(Cursor::new(bytes));
        }
        Ok(Self { content, context: Context::new(&SHA256), meaning, meta: *meta })
    }

    pub fn finish(mut self) -> io::Result<Version> {
        if self.meaning.is_none() {
            io::copy(&mut self, &mut io::sink())?;
        }
        let Meta { form, mode, .. } = self.meta;
        // A folder that its owner cannot read could not be kept in step.
        let mode = if form == Form::Folder { mode | 0o500 } else { mode };
        let digest =
            self.meaning.unwrap_or_else(|| Hex::from_prefix(self.context.finish().as_ref()));
        Ok(Version { form, mode, digest: digest.0 })
    }
}

impl Read for Versioning {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.content.read(buffer)?;
        self.context.update(buffer.get(..length).unwrap_or_default());
        Ok(length)
    }
}

impl Version {
    pub fn of(side: &Side, path: &Path, meta: &Meta) -> io::Result<Self> {
        Versioning::open(side, path, meta, Part::of(path))?.finish()
    }

    pub fn is_folder(&self) -> bool {
        self.form == Form::Folder
    }

    /// Where this version goes when another has its path. Nothing runs a file for such a name.
    pub fn beside(&self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let mut name = Vec::from(name.get(..230).unwrap_or(name));
        let _ = write!(name, ".conflict-{}", Hex::<4>::from_prefix(&self.digest));
        path.with_file_name(<OsString as std::os::unix::ffi::OsStringExt>::from_vec(name))
    }
}

/// Whether [`Version::beside`] made this path.
pub fn is_beside(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.as_encoded_bytes().starts_with(b"conflict-"))
}

impl Node {
    pub fn get(&self, path: &Path) -> Option<&Self> {
        path.iter().try_fold(self, |node, name| node.children.get(name))
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut Self> {
        path.iter().try_fold(self, |node, name| node.children.get_mut(name))
    }

    /// Notes that both trees hold this version at this path, or that neither holds anything.
    pub fn agree(&mut self, path: &Path, version: Option<Version>, stamps: Both<Stamp>) {
        let Some(version) = version else { return self.forget(path) };
        let node =
            path.iter().fold(self, |node, name| node.children.entry(name.into()).or_default());
        (node.version, node.stamps, node.made_in) = (version, stamps, None);
        if !version.is_folder() {
            (node.children, node.role) = Default::default();
        }
    }

    /// Whatever either tree holds at this path is new again.
    pub fn forget(&mut self, path: &Path) {
        if let Some((parent, name)) =
            path.parent().and_then(|p| self.get_mut(p)).zip(path.file_name())
        {
            parent.children.remove(name);
        }
    }

    /// Visits the folders under this node, which is at `path`.
    pub fn each_folder(&self, path: &Path, visit: &mut impl FnMut(&Path, &Self)) {
        for (name, node) in self.children.iter().filter(|(_, node)| node.version.is_folder()) {
            let path = path.join(name);
            visit(&path, node);
            node.each_folder(&path, visit);
        }
    }

    pub fn files(&self) -> u64 {
        self.children.values().filter(|node| !node.version.is_folder()).count() as u64
    }

    /// Visits everything under this node, which is at `path`.
    pub fn each(&self, path: &mut PathBuf, visit: &mut impl FnMut(&Path, &Self)) {
        for (name, node) in &self.children {
            path.push(name);
            visit(path, node);
            node.each(path, visit);
            path.pop();
        }
    }
}
