use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;

use serde_json::{Value, json};

use crate::harness::{Project, eventually, ruling};
use crate::proxy::OPEN;
use crate::wire::{SECRET, mock};
use crate::{calls, with_server};

fn sh(project: &Project, script: &str) -> Output {
    project
        .command(&["run", "--", "bash", "-c", script])
        .env("TOKEN", SECRET)
        .env("GRANTED", "yes")
        .output()
        .unwrap()
}

fn printed(project: &Project, script: &str) -> String {
    let output = sh(project, script);
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_fresh_project_runs_a_command_and_ends_as_it_does() {
    let project = Project::empty();
    assert!(
        project
            .command(&["init", "--yes"])
            .env("HOME", project.outside("nobody"))
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(printed(&project, "echo made > file; echo kept > ~/note; cat file"), "made\n");
    assert_eq!(
        (printed(&project, "cat ~/note"), project.read("file")),
        ("kept\n".into(), "made\n".into())
    );
    assert_eq!(
        (sh(&project, "exit 7").status.code(), sh(&project, "kill -TERM $$").status.signal()),
        (Some(7), Some(15))
    );
    assert_eq!(project.run(&["run", "--", "no-such-program"]).status.code(), Some(127));

    let launch = &project.list(&["log", "--where", "operation=launch"])[0];
    assert_eq!(ruling(launch), "allow:policy");
    assert!(launch["args"]["write"].as_array().unwrap().contains(&json!(project.folder)));
    assert!(launch["args"]["exclusions"].to_string().contains("terminal"));
    assert!(project.list(&["doctor"]).iter().all(|check| check["passed"] == true));
    project.verified(&[]);
}

#[test]
fn nothing_starts_without_an_allow_or_with_less_than_was_ratified() {
    let project = Project::new("", r#"allow contains "reads" if input.action.kind == "http""#);
    let refused = || project.fails(&["run", "--", "touch", "started"]);
    assert!(refused().contains(r#"input.action.kind == "sandbox""#));
    project.set_policy(OPEN);
    project.write("lychgate.toml", "[sandbox]\nread = ['../gone']");
    project.ok(&["ratify", "--yes"]);
    assert!(refused().contains("gone"));
    std::fs::create_dir(project.outside("gone")).unwrap();
    project.ok(&["stasis", "enter"]);
    assert!(refused().contains("stasis") && !project.folder.join("started").exists());
}

#[test]
fn the_agent_finds_no_secret_key_or_ledger_and_cannot_change_its_rules() {
    let toml = "[sandbox]\nenv = ['GRANTED', 'TOKEN']\nread = ['..']\n\
        [http.a]\nurl = 'https://a.test'\nsecret = { env = 'TOKEN', header = 'a' }\n\
        [http.b]\nurl = 'https://b.test'\nsecret = { file = 'token.txt', header = 'b' }";
    let project = Project::new(toml, OPEN);
    project.write("token.txt", "canary/from-a-file\n");
    std::fs::write(project.outside("granted.txt"), "granted text").unwrap();
    let seen = printed(
        &project,
        "env; cat /proc/*/environ /proc/*/cmdline; find .. /run/lychgate -type f -size -200k -exec cat {} + 2>&1 | tr -d '\\0' | tr -cd '[:print:]'",
    );
    assert!(
        seen.contains("GRANTED=yes")
            && seen.contains("granted text")
            && seen.contains("TOKEN=lychgate")
    );
    assert!(!["canary/", "PRIVATE KEY", "SQLite format"].iter().any(|leak| seen.contains(leak)));
    assert!(!sh(&project, "lychgate stasis enter").status.success());
    assert!(!sh(&project, &format!("echo {SECRET}")).status.success());
    assert!(!project.ok(&["export", "-o", "-"]).contains("canary/"));
}

#[test]
fn of_the_hosts_ports_only_a_granted_one_answers_and_never_a_door() {
    let project = Project::new("", OPEN);
    let (server, mocks) = (project.serve(), [mock(), mock()]);
    let [granted, other, door] =
        [&mocks[0].0, &mocks[1].0, &server.url].map(|address| address.rsplit(':').next().unwrap());
    project.write("lychgate.toml", &format!("[sandbox]\nports = [{granted}, {door}]"));
    project.ok(&["ratify", "--yes"]);
    let get = |address: &str, path: &str| {
        let script = format!(
            "exec 3<>/dev/tcp/{address} && printf 'GET {path} HTTP/1.1\\r\\nhost: a\\r\\n\\r\\n' >&3 && head -c 12 <&3"
        );
        String::from_utf8(sh(&project, &script).stdout).unwrap()
    };
    assert_eq!(
        [granted, other, door].map(|port| get(&format!("127.0.0.1/{port}"), "/v1/ledger")),
        ["HTTP/1.1 200", "", ""]
    );
    let agent_door = "$(echo ${LYCHGATE_URL#*//} | tr : /)";
    assert_eq!(
        [get(agent_door, "/v1/decisions/1"), get(agent_door, "/v1/ledger")],
        ["HTTP/1.1 401", "HTTP/1.1 404"]
    );
}

#[test]
fn a_server_is_confined_apart_from_the_agent_and_its_calls_are_judged() {
    let project = with_server(
        "env.GREETING = '${TOKEN:-none}'",
        r#"allow contains "open" if true
        deny contains "no" if input.action.args.path == "no""#,
    );
    let look = format!(
        "cat '{}/keys/person' ~/agents-note > looked.txt 2>/dev/null\n",
        project.home.display()
    );
    project.write("server.sh", &(look + &project.read("server.sh")));
    let call = |id, path| json!({ "id": id, "method": "tools/call", "params": { "name": "write", "arguments": { "path": path } } });
    project.write("calls.jsonl", &format!("{}\n{}\n", call(1, "yes"), call(2, "no")));

    let replies = printed(
        &project,
        "echo private > ~/agents-note; lychgate mcp < calls.jsonl; cat /proc/*/environ | grep -c canary >&2; true",
    );
    let mut replies =
        Vec::from_iter(replies.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(
        (&replies[0]["result"]["_meta"]["env"], ruling(&replies[1]["result"]).as_str()),
        (&json!(SECRET), "deny:policy")
    );
    assert_eq!((calls(&project), project.read("looked.txt").as_str()), (1, ""));
    assert_eq!(project.list(&["log", "--where", "args.server=files"]).len(), 1);

    let mask = "[http.a]\nurl = 'https://a.test'\nsecret = { env = 'TOKEN', header = 'a' }";
    project.write("lychgate.toml", &format!("{}\n{mask}", project.read("lychgate.toml")));
    project.ok(&["ratify", "--yes"]);
    assert_eq!(project.read("looked.txt"), "", "it is confined while `ratify` reads its tools too");
    assert!(printed(&project, "lychgate mcp < calls.jsonl").contains(&"*".repeat(SECRET.len())));
    project.verified(&[]);
}

#[test]
fn a_hold_raises_a_desktop_notification() {
    let project = Project::new(
        "[memory.notes]",
        r#"allow contains "open" if true
        ask contains "notes" if input.action.kind == "memory""#,
    );
    let told = project.outside("told");
    let tools = stand_in(&project, "notify-send", &format!("echo \"$@\" > '{told}'"));
    let script =
        r#"echo '{"id":1,"method":"tools/call","params":{"name":"notes_list"}}' | lychgate mcp"#;
    let mut command = project.command(&["run", "--", "sh", "-c", script]);
    let output = command.env("PATH", tools).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("1 × hold (needs_approval)"));
    let id = project.list(&["pending"])[0]["id"].to_string();
    eventually(|| {
        std::fs::read_to_string(&told)
            .ok()
            .filter(|text| text.contains(&format!("lychgate approve {id}")))
    });
}

#[test]
fn a_mirror_that_init_finds_is_the_one_used_inside() {
    let project = Project::empty();
    let tools = stand_in(
        &project,
        "npm",
        "case \"$*\" in *userconfig*) echo https://usual.test/ ;; *) echo https://mirror.test/npm/ ;; esac",
    );
    assert!(
        project.command(&["init", "--yes"]).env("PATH", tools).output().unwrap().status.success()
    );
    assert!(
        project.read("lychgate.toml").contains("\"https://mirror.test\",")
            && !project.read("lychgate.toml").contains("usual.test")
    );
    assert_eq!(printed(&project, "echo $npm_config_registry"), "https://mirror.test/npm/\n");
}

/// A `PATH` on which this script comes first.
fn stand_in(project: &Project, name: &str, script: &str) -> String {
    let tools = project.outside("tools");
    std::fs::create_dir(&tools).unwrap();
    std::fs::write(format!("{tools}/{name}"), format!("#!/bin/sh\n{script}")).unwrap();
    std::fs::set_permissions(format!("{tools}/{name}"), PermissionsExt::from_mode(0o755)).unwrap();
    format!("{tools}:{}", std::env::var("PATH").unwrap())
}
