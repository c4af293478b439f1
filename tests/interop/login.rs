//! Logging in to the official Python SDK's own authorization server.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::Project;
use crate::tools::{self, Running};

#[test]
fn a_login_is_made_renewed_and_revoked() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/peers/oauth_server.py");
    let mut python = Command::new(tools::python_program("python"));
    let mut server = Running(python.arg(script).stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let project = Project::new("", r#"allow contains "anything" if true"#);
    project.write("lychgate.toml", &format!("[mcp.notes]\nurl = '{url}'\nharm = 'none'\n"));
    assert!(project.fails(&["ratify", "--yes"]).contains("`lychgate login notes`"));
    assert!(project.login(&["notes"]).unwrap().contains("Scopes: notes\n"));
    project.ok(&["ratify", "--yes"]);

    let mut gate = project.mcp();
    let mut spend = || gate.call("spend", json!({}))["content"][0]["text"].take();
    let masked = "*".repeat(43);
    assert_eq!(spend(), format!("{masked} issued=1 live=1"));
    assert_eq!(spend(), format!("{masked} issued=2 live=1"));

    let logout = project.run(&["logout", "notes"]);
    assert!(logout.status.success() && logout.stderr.is_empty(), "{logout:?}");
    assert!(spend().as_str().unwrap().contains("`lychgate login notes`"));
    project.login(&["notes"]).unwrap();
    assert_eq!(spend(), format!("{masked} issued=3 live=1"), "the first login is still live");
}
