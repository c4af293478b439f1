//! A bare repository, and a project that is a clone of it.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use serde_json::Value;

use super::{BINARY, Project, ruling};

/// `commit PATH` commits a new line in that file.
const SHELL: &str = r#"set -e; exec 2>&1
commit() { mkdir -p "$(dirname "$1")"; echo "${2:-line}" >> "$1"; git add -f "$1"; git commit -qm "Change $1"; }
"#;

pub struct Forge {
    pub project: Project,
    /// The bare repository. It starts with `main`, of two commits, and `topic`, of one more.
    pub path: String,
}

impl Forge {
    pub fn new() -> Self {
        let project = Project::empty();
        let forge = Self { path: project.outside("app.git"), project };
        std::fs::create_dir(forge.project.outside("person")).unwrap();
        forge.outside(
            "git config --global user.name Dev; git config --global user.email dev@example.com
            git init -qb main --bare \"$REMOTE\"; git init -qb main
            printf 'lychgate.toml\\npolicy\\n' > .git/info/exclude
            commit first; commit second; git switch -qc topic; commit third
            git remote add origin \"$REMOTE\"; git push -qu origin main topic",
        );
        forge
    }

    /// Points `origin` at this URL and runs `init`, so the config and policy are the starter's.
    pub fn register(&self, url: &str) {
        self.outside(&format!("git remote set-url origin '{url}'"));
        let output = self.command(BINARY, &["init", "--yes"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.amend("lychgate.toml", "[approvals]\nwait = '0s'");
    }

    /// Adds to a file, and ratifies.
    pub fn amend(&self, name: &str, more: &str) {
        self.project.write(name, &format!("{}\n{more}\n", self.project.read(name)));
        self.project.ok(&["ratify", "--yes"]);
    }

    /// With the person's own home, and none of this machine's proxies or git settings.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = self.project.command_of(program, args);
        for (name, _) in std::env::vars() {
            if name.to_lowercase().ends_with("_proxy") || name.starts_with("GIT_") {
                command.env_remove(name);
            }
        }
        command.env_remove("XDG_CONFIG_HOME").env("HOME", self.project.outside("person"));
        command
    }

    /// What a script prints as the person. `$REMOTE` is the bare repository.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        let mut command = self.command("bash", &["-c", &format!("{SHELL}{script}")]);
        printed(command.env("REMOTE", &self.path).output().unwrap(), true)
    }

    pub fn agent(&self, script: &str) -> Command {
        let script = format!("{SHELL}REMOTE='{}'\n{script}", self.path);
        self.command(BINARY, &["run", "--", "bash", "-c", &script])
    }

    /// What a script that must succeed prints as the agent.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        printed(self.agent(script).output().unwrap(), true)
    }

    /// What a script prints that must fail and leave the remote as it was.
    #[track_caller]
    pub fn stopped(&self, script: &str) -> String {
        let before = self.state();
        let text = printed(self.agent(script).output().unwrap(), false);
        assert_eq!(self.state(), before, "{text}");
        text
    }

    /// The remote's refs and objects.
    pub fn state(&self) -> String {
        self.outside(
            "cd \"$REMOTE\"; git for-each-ref; git cat-file --batch-all-objects --batch-check",
        )
    }

    pub fn tip(&self, name: &str) -> String {
        self.outside(&format!("git -C \"$REMOTE\" rev-parse '{name}'")).trim().into()
    }

    /// The latest decision about a push, well formed or not.
    pub fn last(&self) -> Value {
        let is_push =
            |line: &Value| line["operation"] == "push" || ruling(line) == "deny:malformed";
        self.project.list(&["log"]).into_iter().rfind(is_push).unwrap()
    }

    pub fn approve_last(&self) {
        self.project.ok(&["approve", &self.last()["pending"].to_string(), "--yes"]);
    }

    /// Writes a script outside the project, and gives its path.
    pub fn script(&self, name: &str, text: &str) -> String {
        let path = self.project.outside(name);
        std::fs::write(&path, format!("#!/bin/sh\n{text}\n")).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    /// Everyday work by name and by `url`, which every kind of remote must serve alike.
    pub fn assert_serves(&self, url: &str) {
        self.outside(
            "git clone -q \"$REMOTE\" ../colleague; cd ../colleague; commit theirs; git tag -am One v1
            git push -q origin main v1; commit proposed; git push -q origin HEAD:refs/pull/1/head",
        );
        let listed = self.ok(&format!(
            "git fetch -q; git pull -q --no-rebase --no-edit origin main; test -f theirs
            git fetch -q origin pull/1/head; git cat-file -e FETCH_HEAD:proposed
            head -c 3000000 /dev/urandom > large; commit large; git push -q
            git push -q '{url}' HEAD:refs/heads/by-url; git ls-remote '{url}'
            git clone -q '{url}' /tmp/whole; git -C /tmp/whole describe; git -C /tmp/whole branch
            git -c protocol.version=0 clone -q '{url}' /tmp/old; git -C /tmp/old fsck
            git clone -q --filter=blob:none '{url}' /tmp/partial; test -f /tmp/partial/theirs
            git clone -q --depth 1 '{url}' /tmp/shallow; cd /tmp/shallow; test -f .git/shallow
            commit shallow; git push -q origin HEAD:refs/heads/shallow"
        ));
        assert!(listed.contains(&format!("{}\trefs/heads/by-url", self.tip("topic"))), "{listed}");
        assert!(listed.contains("\nv1\n* main\n"), "{listed}");
        assert_eq!(self.tip("shallow^"), self.tip("main"));
        let held = self.stopped("git push origin :topic");
        assert!(held.contains("! [remote rejected] topic (Lychgate: hold"), "{held}");
        self.outside("git -C \"$REMOTE\" fsck --strict");
        self.project.verified(&[]);
    }
}

#[track_caller]
fn printed(output: Output, should_succeed: bool) -> String {
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.success(), should_succeed, "{text}{errors}");
    text
}
