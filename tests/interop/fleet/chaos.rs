//! Three gates under load, while they are killed and frozen and their database is restarted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{BILLING, Fleet, cluster, signal};
use crate::harness::{Project, eventually};

const FAULTS: u64 = 100;
const GATES: [&str; 3] = ["first", "second", "third"];
/// Each call debits one, for the customer of the moment, who changes after this many calls.
const CALLS_PER_CUSTOMER: u64 = 16;
const BUDGET: u64 = 5;
/// A crash would lose ten seconds of commits, if the gates left that to the server.
const CARELESS: &str =
    "synchronous_commit = off\nwal_writer_delay = 10s\nwal_writer_flush_after = 1GB";

/// What the agents, the workers and the bearer have seen.
#[derive(Default)]
struct World {
    urls: RwLock<[String; 3]>,
    is_over: AtomicBool,
    calls: AtomicU64,
    /// Calls are for the account of this number or the last, and every earlier one is refused.
    refused: AtomicU64,
    /// By call: its reply.
    replies: Mutex<BTreeMap<u64, Value>>,
    /// The call behind each order that was handed out.
    performed: Mutex<Vec<u64>>,
    checkpoints: Mutex<Vec<String>>,
    faults: Mutex<Vec<String>>,
}

#[test]
fn a_hundred_faults_break_no_promise() {
    let project = Project::empty();
    project.write("server.sh", include_str!("../../cli/server.sh"));
    project.write("page1.json", r#"{"tools":[{"name":"refund","inputSchema":{"type":"object"}}]}"#);
    let mut targets =
        format!("{BILLING}[mcp.tool]\ncommand = ['sh', 'server.sh']\nharm = 'restorable'\n");
    for target in ["billing", "tool"] {
        targets += &format!(
            "[[budget]]\ntarget = '{target}'\nby = 'args.customer'\nmax = {BUDGET}\nper = 'run'\nover = 'deny'\n"
        );
    }
    let (fleet, world) = (Fleet::with(cluster(CARELESS), project, &targets), World::default());
    let worker = fleet.project.ok(&["token", "create", "--adapter", "billing"]);
    let mut gates = GATES.map(|name| fleet.serve(name));
    *world.urls.write().unwrap() = gates.each_ref().map(|gate| gate.url.clone());
    let (mut refusals, mut seed) = (BTreeMap::new(), 2_027_u64);
    let mut draw = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };

    std::thread::scope(|scope| {
        let _over = Over(&world.is_over);
        let (world, token, worker) = (&world, &fleet.token, &worker);
        (0..9).for_each(|n| drop(scope.spawn(move || world.propose(n % 3, token))));
        (0..3).for_each(|gate| drop(scope.spawn(move || world.work(gate, worker))));
        for fault in 0..FAULTS {
            let answered = world.replies.lock().unwrap().len();
            eventually(|| (world.replies.lock().unwrap().len() > answered + 40).then_some(()));
            let n = usize::try_from(draw(3)).unwrap();
            match fault % 10 {
                0 | 2 | 5 | 7 => {
                    signal(&gates[n], Signal::KILL);
                    gates[n] = fleet.serve(GATES[n]);
                    world.urls.write().unwrap()[n].clone_from(&gates[n].url);
                }
                4 => fleet.cluster.control(&["restart", "--mode=immediate"]).unwrap(),
                9 => fleet.cluster.control(&["restart", "--mode=fast"]).unwrap(),
                kind => {
                    signal(&gates[n], Signal::STOP);
                    // Some outlast the lock and the permits.
                    sleep(Duration::from_millis(if fault % 25 == 1 { 6_500 } else { draw(400) }));
                    if kind == 8 {
                        let account = world.refused.load(SeqCst);
                        for target in ["billing", "tool"] {
                            let only = format!("account=a-{account}");
                            fleet
                                .project
                                .ok(&["refuse", "--target", target, "--arg", &only, "--yes"]);
                        }
                        let last = fleet.project.list(&["refusals"]).pop().unwrap();
                        refusals.insert(format!("a-{account}"), last["id"].as_u64().unwrap());
                        world.refused.store(account + 1, SeqCst);
                    }
                    signal(&gates[n], Signal::CONT);
                }
            }
        }
    });
    drop(gates);
    assert_eq!(*world.faults.lock().unwrap(), [""; 0]);
    audit(&fleet, &world, &refusals);
}

fn audit(fleet: &Fleet, world: &World, refusals: &BTreeMap<String, u64>) {
    let log = fleet.project.list(&["log"]);
    let replies = world.replies.lock().unwrap();
    for (call, reply) in replies.iter() {
        let line = &log[usize::try_from(reply["decision"].as_u64().unwrap()).unwrap()];
        assert_eq!((&line["args"]["call"], &line["verdict"]), (&json!(call), &reply["verdict"]));
    }
    let (mut allowed, mut spent) = (BTreeSet::new(), BTreeMap::<String, u64>::new());
    for line in log.iter().filter(|line| line["verdict"] == "allow") {
        let args = &line["args"];
        assert!(allowed.insert(args["call"].as_u64().unwrap()), "{line}");
        *spent.entry(format!("{} {}", line["target"], args["customer"])).or_default() += 1;
        let refusal = refusals.get(args["account"].as_str().unwrap());
        assert!(refusal.is_none_or(|id| line["id"].as_u64().unwrap() < *id), "{line}");
    }
    assert_eq!(spent.values().max(), Some(&BUDGET));

    let call = |line: &str| {
        serde_json::from_str::<Value>(line).unwrap()["params"]["arguments"]["call"].as_u64()
    };
    let (calls, orders) = (fleet.project.read("calls.log"), world.performed.lock().unwrap());
    for effects in [Vec::from_iter(calls.lines().map(|line| call(line).unwrap())), orders.clone()] {
        let distinct = BTreeSet::from_iter(effects.iter().copied());
        assert!(
            effects.len() > 200 && distinct.len() == effects.len() && distinct.is_subset(&allowed)
        );
    }
    let count = |reason: &str| log.iter().filter(|line| line["reason"] == reason).count();
    assert!(count("refused") > 100 && count("over_budget") > 100 && count("stasis") == 0);

    // Every checkpoint that a worker was shown is one of this ledger's.
    let report = fleet.project.verified(&[]);
    let notes = fleet.cluster.sql("SELECT json_agg(checkpoint) FROM lychgate_records").unwrap();
    let notes: BTreeSet<Option<String>> = serde_json::from_str(&notes).unwrap();
    assert!(
        world.checkpoints.lock().unwrap().iter().all(|note| notes.contains(&Some(note.clone())))
    );
    eprintln!(
        "{} calls, {} answered, {} recomputed, {} allowed, {} tool calls, {} orders, {} refused, {} over budget",
        world.calls.load(SeqCst),
        replies.len(),
        report["decisions"],
        allowed.len(),
        calls.lines().count(),
        orders.len(),
        count("refused"),
        count("over_budget")
    );
}

impl World {
    /// Each call is sent again under its idempotency key, to the next gate, until it is answered.
    fn propose(&self, mut gate: usize, token: &str) {
        let client = client();
        while !self.is_over.load(SeqCst) {
            let (call, refused) = (self.calls.fetch_add(1, SeqCst), self.refused.load(SeqCst));
            let account = refused.saturating_sub((call % 5 == 0).into());
            let args = json!({ "call": call, "customer": call / CALLS_PER_CUSTOMER, "account": format!("a-{account}") });
            let target = if call % 2 == 0 { "billing" } else { "tool" };
            let intent = json!({ "target": target, "operation": "refund", "args": args });
            while !self.is_over.load(SeqCst) {
                let Some(reply) = self.post(&client, gate, "/v1/intents", (token, call), &intent)
                else {
                    gate = (gate + 1) % 3;
                    continue;
                };
                if account < refused && reply["reason"] != "refused" {
                    self.faults
                        .lock()
                        .unwrap()
                        .push(format!("{intent} after its refusal: {reply}"));
                }
                self.replies.lock().unwrap().insert(call, reply);
                break;
            }
        }
    }

    fn work(&self, gate: usize, token: &str) {
        let client = client();
        while !self.is_over.load(SeqCst) {
            let (refused, claim) = (self.refused.load(SeqCst), json!({ "max": 4, "wait": 0.2 }));
            let claimed = self.post(&client, gate, "/v1/orders/claim", (token, 0), &claim);
            for order in claimed.iter().flat_map(|claimed| claimed["orders"].as_array().unwrap()) {
                let args = &order["action"]["args"];
                if (0..refused).any(|account| args["account"] == format!("a-{account}")) {
                    self.faults.lock().unwrap().push(format!("{order} after its refusal"));
                }
                self.performed.lock().unwrap().push(args["call"].as_u64().unwrap());
                self.checkpoints
                    .lock()
                    .unwrap()
                    .push(order["proof"]["checkpoint"].as_str().unwrap().into());
                let report = json!({ "outcome": "done", "lease": order["lease"], "hashes": order["hashes"] });
                self.post(
                    &client,
                    (gate + 1) % 3,
                    &format!("/v1/orders/{}/outcome", order["id"]),
                    (token, 0),
                    &report,
                );
            }
        }
    }

    fn post(
        &self,
        client: &ureq::Agent,
        gate: usize,
        path: &str,
        (token, key): (&str, u64),
        body: &Value,
    ) -> Option<Value> {
        let url = format!("{}{path}", self.urls.read().unwrap()[gate]);
        let request = client.post(url).header("authorization", format!("Bearer {token}"));
        let response = request.header("idempotency-key", key.to_string()).send(body.to_string());
        let reply = response.and_then(|mut response| response.body_mut().read_to_vec());
        reply
            .inspect_err(|_| sleep(Duration::from_millis(20)))
            .ok()
            .map(|reply| serde_json::from_slice(&reply).unwrap())
    }
}

fn client() -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(20)))
        .build()
        .into()
}

/// Stops the load however the faults end.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
