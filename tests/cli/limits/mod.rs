//! Limits on outside input. Those that take long to reach are in `tests/limits`.

mod crowds;
mod documents;

use serde_json::json;

use crate::harness::limits::{KIB, MIB, Rig, body_of, objects, refund, repeat, text};
use crate::{ASK_OVER_100, DESK};

const ALLOWED: &str = r#""verdict":"allow""#;
const PEAK_MIB: usize = 512;

#[test]
fn a_proposal_has_a_limit_on_each_part() {
    let rig = Rig::new(DESK, ASK_OVER_100, &[]);
    let with =
        |headers: String| rig.post(&format!("/v1/intents\n{headers}"), &rig.token, refund("{}"));
    let holding = |value: String| rig.propose(&rig.token, format!(r#"{{"a":{value}}}"#));
    let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" });
    rig.try_limits(
        PEAK_MIB,
        &[
            ("a head", (63 * KIB, ALLOWED), (8 * MIB, "431"), &|n| with(format!("x: {}", text(n)))),
            ("headers", (98, ALLOWED), (5_000, "431"), &|n| with("x: y\n".repeat(n))),
            ("a key", (256, ALLOWED), (50_000, "256 bytes"), &|n| {
                with(format!("idempotency-key: {}", text(n)))
            }),
            ("a name", (256, "unregistered"), (MIB, "256 bytes"), &|n| {
                rig.post("/v1/intents", &rig.token, json!({ "target": text(n), "operation": "a" }))
            }),
            ("nesting", (64, ALLOWED), (100_000, "64 levels"), &|n| {
                holding("[".repeat(n - 1) + &"]".repeat(n - 1))
            }),
            ("values", (99_000, ALLOWED), (2_000_000, "64 MiB once parsed"), &|n| {
                holding(objects(n))
            }),
            ("an MCP batch", (64, "result"), (10_000, "64"), &|n| {
                rig.post("/mcp", &rig.token, json!(vec![&ping; n]))
            }),
        ],
    );
}

#[test]
fn a_run_has_a_limit_on_each_part() {
    let rig = Rig::new(DESK, ASK_OVER_100, &[]);
    let application = rig.token_for("--application", "shop");
    let open = |run| rig.post("/v1/runs", &application, run);
    rig.try_limits(
        PEAK_MIB,
        &[
            ("a task", (255 * KIB, "token"), (4 * MIB, "256 KiB"), &|n| {
                open(json!({ "task": text(n) }))
            }),
            ("attributes", (8_000, "token"), (MIB, "8 KiB"), &|n| {
                open(json!({ "attributes": { "a": text(n) } }))
            }),
            ("a scope", (16_000, "token"), (MIB, "16 KiB"), &|n| {
                open(json!({ "targets": [text(n)] }))
            }),
            ("a life", (29, "29 days"), (1 << 40, "30 days"), &|days| {
                let end = |seconds: usize| {
                    body_of(&open(json!({ "expires_in": seconds })))["expires_at"].as_u64().unwrap()
                };
                let soon = end(1);
                format!("{} days", (end(days * 86_400 + 1) - soon + 1_000) / 86_400_000)
            }),
            ("levels of sub-agents", (16, "token"), (1_000, "levels of sub-agents"), &|n| {
                let mut token = rig.token.clone();
                repeat(n, "200", |_| {
                    let answer = rig.post("/v1/tokens", &token, "");
                    token = body_of(&answer)["token"].as_str().unwrap_or_default().into();
                    answer
                })
            }),
        ],
    );
}

#[test]
fn what_workers_and_strangers_send_has_a_limit() {
    let rig = Rig::new(DESK, ASK_OVER_100, &[]);
    let (worker, url) = (rig.token_for("--adapter", "billing"), &rig.gate.urls["first"]);
    let console = format!(
        "POST /console/enter\nhost: {}",
        rig.gate.address("first").replace("127.0.0.1", "localhost")
    );
    let console = format!("{console}\norigin: {}", url.replace("127.0.0.1", "localhost"));
    rig.try_limits(PEAK_MIB, &[
        ("a result", (MIB - 2, "record"), (4 * MIB, "1 MiB"), &|n| {
            rig.propose(&rig.token, "{}");
            let order = &body_of(&rig.post("/v1/orders/claim", &worker, ""))["orders"][0];
            let report = json!({ "outcome": "done", "lease": order["lease"], "hashes": order["hashes"], "result": text(n) });
            rig.post(&format!("/v1/orders/{}/outcome", order["id"]), &worker, report)
        }),
        ("a form", (63 * KIB, "this link is used"), (4 * MIB, "64 KiB"), &|n| {
            rig.send("first", &console, json!({ "secret": text(n) }).to_string().as_bytes())
        }),
        ("a refusal", (15_000, "Refused"), (100_000, "16 KiB"), &|n| {
            let pattern = format!("to={}", text(n));
            let output = rig.project.run(&["refuse", "--target", "mail", "--arg", &pattern, "--yes", "--server", url]);
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
        }),
        ("a login to the proxy", (63 * KIB, "407"), (MIB, "64 KiB"), &|n| {
            rig.send("proxy", &format!("GET /\nx: {}", text(n)), b"")
        }),
    ]);
}
