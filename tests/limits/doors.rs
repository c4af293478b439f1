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
fn a_claim_ends_once_it_is_large() {
    let rig = Rig::new(DESK, OPEN, &[]);
    let worker = rig.token_for("--adapter", "billing");
    let claim = |bytes| {
        repeat(4, ALLOWED, |n| rig.propose(&rig.token, json!({ "n": n, "a": text(bytes) })));
        let claimed = body_of(&rig.post("/v1/orders/claim", &worker, json!({ "max": 4 })));
        format!("{} orders", claimed["orders"].as_array().unwrap().len())
    };
    rig.try_limits(
        512,
        &[("a claim's size", (MIB - 4_096, "4 orders"), (8 * MIB, "1 orders"), &claim)],
    );
}

#[test]
fn a_pattern_or_a_value_that_is_too_large_is_a_policy_error() {
    let nest = |levels: usize| {
        let steps = String::from_iter(
            (0..levels).step_by(8).map(|n| format!("v{} := [[[[[[[[v{n}]]]]]]]]\n", n + 8)),
        );
        format!(
            "deny contains \"deep\" if {{ v0 := input.action.args.n{levels}\n{steps}count(v{levels}) == 0 }}"
        )
    };
    let patterns = r#"deny contains "glob" if glob.match(input.action.args.glob, [], "-")
        deny contains "regex" if regex.match(input.action.args.regex, "-")"#;
    let rig = Rig::new(DESK, &[OPEN, patterns, &nest(128), &nest(1_000)].join("\n"), &[]);
    let (send, error) = (|args| rig.propose(&rig.token, args), "policy_error");
    rig.try_limits(
        512,
        &[
            ("a glob", (1_024, ALLOWED), (MIB, error), &|n| send(json!({ "glob": text(n) }))),
            ("repeats", (300, ALLOWED), (1_000, error), &|n| {
                send(json!({ "regex": format!(r"\pL{{{n}}}") }))
            }),
            ("nesting", (128, ALLOWED), (1_000, error), &|n| send(json!({ format!("n{n}"): 0 }))),
        ],
    );
}

#[test]
fn a_models_reply_has_a_largest_size() {
    let (project, _model) = Project::assistant("openai", "checked", "");
    let rig = Rig::of(project, &[]);
    let ask = |padding| {
        rig.project
            .write("writer.json", &json!({ "text": "Yes.", "padding": padding }).to_string());
        rig.post(
            "/speech/assistant/v1/replies",
            &rig.token,
            json!({ "question": "What is your uptime?" }),
        )
    };
    rig.try_limits(
        256,
        &[("a model's reply", (4 * MIB - 1_024, "200 "), (300 * MIB, "4 MiB"), &ask)],
    );
    assert_eq!(rig.project.model_heard().len(), 2);
}

#[test]
fn a_servers_reply_that_is_too_large_ends_the_call_at_once() {
    let project = Project::empty();
    project.write("server.py", include_str!("server.py"));
    project.write("pages.json", "[1, 0, 1]");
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
