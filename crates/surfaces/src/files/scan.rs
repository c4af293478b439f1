//! Walking one tree for the entries whose stamps are not the base's.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rayon::prelude::*;

use super::base::{Node, Role};
use super::hidden::Hidden;
use super::ignore::Rules;
use super::repository::{Part, top};
use super::side::{Meta, Side, Stamp, meta_in, names, open_folder, unless_absent};
use super::write::is_stray;

const DEPTH_MAX: usize = 100;
/// An older lock was left by a git that died.
const LOCK_AGE_MAX: Duration = Duration::from_secs(30);

pub struct Scanner<'a> {
    pub side: &'a Side,
    pub is_real: bool,
    pub hidden: &'a Hidden,
    /// Stop at a new store of objects, which can be borrowed instead.
    pub borrows: bool,
}

#[derive(Default)]
pub struct Scan {
    /// A folder comes before what is in it. A new ignored folder is not entered.
    pub found: Vec<Found>,
    /// Locks and drafts in git folders.
    pub passing: Vec<(PathBuf, Meta)>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
}

pub struct Found {
    pub path: PathBuf,
    pub meta: Option<Meta>,
    pub is_ignored: bool,
}

/// A folder to enter: its name, its node, and whether this tree still has it.
type Inner<'a> = (&'a OsStr, Option<&'a Node>, bool);

impl Scanner<'_> {
    /// Everything under `rules.folder`, whose node is `base`.
    pub fn scan(&self, base: Option<&Node>, rules: &Rules<'_>) -> io::Result<Scan> {
        Ok(self.walk(Some(self.side.folder(&rules.folder)?), base, rules))
    }

    fn walk(&self, folder: Option<OwnedFd>, base: Option<&Node>, rules: &Rules<'_>) -> Scan {
        let mut scan = Scan::default();
        let mut listed = match folder.as_ref().map(names).transpose() {
            Ok(listed) => listed.unwrap_or_default(),
            Err(error) => return Scan::unreadable(&rules.folder, error),
        };
        listed.sort_unstable();
        let known = base.iter().flat_map(|base| base.children.keys());
        let gone = known.filter(|name| listed.binary_search(name).is_err());
        let mut inner = Vec::new();
        for name in listed.iter().chain(gone) {
            let node = base.and_then(|base| base.children.get(name));
            match self.look(folder.as_ref(), name, node, rules, &mut scan) {
                Ok(entered) => inner.extend(entered),
                Err(error) => scan.unreadable.push((rules.folder.join(name), error)),
            }
        }
        let enter = |(name, node, exists): Inner<'_>| {
            let rules = rules.enter(name);
            let opened = match &folder {
                _ if !exists => return self.walk(None, node, &rules),
                _ if rules.folder.iter().count() > DEPTH_MAX => {
                    Err(io::Error::other("it is more than 100 folders deep"))
                }
                Some(folder) if !self.side.is_outside_repository(&rules.folder) => {
                    open_folder(folder, name)
                }
                _ => self.side.folder(&rules.folder),
            };
            match unless_absent(opened) {
                Ok(Some(opened)) => self.walk(Some(opened), node, &rules),
                // It has just gone, which the next scan will see.
                Ok(None) => Scan::default(),
                Err(error) => Scan::unreadable(&rules.folder, error),
            }
        };
        inner
            .into_par_iter()
            .map(enter)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|more| scan.add(more));
        scan
    }

    fn look<'a>(
        &self,
        folder: Option<&OwnedFd>,
        name: &'a OsStr,
        node: Option<&'a Node>,
        rules: &Rules<'_>,
        scan: &mut Scan,
    ) -> io::Result<Option<Inner<'a>>> {
        let role = node.map_or(Role::Copied, |node| node.role);
        if matches!(role, Role::Layer | Role::Apart) {
            return Ok(None);
        }
        let meta = match folder {
            None => None,
            Some(_)
                if rules.folder.as_os_str().is_empty()
                    && self.side.is_outside_repository(name.as_ref()) =>
            {
                self.side.meta(name.as_ref())?
            }
            Some(folder) => meta_in(folder, name)?,
        };
        let is_folder = meta.is_some_and(|meta| meta.is_folder());
        let was_folder = node.is_some_and(|node| node.version.is_folder());
        let known = node.map_or(Stamp::ABSENT, |node| {
            if self.is_real { node.stamps.real } else { node.stamps.copy }
        });
        let mut enters = (is_folder || was_folder) && !(self.is_real && role == Role::Borrowed);
        if meta.map_or(Stamp::ABSENT, |meta| meta.stamp()) != known {
            let path = rules.folder.join(name);
            let part = Part::of(&path);
            if let Some((folder, meta)) = folder.zip(meta) {
                if is_stray(folder, name, &meta) {
                    return self.side.wipe(&path).map(|()| None);
                } else if part == Part::Passing {
                    scan.passing.push((path, meta));
                    return Ok(None);
                } else if self.is_real && node.is_none() && self.hidden.hides(&path, is_folder) {
                    return Ok(None);
                }
            }
            let is_ignored = rules.ignores(&path, is_folder || (meta.is_none() && was_folder));
            enters &= was_folder || !(is_ignored || (self.borrows && part == Part::Store));
            scan.found.push(Found { path, meta, is_ignored });
        }
        Ok(enters.then_some((name, node, is_folder)))
    }
}

impl Scan {
    /// The repositories in which git is at work.
    pub fn busy(&self) -> impl Iterator<Item = &Path> {
        let is_recent = |meta: &Meta| {
            SystemTime::now().duration_since(meta.modified).unwrap_or_default() < LOCK_AGE_MAX
        };
        self.passing
            .iter()
            .filter(move |(_, meta)| is_recent(meta))
            .filter_map(|(path, _)| top(path))
    }

    pub fn add(&mut self, more: Self) {
        self.found.extend(more.found);
        self.passing.extend(more.passing);
        self.unreadable.extend(more.unreadable);
    }

    fn unreadable(path: &Path, error: io::Error) -> Self {
        Self { unreadable: vec![(path.into(), error)], ..Self::default() }
    }
}
