//! `policy test` on Rego tests.

use serde_json::json;

use super::{drafted, tested};
use crate::DESK;
use crate::harness::Project;

fn project() -> Project {
    let project = drafted(DESK, include_str!("unit.rego").trim_start_matches("package lychgate"));
    project.write("policy/data.json", r#"{ "limit": 100 }"#);
    let tests = include_str!("unit_test.rego").replace('\n', "\r\n");
    project.write("policy/unit_test.rego", &format!("\u{feff}{tests}"));
    project
}

#[test]
fn each_rego_test_ends_as_its_name_says() {
    let project = project();
    let (status, lines) = tested(&project, &[]);
    assert_eq!((status, lines.len()), (1, 22));
    for line in lines.iter().filter(|line| !line["name"].as_str().unwrap().contains("twice")) {
        let named = format!("test_{}", line["result"].as_str().unwrap());
        assert!(line["name"].as_str().unwrap().contains(&named), "{line}");
    }
    let twice = Vec::from_iter(
        tested(&project, &["twice"]).1.iter().map(|line| json!([line["name"], line["result"]])),
    );
    let name = "data.lychgate_test.test_twice";
    assert_eq!(twice, [json!([name, "pass"]), json!([format!("{name}#01"), "fail"])]);
    assert!(!project.home.exists());
}

#[test]
fn a_test_that_does_not_pass_has_its_line_and_cause_and_fails_the_command() {
    let project = project();
    assert_eq!(project.ok(&["policy", "test", "test_pass"]), "9 of 9 tests passed.");
    for (filter, parts) in [
        ("fail_input", ["FAIL policy/unit_test.rego:12", "with input as refund(101)"]),
        ("with_a_rule", ["NOT RUN policy/unit_test.rego:", "this `with` is not supported"]),
        ("todo_", ["NOT RUN", "it is marked `todo_`"]),
        ("error_order", ["policy/policy.rego:", "cannot order null and number"]),
    ] {
        let output = project.run(&["policy", "test", filter]);
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.code() == Some(1) && parts.iter().all(|p| text.contains(p)),
            "{text}"
        );
    }
    project
        .write("policy/more_test.rego", "package more\ntest_a if true\nunused if cuont([]) == 0");
    let (status, lines) = tested(&project, &["more"]);
    assert_eq!(
        json!([status, lines[0]["result"], lines[1]["result"]]),
        json!([1, "pass", "not_run"])
    );
    assert!(project.fails(&["policy", "test", "nothing"]).contains("no tests match `nothing`"));
    assert!(drafted(DESK, "").fails(&["policy", "test"]).contains("no tests were found"));
}
