//! However clients leave and however the gate ends, none of its descendants is left running.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Project, eventually};
use crate::raw::{Raw, request};
use crate::servers::{Repository, everything_server, table, time_server};

const DISCONNECTS: usize = 100;
/// Far less than the stubborn server's own life, so that its end cannot pass for the gate's work.
const CLEARING_TIME_MAX: Duration = Duration::from_secs(20);
/// The stubborn server, its child and its grandchild.
const STUBBORN: usize = 3;
const REFERENCE: usize = 5;
/// A signal to the gate, or else its client closes both pipes.
const ENDINGS: [Option<Signal>; 4] =
    [None, Some(Signal::KILL), Some(Signal::TERM), Some(Signal::HUP)];

#[test]
fn over_stdio() {
    leave_gates(&with_servers([]), DISCONNECTS, |_| ());
}

/// They are slow to start, so they meet each kind of ending once.
#[test]
fn over_stdio_with_the_reference_servers() {
    let repository = Repository::new();
    let project = with_servers(reference_servers(&repository));
    leave_gates(&project, ENDINGS.len(), |client| {
        start_reference_servers(client, &repository);
        assert!(running(&project).len() > REFERENCE, "{:?}", running(&project));
    });
}

#[test]
fn over_http() {
    let repository = Repository::new();
    let project = with_servers(reference_servers(&repository));
    let (mut gate, token) = (project.serve(), project.token("raw"));
    start_reference_servers(&mut Raw::http(&gate, &token), &repository);
    let mut at_first = 0;
    for round in 0..DISCONNECTS {
        let Raw::Http { headers, .. } = Raw::http(&gate, &token) else { unreachable!() };
        let head = String::from_iter(headers.iter().map(|(name, v)| format!("{name}: {v}\r\n")));
        let (address, body) = (gate.url.trim_start_matches("http://"), hang(round).to_string());
        let length = body.len();
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "POST /mcp HTTP/1.1\r\nhost: {address}\r\n{head}").unwrap();
        write!(stream, "content-length: {length}\r\n\r\n{body}").unwrap();
        eventually(|| (calls(&project) > round).then_some(()));
        if round == 0 {
            at_first = running(&project).len();
        }
    }
    assert!(at_first > STUBBORN + REFERENCE, "{:?}", running(&project));
    eventually(|| (running(&project).len() <= at_first).then_some(()));

    gate.child.kill().unwrap();
    assert_none_is_left(&project);
}

/// Starts `lychgate mcp` again and again, and ends each in the middle of a call.
fn leave_gates(project: &Project, rounds: usize, prepare: impl Fn(&mut Raw)) {
    let mut gates = Vec::new();
    for (round, ending) in (0..rounds).zip(ENDINGS.iter().cycle()) {
        let mut client = Raw::stdio(project.command(&["mcp"]));
        prepare(&mut client);
        let before = calls(project);
        client.send(&hang(round));
        // Every fifth leaves while the server may still be starting.
        if round % 5 != 4 {
            eventually(|| (calls(project) > before).then_some(()));
            assert!(running(project).len() > STUBBORN, "{:?}", running(project));
        }
        let Raw::Stdio(mut gate, output) = client else { unreachable!() };
        match ending {
            Some(signal) => kill_process(Pid::from_child(&gate.0), *signal).unwrap(),
            None => drop((gate.0.stdin.take(), output)),
        }
        // Kept, since dropping it would kill the gate that must notice by itself.
        gates.push(gate);
    }
    assert_none_is_left(project);
}

/// A ratified project with the stubborn server and these.
fn with_servers(more: impl IntoIterator<Item = (&'static str, Value)>) -> Project {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/peers/stubborn.sh");
    let servers =
        [("stubborn", json!({ "command": "sh", "args": [script] }))].into_iter().chain(more);
    let tables = servers.map(|(name, server)| table(name, &server) + "harm = \"none\"\n");
    let project = Project::new(&String::from_iter(tables), r#"allow contains "anything" if true"#);
    assert_none_is_left(&project);
    project
}

fn reference_servers(repository: &Repository) -> [(&'static str, Value); REFERENCE] {
    [
        ("everything", everything_server()),
        ("files", repository.files_server()),
        ("graph", repository.memory_server()),
        ("git", repository.git_server()),
        ("time", time_server()),
    ]
}

fn start_reference_servers(client: &mut Raw, repository: &Repository) {
    for (tool, arguments) in [
        ("echo", json!({ "message": "hello" })),
        ("list_allowed_directories", json!({})),
        ("read_graph", json!({})),
        ("git_log", json!({ "repo_path": repository.root() })),
        ("get_current_time", json!({ "timezone": "UTC" })),
    ] {
        let reply = client.ask("tools/call", &json!({ "name": tool, "arguments": arguments }));
        assert!(reply["result"].is_object() && reply["result"]["isError"] != true, "{reply}");
    }
}

/// Each has arguments of its own, or it would be held for the unknown outcome of the one before.
fn hang(round: usize) -> Value {
    request("tools/call", &json!({ "name": "hang", "arguments": { "round": round } }))
}

fn calls(project: &Project) -> usize {
    project.read("calls.log").len()
}

/// The command lines of the gates and of all that they started, known by their working folder.
fn running(project: &Project) -> Vec<String> {
    let folder = project.folder.canonicalize().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let ours = processes.filter(|path| path.join("cwd").read_link().is_ok_and(|cwd| cwd == folder));
    ours.filter_map(|path| Some(fs::read_to_string(path.join("cmdline")).ok()?.replace('\0', " ")))
        .collect()
}

#[track_caller]
fn assert_none_is_left(project: &Project) {
    let deadline = Instant::now() + CLEARING_TIME_MAX;
    while !running(project).is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(running(project), [""; 0]);
}
