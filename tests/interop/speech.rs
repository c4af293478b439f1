//! The official OpenAI and Anthropic clients against a speech target, and its widget in Chromium.

use crate::harness::Project;
use crate::tools::{python_program, stdout};

fn passes(script: &str, api: &str) {
    let (project, _model) = Project::assistant(api, "checked", "");
    let marked =
        "answer = \"<img src=x onerror=\\\"document.title='run'\\\"> **The** Enterprise plan";
    project.write(
        "claims.toml",
        &project.read("claims.toml").replace("answer = \"The Enterprise plan", marked),
    );
    project.write(
        "docs/sla.md",
        &(project.read("docs/sla.md") + "\nUptime &lt;script&gt;alert(1)&lt;/script&gt;.\n"),
    );
    project.ok(&["ratify", "--yes"]);
    let (gate, token) = (
        project.serve(),
        project.ok(&["token", "create", "--agent", "site", "--target", "assistant"]),
    );
    let script = format!("{}/tests/interop/peers/{script}", env!("CARGO_MANIFEST_DIR"));
    let said = stdout(
        project
            .command_of(python_program("python"), &["-B", &script, &gate.url, &token])
            .env("NO_PROXY", "*"),
    );
    assert_eq!(said.trim(), "passed");
    project.verified(&[]);
}

#[test]
fn the_official_clients_work_streaming_and_not_in_front_of_either_api() {
    ["openai", "anthropic"].into_iter().for_each(|api| passes("speech_clients.py", api));
}

#[test]
fn the_widget_shows_answers_and_traces_as_text() {
    passes("widget.py", "openai");
}
