//! The mock's repository and pull requests. Its pages hold two items, so that lists have several.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use url::Url;

use super::mock::{Reply, Trick};

#[derive(Default)]
pub struct Hub {
    pub(super) path: PathBuf,
    pub pulls: Vec<Value>,
    /// Each request, such as `POST git/refs`.
    pub requests: Vec<String>,
    /// Whether a recursive listing is cut short after its first entry.
    pub truncates: bool,
    /// Whether it now belongs to `other`, so that the old name redirects.
    pub is_transferred: bool,
    pub(super) tricks: Vec<(String, Trick)>,
}

impl Hub {
    /// Its output, if it succeeds.
    pub fn git(&self, args: &[&str], input: &[u8]) -> Option<String> {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "user.name=Dev",
            "-c",
            "user.email=dev@example.com",
            "-c",
            "core.quotePath=off",
        ]);
        git.args(args)
            .env_clear()
            .env("PATH", std::env::var_os("PATH")?)
            .env("GIT_DIR", &self.path);
        git.current_dir(&self.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = git.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
    }

    pub fn head(&self, branch: &str) -> Option<String> {
        self.git(&["show-ref", "--verify", "--hash", &format!("refs/heads/{branch}")], b"")
    }

    /// Someone commits a file, on a branch that starts from `main` if it is new.
    pub fn push(&self, branch: &str, path: &str, mode: &str) {
        let parent = self.head(branch).or_else(|| self.head("main"));
        let entry =
            json!({ "path": path, "mode": mode, "content": format!("{path} after {parent:?}") });
        let tree = self.tree(parent.as_deref(), &[entry]).unwrap();
        let commit = self.commit(&tree, parent.as_deref(), "Change").unwrap();
        self.git(&["update-ref", &format!("refs/heads/{branch}"), &commit], b"").unwrap();
    }

    /// Opens a pull request to `main`.
    pub fn open(&mut self, branch: &str) -> Option<Reply> {
        self.write("pulls", &json!({ "head": branch, "base": "main", "title": "Other" }))
    }

    pub(super) fn read(&mut self, path: &str, url: &Url) -> Option<Reply> {
        let query =
            |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, v)| v.into_owned());
        let owner = if self.is_transferred { "other" } else { "acme" };
        let body = if path.is_empty() {
            json!({ "id": 7, "owner": { "login": owner } })
        } else if let Some(branch) = path.strip_prefix("git/ref/heads/") {
            json!({ "ref": format!("refs/heads/{branch}"), "object": { "sha": self.head(branch)? } })
        } else if let Some(sha) = path.strip_prefix("git/commits/") {
            json!({ "sha": sha, "tree": { "sha": self.git(&["show", "-s", "--format=%T", sha], b"")? } })
        } else if let Some(sha) = path.strip_prefix("git/trees/") {
            let deep = query("recursive").is_some();
            let listing = self.git(&["ls-tree", if deep { "-rt" } else { "-t" }, sha], b"")?;
            let entries = listing.lines().map(|line| {
                let [mode, kind, sha, path] =
                    line.splitn(4, [' ', '\t']).collect::<Vec<_>>().try_into().unwrap();
                json!({ "path": path, "mode": mode, "type": kind, "sha": sha })
            });
            let is_cut = deep && self.truncates;
            let tree: Vec<_> = entries.take(if is_cut { 1 } else { usize::MAX }).collect();
            json!({ "sha": sha, "tree": tree, "truncated": is_cut })
        } else if path == "commits" {
            let log = self.git(&["log", "--format=%H %T %P", &query("sha")?], b"")?;
            let commits = log.lines().map(|line| {
                let ids: Vec<_> =
                    line.split_whitespace().map(|sha| json!({ "sha": sha })).collect();
                json!({ "sha": ids[0]["sha"], "commit": { "tree": ids[1] }, "parents": ids[2..] })
            });
            return Some(page(url, query("page"), commits.collect()));
        } else if path == "pulls" {
            let state = query("state").unwrap_or("open".into());
            let pulls =
                self.pulls.iter().rev().map(|pull| self.as_it_stands(pull)).filter(|pull| {
                    let label = format!("{owner}:{}", pull["head"]["ref"].as_str().unwrap());
                    (state == "all" || pull["state"] == state)
                        && query("head").is_none_or(|head| head == label)
                        && query("base").is_none_or(|base| pull["base"]["ref"] == base)
                });
            return Some(page(url, query("page"), pulls.collect()));
        } else {
            return None;
        };
        Some(Reply::of(200, body))
    }

    pub(super) fn write(&mut self, path: &str, body: &Value) -> Option<Reply> {
        let text = |name: &str| body[name].as_str();
        let made = match path {
            "git/blobs" if text("encoding") == Some("base64") => {
                self.blob(&BASE64_STANDARD.decode(text("content")?).ok()?)
            }
            "git/trees" => self.tree(text("base_tree"), body["tree"].as_array()?),
            "git/commits" => {
                self.commit(text("tree")?, body["parents"][0].as_str(), text("message")?)
            }
            "git/refs" if self.head(text("ref")?.strip_prefix("refs/heads/")?).is_some() => {
                return Some(Reply::error(422, "Reference already exists"));
            }
            "git/refs" => self.git(&["update-ref", text("ref")?, text("sha")?], b""),
            "pulls" => {
                let (head, base) = (text("head")?, text("base")?);
                if self
                    .pulls
                    .iter()
                    .any(|pull| pull["head"]["ref"] == head && pull["state"] == "open")
                {
                    let error =
                        json!({ "code": "custom", "message": "A pull request already exists." });
                    return Some(Reply::of(
                        422,
                        json!({ "message": "Validation Failed", "errors": [error] }),
                    ));
                }
                let side =
                    |name| json!({ "ref": name, "sha": self.head(name), "repo": { "id": 7 } });
                let number = self.pulls.len() + 1;
                let pull = json!({
                    "number": number, "html_url": format!("https://github.example/acme/app/pull/{number}"),
                    "state": "open", "title": text("title")?, "head": side(head), "base": side(base),
                });
                self.pulls.push(pull.clone());
                return Some(Reply::of(201, pull));
            }
            _ => return None,
        };
        let invalid = || Reply::error(422, "Validation Failed");
        Some(made.map_or_else(invalid, |sha| Reply::of(201, json!({ "sha": sha }))))
    }

    /// An open pull request follows its branch.
    fn as_it_stands(&self, pull: &Value) -> Value {
        let mut pull = pull.clone();
        if pull["state"] == "open" {
            pull["head"]["sha"] = self.head(pull["head"]["ref"].as_str().unwrap()).into();
        }
        pull
    }

    fn blob(&self, content: &[u8]) -> Option<String> {
        self.git(&["hash-object", "-w", "--stdin"], content)
    }

    fn tree(&self, base: Option<&str>, entries: &[Value]) -> Option<String> {
        self.git(&["read-tree", base.unwrap_or("--empty")], b"")?;
        for entry in entries {
            let (path, mode) = (entry["path"].as_str()?, entry["mode"].as_str()?);
            let what = match (entry["content"].as_str(), entry.get("sha")) {
                (Some(text), None) => format!("{mode} {}", self.blob(text.as_bytes())?),
                (None, Some(Value::String(sha))) => format!("{mode} {sha}"),
                (None, Some(Value::Null)) => {
                    self.git(&["rev-parse", &format!("{}:{path}", base?)], b"")?;
                    format!("0 {:040}", 0)
                }
                _ => return None,
            };
            self.git(&["update-index", "--index-info"], format!("{what}\t{path}\n").as_bytes())?;
        }
        self.git(&["write-tree"], b"")
    }

    fn commit(&self, tree: &str, parent: Option<&str>, message: &str) -> Option<String> {
        let parent = parent.map_or(Vec::new(), |parent| vec!["-p", parent]);
        self.git(&[&["commit-tree", tree], &parent[..]].concat(), message.as_bytes())
    }
}

fn page(url: &Url, number: Option<String>, items: Vec<Value>) -> Reply {
    let number: usize = number.map_or(1, |number| number.parse().unwrap());
    let reply = Reply::of(200, items.chunks(2).nth(number - 1).unwrap_or_default().into());
    let start = url.as_str().split("&page=").next().unwrap();
    let link = |to: usize, relation| format!("<{start}&page={to}>; rel=\"{relation}\"");
    let next = (items.len() > number * 2).then(|| link(number + 1, "next"));
    reply.with("link", [link(1, "first")].into_iter().chain(next).collect::<Vec<_>>().join(", "))
}
