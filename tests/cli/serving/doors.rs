//! Addresses, probes, metrics and logs.

use std::collections::BTreeSet;

use lychgate_surfaces::http::Doors;
use serde_json::Value;

use super::{PROPOSE, lock, parsed, refund, serve, verdict};
use crate::harness::serving::{ANY_PORT, Serving};
use crate::harness::{Project, eventually};
use crate::{ASK_OVER_100, DESK};

/// A request that each door knows, and the doors that do.
const REQUESTS: [(&str, &[&str]); 13] = [
    (PROPOSE, &["agent"]),
    ("POST /mcp", &["agent"]),
    ("POST /v1/tokens", &["agent"]),
    ("DELETE /v1/runs/1", &["agent", "adapter"]),
    ("POST /v1/runs", &["adapter"]),
    ("POST /v1/orders/claim", &["adapter"]),
    ("GET /v1/ledger", &["adapter", "people"]),
    ("POST /v1/acts", &["people"]),
    ("POST /v1/queries", &["people"]),
    ("GET /console", &["people"]),
    ("GET /healthz", &["monitor"]),
    ("GET /readyz", &["monitor"]),
    ("GET /metrics", &["monitor"]),
];

#[test]
fn a_door_with_its_own_address_is_absent_from_the_others_and_closed_to_sandboxes() {
    let (project, doors) =
        (Project::new(DESK, ASK_OVER_100), ["agent", "adapter", "people", "monitor"]);
    let mut command = project.command(&["serve"]);
    command.envs(doors.map(|door| (format!("LYCHGATE_{}_LISTEN", door.to_uppercase()), ANY_PORT)));
    let gate = Serving::start(&project, &mut command);
    assert_eq!(gate.urls["first"], gate.urls["agent"]);
    for (request, homes) in REQUESTS {
        let found = doors.into_iter().filter(|door| gate.ask(door, request, "", "").status != 404);
        assert_eq!(Vec::from_iter(found), homes, "{request}");
    }
    let registered = Doors(project.home.join("doors")).open(|_| true).unwrap();
    assert_eq!(
        BTreeSet::from_iter(registered.iter().map(ToString::to_string)),
        doors.map(|door| gate.address(door).to_owned()).into()
    );
    let unused = command.args(["--listen", ANY_PORT]).output().unwrap();
    assert_eq!(unused.status.code(), Some(2));
}

#[test]
fn the_shared_address_has_the_other_doors_and_the_probes_but_never_the_metrics() {
    let project = Project::new(DESK, ASK_OVER_100);
    let args = ["serve", "--listen", ANY_PORT, "--people-listen", ANY_PORT];
    let gate = Serving::start(&project, &mut project.command(&args));
    for (request, homes) in REQUESTS {
        let is_here = homes != ["people"] && request != "GET /metrics";
        assert_eq!(gate.ask("first", request, "", "").status != 404, is_here, "{request}");
    }
    let taken =
        project.fails(&["serve", "--listen", ANY_PORT, "--agent-listen", gate.address("people")]);
    assert!(taken.contains("`--agent-listen HOST:PORT`"), "{taken}");
}

#[test]
fn metrics_count_what_was_decided_and_name_nothing_that_an_agent_chose() {
    let (project, gate, token) = serve(&[]);
    let decisions = |verdict: &str, reason: &str| {
        gate.metric(&format!(r#"decisions_total{{verdict="{verdict}",reason="{reason}"}}"#))
    };
    assert_eq!([decisions("allow", "policy"), decisions("allow", "stasis")], [Some(0.0), None]);
    let stray = r#"{"target": "chosen", "operation": "chosen"}"#;
    let [.., held, _] = [&refund(1), &refund(2), &refund(500), stray]
        .map(|body| gate.ask("first", PROPOSE, &token, body));
    assert_eq!(gate.get("first", "/chosen").status, 404);
    gate.await_metric("pending_holds", 1);
    let (id, server) = (parsed(&held)["pending"].to_string(), &gate.urls["first"]);
    project.ok(&["approve", &id, "--yes", "--server", server]);
    project.ok(&["stasis", "enter"]);

    gate.await_metric(r#"stases{cause="person"}"#, 1);
    assert_eq!(
        [
            ("allow", "policy"),
            ("hold", "needs_approval"),
            ("deny", "unregistered"),
            ("allow", "approved")
        ]
        .map(|(verdict, reason)| decisions(verdict, reason).unwrap()),
        [2.0, 1.0, 1.0, 1.0]
    );
    let records = project.list(&["log"]).len() as f64;
    for (series, value) in [
        ("pending_holds", 0.0),
        ("ledger_records", records),
        (r#"requests_total{door="agent",status="200"}"#, 4.0),
        (r#"requests_total{door="agent",status="404"}"#, 1.0),
        (r#"request_duration_seconds_count{door="agent"}"#, 5.0),
    ] {
        assert_eq!(gate.metric(series), Some(value), "{series}");
    }
    assert!(!gate.get("monitor", "/metrics").body.contains("chosen"));
    assert_eq!(gate.get("monitor", "/readyz").status, 200, "people must reach a gate in stasis");
}

#[test]
fn a_gate_that_cannot_take_its_turn_is_alive_but_not_ready_and_probes_do_not_pile_up() {
    let (project, gate, token) = serve(&[]);
    assert_eq!(gate.get("monitor", "/readyz").status, 200);
    let locked = lock(&project);
    eventually(|| (gate.get("monitor", "/readyz").status == 503).then_some(()));
    let probes =
        Vec::from_iter((0..20).map(|_| gate.connect("monitor").send("GET /readyz", "", "")));
    assert!(probes.into_iter().all(|mut probe| probe.answer().status == 503));
    assert_eq!(gate.get("monitor", "/healthz").status, 200);
    assert!(gate.metric(r#"queue_jobs{lane="agent"}"#).unwrap() <= 2.0);
    assert_eq!(gate.metric("ledger_up"), Some(0.0));
    drop(locked);
    eventually(|| (gate.get("monitor", "/readyz").status == 200).then_some(()));
    assert_eq!(verdict(&gate.ask("first", PROPOSE, &token, &refund(1))), "allow:policy");
}

#[test]
fn json_logs_are_one_object_a_line_even_for_notes_and_a_failure_to_start() {
    let objects = |log: &str| {
        Vec::<Value>::from_iter(log.lines().map(|line| serde_json::from_str(line).unwrap()))
    };
    let project = Project::new(DESK, ASK_OVER_100);
    project.ok(&["stasis", "enter"]);
    let mut gate = Serving::start(&project, &mut project.monitored(&["--log-format", "json"]));
    let failed =
        project.fails(&["serve", "--log-format", "json", "--listen", gate.address("first")]);
    let failure = objects(&failed).pop().unwrap();
    assert_eq!([&failure["level"], &failure["code"]], ["ERROR", "listen"]);
    gate.terminate();
    assert!(gate.exit().success());
    let lines = objects(&gate.log());
    assert!(lines.iter().any(|line| line["message"].as_str().unwrap().contains("stasis")));
    assert!(
        lines.iter().any(|line| line["url"] == gate.urls["first"] && line["timestamp"].is_string())
    );
    assert_eq!(lines.last().unwrap()["message"], "stopping");
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let project = Project::new(DESK, ASK_OVER_100);
    for (variable, value, words) in [
        ("LYCHGATE_MAX_REQUESTS", "0", "--max-requests"),
        ("LYCHGATE_MAX_BUFFERED_MIB", "1", "--max-buffered-mib"),
        ("LYCHGATE_READ_TIMEOUT", "0s", "from 100ms to 1h"),
        ("LYCHGATE_TLS_CERT", "chain.pem", "--tls-key"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "`otlp` or `none`"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "does not speak `grpc`"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "localhost:4318", "not a URL"),
    ] {
        let mut command = project.monitored(&[]);
        let output =
            command.env("OTEL_TRACES_EXPORTER", "otlp").env(variable, value).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(words), "{variable}: {error}");
    }
}
