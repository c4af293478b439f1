//! The official MCP conformance suite, through the gate, in front of our own fixture server.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::harness::Project;
use crate::harness::fixture::Fixture;
use crate::tools::{self, Running};

const SHIM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/peers/bearer.cjs");

#[test]
fn revision_2025_11_25_before_an_old_local_server() {
    passes("2025-11-25", 30, "old", "stdio");
}

#[test]
fn revision_2025_11_25_before_a_new_remote_server() {
    passes("2025-11-25", 30, "new", "http");
}

#[test]
fn revision_2026_07_28_before_a_new_local_server() {
    passes("2026-07-28", 37, "new", "stdio");
}

fn passes(revision: &str, count: usize, era: &str, transport: &str) {
    let project = Project::empty();
    let fixture = Fixture::new(&project, "test", era, transport);
    let toml = format!("{}harm = 'restorable'\nroots = true", fixture.table);
    project.init(&toml, r#"allow contains "open" if true"#);
    let (gate, token) = (project.serve(), project.token("suite"));
    let mut shim = Command::new(tools::conformance_node());
    let mut shim =
        Running(shim.args([SHIM, &gate.url, &token]).stdout(Stdio::piped()).spawn().unwrap());
    let mut port = String::new();
    BufReader::new(shim.0.stdout.take().unwrap()).read_line(&mut port).unwrap();

    let (suite, results) = (tools::conformance_suite(), project.outside("results"));
    let output = Command::new(tools::conformance_node())
        .arg(suite.join("dist/index.js"))
        .args(["server", "--url", &format!("http://127.0.0.1:{}/mcp", port.trim())])
        .args(["--requirements", revision, "--output-dir", &results])
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let listed =
        std::fs::read_to_string(suite.join(format!("requirements/{revision}.yaml"))).unwrap();
    let lines =
        listed.lines().skip_while(|line| *line != "server:").take_while(|line| *line != "client:");
    let required = Vec::from_iter(lines.filter_map(|line| line.trim().strip_prefix("- ")));
    let folders = Vec::from_iter(std::fs::read_dir(results).unwrap().map(|entry| entry.unwrap()));
    assert_eq!(required.len(), count);
    for scenario in required {
        let start = format!("server-{scenario}-20");
        let folder =
            folders.iter().find(|folder| folder.file_name().to_string_lossy().starts_with(&start));
        let checks =
            std::fs::read_to_string(folder.expect(scenario).path().join("checks.json")).unwrap();
        let checks: Vec<serde_json::Value> = serde_json::from_str(&checks).unwrap();
        let faults = Vec::from_iter(
            checks
                .iter()
                .filter(|check| check["status"] == "FAILURE" || check["status"] == "WARNING"),
        );
        assert!(faults.is_empty(), "{scenario}: {faults:#?}");
        assert!(checks.iter().any(|check| check["status"] == "SUCCESS"), "{scenario}: {checks:#?}");
    }
    assert!(output.status.success(), "{report}");
    project.verified(&[]);
}
