//! Joining, leaving, and acting as one.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{BILLING, Fleet, failure, signal};
use crate::harness::{Project, Server, eventually, ruling};

#[test]
fn a_waiter_on_one_gate_wakes_when_a_person_approves_on_another() {
    let fleet = Fleet::new();
    let [first, second] = ["first", "second"].map(|name| fleet.serve(name));
    let worker = fleet.project.ok(&["token", "create", "--adapter", "billing"]);
    let held = fleet.refund(&first, 500).1["pending"].to_string();
    let started = Instant::now();
    std::thread::scope(|scope| {
        let path = format!("/v1/decisions/{held}?wait=60");
        let (first, fleet) = (&first, &fleet);
        let agent = scope.spawn(move || first.call("GET", &path, &fleet.token, &Value::Null).1);
        let orders = scope
            .spawn(|| first.call("POST", "/v1/orders/claim", &worker, &json!({ "wait": 60 })).1);
        std::thread::sleep(Duration::from_millis(300));
        fleet.project.ok(&["approve", &held, "--yes", "--server", &second.url]);
        let order = &orders.join().unwrap()["orders"][0];
        let report =
            json!({ "outcome": "done", "lease": order["lease"], "hashes": order["hashes"] });
        let path = format!("/v1/orders/{}/outcome", order["id"]);
        assert_eq!(
            [&second, first].map(|gate| gate.call("POST", &path, &worker, &report).0),
            [200, 409]
        );
        assert_eq!(ruling(&agent.join().unwrap()), "allow:approved");
    });
    assert!(started.elapsed() < Duration::from_secs(30));
    fleet.project.verified(&[]);
    let export = std::fs::read_to_string(fleet.project.outside("export.jsonl")).unwrap();
    assert!(export.lines().skip(1).all(|line| line.contains(r#""source":"database""#)));
    assert!(!fleet.project.database().exists());
}

#[test]
fn a_replica_needs_the_root_an_anchor_and_a_key_that_is_still_ratified() {
    let fleet = Fleet::new();
    for (variable, value, code) in [
        ("LYCHGATE_ROOT", "", "no-ledger"),
        ("LYCHGATE_ROOT", &"0".repeat(64), "other-ledger"),
        ("LYCHGATE_ANCHOR", "", "no-anchor"),
        ("LYCHGATE_GATE_KEY", "lychgate.toml", "file"),
        ("LYCHGATE_GATE_KEY", "", "no-gate-key"),
    ] {
        let error = failure(fleet.replica("first").env(variable, value));
        assert!(error.contains(&format!("error[{code}]")), "{variable}: {error}");
    }
    let gate = fleet.serve("first");
    fleet.project.ok(&["key", "rotate", "--gate", "--yes"]);
    assert_eq!(fleet.ruling(&gate), "allow:policy");

    let keys = fleet.project.list(&["key", "list", "--gate"]);
    let theirs = keys.iter().find(|key| key["here"] == false).unwrap()["key"].as_str().unwrap();
    fleet.project.ok(&["key", "remove", "--gate", theirs, "--yes"]);
    let (status, reply) = fleet.refund(&gate, 1);
    assert_eq!((keys.len(), status, &reply["code"]), (2, 503, &json!("no-gate-key")));
    assert_eq!(fleet.project.verified(&[])["decisions"], 1);
}

#[test]
fn a_second_person_joins_by_the_root_and_editing_store_selects_no_other_ledger() {
    let (fleet, other) = (Fleet::new(), Fleet::new());
    let second = Project::empty();
    for name in ["lychgate.toml", "policy/policy.rego"] {
        second.write(name, &fleet.project.read(name));
    }
    assert!(second.fails(&["init", "--yes"]).contains(&format!("init --ledger {}", fleet.root)));
    assert!(second.fails(&["init", "--yes", "--ledger", &other.root]).contains("other-ledger"));
    second.ok(&["init", "--yes", "--ledger", &fleet.root]);

    for store in [other.cluster.url(), "nonsense".into()] {
        second.write("lychgate.toml", &format!("store = '{store}'\n{BILLING}"));
        assert_eq!(second.ok(&["root"]), fleet.root);
    }
    assert!(second.fails(&["ratify", "--yes"]).contains("does not start with postgres://"));
}

#[test]
fn a_restore_under_running_gates_causes_one_stasis_and_keeps_a_refusal_that_neither_took() {
    let fleet = Fleet::new();
    let gates = ["first", "second"].map(|name| fleet.serve(name));
    let size = fleet.cluster.sql("SELECT count(*) FROM lychgate_records").unwrap();
    fleet.project.ok(&["refuse", "--target", "billing", "--yes"]);
    assert_eq!(gates.each_ref().map(|gate| fleet.ruling(gate)), ["hold:refused"; 2]);
    std::fs::remove_dir_all(fleet.project.home.join("anchors")).unwrap();

    let lost = |table| format!("DELETE FROM lychgate_{table} WHERE id >= {size};");
    fleet.cluster.sql(&["records", "keys"].map(lost).concat()).unwrap();
    eventually(|| fleet.project.list(&["refusals"]).pop());
    assert_eq!(gates.each_ref().map(|gate| fleet.ruling(gate)), ["deny:stasis"; 2]);
    assert_eq!(fleet.project.list(&["stasis", "status"]).len(), 1);
    fleet.project.ok(&["stasis", "exit", "--yes"]);
    assert_eq!(gates.each_ref().map(|gate| fleet.ruling(gate)), ["hold:refused"; 2]);
    fleet.project.verified(&[]);
}

#[test]
fn gates_are_replaced_one_at_a_time_and_no_decision_is_lost_or_left_unanswered() {
    let fleet = Fleet::new();
    let start = |name| {
        let mut command = fleet.replica(name);
        command.args(["--drain-delay", "2s"]);
        Server::start(command)
    };
    let names = ["first", "second", "third"];
    let (mut gates, mut answered) = (names.map(start), 0);
    for (n, name) in names.into_iter().enumerate() {
        signal(&gates[n], Signal::TERM);
        // As a load balancer would, this goes on using a gate until it says that it is not ready.
        let mut ready = Vec::from_iter(&gates);
        while ready.len() == gates.len() {
            ready.retain(|gate| gate.send("GET", "/readyz", &[], b"").0 == 200);
            answered += gates.iter().filter(|gate| fleet.ruling(gate) == "allow:policy").count();
            assert_eq!(answered % 3, 0);
        }
        assert!(gates[n].child.wait().unwrap().success());
        gates[n] = start(name);
    }
    assert_eq!(fleet.project.verified(&[])["decisions"], answered);
}

#[test]
fn a_sandbox_sees_neither_a_mounted_key_nor_the_databases_password() {
    let fleet = Fleet::new();
    let (project, key) = (&fleet.project, fleet.project.outside("key"));
    assert!(
        project.fails(&["key", "add", "--gate", "gate.key", "--yes"]).contains("in the project")
    );
    project.ok(&["key", "add", "--gate", &key, "--yes"]);
    std::fs::rename(key, project.folder.join("gate.key")).unwrap();
    project
        .write("lychgate.toml", &project.read("lychgate.toml").replace("gate@", "gate:hunter2@"));
    project.write("open", "open");
    let mut run = project.command(&[
        "run",
        "--",
        "sh",
        "-c",
        "cat gate.key lychgate.toml open; env | grep hunter",
    ]);
    let seen =
        run.envs([("LYCHGATE_GATE_KEY", "gate.key"), ("PGPASSWORD", "hunter3")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&seen.stdout), "open", "{seen:?}");
}

#[test]
fn a_replica_that_was_stopped_learns_from_an_anchor_that_it_shares_with_a_person() {
    let fleet = Fleet::new();
    let mut replica = fleet.replica("first");
    replica.env("LYCHGATE_ANCHOR", fleet.project.home.join("anchors"));
    let size = fleet.cluster.sql("SELECT count(*) FROM lychgate_records").unwrap();
    fleet.project.ok(&["refuse", "--target", "billing", "--yes"]);
    fleet.cluster.sql(&format!("DELETE FROM lychgate_records WHERE id >= {size}")).unwrap();
    assert_eq!(fleet.ruling(&Server::start(replica)), "deny:stasis");
    let wrong = failure(fleet.project.command(&["serve"]).env("LYCHGATE_ROOT", "0".repeat(64)));
    assert!(wrong.contains("other-ledger"), "{wrong}");
}

#[test]
fn a_role_that_may_only_read_serves_an_auditor_and_no_gate() {
    let fleet = Fleet::new();
    fleet
        .cluster
        .sql("CREATE ROLE reader LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
        .unwrap();
    let store = fleet.cluster.url().replace("gate@", "reader@");
    let mut replica = fleet.replica("first");
    assert!(failure(replica.env("LYCHGATE_STORE", &store)).contains("may not write"));
    let mut log = fleet.project.command(&["log"]);
    log.envs(replica.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert!(crate::tools::stdout(&mut log).contains("founder"));
}
