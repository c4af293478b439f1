//! What a full door answers, and that the other doors go on.

use std::io::{BufRead, Read};

use super::{PROPOSE, parsed, refund, serve, verdict};
use crate::harness::serving::{ANY_PORT, Answer, Serving};
use crate::harness::{BINARY, Project, eventually};
use crate::{ASK_OVER_100, DESK};

fn load(door: &str, limit: &str) -> String {
    format!(r#"load{{door="{door}",limit="{limit}"}}"#)
}

#[track_caller]
fn assert_busy(answer: &Answer, limit: &str) {
    assert_eq!((answer.status, parsed(answer)["code"].as_str()), (429, Some("busy")));
    assert!(
        answer.head.contains("retry-after: 1\r\n") && answer.body.contains(limit),
        "{answer:?}"
    );
}

fn refuse(project: &Project, gate: &Serving) {
    project.ok(&["refuse", "--target", "billing", "--yes", "--server", &gate.urls["first"]]);
}

#[test]
fn an_agent_that_has_its_share_gets_429_and_others_still_enter_at_the_same_address() {
    for (flag, limit) in [("--max-requests", "requests"), ("--max-connections", "connections")] {
        let (project, gate, token) = serve(&[flag, "6"]);
        let waiting = [501, 502, 503].map(|amount| {
            gate.connect("first").send("POST /v1/intents?wait=600", &token, &refund(amount))
        });
        gate.await_metric("pending_holds", 3);
        assert_busy(&gate.ask("first", PROPOSE, &token, &refund(1)), flag);
        let other = gate.ask("first", PROPOSE, &project.token("other"), &refund(2));
        assert_eq!(verdict(&other), "allow:policy");
        let refusals = format!(r#"load_refusals_total{{door="agent",limit="{limit}"}}"#);
        assert_eq!(gate.metric(&refusals), Some(1.0));
        assert!(project.list(&["log", "--where", "args.amount=1"]).is_empty());

        refuse(&project, &gate);
        drop(waiting);
        gate.await_metric(&load("agent", limit), 0);
        assert_eq!(verdict(&gate.ask("first", PROPOSE, &token, &refund(1))), "hold:refused");
    }
}

#[test]
fn silent_connections_give_way_to_a_person_even_when_few_files_may_be_open() {
    let project = Project::new(DESK, ASK_OVER_100);
    let script = r#"ulimit -n 640 && exec "$0" serve --listen "$1" --monitor-listen "$1""#;
    let gate =
        Serving::start(&project, &mut project.command_of("sh", &["-c", script, BINARY, ANY_PORT]));
    assert!(gate.log().contains("each door takes 16 connections"), "{}", gate.log());
    let mut silent = Vec::from_iter((0..100).map(|_| gate.connect("first")));
    gate.await_metric(r#"connections_dropped_total{cause="crowded_out"}"#, 36);
    refuse(&project, &gate);
    assert_eq!(silent.remove(0).rest(), "");
    assert_eq!(silent.pop().unwrap().send("GET /v1/ledger", "", "").answer().status, 200);
}

#[test]
fn large_unsigned_statements_are_bounded_and_keep_out_no_refusal() {
    let (project, gate, _) = serve(&["--max-buffered-mib", "64"]);
    let (large, part) = (64 << 20, " ".repeat(1 << 20));
    let stalled =
        gate.connect("first").head("POST /v1/acts", "", large).write(&vec![b' '; large - 1]);
    gate.await_metric(&load("people", "body_bytes"), (64 << 20) - 1 - (32 << 10));
    assert_busy(&gate.ask("first", "POST /v1/acts", "", &part), "--max-buffered-mib");
    refuse(&project, &gate);
    drop(stalled);
    gate.await_metric(&load("people", "body_bytes"), 0);
    assert_eq!(gate.ask("first", "POST /v1/acts", "", &part).status, 403);
}

#[test]
fn a_query_whose_sender_has_left_keeps_its_turn_until_the_sequencer_has_been_through_it() {
    let (project, gate, _) = serve(&[]);
    // A gate gives up on SQLite's own lock after two seconds, and never on its turn.
    let locked = std::fs::File::open(project.database().with_extension("turn")).unwrap();
    locked.lock().unwrap();
    let queued = r#"queue_jobs{lane="first"}"#;
    let ask = || gate.connect("first").send("POST /v1/queries", "", "{}");
    let asking = Vec::from_iter((0..100).map(|_| ask()));
    eventually(|| gate.metric(queued).filter(|jobs| *jobs >= 64.0));
    drop(asking);
    let mut last = ask();
    // Besides 64 queries there are the gate's own looks: the monitor's, and those of its start.
    assert!(gate.metric(queued).unwrap() <= 68.0);
    drop(locked);
    assert_eq!(last.answer().status, 401);
}

#[test]
fn a_slow_head_body_or_reader_is_cut_off_but_a_long_wait_or_a_tunnel_is_not() {
    let (project, gate, token) = serve(&["--read-timeout", "600ms"]);
    let mut waiting = gate.connect("first").send("POST /v1/intents?wait=4", &token, &refund(500));
    let slow_head = gate.connect("first").write(b"POST /v1/intents HTTP/1.1\r\n");
    let body = refund(1);
    let mut slow_body =
        gate.connect("first").head(PROPOSE, &token, body.len() + 1).write(body.as_bytes());
    let _deaf =
        gate.connect("first").write(&b"GET /v1/openapi.json HTTP/1.1\r\n\r\n".repeat(1_000));
    let upgrade = "GET /v1/tunnel?to=mcp\nconnection: upgrade\nupgrade: lychgate/1";
    let mut tunnel = gate.connect("first").send(upgrade, &token, "");
    assert_eq!(tunnel.answer().status, 101);
    let mut idle = gate.connect("first").send("GET /v1/ledger", "", "");
    assert_eq!(idle.answer().status, 200);

    assert_eq!(slow_head.rest(), "");
    assert_eq!(slow_body.answer().status, 408);
    let mut idle = idle.send("GET /v1/ledger", "", "");
    assert_eq!(idle.answer().status, 200);
    assert_eq!(idle.rest(), "");
    assert_eq!(verdict(&waiting.answer()), "hold:needs_approval");
    gate.await_metric(r#"connections_dropped_total{cause="too_slow"}"#, 3);
    drop(waiting);
    gate.await_metric(&load("agent", "connections"), 1);
    let mut tunnel = tunnel.write(b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\n");
    assert!(tunnel.0.by_ref().lines().next().unwrap().unwrap().contains("result"));
    drop(tunnel);
    gate.await_metric(&load("agent", "connections"), 0);
    assert!(project.list(&["log", "--where", "args.amount=1"]).is_empty());
}
