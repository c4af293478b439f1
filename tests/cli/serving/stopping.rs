//! What clients and load balancers see when a gate is told to stop.

use std::net::TcpStream;

use serde_json::json;

use super::{PROPOSE, parsed, refund, serve, verdict};
use crate::harness::eventually;
use crate::harness::serving::Serving;

fn await_unready(gate: &Serving) {
    eventually(|| gate.get("monitor", "/readyz").body.contains("stopping").then_some(()));
}

#[test]
fn every_wait_ends_with_its_usual_answer_and_holds_stay_pending() {
    let (project, mut gate, token) = serve(&["--drain-timeout", "10m"]);
    let worker = project.ok(&["token", "create", "--adapter", "mail"]);
    project.ok(&["token", "create", "--adapter", "billing"]);
    let send =
        |request: &str, token: &str, body: &str| gate.connect("first").send(request, token, body);
    let held = parsed(&gate.ask("first", PROPOSE, &token, &refund(500)))["decision"].take();
    let mut waits = [
        send("POST /v1/intents?wait=600", &token, &refund(501)),
        send(&format!("GET /v1/decisions/{held}?wait=600"), &token, ""),
        send("POST /v1/intents?wait=600", &token, &refund(1)),
    ];
    let mut claim = send("POST /v1/orders/claim?wait=600", &worker, "{}");
    let hello = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {} });
    let opened = gate.ask("first", "POST /mcp", &token, &hello.to_string()).head;
    let session = opened.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
    let mut stream = send(&format!("GET /mcp\n{session}"), &token, "");
    assert_eq!(stream.answer().status, 200);
    let _silent = gate.connect("first");
    gate.await_metric(r#"load{door="agent",limit="requests"}"#, 3);
    gate.await_metric(r#"load{door="adapter",limit="requests"}"#, 1);

    gate.terminate();
    assert_eq!(
        waits.each_mut().map(|wait| verdict(&wait.answer())),
        ["hold:needs_approval", "hold:needs_approval", "allow:policy"]
    );
    assert_eq!(parsed(&claim.answer()), json!({ "orders": [] }));
    assert!(stream.rest().ends_with("\r\n0\r\n\r\n"));
    assert!(gate.exit().success());
    assert_eq!(project.list(&["pending"]).len(), 2);
}

#[test]
fn it_serves_while_not_ready_until_a_second_signal() {
    let (_project, mut gate, token) = serve(&["--drain-delay", "10m"]);
    assert_eq!(gate.get("monitor", "/readyz").status, 200);
    gate.terminate();
    await_unready(&gate);
    assert_eq!(["/readyz", "/healthz"].map(|path| gate.get("monitor", path).status), [503, 200]);
    assert_eq!(verdict(&gate.ask("first", PROPOSE, &token, &refund(1))), "allow:policy");
    gate.terminate();
    assert_eq!(gate.exit().code(), Some(1));
}

#[test]
fn a_request_in_flight_may_finish_but_not_for_ever() {
    let (_project, mut gate, token) = serve(&["--drain-timeout", "3s", "--read-timeout", "10m"]);
    let body = refund(1);
    let [finishing, stuck] =
        [(); 2].map(|()| gate.connect("first").head(PROPOSE, &token, body.len()));
    gate.await_metric(r#"load{door="agent",limit="requests"}"#, 2);
    gate.terminate();
    await_unready(&gate);
    eventually(|| TcpStream::connect(gate.address("first")).err());
    assert_eq!(verdict(&finishing.write(body.as_bytes()).answer()), "allow:policy");
    assert_eq!(stuck.rest(), "");
    assert!(gate.exit().success());
    assert!(gate.log().contains("cut off"), "{}", gate.log());
}
