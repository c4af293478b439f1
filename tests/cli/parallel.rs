use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::harness::{Project, Server, eventually, ruling};
use crate::{ASK_OVER_100, DESK, calls, with_server};

/// The replies that 64 clients get, half from each of two gate processes.
fn crowd(project: &Project, client: impl Fn(&Server, usize) -> Vec<Value> + Sync) -> Vec<Value> {
    let (gates, client) = ([project.serve(), project.serve()], &client);
    std::thread::scope(|scope| {
        let clients = Vec::from_iter(
            gates
                .iter()
                .cycle()
                .take(64)
                .enumerate()
                .map(|(n, gate)| scope.spawn(move || client(gate, n))),
        );
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

fn allows(replies: &[Value]) -> usize {
    replies.iter().filter(|reply| reply["verdict"] == "allow").count()
}

#[test]
fn two_gates_never_overspend_and_customers_never_share_a_budget() {
    let budget = "[[budget]]\ntarget = 'billing'\nsum = 'amount'\nmax = 100\nper = 'month'\nby = 'run.customer'\nover = 'deny'";
    let project = Project::new(&format!("{DESK}{budget}"), ASK_OVER_100);
    let application = project.ok(&["token", "create", "--application", "shop"]);
    let replies = crowd(&project, |gate, n| {
        let run = gate
            .call(
                "POST",
                "/v1/runs",
                &application,
                &json!({ "attributes": { "customer": format!("c-{}", n / 32) } }),
            )
            .1;
        (0..5)
            .map(|_| {
                gate.propose(
                    run["token"].as_str().unwrap(),
                    "billing",
                    "refund",
                    json!({ "amount": 3 }),
                )
            })
            .collect()
    });
    assert_eq!([allows(&replies[..160]), allows(&replies[160..])], [33, 33]);
    assert_eq!(project.verified(&[])["decisions"], 320);
}

#[test]
fn two_gates_never_use_one_approval_twice() {
    let project = with_server("", r#"ask contains "always" if true"#);
    let token = project.token("bot");
    let write = |gate: &Server| gate.propose(&token, "files", "write", json!({ "path": "a" }));
    project.ok(&["approve", &write(&project.serve())["pending"].to_string(), "--yes"]);
    assert_eq!((allows(&crowd(&project, |gate, _| vec![write(gate)])), calls(&project)), (1, 1));
    assert_eq!(project.list(&["pending"]).len(), 1);
    project.verified(&[]);
}

#[test]
fn once_refuse_has_returned_no_gate_allows() {
    let project = Project::new(DESK, ASK_OVER_100);
    let (token, sent, refused) =
        (project.token("bot"), AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| (sent.load(SeqCst) > 200).then_some(()));
            project.ok(&["refuse", "--target", "billing", "--yes"]);
            refused.store(true, SeqCst);
        });
        let last = crowd(&project, |gate, _| {
            loop {
                let after = refused.load(SeqCst);
                let reply = gate.propose(&token, "billing", "refund", json!({}));
                if after || sent.fetch_add(1, SeqCst) > 100_000 {
                    break vec![reply];
                }
            }
        });
        assert!(last.iter().all(|reply| ruling(reply) == "hold:refused"));
    });
    project.verified(&[]);
}
