//! Each official client answers an old and a new server's questions, through each door.

use serde_json::json;

use crate::harness::fixture::Fixture;
use crate::harness::{BINARY, Project};
use crate::sdk::Sdk;

#[test]
fn python() {
    answers(Sdk::Python);
}

#[test]
fn typescript_1() {
    answers(Sdk::TypeScript1);
}

#[test]
fn typescript_2() {
    answers(Sdk::TypeScript2);
}

fn answers(sdk: Sdk) {
    let project = Project::empty();
    let old = Fixture::new(&project, "old", "old", "http");
    let new = Fixture::new(&project, "new", "new", "stdio");
    let toml = format!(
        "{}harm = 'restorable'\nprefix = 'old_'\n{}harm = 'restorable'\nprefix = 'new_'",
        old.table, new.table
    );
    project.init(&toml, r#"allow contains "open" if true"#);
    let (gate, says) = (project.serve(), json!({ "name": "Ann" }));
    let stdio = json!({ "command": BINARY, "args": ["mcp"], "cwd": project.folder, "env": { "LYCHGATE_HOME": project.home } });
    let http =
        json!({ "url": format!("{}/mcp", gate.url), "token": project.token("sdk"), "says": says });
    for door in [json!({ "stdio": stdio, "says": says }), http] {
        let mut client = sdk.connect(door);
        assert!(client.tools().iter().any(|tool| tool["name"] == "new_echo"));
        for server in ["old", "new"] {
            let result = client
                .call(&format!("{server}_test_input_required_result_multi_round"), &json!({}));
            assert_eq!(result.to_string().matches("Ann").count(), 2, "{server}: {result}");
            let echo = client.call(&format!("{server}_echo"), &json!({ "city": "Oslo" }));
            assert_eq!(echo["content"][0]["text"], r#"{"city": "Oslo"}"#);
        }
    }
    let log = project.list(&["log"]);
    assert_eq!(
        log.iter()
            .filter(|line| line["operation"] == "request/answer" && line["verdict"] == "allow")
            .count(),
        8
    );
}
