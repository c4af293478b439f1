//! Questions and answers: whose they are, and what one approval covers.

use serde_json::{Value, json};

use super::peer::Peer;
use crate::harness::fixture::Fixture;
use crate::harness::{Project, eventually, ruling};

const OPEN: &str = r#"allow contains "open" if true"#;

fn project(era: &str, more: &str, policy: &str) -> Project {
    let project = Project::empty();
    let table = &Fixture::new(&project, "test", era, "stdio").table;
    project.init(&format!("approvals.wait = '0s'\n{table}harm = 'restorable'\n{more}"), policy);
    project
}

fn second_round(first: &Value, name: &str) -> Value {
    let key = first["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let answers = json!({ key: { "action": "accept", "content": { "name": name } } });
    json!({ "name": "test_elicitation", "inputResponses": answers, "requestState": first["result"]["requestState"] })
}

#[test]
fn one_approval_and_one_charge_cover_every_round_and_a_round_works_once() {
    let policy = format!("{OPEN}\nask contains \"careful\" if input.action.harm != \"none\"");
    for (era, sent) in [("old", 1), ("new", 2)] {
        let project = project(
            era,
            "[[budget]]\ntarget = 'test'\nmax = 1\nper = 'day'\nover = 'deny'",
            &policy,
        );
        let mut peer = Peer::stdio(&project, "new");
        let held = peer.call("test_elicitation", json!({}));
        project.ok(&["approve", &held["_meta"]["lychgate"]["pending"].to_string(), "--yes"]);
        let again =
            second_round(&peer.round("tools/call", json!({ "name": "test_elicitation" })), "Ann");
        let mut other = again.clone();
        other["name"] = "echo".into();
        assert_eq!(peer.round("tools/call", other)["error"]["code"], -32602);
        assert!(peer.round("tools/call", again.clone()).to_string().contains("Ann"));
        assert_eq!(peer.round("tools/call", again)["error"]["code"], -32602);
        assert_eq!(
            (project.received("test", "tools/call").len(), project.list(&["pending"]).len()),
            (sent, 0)
        );
        assert_eq!(ruling(&peer.call("test_elicitation", json!({}))), "deny:over_budget");
        project.verified(&[]);
    }
}

#[test]
fn a_refusal_between_rounds_stops_the_call() {
    for era in ["old", "new"] {
        let project = project(era, "", OPEN);
        let mut peer = Peer::stdio(&project, "new");
        let first = peer.round("tools/call", json!({ "name": "test_elicitation" }));
        project.ok(&["refuse", "--target", "test", "--operation", "test_elicitation", "--yes"]);
        let stopped = peer.round("tools/call", second_round(&first, "Ann")).to_string();
        assert!(stopped.contains("stopped since") && !stopped.contains("Ann"), "{stopped}");
        assert_eq!(project.received("test", "tools/call").len(), 1);
    }
}

#[test]
fn a_resource_takes_the_labels_of_its_servers_tools_and_a_list_does_not() {
    let project = project("old", "operations.echo.labels = ['untrusted']", OPEN);
    let mut peer = Peer::stdio(&project, "old");
    peer.result("resources/list", json!({}));
    assert!(project.list(&["labels"]).is_empty());
    peer.result("resources/read", json!({ "uri": "test://static-text" }));
    assert_eq!(project.list(&["labels"])[0]["labels"], json!(["untrusted"]));
}

#[test]
fn two_runs_that_both_use_id_1_get_their_own_questions_and_replies() {
    for era in ["old", "new"] {
        let project = project(era, "", OPEN);
        let gate = project.serve();
        let [mut ann, mut bob] =
            ["ann", "bob"].map(|name| Peer::http(&gate, &project.token(name), "new"));
        let [for_ann, for_bob] = [&mut ann, &mut bob]
            .map(|peer| peer.round("tools/call", json!({ "name": "test_elicitation" })));
        assert_eq!(bob.round("tools/call", second_round(&for_ann, "Bob"))["error"]["code"], -32602);
        assert!(ann.round("tools/call", second_round(&for_ann, "Ann")).to_string().contains("Ann"));
        assert!(bob.round("tools/call", second_round(&for_bob, "Bob")).to_string().contains("Bob"));
    }
}

#[test]
fn a_log_line_is_dropped_once_it_could_be_another_runs() {
    let project = project("old", "", OPEN);
    let gate = project.serve();
    let lines = |name: &str| {
        let mut peer = Peer::http(&gate, &project.token(name), "old");
        peer.result("initialize", json!({ "capabilities": {} }));
        assert_eq!(peer.text("test_tool_with_logging", json!({})), "logged");
        (peer.heard.len(), peer.text("pid", json!({})))
    };
    let ((first, process), (second, same)) = (lines("ann"), lines("bob"));
    assert_eq!((first, second, process), (3, 0, same));
}

#[test]
fn only_the_gate_proposes_an_answer_and_roots_go_where_they_are_ratified() {
    let project = project("old", "roots = true", OPEN);
    let (gate, token) = (project.serve(), project.token("bot"));
    assert_eq!(
        ruling(&gate.propose(&token, "test", "request/answer", json!({}))),
        "deny:unregistered"
    );
    let read =
        gate.propose(&token, "test", "resources/read", json!({ "uri": "test://static-text" }));
    assert_eq!(read["result"]["contents"][0]["text"], "From test");
    let roots =
        Peer::http(&gate, &token, "old").text("test_input_required_result_list_roots", json!({}));
    assert!(roots.contains("file:///"), "{roots}");
}

#[test]
fn a_question_that_comes_before_any_call_reaches_the_client() {
    let project = project("old", "roots = true", OPEN);
    project.write("eager.txt", "");
    let mut peer = Peer::stdio(&project, "old");
    let told = eventually(|| {
        peer.result("tools/list", json!({}));
        project.received("test", "roots").pop()
    });
    assert_eq!(told["params"]["roots"][0]["uri"], "file:///");
}

#[test]
fn meta_that_would_need_an_approval_is_left_off_and_prompts_nobody() {
    let project = project("new", "", r#"ask contains "everything" if true"#);
    let (mut peer, call) =
        (Peer::stdio(&project, "old"), |id| json!({ "name": "echo", "_meta": { "use": id } }));
    let held = peer.result("tools/call", call(1));
    project.ok(&["approve", &held["_meta"]["lychgate"]["pending"].to_string(), "--yes"]);
    assert_eq!(peer.result("tools/call", call(2))["isError"], false);
    assert!(project.received("test", "tools/call")[0]["params"]["_meta"]["use"].is_null());
    assert!(project.list(&["pending"]).is_empty());
}

#[test]
fn headers_must_agree_with_the_body_and_a_session_ends() {
    let project = project("old", "", OPEN);
    let (gate, token) = (project.serve(), project.token("bot"));
    let mut peer = Peer::http(&gate, &token, "new");
    let call =
        peer.message("tools/call", json!({ "name": "echo", "arguments": { "city": "Oslo" } }));
    let city = ("mcp-param-city", "Oslo");
    for wrong in [
        vec![],
        vec![("mcp-param-city", "Rome")],
        vec![city, ("mcp-name", "pid")],
        vec![city, ("mcp-method", "ping")],
    ] {
        let mut reply = peer.send(&call, &wrong).unwrap();
        assert_eq!(
            (reply.status, reply.next().unwrap()["error"]["code"].take()),
            (400, json!(-32020)),
            "{wrong:?}"
        );
    }
    assert_eq!(peer.send(&call, &[city]).unwrap().status, 200);
    assert_eq!(project.received("test", "tools/call").len(), 1);
    assert_eq!(peer.request("tasks/get", json!({}))["error"]["code"], -32601);
    assert!(
        project
            .list(&["log"])
            .iter()
            .any(|line| line["operation"] == "tasks/get" && line["verdict"] == "deny")
    );
    assert_eq!(peer.exchange("GET", &[], String::new()).unwrap().status, 405);

    let mut old = Peer::http(&gate, &token, "old");
    let batch = json!([{ "id": 1, "method": "ping" }, { "method": "notifications/initialized" }, { "id": 2, "method": "tools/list" }]);
    assert_eq!(old.send(&batch, &[]).unwrap().next().unwrap().as_array().unwrap().len(), 2);
    let mut standing = old.exchange("GET", &[], String::new()).unwrap();
    old.call("test_trigger_prompt_change", json!({}));
    assert_eq!(standing.next().unwrap()["method"], "notifications/prompts/list_changed");
    assert_eq!(old.exchange("DELETE", &[], String::new()).unwrap().status, 200);
    assert_eq!((standing.next(), old.start("ping", json!({})).unwrap().status), (None, 404));
}

#[test]
fn the_starter_asks_about_an_answer_only_if_untrusted_input_could_steer_an_effect() {
    for era in ["old", "new"] {
        let project = Project::empty();
        let table = &Fixture::new(&project, "test", era, "stdio").table;
        let terms = "harm = 'restorable'\noperations.pid.labels = ['untrusted']\noperations.test_elicitation.harm = 'mitigable'";
        project.write("lychgate.toml", &format!("approvals.wait = '0s'\n{table}{terms}"));
        project.ok(&["init", "--yes", "--name", "founder"]);
        let mut peer = Peer::stdio(&project, "new");
        let answer = |peer: &mut Peer, first: Value| {
            peer.round("tools/call", second_round(&first, "Ann")).to_string()
        };
        let approved = |peer: &mut Peer| {
            let held = peer.call("test_elicitation", json!({}));
            project.ok(&["approve", &held["_meta"]["lychgate"]["pending"].to_string(), "--yes"]);
            peer.round("tools/call", json!({ "name": "test_elicitation" }))
        };
        let first = approved(&mut peer);
        assert!(answer(&mut peer, first).contains("Ann"));
        peer.call("pid", json!({}));
        assert!(peer.text("test_streaming_elicitation", json!({})).contains("Ann"));
        let first = approved(&mut peer);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let held = eventually(|| project.list(&["pending"]).pop());
                project.ok(&["reject", &held["id"].to_string(), "--yes"]);
            });
            let said = answer(&mut peer, first);
            assert!(!said.contains("Ann") && said.contains("answer got"), "{said}");
        });
    }
}

#[test]
fn a_call_is_not_sent_again_for_a_request_for_nothing() {
    let project = project("new", "", OPEN);
    let said = Peer::stdio(&project, "old").text("stall", json!({}));
    assert!(said.contains("named none"), "{said}");
    assert_eq!(project.received("test", "tools/call").len(), 1);
}

#[test]
fn a_question_between_calls_reaches_only_a_run_that_has_the_servers_labels() {
    for (labels, is_asked) in [("[]", true), ("['untrusted']", false)] {
        let project = project("old", &format!("operations.echo.labels = {labels}"), OPEN);
        let mut peer = Peer::stdio(&project, "old");
        peer.call("ask_later", json!({}));
        project.write("now.txt", "");
        let heard = eventually(|| {
            peer.result("ping", json!({}));
            project.received("test", "later").pop()
        });
        assert_eq!(
            (heard.to_string().contains("Ann"), peer.heard.len()),
            (is_asked, if is_asked { 2 } else { 0 }),
            "{heard}"
        );
    }
}
