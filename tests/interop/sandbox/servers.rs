//! MCP servers that are fetched as they start, each inside a sandbox of its own.

use serde_json::{Value, json};

use super::developer::Developer;

/// Sends one request to the gate, and holds its input open until the reply has come.
const CALL: &str = r#"mkfifo /tmp/replied
{ echo "$0"; cat /tmp/replied; } | lychgate mcp | { grep -m 1 '"id":1'; : > /tmp/replied; }"#;

#[test]
fn an_npx_server_starts_confined() {
    let server = r#"command = ["npx", "--yes", "--registry=https://npm.test", "@acme/notes"]"#;
    assert_starts_confined(server, "notes-1.0.0.tgz", "ENOENT");
}

#[test]
fn a_uvx_server_starts_confined() {
    let server = r#"command = ["uvx", "--default-index=https://python.test/simple", "acme-notes"]"#;
    assert_starts_confined(server, "none-any.whl", "No such file or directory");
}

#[track_caller]
fn assert_starts_confined(command: &str, download: &str, missing: &str) {
    let developer = Developer::new();
    developer.write("note.txt", "in the workspace");
    developer.write("../diary.txt", "in the home");
    developer.ratify(|_| true, &format!("[mcp.notes]\n{command}\nharm = \"none\"\n"));

    let read = |path: Value| {
        let params = json!({ "name": "read_note", "arguments": { "path": path } });
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let reply = developer.run(&["sh", "-c", CALL, &request.to_string()]);
        serde_json::from_str::<Value>(&reply).unwrap()["result"]["content"][0]["text"].take()
    };
    assert_eq!(read(json!("note.txt")), "in the workspace");
    assert_eq!(read(json!(developer.home().join("diary.txt"))), missing);
    assert_eq!(developer.stopped(), [""; 0]);

    let decisions = developer.decisions();
    assert!(decisions.iter().any(|decision| decision["args"]["server"] == "notes"));
    let mut urls = decisions.iter().filter_map(|decision| decision["args"]["url"].as_str());
    assert!(urls.any(|url| url.ends_with(download)), "it was not installed through the gate");
}
