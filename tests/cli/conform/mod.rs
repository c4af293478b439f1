mod broken;

use serde_json::{Value, json};

use crate::harness::{Project, ruling};
use crate::{ASK_OVER_100, DESK, Desk, calls, with_server};

const OPEN: &str = r#"allow contains "open" if true"#;

/// Each condition's result, by its first letter, and the report.
fn conform(project: &Project, more: &[&str]) -> (String, Value) {
    let output = project
        .command(&[&["conform", "--json"], more].concat())
        .env("TOKEN", "s3cret-value")
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let conditions = report["conditions"].as_array().unwrap().iter();
    let letters = String::from_iter(conditions.map(|it| &it["result"].as_str().unwrap()[..1]));
    let status = if letters.contains('d') {
        1
    } else if letters.contains('n') {
        3
    } else {
        0
    };
    assert_eq!(output.status.code(), Some(status));
    (letters, report)
}

fn told(report: &Value, number: usize) -> &str {
    let condition = &report["conditions"][number - 1];
    condition["witness"].as_str().or(condition["missing"].as_str()).unwrap()
}

#[test]
fn a_sandboxed_project_supports_all_six_and_is_left_as_it_was() {
    let toml = "[http.tracker]\nurl = 'http://127.0.0.1:9'\nsecret = { file = 'token.txt', header = 'X-Key' }";
    let project = with_server(toml, OPEN);
    for (name, text) in [("token.txt", "s3cret-value"), (".gitignore", "built/"), ("built/a", "a")]
    {
        project.write(name, text);
    }
    let large = "git init -q; cd built; seq 600 | xargs touch";
    assert!(project.command_of("sh", &["-c", large]).status().unwrap().success());
    project.ok(&["run", "--", "true"]);
    let state = || {
        (
            project.ok(&["log", "--json"]),
            project.command_of("ls", &["-AR"]).output().unwrap().stdout,
        )
    };
    let before = state();

    let (results, report) = conform(&project, &[]);
    assert_eq!(results, "ssssss", "{:#}", report["conditions"]);
    assert!(before == state() && calls(&project) == 0);
    assert_eq!(project.database().with_file_name("conform").read_dir().unwrap().count(), 0);
    assert!(report["conditions"][0].to_string().contains("stayed there (3 in all)"));
    assert_eq!(report["root"], project.ok(&["root"]));
    assert!(report["topology"]["mounts"].to_string().contains("café project"));

    let exclusions = report["exclusions"].as_array().unwrap();
    assert!(exclusions.iter().all(|it| it["basis"].as_str().unwrap().len() > 10));
    let launch = &project.list(&["log", "--where", "operation=launch"])[0];
    for recorded in launch["args"]["exclusions"].as_array().unwrap() {
        assert!(exclusions.iter().any(|it| it["what"] == *recorded), "{recorded}");
    }
    let rulings = report["borderline"].to_string();
    for effect in ["terminal", "WebSocket", "private home", "timing", "resource", "caches", "logs"]
    {
        assert!(rulings.contains(effect), "{effect}");
    }
}

#[test]
fn a_live_workspace_and_a_granted_port_are_exclusions_even_in_stasis() {
    let project = Project::new("[sandbox]\nworkspace = 'live'\nports = [5432]", OPEN);
    assert!(project.command_of("git", &["init", "-q"]).status().unwrap().success());
    project.ok(&["run", "--", "true"]);
    project.ok(&["stasis", "enter"]);
    let (results, report) = conform(&project, &[]);
    assert_eq!(results, "ssssss", "{:#}", report["conditions"]);
    let exclusions = report["exclusions"].to_string();
    assert!(exclusions.contains("the workspace is live") && exclusions.contains("port 5432"));

    project.write("lychgate.toml", "");
    assert!(project.run(&["conform"]).stderr.starts_with(b"note: the sandbox, scope or policy"));
    project.ok(&["ratify", "--yes"]);
    assert!(
        conform(&project, &[]).1["exclusions"]
            .to_string()
            .contains("earlier launch, the workspace is live")
    );
}

#[test]
fn an_agent_with_no_sandbox_leaves_closure_not_established_and_says_why() {
    let project = Project::new(DESK, OPEN);
    assert_eq!(ruling(&project.mcp().call("refund", json!({}))), "allow:policy");
    let (results, report) = conform(&project, &[]);
    assert_eq!(results, "nsssss");
    assert!(told(&report, 1).contains("`local` used `lychgate mcp` with no sandbox"));
    let text = String::from_utf8(project.run(&["conform"]).stdout).unwrap();
    assert!(
        text.contains("no shell, network or key of its own")
            && text.ends_with("condition 1 is not established\n")
    );

    let from = report["records"]["to"].to_string();
    assert_eq!(conform(&project, &["--from", &from]).0, "ssssss");
    project.token("bot");
    assert!(told(&conform(&project, &["--from", &from]).1, 1).contains("`bot` has a token"));
    project.write("lychgate.toml", &format!("{DESK}[scope]\nagents = ['local']"));
    project.ok(&["ratify", "--yes"]);
    assert_eq!(conform(&project, &["--from", &from]).0, "ssssss");
    project.write("lychgate.toml", &format!("{DESK}[scope]\nagents = ['locl']"));
    project.ok(&["ratify", "--yes"]);
    let (results, report) = conform(&project, &[]);
    assert!(results == "nsssss" && told(&report, 1).contains("`locl`"));
    assert!(report["exclusions"].to_string().contains("such as bot, local"));
    assert!(project.fails(&["conform", "--from", "999"]).contains("the ledger ends at record"));
}

#[test]
fn approvals_orders_and_erasure_leave_the_other_five_supported_and_a_restore_does_not() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let backup = desk.project.backup();
    let held = desk.held(json!({ "amount": 500 }));
    desk.project.ok(&["approve", &held, "--yes"]);
    let worker = desk.project.ok(&["token", "create", "--adapter", "billing"]);
    assert_eq!(
        desk.server.call("POST", "/v1/orders/claim", &worker, &json!({})).1["orders"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    desk.project.ok(&[
        "erase",
        &desk.refund(json!({ "amount": 1 }))["decision"].to_string(),
        "--yes",
    ]);
    let (results, report) = conform(&desk.project, &[]);
    assert_eq!(results, "nsssss", "{:#}", report["conditions"]);
    assert!(report["conditions"][5].to_string().contains("approvals (1 in all)"));
    assert!(report["exclusions"].to_string().contains("signed their erasure"));

    let Desk { project, server, .. } = desk;
    drop(server);
    project.restore(&backup);
    for evidence in ["the anchor has seen", "as noticed in record"] {
        let (results, report) = conform(&project, &[]);
        assert!(results == "nnssss" && told(&report, 2).contains(evidence), "{results}");
        project.ok(&["stasis", "status"]);
    }
}

#[test]
fn a_sandbox_that_cannot_start_establishes_nothing_about_closure() {
    let (results, report) = conform(&Project::new("[sandbox]\nread = ['../gone']", OPEN), &[]);
    assert!(results == "nsssss" && told(&report, 1).contains("gone"));
}

#[test]
fn the_declared_scope_is_in_the_report_the_page_and_each_export_and_stays_text() {
    let scope = r#"[scope]
statement = "Refunds <script>alert(1)</script> \u001b[2J"
exclude = [{ what = "the <b>nightly</b> job", basis = "a person runs it" }]"#;
    let project = Project::new(DESK, OPEN);
    project.write("lychgate.toml", &format!("{DESK}{scope}"));
    assert!(project.ok(&["ratify", "--yes"]).contains("a person runs it"));
    let file = project.outside("report.html");
    let text = project.ok(&["conform", "--html", &file]);
    let page = std::fs::read_to_string(&file).unwrap();
    assert!(text.contains(r"</script> \u{1b}[2J") && page.contains("the &lt;b&gt;nightly"));
    assert!(
        ["<script", "<b>", "\u{1b}", "src=", "href=", "url("].iter().all(|it| !page.contains(it))
    );

    let decision =
        project.mcp().call("look", json!({}))["_meta"]["lychgate"]["decision"].to_string();
    let declared = conform(&project, &[]).1["scope"].take();
    assert_eq!(
        (&declared["targets"]["billing"], &declared["ratification"]),
        (&json!("adapter"), &json!(3))
    );
    for chosen in [&[][..], &[&*decision], &["--from", &decision]] {
        assert_eq!(project.verified(chosen)["scope"], declared);
        let file = project.outside("export.jsonl");
        let export = std::fs::read_to_string(&file).unwrap();
        assert!(export.lines().next().unwrap().contains("nightly"));
        std::fs::write(&file, export.replacen("nightly", "hourly", 1)).unwrap();
        assert!(project.verify(&file, &[]).1["witness"].as_str().unwrap().contains("scope"));
    }
}
