//! People sign with the SSH keys that they already have, and stock OpenSSH checks what they signed.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

use crate::harness::{Project, Server, eventually, ruling};
use crate::tools::{self, Running};

/// A gate with one held action, and `ann`, who has a key made by `ssh-keygen`.
struct Held {
    server: Server,
    project: Project,
    token: String,
    id: String,
    key: String,
    /// The only agent that the commands here can find, whether or not it is running.
    socket: String,
}

#[test]
fn openssh_accepts_the_founders_signatures_and_rejects_changed_statements() {
    let project = Project::support_desk();
    let log = project.list(&["log"]);
    let acts = Vec::from_iter(log.iter().filter(|line| line["signers"].is_array()));
    assert!(acts.len() >= 2, "a founding and a ratification: {log:?}");
    for act in acts {
        assert_signed(&project, act, "founder");
    }
}

#[test]
fn an_ed25519_key_approves() {
    approves_with_a_key_file("ed25519");
}

#[test]
fn an_ecdsa_key_approves() {
    approves_with_a_key_file("ecdsa");
}

#[test]
fn an_rsa_key_approves() {
    approves_with_a_key_file("rsa");
}

#[test]
fn a_key_held_only_by_ssh_agent_approves() {
    let held = Held::new("ed25519");
    held.enrol();
    let mut agent = Command::new("ssh-agent");
    let _agent =
        Running(agent.args(["-D", "-a", &held.socket]).stdout(Stdio::null()).spawn().unwrap());
    let add = || Command::new("ssh-add").arg(&held.key).env("SSH_AUTH_SOCK", &held.socket).output();
    let hidden = format!("{}.hidden", held.key);

    fs::rename(&held.key, &hidden).unwrap();
    held.assert_cannot_approve(&held.public_key());
    fs::rename(&hidden, &held.key).unwrap();
    eventually(|| add().unwrap().status.success().then_some(()));
    fs::remove_file(&held.key).unwrap();
    held.assert_approves(&held.public_key());
}

fn approves_with_a_key_file(kind: &str) {
    let held = Held::new(kind);
    held.assert_cannot_approve(&held.key);
    held.enrol();
    held.assert_approves(&held.key);
}

impl Held {
    fn new(kind: &str) -> Self {
        let project = Project::support_desk();
        let (server, token) = (project.serve(), project.token("desk"));
        let refund = json!({ "order": "o-1", "amount_cents": 6_000 });
        let id = server.propose(&token, "billing", "create_refund", refund)["decision"].to_string();
        let (key, socket) = (project.outside("ann"), project.outside("agent"));
        tools::stdout(Command::new("ssh-keygen").args(["-q", "-t", kind, "-N", "", "-f", &key]));
        Self { server, project, token, id, key, socket }
    }

    fn public_key(&self) -> String {
        format!("{}.pub", self.key)
    }

    fn enrol(&self) {
        let key = self.public_key();
        self.project.ok(&[
            "people",
            "add",
            "ann",
            "--public-key",
            &key,
            "--role",
            "approver",
            "--yes",
        ]);
    }

    fn assert_cannot_approve(&self, key: &str) {
        assert_eq!(self.approve(key).status.code(), Some(1));
        assert_eq!(self.ruling(), "hold:needs_approval");
    }

    fn assert_approves(&self, key: &str) {
        let output = self.approve(key);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(self.ruling(), "allow:approved");

        let listed =
            tools::stdout(Command::new("ssh-keygen").args(["-l", "-f", &self.public_key()]));
        let signers = json!([listed.split(' ').nth(1)]);
        let log = self.project.list(&["log"]);
        let approval =
            log.iter().find(|line| line["signers"] == signers).expect("an act by that key");
        assert_signed(&self.project, approval, "ann");
        assert_eq!(self.project.verified(&[])["decisions"], 2);
    }

    fn approve(&self, key: &str) -> Output {
        let mut command = self.project.command(&["approve", &self.id, "--yes", "--key", key]);
        command.env("SSH_AUTH_SOCK", &self.socket).output().unwrap()
    }

    fn ruling(&self) -> String {
        let path = format!("/v1/decisions/{}", self.id);
        ruling(&self.server.call("GET", &path, &self.token, &Value::Null).1)
    }
}

/// The signature of `act` is good for its statement and namespace, and for no others.
fn assert_signed(project: &Project, act: &Value, name: &str) {
    let id = act["id"].to_string();
    let folder = project.outside(&format!("signatures-{id}"));
    project.ok(&["explain", &id, "--signatures", &folder]);
    let statement = Path::new(&folder).join("statement.json");
    let accepts = |namespace| {
        let mut verify = Command::new("ssh-keygen");
        verify.args(["-Y", "verify", "-f", "allowed_signers", "-n", namespace, "-I", name]);
        verify.args(["-s", &format!("{name}.sig")]).current_dir(&folder);
        verify.stdin(File::open(&statement).unwrap()).output().unwrap().status.success()
    };
    assert!(accepts("lychgate"), "{act}");
    assert!(!accepts("git"), "{act}");

    let signed = fs::read_to_string(&statement).unwrap();
    fs::write(&statement, signed.replace(r#""issued_at":"#, r#""issued_at":1"#)).unwrap();
    assert!(!accepts("lychgate"), "{act}");
}
