//! The worker as a process: its leases, its checks of an order, and its starting and stopping.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::harness::Server;

#[test]
fn a_crash_between_the_branch_and_the_pull_request_is_finished_by_the_next_worker() {
    let (rig, worker) = working("6s");
    let intent = rig.intent(BRANCH, notes());
    rig.github.on("POST git/refs", move |hub, usual| {
        let reply = usual(hub);
        drop(worker);
        hub.push("main", "other.txt", "100644");
        reply
    });
    let reply = rig.send(&intent, 0);
    let head = eventually(|| rig.github.hub().head(BRANCH));
    assert!(rig.github.hub().pulls.is_empty());

    let _next = rig.worker();
    let done = rig.became(&reply, 30);
    rig.assert_pull(&done, "done", 1);
    assert_eq!((&done["result"]["commit"], rig.github.count("POST git/refs")), (&json!(head), 1));
}

#[test]
fn no_write_starts_once_the_lease_has_lapsed() {
    let (rig, _worker) = working("4s");
    let intent = rig.intent(BRANCH, notes());
    rig.github.on("POST git/trees", |hub, usual| {
        std::thread::sleep(Duration::from_secs(4));
        usual(hub)
    });
    rig.assert_failed(&rig.send(&intent, 30), "the lease ran out");
    assert_eq!(rig.github.count("POST"), 1);
    rig.assert_untouched();
}

#[test]
fn it_outlasts_the_gate_and_finishes_its_order_before_it_stops() {
    let (mut rig, mut worker) = working("5m");
    let ((reached, at_pull), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    rig.github.on("POST pulls", move |hub, usual| {
        reached.send(()).unwrap();
        resumed.recv().unwrap();
        usual(hub)
    });
    let reply = rig.send(&rig.intent(BRANCH, notes()), 0);
    at_pull.recv_timeout(Duration::from_secs(30)).unwrap();
    rig.server.child.kill().and_then(|()| rig.server.child.wait()).unwrap();
    resume.send(()).unwrap();
    rig.await_log("waiting for the gate");
    let address = rig.server.url.replace("http://", "");
    rig.server = Server::start(rig.project.command(&["serve", "--listen", &address]));
    rig.assert_pull(&rig.became(&reply, 30), "done", 1);

    let pid = Pid::from_child(&worker.0);
    rig.github.on("POST git/refs", move |hub, usual| {
        kill_process(pid, Signal::TERM).unwrap();
        usual(hub)
    });
    rig.assert_pull(&rig.propose("agent/more", notes()), "done", 2);
    assert!(eventually(|| worker.0.try_wait().unwrap()).success());
}

#[test]
fn an_order_is_performed_only_as_the_ledger_has_it() {
    let rig = Rig::new("5m");
    rig.server.propose(
        &rig.agent,
        "github",
        "read_state",
        json!({ "repo": "acme/app", "base": "main" }),
    );
    let (_, claimed) = rig.server.call("POST", "/v1/orders/claim", &rig.adapter, &json!({}));
    let ledger = rig.server.send("GET", "/v1/ledger", &[], b"").1;
    let (root, key) = (ledger["root"].as_str().unwrap(), ledger["gate_keys"][0].as_str().unwrap());
    let other = "1".repeat(64);
    let pinned = ["--root", root, "--gate-key", key];

    let ends_with = |claimed: &Value, more: &[&str], why: &str| {
        std::fs::write(rig.project.outside("log"), "").unwrap();
        let mut worker = Worker(rig.command(&hand_out(claimed, ""), more).spawn().unwrap());
        assert_eq!(eventually(|| worker.0.try_wait().unwrap()).code(), Some(1));
        assert!(rig.log().contains(why), "{why}: {}", rig.log());
    };
    for (field, value, more, why) in [
        ("/action/args/base", json!("other"), &[][..], "do not have the order's hash"),
        ("/precondition", json!({}), &[], "do not have the order's hash"),
        ("/hashes/state", json!(other), &[], "does not have the state's hash"),
        ("/hashes/decision", json!(other), &[], "not an allow of this order"),
        ("/id", json!(1), &[], "not an allow of this order"),
        ("/proof/path/0", json!(other), &pinned, "not under its checkpoint"),
    ] {
        let mut altered = claimed.clone();
        *altered["orders"][0].pointer_mut(field).unwrap() = value;
        ends_with(&altered, more, why);
    }
    ends_with(&claimed, &["--root", root, "--gate-key", &other], "not signed by a known gate key");
    ends_with(&claimed, &["--root", &other, "--gate-key", key], "of another ledger");
    assert_eq!(rig.github.count(""), 0);

    // By the gate's clock, which is far ahead of this one, the lease is over.
    let gate = hand_out(&claimed, "date: Fri, 01 Jan 2100 00:00:00 GMT\r\n");
    let _late = Worker(rig.command(&gate, &pinned).spawn().unwrap());
    rig.await_log("the lease ran out");
    assert_eq!(rig.github.count(""), 0);

    let _worker = Worker(rig.command(&hand_out(&claimed, ""), &pinned).spawn().unwrap());
    eventually(|| (rig.github.count("GET git/trees") == 1).then_some(()));
}

#[test]
fn a_wrong_start_names_its_cause() {
    let rig = Rig::new("5m");
    let ends_with = |command: &mut std::process::Command, code, why: &str| {
        assert_eq!(command.status().unwrap().code(), Some(code));
        assert!(rig.log().contains(why), "{why}: {}", rig.log());
    };
    let command = |more: &[&str]| rig.command(&rig.server.url, more);
    ends_with(command(&[]).env_remove("GITHUB_TOKEN"), 2, "GITHUB_TOKEN is not set");
    ends_with(command(&[]).env_remove("LYCHGATE_TOKEN"), 2, "LYCHGATE_TOKEN is not set");
    ends_with(command(&[]).env("LYCHGATE_TOKEN", &rig.agent), 1, "for another door");
    ends_with(&mut command(&["--root", &"1".repeat(64)]), 1, "error[other-ledger]");

    let _worker = Worker(command(&[]).env("GITHUB_TOKEN", "expired-token").spawn().unwrap());
    assert_ne!(rig.state(&json!({ "repo": "acme/app", "base": "main", "changes": [] })).0, 200);
    rig.await_log("Bad credentials");
    assert!(!rig.log().contains("expired-token"));
}

/// The address of a stand-in for the gate, which answers one claim with this.
fn hand_out(claimed: &Value, header: &'static str) -> String {
    let (listener, body) = (TcpListener::bind("127.0.0.1:0").unwrap(), claimed.to_string());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        BufReader::new(&stream).skip_until(b'}').unwrap();
        write!(stream, "HTTP/1.1 200 OK\r\n{header}content-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        // The port stays taken, so that the report cannot reach another test's server.
        listener.incoming().for_each(drop);
    });
    url
}
