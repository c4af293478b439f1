//! What a push would change, worked out from its objects. Equal pushes get equal arguments.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::airlock::{self, PROPOSAL_BYTES_MAX};
use serde_json::{Value, json};

use super::program::read;
use super::push::{Push, Update};
use super::snapshot::{Snapshot, is_review};
use super::{DESTRUCTIVE, Fault};

const COMMITS_MAX: usize = 100_000;
const COMMITS_LISTED_MAX: usize = 100;
const TEXT_CHARS_MAX: usize = 200;
const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";

struct Commit {
    id: String,
    parents: Vec<String>,
    author: String,
    subject: String,
}

#[derive(Default)]
struct Touched {
    paths: BTreeSet<String>,
    added: u64,
    deleted: u64,
}

pub(super) async fn describe(push: &Push<'_>) -> Result<Value, Fault> {
    let (snapshot, peeled) = (push.snapshot, peel(push).await?);
    let (mut updates, mut commits, mut spans) = (Vec::new(), Vec::new(), Vec::new());
    let (mut seen, mut is_destructive) = (BTreeSet::new(), false);
    // Anyone can open a review, so its commits count as new when they come to a branch.
    let known = String::from_iter(
        snapshot.refs.iter().filter(|(name, _)| !is_review(name)).map(|(_, id)| format!("^{id}\n")),
    );
    for Update { name, old, new } in push.updates {
        // A remote moves or deletes the ref that a symbolic one stands for, so that is what is judged.
        let name = snapshot.links.get(name).unwrap_or(name);
        let [from, to] = [old, new].map(|id| peeled.get(id.as_deref()?));
        let is_branch = name.starts_with(BRANCHES);
        // A tag of a tree or a file would carry content that has no path to judge.
        if new.is_some() && (to.is_none() || (is_branch && to != new.as_ref())) {
            return Err(Fault(format!("{name} would not point to a commit")));
        }
        let (gained, dropped) = match (from, to) {
            (_, None) => (Vec::new(), 0),
            (Some(from), Some(to)) => walk(push, &format!("{from}...{to}\n")).await?,
            (None, Some(to)) => walk(push, &format!("{to}\n{known}")).await?,
        };
        let change = match (old, new) {
            (None, _) => "create",
            (_, None) => "delete",
            _ if dropped == 0 && from == old.as_ref() && !name.starts_with(TAGS) => "fast_forward",
            _ => "force",
        };
        is_destructive |= matches!(change, "delete" | "force")
            || !(is_branch || name.starts_with(TAGS))
            || (old.is_none() && snapshot.refs.keys().any(|other| is_alike(other, name)));
        updates.push(json!({
            "ref": name, "old": old, "new": new, "change": change, "default": may_be_default(snapshot, name),
            "commits": gained.len(), "dropped": new.as_ref().map(|_| dropped),
        }));
        spans.extend(to.zip(from).map(|(to, from)| format!("{to} {from}\n")));
        commits.extend(gained.into_iter().filter(|commit| seen.insert(commit.id.clone())));
        if commits.len() > COMMITS_MAX {
            return Err("it has more than 100,000 commits; push it in parts".into());
        }
    }
    let Touched { paths, added, deleted } = compare(push, &commits, &spans).await?;
    let listed = commits.iter().take(COMMITS_LISTED_MAX).map(
        |commit| json!({ "id": commit.id, "author": commit.author, "subject": commit.subject }),
    );
    let args = json!({
        "updates": updates, "commits": Vec::from_iter(listed), "paths": paths,
        "counts": { "commits": commits.len(), "files": paths.len(), "lines_added": added, "lines_deleted": deleted },
        "default_branch": snapshot.links.get("HEAD"), DESTRUCTIVE: is_destructive,
    });
    if airlock::to_bytes(&args).len() > PROPOSAL_BYTES_MAX {
        return Err("its paths take more than 16 MiB to list; push it in parts".into());
    }
    Ok(args)
}

/// Where a remote has branches but names no default, any of them may be it. Where it does not show
/// symbolic refs, any ref at the default's commit may stand for it.
fn may_be_default(snapshot: &Snapshot, name: &str) -> bool {
    let is_doubtful =
        snapshot.refs.get(name).is_some_and(|id| snapshot.doubtful.as_ref() == Some(id));
    match snapshot.links.get("HEAD") {
        Some(default) => is_doubtful || is_alike(default, name),
        None => name.starts_with(BRANCHES) && !snapshot.refs.is_empty(),
    }
}

/// Some remotes keep refs on a file system that ignores case, where a new ref hides its like.
fn is_alike(one: &str, other: &str) -> bool {
    match one.is_ascii() && other.is_ascii() {
        true => one.eq_ignore_ascii_case(other),
        false => one.to_lowercase() == other.to_lowercase(),
    }
}

/// The commit that each old or new id is, or is a tag of.
async fn peel(push: &Push<'_>) -> Result<BTreeMap<String, String>, Fault> {
    let ids =
        Vec::from_iter(push.updates.iter().flat_map(|update| update.old.iter().chain(&update.new)));
    let asked = String::from_iter(ids.iter().map(|id| format!("{id}^{{commit}}\n")));
    let found = git(push, "cat-file --batch-check", &asked).await?;
    let commits = ids.into_iter().zip(found.lines());
    let commits = commits.filter_map(|(id, found)| Some((id, found.split_once(" commit ")?.0)));
    Ok(commits.map(|(id, commit)| (id.clone(), commit.into())).collect())
}

/// The commits that a ref gains, newest first, and how many it loses.
async fn walk(push: &Push<'_>, range: &str) -> Result<(Vec<Commit>, usize), Fault> {
    let words = "log --stdin --left-right --topo-order -z --format=%m%n%H%n%P%n%an%x20<%ae>%n%s";
    let (log, mut gained, mut dropped) = (git(push, words, range).await?, Vec::new(), 0);
    let short = |text: &str| String::from_iter(text.chars().take(TEXT_CHARS_MAX));
    for entry in log.split_terminator('\0') {
        match Vec::from_iter(entry.splitn(5, '\n')).as_slice() {
            ["<", ..] => dropped += 1,
            [">", id, parents, author, subject] => gained.push(Commit {
                id: (*id).into(),
                parents: parents.split_whitespace().map(Into::into).collect(),
                author: short(author),
                subject: short(subject),
            }),
            _ => return Err("its commits cannot be read".into()),
        }
    }
    Ok((gained, dropped))
}

/// Compares each commit with each of its parents, so that no merge hides a path, and then each
/// ref's new commit with its old one. Only commits add to the lines, each against its nearest parent.
async fn compare(push: &Push<'_>, commits: &[Commit], spans: &[String]) -> Result<Touched, Fault> {
    let mut pairs = String::new();
    for Commit { id, parents, .. } in commits {
        pairs.extend(parents.is_empty().then(|| format!("{id}\n")));
        pairs.extend(parents.iter().map(|parent| format!("{id} {parent}\n")));
    }
    pairs.extend(spans.iter().map(String::as_str));
    let words =
        "diff-tree --stdin --always --root -r -z --numstat --no-renames --ignore-submodules=none";
    let (mut touched, mut sizes) = (Touched::default(), Vec::<[u64; 2]>::new());
    for entry in git(push, words, &pairs).await?.split_terminator('\0') {
        match (Vec::from_iter(entry.splitn(3, '\t')).as_slice(), sizes.last_mut()) {
            ([_commit], _) => sizes.push([0, 0]),
            ([added, deleted, path], Some([all_added, all_deleted])) => {
                // A binary file has dashes.
                *all_added += added.parse().unwrap_or(0);
                *all_deleted += deleted.parse().unwrap_or(0);
                touched.paths.insert((*path).into());
            }
            _ => return Err("its changes cannot be read".into()),
        }
    }
    if sizes.len() != pairs.lines().count() {
        return Err("some of its commits cannot be compared".into());
    }
    let mut sizes = sizes.into_iter();
    for commit in commits {
        let against = sizes.by_ref().take(commit.parents.len().max(1));
        let [added, deleted] =
            against.min_by_key(|[added, deleted]| added + deleted).unwrap_or_default();
        touched.added += added;
        touched.deleted += deleted;
    }
    Ok(touched)
}

async fn git(push: &Push<'_>, words: &str, input: &str) -> Result<String, Fault> {
    let output = read(push.snapshot.git.inward(push.quarantine, words), input).await?;
    Ok(String::from_utf8_lossy(&output).into())
}
