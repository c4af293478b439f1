//! The requests that the adapter makes of one repository.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::api::{Api, Fault};
use super::intent::{Branch, Change, Content, FilePath, Proposal, RepoName, Sha};

const FILE: &str = "100644";
const EXECUTABLE: &str = "100755";
const LINK: &str = "120000";
const FOLDER: &str = "040000";

pub struct Repository<'a> {
    api: &'a Api<'a>,
    name: RepoName,
}

/// The view that the gate judges.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub head: Sha,
    pub blobs: BTreeMap<FilePath, Option<Sha>>,
}

/// What one commit has at some paths, and on the way to them.
pub struct Snapshot {
    commit: Sha,
    tree: Sha,
    entries: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
pub struct Commit {
    pub sha: Sha,
    pub commit: Rooted,
    pub parents: Vec<Object>,
}

#[derive(Deserialize)]
pub struct Rooted {
    pub tree: Object,
}

#[derive(Deserialize)]
pub struct Object {
    pub sha: Sha,
}

#[derive(Deserialize)]
pub struct Pull {
    pub number: u64,
    pub html_url: String,
    pub state: String,
    pub head: Side,
    base: Side,
}

#[derive(Deserialize)]
pub struct Side {
    #[serde(rename = "ref")]
    branch: String,
    pub sha: Sha,
    /// Absent if that fork has been deleted.
    repo: Option<Value>,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    sha: Sha,
}

impl<'a> Repository<'a> {
    pub fn new(api: &'a Api, name: &RepoName) -> Self {
        Self { api, name: name.clone() }
    }

    /// The commit of a branch that must exist.
    pub fn head(&self, branch: &Branch) -> Result<Sha, Fault> {
        let name = &self.name;
        let missing = format!("`{name}` has no branch `{branch}`, or the token cannot see it");
        self.branch(branch)?.ok_or(Fault::Conflict(missing))
    }

    pub fn branch(&self, branch: &Branch) -> Result<Option<Sha>, Fault> {
        #[derive(Deserialize)]
        struct Reference {
            object: Object,
        }
        match self.api.get(self.url(&format!("git/ref/heads/{branch}"), &[])) {
            Ok(Reference { object }) => Ok(Some(object.sha)),
            Err(Fault::Refused(404, _)) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    pub fn snapshot(&self, commit: &Sha, paths: &BTreeSet<&FilePath>) -> Result<Snapshot, Fault> {
        #[derive(Deserialize)]
        struct Listing {
            tree: Vec<Entry>,
            truncated: bool,
        }
        let Rooted { tree } = self.api.get(self.url(&format!("git/commits/{commit}"), &[]))?;
        let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.folders()).collect();
        let files: BTreeSet<_> = paths.iter().map(|path| path.as_str()).collect();
        let (mut entries, mut unread) = (BTreeMap::new(), vec![(String::new(), tree.sha.clone())]);
        while let Some((prefix, sha)) = unread.pop() {
            let list =
                |query| self.api.get::<Listing>(self.url(&format!("git/trees/{sha}"), query));
            let whole = list(&[("recursive", "1")])?;
            // A listing that was cut short would make a file look absent.
            let is_shallow = whole.truncated;
            let listing = if is_shallow { list(&[])? } else { whole };
            if listing.truncated {
                return Err(Fault::Unfit(format!(
                    "GitHub cannot list all of the folder `/{prefix}`"
                )));
            }
            for entry in listing.tree {
                let path = format!("{prefix}{}", entry.path);
                let is_on_the_way = folders.contains(path.as_str());
                if is_shallow && is_on_the_way && entry.mode == FOLDER {
                    unread.push((format!("{path}/"), entry.sha.clone()));
                }
                if is_on_the_way || files.contains(path.as_str()) {
                    entries.insert(path, entry);
                }
            }
        }
        Ok(Snapshot { commit: commit.clone(), tree: tree.sha, entries })
    }

    /// The pull requests from `branch` to `base`, open or not.
    pub fn pulls(&self, branch: &Branch, base: &Branch) -> Result<Vec<Pull>, Fault> {
        // The filter needs today's owner, which a rename or transfer changes.
        let about: Value = self.api.get(self.url("", &[]))?;
        let owner = about.pointer("/owner/login").and_then(Value::as_str).unwrap_or_default();
        let head = format!("{owner}:{branch}");
        let query = [("state", "all"), ("head", &head), ("base", base.as_str())];
        let (mut pulls, is_whole) = self.api.list(self.url("pulls", &query), |_: &Pull| false)?;
        pulls.retain(|Pull { head, base: to, .. }| {
            (head.branch.as_str(), to.branch.as_str()) == (branch.as_str(), base.as_str())
                && head.repo.as_ref().is_some_and(|repo| repo.get("id") == about.get("id"))
        });
        is_whole.then_some(pulls).ok_or(Fault::Unsent("the branch has too many pull requests"))
    }

    /// The commits in the recent history of `head` whose only parent is `parent`.
    pub fn children(&self, parent: &Sha, head: &Sha) -> Result<Vec<Commit>, Fault> {
        let url = self.url("commits", &[("sha", head.as_str())]);
        let (mut commits, _) = self.api.list(url, |commit: &Commit| commit.sha == *parent)?;
        commits.retain(|commit| matches!(&commit.parents[..], [only] if only.sha == *parent));
        Ok(commits)
    }

    /// Nothing refers to these objects yet, so no one sees them. Equal changes give an equal tree.
    pub fn create_tree(&self, base: &Snapshot, changes: &[Change]) -> Result<Sha, Fault> {
        let modes: Vec<_> =
            changes.iter().map(|change| base.mode_after(change)).collect::<Result<_, _>>()?;
        let mut entries = Vec::new();
        for (change, mode) in changes.iter().zip(modes) {
            let (field, value) = match &change.content {
                Content::Text(text) => ("content", json!(text)),
                Content::Base64(data) => {
                    let blob = json!({ "content": data, "encoding": "base64" });
                    ("sha", json!(self.create("git/blobs", &blob)?))
                }
                Content::Deleted => ("sha", Value::Null),
            };
            entries
                .push(json!({ "path": change.path, "mode": mode, "type": "blob", field: value }));
        }
        let tree = self.create("git/trees", &json!({ "base_tree": base.tree, "tree": entries }))?;
        if tree == base.tree {
            return Err(Fault::Unfit("the changes leave every file as it is".into()));
        }
        Ok(tree)
    }

    pub fn create_commit(&self, proposal: &Proposal, tree: &Sha) -> Result<Sha, Fault> {
        let Proposal { title, body, base_commit, .. } = proposal;
        let message = format!("{title}\n\n{body}");
        let commit =
            json!({ "message": message.trim_end(), "tree": tree, "parents": [base_commit] });
        self.create("git/commits", &commit)
    }

    /// GitHub refuses this if the branch exists, and nothing here can move one.
    pub fn create_branch(&self, branch: &Branch, commit: &Sha) -> Result<(), Fault> {
        let reference = json!({ "ref": format!("refs/heads/{branch}"), "sha": commit });
        self.api.post::<Value>(self.url("git/refs", &[]), &reference).map(drop)
    }

    pub fn create_pull(&self, proposal: &Proposal) -> Result<Pull, Fault> {
        let Proposal { title, body, branch, base, .. } = proposal;
        let pull = json!({ "title": title, "body": body, "head": branch, "base": base });
        self.api.post(self.url("pulls", &[]), &pull)
    }

    fn create(&self, kind: &str, body: &Value) -> Result<Sha, Fault> {
        Ok(self.api.post::<Object>(self.url(kind, &[]), body)?.sha)
    }

    fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let parts = ["repos", self.name.as_str(), path];
        let mut url = self.api.url(parts.into_iter().flat_map(|part| part.split_terminator('/')));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }
}

impl Snapshot {
    pub fn state(&self, paths: &BTreeSet<&FilePath>) -> State {
        let blob = |path: &FilePath| {
            let entry = self.entries.get(path.as_str()).filter(|entry| entry.kind == "blob");
            entry.map(|entry| entry.sha.clone())
        };
        let blobs = paths.iter().map(|&path| (path.clone(), blob(path))).collect();
        State { head: self.commit.clone(), blobs }
    }

    /// GitHub would replace whatever is in the way, and so remove files that no one judged.
    fn mode_after(&self, change: &Change) -> Result<&str, Fault> {
        let Change { path, content, executable } = change;
        let mode = |path: &str| self.entries.get(path).map(|entry| entry.mode.as_str());
        if let Some(other) = path.folders().find(|name| mode(name).is_some_and(|m| m != FOLDER)) {
            return Err(Fault::Unfit(format!("`{other}` is not a folder")));
        }
        match (content, mode(path.as_str())) {
            (Content::Deleted, Some(mode @ (FILE | EXECUTABLE | LINK))) => Ok(mode),
            (Content::Deleted, None) => {
                Err(Fault::Unfit(format!("there is no `{path}` to delete")))
            }
            (_, mode @ (None | Some(FILE | EXECUTABLE))) => {
                Ok(if executable.unwrap_or(mode == Some(EXECUTABLE)) { EXECUTABLE } else { FILE })
            }
            (_, Some(_)) => Err(Fault::Unfit(format!("`{path}` is a folder, link or submodule"))),
        }
    }
}
