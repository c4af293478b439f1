//! The agent's, the adapter's and the people's doors.

use serde_json::json;

use crate::harness::Project;
use crate::harness::limits::{MIB, Rig, body_of, objects, refund, repeat, text};
use crate::{ALLOWED, DESK, OPEN};

#[test]
fn the_largest_proposal_and_statement_pass_and_larger_ones_take_no_more_memory() {
    let rig = Rig::new(DESK, OPEN, &[]);
    let file = rig.project.outside("refusal.json");
    rig.project.ok(&["refuse", "--target", "billing", "--yes", "--out", &file]);
    let refusal = std::fs::read_to_string(file).unwrap();
    let submit = |body: String| rig.send("first", "POST /v1/acts", body.as_bytes());
    let ping = |bytes| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{"a":"{}"}}}}"#, text(bytes))
    };
    rig.try_limits(
        768,
        &[
            ("a proposal", (16 * MIB - 64, ALLOWED), (1_024 * MIB, "16 MiB"), &|n| {
                rig.propose(&rig.token, format!(r#"{{"a":"{}"}}"#, text(n)))
            }),
            ("an MCP message", (16 * MIB - 64, "result"), (1_024 * MIB, "16 MiB"), &|n| {
                rig.post("/mcp", &rig.token, ping(n))
            }),
            ("a statement", (64 * MIB, "accepted"), (1_024 * MIB, "64 MiB"), &|n| {
                submit(" ".repeat(n - refusal.len()) + &refusal)
            }),
            ("its values", (399_000, "missing field"), (9_000_000, "256 MiB once parsed"), &|n| {
                submit(format!(r#"{{"a":{}}}"#, objects(n)))
            }),
        ],
    );
}

#[test]
fn proposals_with_many_values_count_for_what_they_take_once_parsed() {
    let rig = Rig::new(DESK, &format!("{OPEN}\nask contains \"all\" if true"), &[]);
    let bulky = |n| refund(format!(r#"{{"n":{n},"a":{}}}"#, objects(90_000)));
    let _waiting = [0, 1]
        .map(|n| rig.connect("first").send("POST /v1/intents?wait=600", &rig.token, &bulky(n)));
    rig.gate.await_metric("pending_holds", 2);
    let answer = repeat(50, "429", |n| rig.post("/v1/intents", &rig.token, bulky(2 + n)));
    assert!(answer.contains("--max-buffered-mib") && rig.gate.peak_mib() < 768, "{answer}");
    assert!(rig.post("/v1/intents", &rig.project.token("other"), bulky(0)).contains("pending"));
}

#[test]
fn policy_stops_at_its_last_step() {
    let pairs = r#"deny contains "pairs" if { some _ in input.action.args.items; some b in input.action.args.items; not b }"#;
    let rig = Rig::new(DESK, &format!("{OPEN}\n{pairs}"), &[]);
    let send = |n| rig.propose(&rig.token, json!({ "items": Vec::from_iter(0..n) }));
    rig.try_limits(512, &[("steps", (700, ALLOWED), (500_000, "policy_error"), &send)]);
}

#[test]
fn sub_agents_claims_sessions_and_dead_tokens_are_counted() {
    let rig = Rig::new(DESK, OPEN, &[]);
    let worker = rig.token_for("--adapter", "billing");
    let hello =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {} }).to_string();
    rig.try_limits(
        512,
        &[
            ("sub-agents", (10_000, "token"), (100_000, "sub-agents in this run"), &|n| {
                let token = rig.project.token("parent");
                repeat(n, "200", |_| rig.post("/v1/tokens", &token, ""))
            }),
            ("a claim", (256, "256 orders"), (1 << 40, "256 orders"), &|n| {
                repeat(300, ALLOWED, |_| rig.propose(&rig.token, "{}"));
                let claimed = body_of(&rig.post("/v1/orders/claim", &worker, json!({ "max": n })));
                format!("{} orders", claimed["orders"].as_array().unwrap().len())
            }),
            ("a revoked token", (32, "no_authority"), (1_000, "401"), &|n| {
                let token = rig.project.token("gone");
                rig.project.ok(&["token", "revoke", &token, "--yes"]);
                repeat(n, "no_authority", |_| rig.propose(&token, "{}"))
            }),
            ("MCP sessions", (256, "404"), (2_560, "200"), &|n| {
                // Only a session that is still kept is known to have been deleted.
                let token = rig.project.token("client");
                let open = || rig.gate.ask("first", "POST /mcp", &token, &hello).head;
                let first = open()
                    .lines()
                    .find(|line| line.starts_with("mcp-session-id"))
                    .unwrap()
                    .to_owned();
                let delete =
                    || rig.gate.ask("first", &format!("DELETE /mcp\n{first}"), &token, "").status;
                assert_eq!(delete(), 200);
                (1..n).for_each(|_| drop(open()));
                delete().to_string()
            }),
        ],
    );
}

#[test]
fn a_servers_reply_that_is_too_large_ends_the_call_at_once() {
    let project = Project::empty();
    project.write("server.py", include_str!("server.py"));
    project.write("pages.json", "[1, 0]");
    project.write(
        "lychgate.toml",
        "[mcp.big]\ncommand = ['python3', 'server.py']\nharm = 'none'\ntimeout = '1h'",
    );
    project.set_policy(OPEN);
    project.ok(&["init", "--yes", "--name", "founder"]);
    let rig = Rig::of(project, &[]);
    let call = |args| {
        let intent = json!({ "target": "big", "operation": "t1", "args": args });
        rig.post("/v1/intents", &rig.token, intent)
    };
    let done = r#""outcome":"done""#;
    rig.try_limits(
        2_048,
        &[
            ("its values", (399_000, done), (30_000_000, "256 MiB"), &|n| {
                call(json!({ "objects": n }))
            }),
            ("a reply", (255 * MIB, done), (2_048 * MIB, "256 MiB"), &|n| {
                call(json!({ "bytes": n }))
            }),
        ],
    );
}

#[test]
fn a_statement_has_few_signatures() {
    let rig = Rig::new(DESK, OPEN, &[]);
    let file = rig.project.outside("change.json");
    rig.project.set_policy("allow contains \"changed\" if true");
    rig.project.ok(&["ratify", "--yes", "--out", &file]);
    let change: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let submit = |n| {
        let mut joint = change.clone();
        joint["signature"] = vec![change["signature"].clone(); n].into();
        rig.send("first", "POST /v1/acts", joint.to_string().as_bytes())
    };
    rig.try_limits(512, &[("signatures", (64, "accepted"), (100_000, "64 signatures"), &submit)]);
}
