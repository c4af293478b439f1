//! A receiver's secrets, and `notify test`.

use std::net::TcpListener;

use serde_json::json;

use super::hook::{Hook, SECRET, kinds};
use super::receiver;
use crate::harness::{Project, Server};
use crate::proxy::OPEN;
use crate::with_server;

const HIDDEN: &str = "[notify.ops]\nurl = { env = 'HOOK' }\nsecret = { env = 'KEY' }";

/// Whether it succeeded, and all that it printed.
fn test(project: &Project, env: &[(&str, &str)]) -> (bool, String) {
    let mut command = project.command(&["notify", "test", "ops"]);
    let output = command.envs(env.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_test_message_is_signed_or_its_failure_is_named_without_a_secret() {
    let (hook, project) = (Hook::new(), Project::new(HIDDEN, OPEN));
    let url = format!("{}/canary?key=canary", hook.url);
    assert!(test(&project, &[("HOOK", &url), ("KEY", SECRET)]).0);
    let post = &hook.posts()[0];
    assert!(post.is_signed() && post.body["type"] == "test", "{post:?}");
    assert_eq!(post.path, "/hook/canary?key=canary");

    let (refusing, server) = (Hook::answering(|_, _| "403 canary"), project.serve());
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (url, key, cause) in [
        ("", SECRET, "the variable HOOK is not set"),
        ("canary", SECRET, "its `url` cannot be used"),
        (&url, "", "the variable KEY is not set"),
        (&url, "whsec_canary", "24 or more bytes in Base64"),
        (&refusing.url, SECRET, "it answered 403 Forbidden"),
        (&format!("http://{closed}/canary"), SECRET, "it cannot be reached"),
        (&format!("{}/canary", server.url), SECRET, "the gate's own door"),
    ] {
        let (is_sent, said) = test(&project, &[("HOOK", url), ("KEY", key)]);
        assert!(!is_sent && said.contains(cause) && !said.contains("canary"), "{cause}: {said}");
    }
    assert_eq!(hook.posts().len(), 1);
}

#[test]
fn a_gate_that_lacks_the_secret_leaves_the_message_to_one_that_has_it() {
    let (hook, project) = (Hook::new(), Project::new(HIDDEN, OPEN));
    project.ok(&["stasis", "enter"]);
    let lacking = project.run(&["mcp"]);
    assert!(String::from_utf8_lossy(&lacking.stderr).contains("the variable HOOK is not set"));
    let (_lacking, mut serve) =
        (project.serve(), project.command(&["serve", "--listen", "127.0.0.1:0"]));
    serve.env("HOOK", &hook.url).env("KEY", SECRET);
    let _server = Server::start(serve);
    assert_eq!(kinds(&hook.until_count(1)), ["stasis.entered"]);
    let export = project.ok(&["export", "-o", "-"]);
    assert!(export.contains("HOOK") && !export.contains(&hook.url) && !export.contains(SECRET));
}

#[test]
fn a_sandbox_sees_neither_the_variable_nor_the_file() {
    let (hook, project) = (Hook::new(), Project::empty());
    let config = HIDDEN.replace("env = 'KEY'", "file = 'key.txt'");
    project.write("lychgate.toml", &format!("[sandbox]\nenv = ['HOOK', 'OTHER']\n{config}"));
    project.write("key.txt", &format!("{SECRET}\n"));
    project.set_policy(OPEN);
    project.ok(&["init", "--yes"]);
    let mut run = project.command(&["run", "--", "sh", "-c", "env; cat key.txt"]);
    let seen = run.env("HOOK", &hook.url).env("OTHER", "granted").output().unwrap().stdout;
    let seen = String::from_utf8(seen).unwrap();
    assert!(seen.contains("granted") && !seen.contains(&hook.url) && !seen.contains(SECRET));
    assert!(test(&project, &[("HOOK", &hook.url)]).0 && hook.posts().pop().unwrap().is_signed());
}

#[test]
fn an_mcp_server_does_not_inherit_the_variable() {
    let hidden = "[notify.ops]\nformat = 'slack'\nurl = { env = 'GREETING' }\nevents = ['hold']";
    for (more, expected) in [(receiver("ops", &Hook::new().url, ""), "canary"), (hidden.into(), "")]
    {
        let project = with_server(&more, OPEN);
        let mut serve = project.command(&["serve", "--listen", "127.0.0.1:0"]);
        serve.env("GREETING", "canary");
        let (server, token) = (Server::start(serve), project.token("bot"));
        let reply = server.propose(&token, "files", "read", json!({ "path": "a" }));
        assert_eq!(reply["result"]["_meta"]["env"], expected, "{reply}");
    }
}

#[test]
fn a_secret_in_place_of_a_variables_name_is_refused_and_not_repeated() {
    for (table, value) in [
        ("[notify.ops]\nformat = 'slack'\nurl = { env = '@' }", "http://127.0.0.1:1/canary"),
        ("[notify.ops]\nurl = 'http://127.0.0.1:1'\nsecret = { env = '@' }", "whsec_canary"),
        (
            "[http.api]\nurl = 'http://127.0.0.1:1'\nsecret = { env = '@', header = 'x' }",
            "sk-canary",
        ),
    ] {
        let project = Project::empty();
        project.write("lychgate.toml", &table.replace('@', value));
        let said = project.fails(&["init", "--yes"]);
        assert!(said.contains("not a variable's name") && !said.contains("canary"), "{said}");
        project.write("lychgate.toml", &table.replace('@', "NAME_1"));
        project.ok(&["init", "--yes"]);
    }
}
