//! `lychgate init` on a `.mcp.json` that names the reference servers.

use std::collections::BTreeMap;

use serde_json::json;

use crate::harness::{Project, ruling};
use crate::sdk::Sdk;
use crate::servers::{NOTES, Repository};

#[test]
fn every_tool_is_registered_with_the_harm_that_its_annotations_suggest() {
    let repository = Repository::new();
    let project = imported(&repository);
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let surfaces = project.list(&["surfaces"]);
    let tools = surfaces
        .iter()
        .filter(|line| line["kind"] == "mcp" && !text(&line["operation"]).contains('/'));
    let harms = BTreeMap::from_iter(tools.map(|line| {
        (format!("{}/{}", text(&line["target"]), text(&line["operation"])), text(&line["harm"]))
    }));

    let mut offered = 0;
    for (target, server) in [("files", repository.files_server()), ("git", repository.git_server())]
    {
        for tool in Sdk::TypeScript2.connect_directly(&server).tools() {
            let harm = &harms[&format!("{target}/{}", text(&tool["name"]))];
            assert_eq!(harm == "none", tool["annotations"]["readOnlyHint"] == true, "{tool}");
            offered += 1;
        }
    }
    assert_eq!(harms.len(), offered);
    for (surface, harm) in [
        ("files/read_text_file", "none"),
        ("files/create_directory", "restorable"),
        ("files/write_file", "irreversible"),
        ("git/git_log", "none"),
        ("git/git_commit", "restorable"),
        ("git/git_reset", "irreversible"),
    ] {
        assert_eq!(harms[surface], harm, "{surface}");
    }
}

#[test]
fn the_starter_policy_allows_reading_and_asks_before_overwriting() {
    let repository = Repository::new();
    let project = imported(&repository);
    let (mut gate, path) = (project.mcp(), repository.path("notes.txt"));

    let read = gate.call("read_text_file", json!({ "path": path }));
    assert_eq!(read["content"][0]["text"], NOTES);
    let log = gate.call("git_log", json!({ "repo_path": repository.root() }));
    assert!(log["content"][0]["text"].as_str().unwrap().contains("Start the notes"), "{log}");
    let write = gate.call("write_file", json!({ "path": path, "content": "" }));
    assert_eq!(ruling(&write), "hold:needs_approval");
    assert_eq!(repository.read("notes.txt"), NOTES);
}

fn imported(repository: &Repository) -> Project {
    let servers = json!({ "files": repository.files_server(), "git": repository.git_server() });
    let (project, text) = (Project::empty(), json!({ "mcpServers": servers }).to_string());
    project.write(".mcp.json", &text);
    project.ok(&["init", "--yes"]);
    assert_eq!(project.read(".mcp.json"), text, "the client's own settings are left as they were");
    project
}
