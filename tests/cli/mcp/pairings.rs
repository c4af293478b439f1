//! Every kind of client before every kind of server.

use serde_json::{Value, json};

use super::peer::Peer;
use crate::harness::fixture::Fixture;
use crate::harness::{Project, eventually};

const POLICY: &str = r#"
allow contains "open" if true
deny contains "binary" if endswith(input.action.args.uri, "binary")
deny contains "a password" if contains(json.marshal(input.action.args), "hunter2")
"#;
const WATCHED: &str = "test://watched-resource";

#[test]
fn an_old_local_server() {
    serves_every_client("old", "stdio");
}

#[test]
fn an_old_remote_server() {
    serves_every_client("old", "http");
}

#[test]
fn a_new_local_server() {
    serves_every_client("new", "stdio");
}

#[test]
fn a_new_remote_server() {
    serves_every_client("new", "http");
}

fn serves_every_client(era: &str, transport: &str) {
    let project = Project::empty();
    let fixture = Fixture::new(&project, "test", era, transport);
    project.init(&format!("{}harm = 'restorable'", fixture.table), POLICY);
    let (gate, by_notice) = (project.serve(), transport == "stdio" || era == "old");
    for era in ["old", "new"] {
        for mut peer in [Peer::stdio(&project, era), Peer::http(&gate, &project.token(era), era)] {
            assert_eq!(peer.hello["instructions"], "This is test.");
            reads(&mut peer);
            hears(&mut peer);
            answers(&mut peer);
            adds_meta(&mut peer, &project);
            cancels(&mut peer, &project, by_notice);
            subscribes(&mut peer, &project);
        }
    }
    let log = project.read("test.log");
    assert!(
        !log.contains("hunter2") && !log.contains("static-binary") && !log.contains("file:///")
    );
    project.verified(&[]);
}

fn reads(peer: &mut Peer) {
    let first = peer.result("resources/list", json!({}));
    let last = peer.result("resources/list", json!({ "cursor": first["nextCursor"] }));
    assert_eq!(
        (&first["resources"][1]["novel"], &last["resources"][0]["uri"]),
        (&json!(1), &json!(WATCHED))
    );
    assert!(last["nextCursor"].is_null(), "a repeating cursor ends");
    let read = peer.result(
        "resources/read",
        json!({ "uri": "test://static-text", "URI": "test://static-binary" }),
    );
    assert_eq!(read["contents"][0]["text"], "From test");
    if peer.is_new {
        assert_eq!(
            (&read["resultType"], &read["cacheScope"]),
            (&json!("complete"), &json!("private"))
        );
    }
    let denied = peer.request("resources/read", json!({ "uri": "test://static-binary" }));
    assert_eq!(denied["error"]["data"]["rules"], json!(["binary"]));
    let absent = peer.request("resources/read", json!({ "uri": "test://absent" }));
    assert_eq!(absent["error"]["code"], if peer.is_new { -32602 } else { -32002 });
    assert_eq!(peer.text("files_read_all", json!({})), "dotted");
}

fn hears(peer: &mut Peer) {
    let mut during = |tool: &str, meta: Value, field: &str| {
        peer.heard.clear();
        peer.result("tools/call", json!({ "name": tool, "_meta": meta }));
        Value::from_iter(peer.heard.iter().map(|message| message["params"][field].clone()))
    };
    assert_eq!(
        during("test_tool_with_progress", json!({ "progressToken": "p" }), "progressToken"),
        json!(["p", "p", "p"])
    );
    let level = |level| json!({ "io.modelcontextprotocol/logLevel": level });
    assert_eq!(
        during("test_tool_with_logging", level("info"), "level"),
        json!(["info", "info", "info"])
    );
    if !peer.is_new {
        peer.result("logging/setLevel", json!({ "level": "error" }));
    }
    peer.heard.clear();
    peer.result("tools/call", json!({ "name": "test_tool_with_logging", "_meta": level("error") }));
    assert!(peer.heard.is_empty());
}

fn answers(peer: &mut Peer) {
    let text = peer.text("test_input_required_result_multi_round", json!({}));
    assert_eq!((text.matches("Ann").count(), peer.heard.len()), (2, 2), "{text}");
    let prompt = peer.result("prompts/get", json!({ "name": "test_input_required_result_prompt" }));
    assert!(prompt.to_string().contains("Ann"));
    let roots =
        peer.request("tools/call", json!({ "name": "test_input_required_result_list_roots" }));
    assert!(!roots.to_string().contains("state-ok"), "{roots}");
    peer.says = json!({ "name": "hunter2" });
    let denied = peer.request("tools/call", json!({ "name": "test_elicitation" }));
    assert!(denied.to_string().contains("got deny (policy)"), "{denied}");
}

fn adds_meta(peer: &mut Peer, project: &Project) {
    for (trace, arrives) in [("abc", json!("abc")), ("hunter2", Value::Null)] {
        peer.result("tools/call", json!({ "name": "echo", "_meta": { "trace": trace } }));
        assert_eq!(
            project.received("test", "tools/call").pop().unwrap()["params"]["_meta"]["trace"],
            arrives
        );
    }
}

fn cancels(peer: &mut Peer, project: &Project, by_notice: bool) {
    let count = |method| project.received("test", method).len();
    let (calls, unknown) = (count("tools/call"), project.list(&["resolve"]).len());
    let request =
        peer.message("tools/call", json!({ "name": "hang", "arguments": { "n": calls } }));
    let hung = peer.send_unread(&request);
    eventually(|| (count("tools/call") > calls).then_some(()));
    let id = project.received("test", "tools/call").pop().unwrap()["id"].take();
    if hung.is_none() || !peer.is_new {
        peer.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } }), &[]);
    } else {
        drop(hung);
    }
    eventually(|| (project.list(&["resolve"]).len() > unknown).then_some(()));
    if by_notice {
        eventually(|| {
            project
                .received("test", "notifications/cancelled")
                .pop()
                .filter(|notice| notice["params"]["requestId"] == id)
        });
    }
}

fn subscribes(peer: &mut Peer, project: &Project) {
    let mut stream = if peer.is_new {
        let wanted = json!({ "resourceSubscriptions": [WATCHED, "test://static-binary"] });
        let mut listen = peer.message("subscriptions/listen", json!({ "notifications": wanted }));
        listen["id"] = "s".into();
        let mut stream = peer.send(&listen, &[]);
        assert_eq!(
            peer.next(&mut stream)["params"]["notifications"]["resourceSubscriptions"],
            json!([WATCHED])
        );
        stream
    } else {
        peer.result("resources/subscribe", json!({ "uri": WATCHED }));
        peer.exchange("GET", &[], String::new())
    };
    peer.heard.clear();
    peer.call("touch", json!({ "uri": "test://static-text" }));
    peer.call("touch", json!({ "uri": WATCHED }));
    let update = peer.heard.pop().unwrap_or_else(|| peer.next(&mut stream));
    assert_eq!(
        (&update["method"], &update["params"]["uri"]),
        (&json!("notifications/resources/updated"), &json!(WATCHED))
    );
    assert_eq!(
        update["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"] == "s",
        peer.is_new
    );
    assert!(project.list(&["log"]).iter().any(|line| line["operation"] == "resources/subscribe"));
}
