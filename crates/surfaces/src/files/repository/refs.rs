//! Which refs a set of changed files moves. A ref is a loose file, or else a line of `packed-refs`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::Part;
use crate::files::base::Both;
use crate::files::side::Side;

const PACKED: &str = "packed-refs";

/// By the path that each would have as a loose file: its value in each tree.
pub type Refs = BTreeMap<PathBuf, Both<Option<String>>>;

pub fn differing<'a>(sides: &Both<Side>, changed: impl Iterator<Item = &'a Path>) -> Refs {
    let mut by_folder = BTreeMap::<&Path, (bool, BTreeSet<PathBuf>)>::new();
    for path in changed {
        if let Some(folder) = path.parent().filter(|_| path.ends_with(PACKED)) {
            by_folder.entry(folder).or_default().0 = true;
        } else if let Some((folder, _)) = split(path).filter(|_| Part::of(path) == Part::Ref) {
            by_folder.entry(folder).or_default().1.insert(path.into());
        }
    }
    let mut found = BTreeMap::new();
    for (folder, (is_repacked, mut paths)) in by_folder {
        let (real, copy) = (packed(&sides.real, folder), packed(&sides.copy, folder));
        let all = real.keys().chain(copy.keys()).filter(|_| is_repacked);
        paths.extend(all.filter(|path| real.get(*path) != copy.get(*path)).cloned());
        for path in paths {
            let value = |side: &Side, packed: &BTreeMap<PathBuf, String>| {
                let loose = side
                    .read(&path)
                    .map(|text| String::from_utf8_lossy(&text).trim().chars().take(300).collect());
                loose.or_else(|| packed.get(&path).cloned())
            };
            let values = Both { real: value(&sides.real, &real), copy: value(&sides.copy, &copy) };
            found.extend((values.real != values.copy).then_some((path, values)));
        }
    }
    found
}

/// A ref's git folder, and its name.
pub fn split(path: &Path) -> Option<(&Path, &Path)> {
    let top = super::top(path)?;
    let folder = path
        .ancestors()
        .take_while(|above| *above != top)
        .filter(|above| above.ends_with("refs"))
        .last()?
        .parent()?;
    Some((folder, path.strip_prefix(folder).ok()?))
}

pub fn is_under(path: &Path, kind: &str) -> bool {
    split(path).is_some_and(|(_, name)| name.starts_with(kind))
}

fn packed(side: &Side, folder: &Path) -> BTreeMap<PathBuf, String> {
    let text = side.read(&folder.join(PACKED)).unwrap_or_default();
    let is_plain = |name: &Path| {
        name.starts_with("refs")
            && name.components().all(|part| matches!(part, Component::Normal(_)))
    };
    String::from_utf8_lossy(&text)
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, name)| is_plain(Path::new(name)))
        .map(|(id, name)| (folder.join(name), id.into()))
        .collect()
}
