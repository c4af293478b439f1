//! As much of git's index (versions 2 to 4) as it takes to list its paths and mark hidden ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, digest};
use lychgate_core::Digest;

use super::objects::algorithm;
use crate::files::hidden::Hidden;

const STAT_BYTES: usize = 40;
const MODE: Range<usize> = 24..28;
/// In the first byte of an entry's flags.
const ASSUME_UNCHANGED: u8 = 0x80;
const EXTENDED: u8 = 0x40;
const NAME_LENGTH_MAX: usize = 0xfff;
const PATH_BYTES_MAX: usize = 4_096;

struct Entry<'a> {
    path: &'a [u8],
    mode: &'a [u8],
    id: &'a [u8],
    flags: [u8; 2],
    extended: &'a [u8],
    flags_at: usize,
}

struct Shape {
    id_bytes: usize,
    /// Most of its entries are in another file.
    is_split: bool,
}

/// The tracked paths, in git's order.
pub fn paths(index: &[u8]) -> Vec<Vec<u8>> {
    read(index, Vec::new, |paths, entry| paths.push(entry.path.to_vec()))
        .map(|(paths, _)| paths)
        .unwrap_or_default()
}

/// Each tracked path's object.
pub fn ids(index: &[u8]) -> BTreeMap<Vec<u8>, Vec<u8>> {
    read(index, BTreeMap::new, |ids, entry| {
        drop(ids.insert(entry.path.to_vec(), entry.id.to_vec()))
    })
    .map(|(ids, _)| ids)
    .unwrap_or_default()
}

/// What is staged. `git status` rewrites the rest at will, on both sides.
pub fn meaning(index: &[u8]) -> Option<Digest> {
    let (context, shape) = read(
        index,
        || Context::new(&SHA256),
        |context, entry| {
            let flags = [entry.flags[0] & !ASSUME_UNCHANGED, entry.flags[1]];
            for part in [entry.mode, entry.id, &flags, entry.extended, entry.path, b"\0"] {
                context.update(part);
            }
        },
    )?;
    (!shape.is_split).then(|| Digest::from_prefix(context.finish().as_ref()))
}

/// Has git take hidden files as unchanged, or `git add .` would record that they are gone.
pub fn overlook(index: Vec<u8>, hidden: &Hidden) -> Vec<u8> {
    mark(index, hidden, |_| true)
}

/// Takes back what [`overlook`] did.
pub fn restore(index: Vec<u8>, real: &[u8], hidden: &Hidden) -> Vec<u8> {
    let marked = read(real, BTreeSet::new, |marked, entry| {
        marked.extend((entry.flags[0] & ASSUME_UNCHANGED != 0).then(|| entry.path.to_vec()));
    });
    mark(index, hidden, |path| marked.as_ref().is_some_and(|(marked, _)| marked.contains(path)))
}

fn mark(mut index: Vec<u8>, hidden: &Hidden, is_marked: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let wrong = read(&index, Vec::new, |wrong, entry| {
        let is_wrong = hidden.hides_file(Path::new(OsStr::from_bytes(entry.path)))
            && is_marked(entry.path) != (entry.flags[0] & ASSUME_UNCHANGED != 0);
        wrong.extend(is_wrong.then_some(entry.flags_at));
    });
    let Some((wrong, Shape { id_bytes, .. })) = wrong.filter(|(wrong, _)| !wrong.is_empty()) else {
        return index;
    };
    for at in wrong {
        if let Some(flags) = index.get_mut(at) {
            *flags ^= ASSUME_UNCHANGED;
        }
    }
    index.truncate(index.len().saturating_sub(id_bytes));
    let checksum = digest(algorithm(id_bytes), &index);
    index.extend(checksum.as_ref());
    index
}

/// Folds the entries. The index does not say how long an id is, but only one length will parse.
fn read<T>(
    index: &[u8],
    start: impl Fn() -> T,
    mut add: impl FnMut(&mut T, Entry<'_>),
) -> Option<(T, Shape)> {
    [20, 32].into_iter().find_map(|id_bytes| {
        let mut all = start();
        entries(index, id_bytes, |entry| add(&mut all, entry))
            .map(|rest| (all, Shape { id_bytes, is_split: rest.starts_with(b"link") }))
    })
}

/// Gives the extensions that follow them.
fn entries(index: &[u8], id_bytes: usize, mut visit: impl FnMut(Entry<'_>)) -> Option<&[u8]> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let (is_compressed, mut path) = (u32::from_be_bytes(*version) == 4, Vec::new());
    for _ in 0..u32::from_be_bytes(*count) {
        let start = rest.len();
        let (stat, id) = (rest.split_off(..STAT_BYTES)?, rest.split_off(..id_bytes)?);
        let flags_at = index.len() - rest.len();
        let flags: [u8; 2] = rest.split_off(..2)?.try_into().ok()?;
        let extended = rest.split_off(..if flags[0] & EXTENDED == 0 { 0 } else { 2 })?;
        let kept = if is_compressed { path.len().checked_sub(number(&mut rest)?)? } else { 0 };
        path.truncate(kept);
        path.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        rest.split_off(..if is_compressed { 1 } else { 8 - (start - rest.len()) % 8 })?;
        let stated = usize::from(u16::from_be_bytes(flags)) & NAME_LENGTH_MAX;
        (stated == path.len().min(NAME_LENGTH_MAX) && path.len() <= PATH_BYTES_MAX).then_some(())?;
        visit(Entry { path: &path, mode: stat.get(MODE)?, id, flags, extended, flags_at });
    }
    Some(rest)
}

/// Git's variable-width offset.
fn number(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_mul(128)?.checked_add((byte & 0x7f).into())?;
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
