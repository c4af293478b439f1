//! One client is slow or floods, while an agent goes on working and a person refuses.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use super::{ALLOWED, PEAK_MIB};
use crate::harness::eventually;
use crate::harness::limits::{MIB, Rig, body_of, refund, text};
use crate::harness::serving::{Line, head_of};
use crate::{ASK_OVER_100, DESK};

const PROPOSE: &str = "POST /v1/intents";
const NARROW: [&str; 6] =
    ["--max-connections", "64", "--max-requests", "32", "--max-buffered-mib", "64"];

/// The other agent's token is new to the gate, and its proposal is too large to go uncounted.
fn assert_others_get_through(rig: &Rig, other: &str) {
    let propose = || rig.propose(other, json!({ "note": text(200_000) }));
    assert!(propose().contains(ALLOWED));
    rig.project.ok(&[
        "refuse",
        "--target",
        "billing",
        "--yes",
        "--server",
        &rig.gate.urls["first"],
    ]);
    assert_eq!(body_of(&propose())["reason"], "refused");
    assert!(rig.gate.peak_mib() <= PEAK_MIB);
}

fn crowd<T>(count: usize, each: impl FnMut(usize) -> T) -> Vec<T> {
    (0..count).map(each).collect()
}

fn load(limit: &str) -> String {
    format!(r#"load{{door="agent",limit="{limit}"}}"#)
}

#[test]
fn slow_heads_and_strangers_slow_statements_give_way() {
    let rig = Rig::new(DESK, ASK_OVER_100, &NARROW);
    let _slow = crowd(300, |n| match n % 3 {
        0 => rig.connect("first").write(b"POST /v1/intents HTTP/1.1\r\n"),
        1 => rig.connect("first").head("POST /v1/acts", "", 100),
        _ => rig.connect("first").head("POST /console/sign-in", "", 100),
    });
    rig.gate.await_metric(r#"connections_dropped_total{cause="crowded_out"}"#, 300 - 64);
    assert_others_get_through(&rig, &rig.project.token("other"));
}

#[test]
fn slow_bodies_hold_only_their_own_tokens_share() {
    let rig = Rig::new(DESK, ASK_OVER_100, &NARROW);
    let begin =
        |bytes| rig.connect("first").head(PROPOSE, &rig.token, bytes + 1).write(&vec![b' '; bytes]);
    let _large = crowd(2, |_| begin(16 * MIB));
    rig.gate.await_metric(&load("body_bytes"), (32 << 20) - (32 << 10));
    assert!(
        rig.propose(&rig.token, json!({ "note": text(200_000) })).contains("--max-buffered-mib")
    );
    let _small = crowd(100, |_| begin(1));
    rig.gate.await_metric(&load("requests"), 16);
    rig.gate.await_metric(&load("connections"), 32);
    assert_others_get_through(&rig, &rig.project.token("other"));
}

#[test]
fn revoked_tokens_have_one_share_between_them() {
    let rig = Rig::new(DESK, ASK_OVER_100, &["--max-requests", "4"]);
    let tokens = crowd(3, |n| rig.project.token(&format!("old-{n}")));
    assert!(rig.propose(&tokens[0], "{}").contains(ALLOWED));
    for old in
        rig.project.list(&["token", "list"]).iter().filter(|it| it.to_string().contains("old-"))
    {
        rig.project.ok(&["revoke", &old["id"].to_string(), "--yes"]);
    }
    let _slow = crowd(2, |n| rig.connect("first").head(PROPOSE, &tokens[n + 1], 100));
    rig.gate.await_metric(&load("requests"), 2);
    eventually(|| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        rig.propose(&tokens[0], "{}").contains("--max-requests").then_some(())
    });
    assert_others_get_through(&rig, &rig.token);
}

#[test]
fn a_client_that_never_reads_is_sent_no_more_than_its_share() {
    let rig = Rig::new(DESK, ASK_OVER_100, &NARROW);
    let echo = format!(r#"{{"jsonrpc":"2.0","id":"{}","method":"ping"}}"#, text(11 * MIB));
    let deaf = crowd(3, |n| {
        let line = rig.connect("first").send("POST /mcp", &rig.token, &echo);
        let unread = f64::from(u32::try_from((n + 1) * 11 * MIB).unwrap());
        eventually(|| rig.gate.metric(&load("reply_bytes")).filter(|bytes| *bytes > unread));
        line
    });
    assert!(rig.propose(&rig.token, "{}").contains("yet to read"));
    assert_others_get_through(&rig, &rig.project.token("other"));
    drop(deaf);
    rig.gate.await_metric(&load("reply_bytes"), 0);
    assert!(rig.propose(&rig.token, "{}").starts_with("200"));
}

#[test]
fn a_flood_of_proposals_false_tokens_and_unsigned_statements_keeps_no_one_out() {
    /// Ends the flood even if the test fails.
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let rig = Rig::new(DESK, ASK_OVER_100, &["--max-requests", "4"]);
    let (other, is_over) = (rig.project.token("other"), AtomicBool::new(false));
    let own = (PROPOSE, &*rig.token);
    let kinds =
        [own, own, own, (PROPOSE, "lg_false"), ("POST /v1/acts", ""), ("POST /v1/queries", "")];
    std::thread::scope(|scope| {
        let (_ending, rig, is_over) = (Ending(&is_over), &rig, &is_over);
        for (request, token) in kinds {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    let lines =
                        crowd(8, |_| rig.connect("first").send(request, token, &refund("{}")));
                    lines.into_iter().for_each(|mut line| drop(line.answer()));
                }
            });
        }
        let refusals = r#"load_refusals_total{door="agent",limit="requests"}"#;
        eventually(|| rig.gate.metric(refusals).filter(|count| *count > 20.0));
        assert_others_get_through(rig, &other);
    });
}

#[test]
fn a_flood_that_makes_policy_slow_waits_behind_itself() {
    let slow = r#"deny contains "pairs" if { some _ in input.action.args.items; some b in input.action.args.items; b }"#;
    let rig = Rig::new(DESK, &format!("{ASK_OVER_100}{slow}"), &[]);
    let (other, count) = (
        rig.project.token("other"),
        48 * std::thread::available_parallelism().unwrap().get().min(8),
    );
    let costly = refund(json!({ "items": vec![true; 200] }));
    assert!(rig.propose(&rig.token, "{}").contains(ALLOWED));
    let _flood = crowd(count, |_| rig.connect("first").send(PROPOSE, &rig.token, &costly));
    let decided = || rig.gate.metric(r#"decisions_total{verdict="deny",reason="policy"}"#).unwrap();
    eventually(|| (decided() > 0.0).then_some(()));
    assert_others_get_through(&rig, &other);
    let waiting = rig.gate.metric(&load("requests")).unwrap();
    assert!(waiting > 0.0, "the others waited for the whole flood");
}

#[test]
fn a_flood_of_holds_ends_at_its_own_runs_quota() {
    let rig = Rig::new(DESK, ASK_OVER_100, &[]);
    let large = |n: usize| json!({ "amount": 1_000 + n });
    let mut lines = crowd(250, |_| rig.connect("first"));
    let mut statuses = Vec::new();
    for round in 0..5 {
        let send = |(n, line): (usize, Line)| {
            line.send(PROPOSE, &rig.token, &refund(large(round * 250 + n)))
        };
        lines = lines.into_iter().enumerate().map(send).collect();
        statuses.extend(
            lines.iter_mut().map(|line| line.answer().body.contains(r#""status":"pending""#)),
        );
    }
    assert_eq!(statuses, [vec![true; 1_000], vec![false; 250]].concat());
    let other = rig.project.token("other");
    assert_eq!(body_of(&rig.propose(&other, large(0)))["status"], "pending");
    assert_others_get_through(&rig, &other);
}

#[test]
fn at_a_full_door_an_idle_connection_of_whoever_has_most_gives_way() {
    let rig = Rig::new(DESK, ASK_OVER_100, &["--max-connections", "4"]);
    let [b, c, d] = ["b", "c", "d"].map(|name| rig.project.token(name));
    let ask = |line: Line, token: &str| {
        let mut line = line.send(PROPOSE, token, &refund("{}"));
        (line.answer().status, line)
    };
    let [first, second, third, b, c, d] = [&rig.token, &rig.token, &rig.token, &b, &c, &d]
        .map(|token| ask(rig.connect("first"), token));
    assert_eq!([first.0, second.0, third.0, b.0, c.0, d.0], [200, 200, 429, 200, 200, 200]);
    assert_eq!(first.1.rest(), "");
    assert_eq!(ask(second.1, &rig.token).0, 200);
}

#[test]
fn stalled_pushes_leave_seats_for_another_agent() {
    let forge = crate::wire::mock().0;
    let rig =
        Rig::new(&format!("{DESK}[git.app]\nurl = 'http://{forge}/app.git'"), ASK_OVER_100, &[]);
    let push = |token: &str| {
        let request = format!(
            "POST http://{forge}/app.git/git-receive-pack\nhost: {forge}\nconnection: close\nproxy-authorization: Bearer {token}"
        );
        let mut line = rig.connect("proxy").write(head_of(&request, 4).as_bytes());
        assert_eq!(line.answer().status, 200);
        line
    };
    let (mut stalled, other) = (crowd(20, |_| push(&rig.token)), rig.project.token("other"));
    assert_eq!(push(&other).write(b"0000").rest(), "0\r\n\r\n");
    assert_others_get_through(&rig, &other);
    stalled.iter_mut().for_each(|line| line.0.get_mut().write_all(b"0000").unwrap());
    assert!(stalled.into_iter().all(|line| line.rest() == "0\r\n\r\n"));
}
