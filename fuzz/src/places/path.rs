//! A path argument becomes the place that the kernel would reach, with no link or dots left in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lychgate_surfaces::resolve_path;

const LINKS_MAX: usize = 40;

/// Each link is `PATH>TARGET`. They stand for the file system.
pub fn check(path: &str, links: &[&str]) -> bool {
    let links = links.iter().filter_map(|link| link.split_once('>'));
    let links = BTreeMap::from_iter(links.filter(|(_, target)| !target.is_empty()));
    let resolve = |path: &Path, writes| {
        resolve_path(path, writes, |at| links.get(at.to_str()?).map(PathBuf::from)).ok()
    };
    let given = Path::new("/work").join(path);
    let (found, mut names) = (resolve(&given, false), Vec::new());
    let reached = walk(given.to_str().unwrap(), &links, &mut names, &mut 0);
    let reached = reached.map(|()| format!("/{}", names.join("/")));
    assert_eq!(found.as_ref().and_then(|path| path.to_str()), reached.as_deref());
    let Some(found) = found else { return false };
    assert_eq!(resolve(&found, true).as_ref(), Some(&found), "its own form is changed");

    // A write is to the same place, unless the last name is a link.
    let last = given.parent().zip(given.file_name());
    let last = last.and_then(|(folder, name)| Some(resolve(folder, false)?.join(name)));
    let is_link = last.is_some_and(|last| links.contains_key(last.to_str().unwrap()));
    assert_eq!(resolve(&given, true), (!is_link).then_some(found));
    true
}

/// As `path_resolution(7)` describes.
fn walk<'a>(
    path: &'a str,
    links: &BTreeMap<&str, &'a str>,
    names: &mut Vec<&'a str>,
    followed: &mut usize,
) -> Option<()> {
    if path.starts_with('/') {
        names.clear();
    }
    for name in path.split('/').filter(|name| !["", "."].contains(name)) {
        if name == ".." {
            names.pop();
            continue;
        }
        names.push(name);
        if let Some(target) = links.get(format!("/{}", names.join("/")).as_str()) {
            names.pop();
            *followed += 1;
            (*followed <= LINKS_MAX).then(|| walk(target, links, names, followed))??;
        }
    }
    Some(())
}
