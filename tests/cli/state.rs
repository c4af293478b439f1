//! Writes that are judged on state which the gate reads for itself.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::{eventually, ruling};
use crate::{Desk, id_in};

const RULES: &str = r#"
allow contains "reads" if input.action.harm == "none"
allow contains "own ticket" if input.state.owner == "bot"
ask contains "large" if { input.action.args.amount > 100; input.state.owner == "bot" }
"#;

/// A tracker whose answer a test sets, and which notes each request.
#[derive(Clone, Default)]
pub struct Tracker(Arc<Mutex<(String, Vec<String>)>>);

impl Tracker {
    pub fn desk(more: &str) -> (Self, Desk) {
        let (tracker, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let toml = format!(
            "[http.tracker]\nurl = 'http://{}/api'\n[adapter.billing]\noperations.refund.harm = 'restorable'\n\
             [adapter.billing.operations.refund.state]\ntarget = 'tracker'\npath = '/tickets/{{args.ticket}}'\n{more}",
            listener.local_addr().unwrap()
        );
        let served = tracker.clone();
        std::thread::spawn(move || {
            let mut hung = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head = Vec::from_iter(
                    BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty()),
                );
                let (answer, seen) = &mut *served.0.lock().unwrap();
                seen.extend(head.into_iter().next());
                match answer.split_once(' ') {
                    Some((status, body)) => drop(write!(
                        stream,
                        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                        body.len()
                    )),
                    None => hung.push(stream),
                }
            }
        });
        tracker.owner("bot", 1);
        (tracker, Desk::new(&toml, RULES))
    }

    pub fn answers(&self, answer: &str) {
        self.0.lock().unwrap().0 = answer.into();
    }

    fn owner(&self, owner: &str, version: u32) {
        self.answers(&format!("200 {}", json!({ "owner": owner, "version": version })));
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().1)
    }
}

fn refund(amount: u32) -> Value {
    json!({ "ticket": "t 1", "amount": amount })
}

#[test]
fn policy_sees_what_the_gate_read_and_not_what_the_agent_says() {
    let (tracker, desk) = Tracker::desk("fields = ['owner']");
    let allowed = desk.refund(refund(1));
    assert_eq!(
        (ruling(&allowed).as_str(), tracker.requests()),
        ("allow:policy", vec!["GET /api/tickets/t%201 HTTP/1.1".into()])
    );
    let order = desk.worker("billing").next();
    assert!(
        order["precondition"] == json!({ "owner": "bot" }) && order["hashes"]["state"].is_string()
    );

    tracker.owner("other", 1);
    assert_eq!(
        desk.ruling(json!({ "ticket": 1, "amount": 1, "state": { "owner": "bot" } })),
        "deny:no_rule"
    );
    let with_state = json!({ "target": "billing", "operation": "refund", "args": refund(1), "state": { "owner": "bot" } });
    assert_eq!(desk.server.call("POST", "/v1/intents", &desk.token, &with_state).0, 400);
    tracker.requests();
    for ticket in [json!(".."), json!("../t"), json!(""), json!([1]), Value::Null] {
        assert_eq!(
            desk.ruling(json!({ "ticket": ticket, "amount": 1 })),
            "deny:state_unavailable",
            "{ticket}"
        );
    }
    desk.project.ok(&["stasis", "enter", "--target", "tracker"]);
    assert!(desk.refund(refund(1))["next"].to_string().contains("deny (stasis)"));
    desk.project.ok(&["stasis", "exit", "--yes"]);
    desk.project.ok(&["refuse", "--target", "billing", "--yes"]);
    assert_eq!((desk.ruling(refund(1)).as_str(), tracker.requests().len()), ("hold:refused", 0));
    desk.project.verified(&[]);
    desk.project.verified(&[&allowed["decision"].to_string()]);
}

#[test]
fn a_provider_that_hangs_or_returns_junk_allows_nothing() {
    let (tracker, desk) = Tracker::desk(
        "timeout = '500ms'\nschema = { type = 'object', required = ['owner'], maxProperties = 2 }",
    );
    let large = format!("200 {}", json!({ "owner": "bot", "more": "x".repeat(1 << 20) }));
    for (answer, cause) in [
        ("hang", "in time"),
        ("200 <html>", "not JSON"),
        (r#"200 {"owner":"other","owner":"bot"}"#, "canonical"),
        ("200 {}", "schema at /required"),
        (r#"200 {"owner":"bot","a":1,"b":2}"#, "schema at /maxProperties."),
        ("200 null", "not a JSON object"),
        (r#"404 {"owner":"bot"}"#, "404"),
        (r#"302 {"owner":"bot"}"#, "302"),
        (&large, "1 MiB"),
    ] {
        tracker.answers(answer);
        let reply = desk.refund(refund(1));
        assert!(
            ruling(&reply) == "deny:state_unavailable" && reply["next"].to_string().contains(cause),
            "{reply}"
        );
    }
    assert!(desk.worker("billing").claim(json!({})).is_empty());
    tracker.owner("bot", 1);
    assert_eq!(desk.ruling(refund(1)), "allow:policy");
    desk.project.verified(&[]);
}

#[test]
fn state_that_has_changed_since_the_agent_read_it_is_a_conflict() {
    let (tracker, desk) = Tracker::desk("require_expect = true");
    let send = |path, expect: &Value| {
        let intent = json!({ "target": "billing", "operation": "refund", "args": refund(1), "expect": expect });
        desk.server.call("POST", path, &desk.token, &intent).1
    };
    let seen = send("/v1/state", &Value::Null);
    assert_eq!(seen["state"], json!({ "owner": "bot", "version": 1 }));
    tracker.owner("bot", 2);
    let stale = send("/v1/intents", &seen["digest"]);
    assert!(
        ruling(&stale) == "deny:state_conflict"
            && stale["next"].to_string().contains("Read it again")
    );
    assert_eq!(
        [Value::Null, json!("x")].map(|expect| ruling(&send("/v1/intents", &expect))),
        ["deny:state_conflict", "deny:malformed"]
    );
    assert_eq!(
        ruling(&send("/v1/intents", &send("/v1/state", &Value::Null)["digest"])),
        "allow:policy"
    );

    let mut client = desk.project.mcp();
    let tools = client.request("tools/list", json!({}))["tools"].take();
    assert!(
        tools[0]["inputSchema"]["properties"]["lychgate_expect"].is_object()
            && tools[1]["name"] == "lychgate_state"
    );
    let read =
        client.call("lychgate_state", json!({ "tool": "refund", "arguments": { "ticket": 1 } }));
    let read: Value = serde_json::from_str(read["content"][0]["text"].as_str().unwrap()).unwrap();
    let call = |digest: &Value| json!({ "ticket": 1, "amount": 1, "lychgate_expect": digest });
    assert_eq!(
        [&seen, &read].map(|state| ruling(&client.call("refund", call(&state["digest"])))),
        ["deny:state_conflict", "allow:policy"]
    );
    desk.project.verified(&[]);
}

#[test]
fn an_approval_counts_only_on_the_state_that_was_shown() {
    let (tracker, mut desk) = Tracker::desk("");
    let application = desk.project.ok(&["token", "create", "--application", "bot"]);
    let approved = |desk: &Desk, id: &str| {
        assert!(desk.project.ok(&["approve", id, "--yes"]).contains("\"owner\": \"bot\""));
        let decided =
            || Some(desk.became(id)).filter(|reply| reply["decision"].as_u64() != id.parse().ok());
        eventually(decided)
    };
    let reassigned = desk.held(refund(500));
    tracker.owner("other", 1);
    assert_eq!(ruling(&approved(&desk, &reassigned)), "deny:no_rule");

    tracker.owner("bot", 1);
    let edited = desk.held(refund(500));
    tracker.owner("bot", 2);
    let again = approved(&desk, &edited);
    assert_eq!(ruling(&again), "hold:needs_approval");
    assert!(desk.worker("billing").claim(json!({})).is_empty());
    assert_eq!(ruling(&approved(&desk, &again["pending"].to_string())), "allow:approved");
    assert_eq!(desk.worker("billing").next()["precondition"]["version"], 2);

    // The run has ended, no gate is running, and the provider is down when one starts.
    let run = desk.server.call("POST", "/v1/runs", &application, &json!({})).1;
    let held = desk.server.propose(
        run["token"].as_str().unwrap(),
        "billing",
        "refund",
        refund(600),
    )["pending"]
        .to_string();
    desk.server.call("DELETE", &format!("/v1/runs/{}", run["run"]), &application, &Value::Null);
    desk.server.child.kill().unwrap();
    assert!(desk.project.ok(&["approve", &held, "--yes"]).contains("reads the state again"));
    tracker.answers("500 down");
    tracker.requests();
    desk.restart();
    eventually(|| tracker.requests().pop());
    tracker.owner("bot", 2);
    let order = desk.worker("billing").next();
    assert_eq!(order["action"]["args"]["amount"], 600);
    desk.project.verified(&[]);
    let read = id_in(
        desk.project
            .ok(&["explain", &order["id"].to_string()])
            .lines()
            .find(|line| line.contains("read by"))
            .unwrap(),
    );
    desk.project.verified(&[&read]);
}

#[test]
fn a_waiting_call_reads_again_only_once_it_is_approved() {
    let (tracker, desk) = Tracker::desk("");
    let intent =
        json!({ "target": "billing", "operation": "refund", "args": refund(500), "wait": 20 });
    std::thread::scope(|scope| {
        let agent = scope.spawn(|| desk.server.call("POST", "/v1/intents", &desk.token, &intent).1);
        let id = eventually(|| desk.project.list(&["pending"]).pop())["id"].to_string();
        desk.project.token("news");
        assert_eq!(tracker.requests().len(), 1);
        desk.project.ok(&["approve", &id, "--yes"]);
        assert_eq!(ruling(&agent.join().unwrap()), "allow:approved");
    });
    assert_eq!(desk.worker("billing").claim(json!({ "max": 9 })).len(), 1);
}

#[test]
fn an_outside_connector_or_an_mcp_tool_can_be_the_provider() {
    let write = "[adapter.billing.operations.refund]\nharm = 'restorable'\nstate = { target = 'source', operation = 'read', args = { path = '{args.ticket}' }";
    let desk =
        Desk::new(&format!("[adapter.source]\noperations.read.harm = 'none'\n{write} }}"), RULES);
    assert!(desk.refund(refund(1))["next"].to_string().contains("no worker"));
    let connector = desk.worker("source");
    connector.next();
    for (outcome, expected) in [("done", "allow:policy"), ("failed", "deny:state_unavailable")] {
        std::thread::scope(|scope| {
            let agent = scope.spawn(|| desk.ruling(refund(1)));
            let order = connector.next();
            assert_eq!(order["action"]["args"], json!({ "path": "t 1" }));
            connector.report(&order, outcome, json!({ "owner": "bot" }));
            assert_eq!(agent.join().unwrap(), expected);
        });
    }
    desk.project.verified(&[]);

    let project = crate::with_server_files();
    let server = "[mcp.source]\ncommand = ['sh', 'server.sh']\n";
    project.write("lychgate.toml", &format!("{server}{write} }}"));
    project.set_policy(
        r#"allow contains "read" if input.action.harm == "none"
        allow contains "seen" if input.state.ok"#,
    );
    assert!(
        project
            .fails(&["init", "--yes"])
            .contains("lychgate.toml:5: `source` operation `read` cannot give state")
    );
    project.write("lychgate.toml", &format!("{server}operations.read.harm = 'none'\n{write} }}"));
    project.ok(&["init", "--yes"]);
    assert_eq!(ruling(&project.mcp().call("refund", refund(1))), "deny:state_unavailable");
    project.write(
        "server.sh",
        &project.read("server.sh").replace(r#""n":18446744073709551617"#, r#""ok":true"#),
    );
    assert_eq!(ruling(&project.mcp().call("refund", refund(1))), "allow:policy");
}

#[test]
fn a_grant_does_not_release_the_approved_action_on_state_that_no_one_saw() {
    let (tracker, desk) = Tracker::desk("");
    let held = desk.held(refund(500));
    tracker.owner("bot", 2);
    desk.project.ok(&["approve", &held, "--times", "3", "--yes"]);
    eventually(|| {
        desk.project
            .list(&["pending"])
            .pop()
            .filter(|item| item["id"].as_u64() != held.parse().ok())
    });
    assert_eq!(desk.ruling(refund(500)), "hold:needs_approval");
    assert!(desk.worker("billing").claim(json!({ "wait": 1.5 })).is_empty());

    tracker.owner("other", 3);
    assert_eq!(desk.ruling(refund(500)), "deny:no_rule");
    assert!(desk.project.list(&["pending"]).is_empty(), "a denial on other state ends the item");
    desk.project.verified(&[]);
}

#[test]
fn policy_can_keep_a_provider_for_the_gates_own_reads() {
    let (_tracker, desk) = Tracker::desk("");
    let rule = "deny contains \"the gate's\" if { input.action.harm == \"none\"; not input.action.for_state }";
    desk.project.write("policy/more.rego", &format!("package lychgate\n{rule}\n"));
    desk.project.ok(&["ratify", "--yes"]);
    assert_eq!(desk.ruling(refund(1)), "allow:policy");
    let read = json!({ "target": "billing", "operation": "refund", "args": refund(1) });
    let (status, said) = desk.server.call("POST", "/v1/state", &desk.token, &read);
    assert!(status == 409 && said.to_string().contains("deny (policy)"), "{said}");
    desk.project.verified(&[]);
}
