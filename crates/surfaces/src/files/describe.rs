//! What policy and people are told of a set of changes: an action's arguments.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::base::{Both, Version};
use super::danger::Danger;
use super::repository::{Part, config, refs, top};
use super::side::{Form, Stamp};
use super::stage::Stage;
use super::store::{Change, Kept, Packs};

/// A larger file has no diff and no count of lines.
const TEXT_BYTES_MAX: u64 = 1 << 20;
const DIFF_BYTES_MAX: usize = 1 << 20;
const DIFF_TIME_MAX: Duration = Duration::from_millis(200);

/// A frozen change, and all that is said of it.
pub struct Item {
    pub change: Change,
    pub stamp: Stamp,
    pub runs_code: Option<&'static str>,
    /// Something that was there before the run is gone or emptied, and has not merely moved.
    pub is_deletion: bool,
    /// For the two halves of a move: the other.
    pub partner: Option<usize>,
    diff: Diff,
}

/// A version with its content, unless that is too large to show.
type Text = (Version, Option<Vec<u8>>);

#[derive(Default)]
pub struct Diff {
    pub text: Option<String>,
    lines_added: usize,
    lines_deleted: usize,
}

/// One round's changes, of which any part can be made into an action.
pub struct Account {
    pub items: Vec<Item>,
    refs: BTreeMap<PathBuf, Both<Option<String>>>,
    deleted_in_run: u64,
    files_at_launch: u64,
}

impl Account {
    /// `leaks` says whether text holds a secret's real value, which must not reach the ledger.
    pub fn new(
        stage: &Stage,
        changes: Vec<(Change, Stamp)>,
        danger: &Danger<'_>,
        packs: &mut Packs<'_>,
        leaks: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Self> {
        let Stage { trees, state, .. } = stage;
        let is_older = |path: &Path| {
            trees.base.get(path).is_none_or(|node| node.made_in != Some(state.owner.run))
        };
        let mut items = Vec::new();
        for (change, stamp) in changes {
            let had_content = change.old.is_some_and(|old| {
                !old.version.is_folder() && (old.size > 0 || change.new.is_none())
            });
            let is_deletion = had_content
                && change.new.is_none_or(|new| new.size == 0)
                && top(&change.path).is_none()
                && is_older(&change.path);
            let runs_code = danger.of(&change, packs)?;
            items.push(Item {
                change,
                stamp,
                runs_code,
                is_deletion,
                partner: None,
                diff: Diff::default(),
            });
        }
        pair_moves(&mut items);
        let mut listed = Vec::from_iter(
            items.iter_mut().filter(|item| item.is_listed() && !item.change.is_of_folder()),
        );
        // What a person may be asked about gets its diff first.
        listed.sort_by_key(|item| (item.runs_code.is_none(), item.change.new.is_none()));
        let mut room = DIFF_BYTES_MAX;
        for item in listed {
            item.diff = Diff::of(&item.change, packs)?;
            let fits = |text: &String| {
                text.len() <= room
                    && !leaks(text.as_bytes())
                    && !trees.hidden.hides_file(&item.change.path)
            };
            item.diff.text = item.diff.text.take().filter(fits);
            room -= item.diff.text.as_ref().map_or(0, String::len);
        }
        let refs = refs::differing(&trees.sides, items.iter().map(|item| &*item.change.path));
        let branches =
            refs.iter().filter(|(path, value)| is_lost_ref(path, value) && is_older(path)).count();
        let files = items.iter().filter(|item| item.is_deletion).count()
            + state.parked.iter().filter(|parked| parked.is_deletion).count();
        let deleted_in_run = state.deleted + (files + branches) as u64;
        Ok(Self { items, refs, deleted_in_run, files_at_launch: state.files_at_launch })
    }

    pub fn args(&self, chosen: &[usize]) -> Value {
        let items = Vec::from_iter(chosen.iter().filter_map(|number| self.items.get(*number)));
        let (mut added, mut modified, mut deleted, mut moved) =
            (Vec::new(), Vec::new(), Vec::new(), BTreeMap::new());
        let (mut paths, mut links, mut diff, mut omitted) =
            (Vec::new(), Vec::new(), String::new(), Vec::new());
        for item in items.iter().filter(|item| item.is_listed()) {
            let Change { path, old, new } = &item.change;
            let name = shown(path) + if item.change.is_of_folder() { "/" } else { "" };
            match (old, new, item.partner.and_then(|other| self.items.get(other))) {
                (_, Some(_), Some(from)) => {
                    drop(moved.insert(shown(&from.change.path), name.clone()))
                }
                (_, None, Some(_)) => {}
                (None, _, None) => added.push(name.clone()),
                (Some(_), Some(_), None) => modified.push(name.clone()),
                (Some(_), None, None) => deleted.push(name.clone()),
            }
            links.extend(new.filter(|new| new.version.form == Form::Link).map(|_| name.clone()));
            match &item.diff.text {
                Some(text) => diff += text,
                None if new.is_some() && !item.change.is_of_folder() => omitted.push(name.clone()),
                None => {}
            }
            paths.push(name);
        }
        let tops = BTreeSet::from_iter(
            items
                .iter()
                .filter(|item| Part::of(&item.change.path).is_position())
                .filter_map(|item| top(&item.change.path)),
        );
        let refs = Vec::from_iter(
            self.refs.iter().filter(|(path, _)| top(path).is_some_and(|top| tops.contains(top))),
        );
        let deletes = items.iter().filter(|item| item.is_deletion).count()
            + refs.iter().filter(|(path, value)| is_lost_ref(path, value)).count();
        let refs = refs.into_iter().filter_map(|(path, Both { real, copy })| {
            let (folder, name) = refs::split(path)?;
            Some(json!({ "repository": shown(folder), "ref": shown(name), "old": real, "new": copy }))
        });
        let runs_code =
            items.iter().filter_map(|item| Some((shown(&item.change.path), item.runs_code?)));
        let sum =
            |lines: fn(&Diff) -> usize| items.iter().map(|item| lines(&item.diff)).sum::<usize>();
        json!({
            "counts": {
                "added": added.len(), "modified": modified.len(), "moved": moved.len(), "deleted": deletes,
                "deleted_in_run": if deletes == 0 { 0 } else { self.deleted_in_run }, "files_at_launch": self.files_at_launch,
                "lines_added": sum(|diff| diff.lines_added), "lines_deleted": sum(|diff| diff.lines_deleted),
                "git_files": items.len() - paths.len(),
            },
            "paths": paths, "added": added, "modified": modified, "deleted": deleted, "moved": moved, "links": links,
            "runs_code": BTreeMap::from_iter(runs_code), "refs": Vec::from_iter(refs), "diff": diff, "diff_omits": omitted,
        })
    }
}

impl Item {
    /// Git's own bookkeeping is told as `refs` instead.
    fn is_listed(&self) -> bool {
        self.runs_code.is_some() || top(&self.change.path).is_none()
    }
}

impl Diff {
    pub fn of(change: &Change, packs: &mut Packs<'_>) -> io::Result<Self> {
        let mut read = |kept: Option<Kept>| {
            let mut small =
                |kept: Kept| (kept.size <= TEXT_BYTES_MAX).then(|| packs.read(&kept)).transpose();
            kept.map(|kept| io::Result::Ok((kept.version, small(kept)?))).transpose()
        };
        Ok(Self::between(&change.path, read(change.old)?, read(change.new)?))
    }

    pub fn between(path: &Path, old: Option<Text>, new: Option<Text>) -> Self {
        let name = shown(path);
        let side = |letter, side: Option<Text>| {
            let Some((version, bytes)) = side else {
                return Some(("/dev/null".into(), String::new()));
            };
            let text = String::from_utf8(bytes?).ok().filter(|text| !text.contains('\0'))?;
            let text = if Part::of(path) == Part::Config {
                config(text.as_bytes()).without_credentials()
            } else {
                text
            };
            let form = if version.form == Form::Link {
                "link".into()
            } else {
                format!("{:o}", version.mode)
            };
            Some((format!("{letter}/{}\t{form}", lychgate_core::Visible(&name)), text))
        };
        let Some(((from, old), (to, new))) = side('a', old).zip(side('b', new)) else {
            return Self::default();
        };
        let diff = TextDiff::configure().timeout(DIFF_TIME_MAX).diff_lines(&old, &new);
        let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count();
        let text = Some(format!("--- {from}\n+++ {to}\n{}", diff.unified_diff()));
        Self {
            text,
            lines_added: count(ChangeTag::Insert),
            lines_deleted: count(ChangeTag::Delete),
        }
    }
}

/// A path as text. A byte that is not UTF-8 is written as `\xNN`.
pub fn shown(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn is_lost_ref(path: &Path, value: &Both<Option<String>>) -> bool {
    value.copy.is_none()
        && (refs::is_under(path, "refs/heads") || refs::is_under(path, "refs/tags"))
}

/// A file has moved if a new one has its content or, failing that, its name.
fn pair_moves(items: &mut [Item]) {
    let keys: [fn(&Change, Kept) -> Option<Vec<u8>>; 2] = [
        |_, kept| Some(kept.version.digest.into()),
        |change, kept| {
            Some(change.path.file_name().filter(|_| kept.size > 0)?.as_encoded_bytes().into())
        },
    ];
    for key in keys {
        let (mut gone, mut new) = (HashMap::<Vec<u8>, Vec<usize>>::new(), Vec::new());
        for (number, Item { change, partner, .. }) in items.iter().enumerate().rev() {
            match (change.old, change.new) {
                _ if partner.is_some() || change.is_of_folder() || top(&change.path).is_some() => {}
                (Some(old), None) => key(change, old)
                    .into_iter()
                    .for_each(|key| gone.entry(key).or_default().push(number)),
                (None, Some(kept)) => new.extend(key(change, kept).map(|key| (key, number))),
                _ => {}
            }
        }
        for (key, to) in new.into_iter().rev() {
            let Some(from) = gone.get_mut(&key).and_then(Vec::pop) else { continue };
            if let Ok([old, new]) = items.get_disjoint_mut([from, to]) {
                (old.partner, old.is_deletion, new.partner) = (Some(to), false, Some(from));
            }
        }
    }
}
