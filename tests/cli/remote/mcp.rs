use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use serde_json::json;

use super::{Team, said};
use crate::harness::eventually;
use crate::proxy::OPEN;
use crate::{calls, with_server};

fn team() -> Team {
    let policy = format!("{OPEN}\ndeny contains \"no\" if input.action.args.path == \"no\"");
    let team = Team::of(with_server("", &policy));
    Team { token: team.gate.token("bot"), ..team }
}

fn client(team: &Team) -> Child {
    let mut command = team.command(&["mcp"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn call(client: &mut Child, path: &str) {
    let params = json!({ "name": "read", "arguments": { "path": path } });
    let request = json!({ "jsonrpc": "2.0", "id": path, "method": "tools/call", "params": params });
    writeln!(client.stdin.as_mut().unwrap(), "{request}").unwrap();
}

/// With its input still open.
fn failure(mut client: Child) -> String {
    let _input = client.stdin.take();
    said(client.wait_with_output().unwrap(), false)
}

#[test]
fn calls_are_judged_at_the_gate_and_answered_byte_for_byte() {
    let team = team();
    let mut client = client(&team);
    call(&mut client, "yes");
    call(&mut client, "no");
    let replies = said(client.wait_with_output().unwrap(), true);
    assert!(
        replies.contains(r#"{"n":18446744073709551617}"#) && replies.contains("isError"),
        "{replies}"
    );
    assert_eq!(calls(&team.gate), 1);
    assert!(!team.laptop.home.exists());
    team.gate.verified(&[]);
}

#[test]
fn losing_the_gate_ends_the_client_and_resends_nothing() {
    let mut team = team();
    let mut client = client(&team);
    call(&mut client, "hang");
    eventually(|| (calls(&team.gate) == 1).then_some(()));
    team.stop_gate();
    assert!(failure(client).contains("may have been performed"));
    assert!(failure(self::client(&team)).contains("no usable answer"));
    assert_eq!(calls(&team.gate), 1);
}

#[test]
fn only_an_agents_token_in_force_keeps_it_open() {
    let mut team = team();
    let mut open = client(&team);
    call(&mut open, "yes");
    BufReader::new(open.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    team.gate.ok(&["token", "revoke", &team.token, "--yes"]);
    assert!(failure(open).contains("the token has ended"));
    assert!(failure(client(&team)).contains("error[bad-token]"));
    team.token = team.gate.ok(&["token", "create", "--application", "other"]);
    assert!(failure(client(&team)).contains("error[wrong-door]"));
    let none = team.command(&["mcp"]).env_remove("LYCHGATE_TOKEN").output().unwrap();
    assert!(said(none, false).contains("set LYCHGATE_TOKEN"));
}
