//! Each official client, through each door, in front of the reference servers.

use serde_json::{Value, json};

use crate::harness::{BINARY, Project, ruling};
use crate::sdk::{Client, Sdk};
use crate::servers::{NOTES, Repository, table};

const POLICY: &str = r#"
allow contains "anything not named below" if input.action.target in {"files", "git"}

ask contains "an edit" if input.action.operation == "edit_file"

deny contains "secret file" if endswith(input.action.args.path, ".env")

deny contains "release branch" if startswith(input.action.args.branch_name, "release")
"#;

enum Door {
    Stdio,
    Http,
}

#[test]
fn python_over_stdio() {
    session(Sdk::Python, Door::Stdio);
}

#[test]
fn python_over_http() {
    session(Sdk::Python, Door::Http);
}

#[test]
fn typescript_1_over_stdio() {
    session(Sdk::TypeScript1, Door::Stdio);
}

#[test]
fn typescript_1_over_http() {
    session(Sdk::TypeScript1, Door::Http);
}

#[test]
fn typescript_2_over_stdio() {
    session(Sdk::TypeScript2, Door::Stdio);
}

#[test]
fn typescript_2_over_http() {
    session(Sdk::TypeScript2, Door::Http);
}

fn session(sdk: Sdk, door: Door) {
    let repository = Repository::new();
    let (files, git) = (repository.files_server(), repository.git_server());
    let config = format!(
        "name = \"interop\"\napprovals.wait = \"0s\"\n\
         {}harm = \"restorable\"\n{}harm = \"restorable\"\n",
        table("files", &files),
        table("git", &git),
    );
    let project = Project::new(&config, POLICY);
    let server = matches!(door, Door::Http).then(|| project.serve());
    let mut gated = sdk.connect(match &server {
        Some(server) => {
            json!({ "url": format!("{}/mcp", server.url), "token": project.token("sdk") })
        }
        None => json!({ "stdio": {
            "command": BINARY,
            "args": ["mcp"],
            "cwd": project.folder,
            "env": { "LYCHGATE_HOME": project.home },
        }}),
    });
    let (mut files, mut git) = (sdk.connect_directly(&files), sdk.connect_directly(&git));

    let mut offered = [files.tools(), git.tools()].concat();
    if matches!(sdk, Sdk::TypeScript2) {
        // In 2026-07-28, which it speaks to the gate, this client drops the field.
        offered.iter_mut().for_each(|tool| drop(tool.as_object_mut().unwrap().remove("execution")));
    }
    assert_eq!(by_name(gated.tools()), by_name(offered));
    file_results_equal_direct_ones(&repository, &mut gated, &mut files);
    git_results_equal_direct_ones(&repository, &mut gated, &mut git);
    denied_writes_change_nothing(&repository, &mut gated);
    a_held_write_proceeds_once(&repository, &mut gated, &project);

    drop(gated);
    let log = project.list(&["log"]);
    let decisions = log.iter().filter(|line| line["verdict"].is_string()).count();
    assert_eq!(project.verified(&[])["decisions"], decisions);
}

fn file_results_equal_direct_ones(
    repository: &Repository,
    gated: &mut Client,
    direct: &mut Client,
) {
    let at = |name| json!({ "path": repository.path(name) });
    let read = same_result(gated, direct, "read_text_file", at("notes.txt"));
    assert_eq!(read["structuredContent"]["content"], NOTES);
    let image = same_result(gated, direct, "read_media_file", at("bytes.png"));
    assert_eq!(image["content"][0]["type"], "image");
    same_result(gated, direct, "list_directory", at(""));
    same_result(gated, direct, "list_allowed_directories", json!({}));

    let long = NOTES.repeat(8_000);
    let write = json!({ "path": repository.path("long.txt"), "content": long });
    let written = gated.call("write_file", &write);
    assert!(repository.read("long.txt") == long, "the file differs from what was sent");
    assert_eq!(written, direct.call("write_file", &write));
    same_result(gated, direct, "read_text_file", at("long.txt"));

    let failure = gated.call("read_text_file", &at("absent.txt"));
    assert_eq!(failure["isError"], true);
    assert_eq!(failure, direct.call("read_text_file", &at("absent.txt")));
}

fn git_results_equal_direct_ones(repository: &Repository, gated: &mut Client, direct: &mut Client) {
    let root = repository.root();
    for (tool, arguments, shown) in [
        ("git_status", json!({ "repo_path": root }), "bytes.png"),
        ("git_log", json!({ "repo_path": root, "max_count": 1 }), "Start the notes"),
        ("git_diff_unstaged", json!({ "repo_path": root }), "línea one"),
        ("git_show", json!({ "repo_path": root, "revision": "HEAD" }), "+first"),
    ] {
        let result = same_result(gated, direct, tool, arguments);
        assert!(result["content"][0]["text"].as_str().unwrap().contains(shown), "{result}");
    }
}

fn denied_writes_change_nothing(repository: &Repository, gated: &mut Client) {
    repository.write("old.env", "kept");
    for name in ["old.env", "new.env"] {
        let write = json!({ "path": repository.path(name), "content": "lost" });
        assert_withheld(&gated.call("write_file", &write), "deny:policy");
    }
    assert_eq!(repository.read("old.env"), "kept");
    assert!(!repository.path("new.env").exists());

    let branch = |name| json!({ "repo_path": repository.root(), "branch_name": name });
    assert_withheld(&gated.call("git_create_branch", &branch("release-1")), "deny:policy");
    gated.call("git_create_branch", &branch("topic"));
    assert_eq!(repository.git(&["branch", "--format=%(refname:short)"]), "main\ntopic\n");
}

fn a_held_write_proceeds_once(repository: &Repository, gated: &mut Client, project: &Project) {
    // Each time that this edit is performed, the file gains a line.
    let edits = json!([{ "oldText": "end", "newText": "entry\nend" }]);
    let edit = json!({ "path": repository.path("diary.txt"), "edits": edits });
    repository.write("diary.txt", "end\n");

    assert_withheld(&gated.call("edit_file", &edit), "hold:needs_approval");
    let pending = project.list(&["pending"]);
    assert_eq!(pending.len(), 1);
    project.ok(&["approve", &pending[0]["id"].to_string(), "--yes"]);
    assert_eq!(repository.read("diary.txt"), "end\n", "approval alone performs nothing");

    let result = gated.call("edit_file", &edit);
    assert_ne!(result["isError"], true, "{result}");
    assert_eq!(repository.read("diary.txt"), "entry\nend\n");

    assert_withheld(&gated.call("edit_file", &edit), "hold:needs_approval");
    assert_eq!(repository.read("diary.txt"), "entry\nend\n");
}

#[track_caller]
fn same_result(gated: &mut Client, direct: &mut Client, tool: &str, arguments: Value) -> Value {
    let result = gated.call(tool, &arguments);
    assert_ne!(result["isError"], true, "{tool}: {result}");
    assert_eq!(result, direct.call(tool, &arguments), "{tool}");
    result
}

/// A model reads the text, and a program the metadata. Both must say why.
#[track_caller]
fn assert_withheld(result: &Value, expected: &str) {
    assert_eq!(result["isError"], true, "{result}");
    assert_eq!(ruling(result), expected, "{result}");
    let text = result["content"][0]["text"].as_str().unwrap();
    assert_eq!(ruling(&serde_json::from_str(text).unwrap()), expected);
}

fn by_name(mut tools: Vec<Value>) -> Vec<Value> {
    tools.sort_by_key(|tool| tool["name"].to_string());
    tools
}
