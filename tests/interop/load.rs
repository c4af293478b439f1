//! Agents and workers that keep gates busy whatever befalls them, and the audit of what they saw.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Project, eventually};

/// Each call debits one, for the customer of the moment, who changes after this many calls.
const CALLS_PER_CUSTOMER: u64 = 16;
const BUDGET: u64 = 5;

/// What the agents, the workers and the bearer have seen. Calls go by turns to the adapter `billing`
/// and the MCP server `tool`.
#[derive(Default)]
pub struct Load {
    /// The one that both targets have.
    operation: &'static str,
    /// Empty for a gate that is down, whose port may by now be another's.
    urls: RwLock<Vec<String>>,
    is_over: AtomicBool,
    pub calls: AtomicU64,
    /// Calls are for the account of this number or the last, and every earlier one is refused.
    refused: AtomicU64,
    /// By account: the record of its refusal.
    refusals: Mutex<BTreeMap<String, u64>>,
    /// By call: its reply.
    replies: Mutex<BTreeMap<u64, Value>>,
    /// The call behind each order that was handed out.
    pub performed: Mutex<Vec<u64>>,
    /// The order of each lease and outcome that a worker was told of, by its record.
    followed: Mutex<BTreeMap<u64, Value>>,
    pub checkpoints: Mutex<Vec<String>>,
    faults: Mutex<Vec<String>>,
}

/// For `lychgate.toml`.
pub fn budgets() -> String {
    let terms = format!("by = 'args.customer'\nmax = {BUDGET}\nper = 'run'\nover = 'deny'");
    ["billing", "tool"].map(|target| format!("[[budget]]\ntarget = '{target}'\n{terms}\n")).concat()
}

impl Load {
    pub fn new(operation: &'static str, gates: usize) -> Self {
        Self { operation, urls: vec![String::new(); gates].into(), ..Self::default() }
    }

    pub fn aim(&self, gate: usize, url: &str) {
        self.urls.write().unwrap()[gate] = url.into();
    }

    /// Has three agents and a worker at each gate until `faults` returns.
    pub fn during(&self, token: &str, worker: &str, faults: impl FnOnce()) {
        let gates = self.urls.read().unwrap().len();
        self.is_over.store(false, SeqCst);
        std::thread::scope(|scope| {
            let _over = Over(&self.is_over);
            (0..3 * gates).for_each(|n| drop(scope.spawn(move || self.propose(n % gates, token))));
            (0..gates).for_each(|gate| drop(scope.spawn(move || self.work(gate, worker))));
            faults();
        });
    }

    pub fn answered(&self) -> usize {
        self.replies.lock().unwrap().len()
    }

    pub fn await_answers(&self, more: usize) {
        let wanted = self.answered() + more;
        eventually(|| (self.answered() >= wanted).then_some(()));
    }

    /// Refuses the account that calls are for, and moves them on to the next.
    pub fn refuse(&self, project: &Project) {
        let account = self.refused.load(SeqCst);
        for target in ["billing", "tool"] {
            let only = format!("account=a-{account}");
            project.ok(&["refuse", "--target", target, "--arg", &only, "--yes"]);
        }
        let id = project.list(&["refusals"]).pop().unwrap()["id"].as_u64().unwrap();
        self.refusals.lock().unwrap().insert(format!("a-{account}"), id);
        self.refused.store(account + 1, SeqCst);
    }

    /// Holds all that was seen against the ledger, and gives that. `tool_calls` reached the MCP server.
    pub fn audit(&self, project: &Project, tool_calls: &[Value]) -> Vec<Value> {
        assert_eq!(*self.faults.lock().unwrap(), [""; 0]);
        let log = project.list(&["log"]);
        let line = |id: u64| &log[usize::try_from(id).unwrap()];
        for (call, reply) in self.replies.lock().unwrap().iter() {
            let line = line(reply["decision"].as_u64().unwrap());
            assert_eq!(
                (&line["args"]["call"], &line["verdict"]),
                (&json!(call), &reply["verdict"])
            );
        }
        for (record, order) in self.followed.lock().unwrap().iter() {
            assert_eq!(line(*record)["about"], *order, "record {record}");
        }
        let refusals = self.refusals.lock().unwrap();
        assert!(project.list(&["refusals"]).len() >= 2 * refusals.len());
        let (mut allowed, mut spent) = (BTreeSet::new(), BTreeMap::<String, u64>::new());
        for line in log.iter().filter(|line| line["verdict"] == "allow") {
            let args = &line["args"];
            assert!(allowed.insert(args["call"].as_u64().unwrap()), "{line}");
            *spent.entry(format!("{} {}", line["target"], args["customer"])).or_default() += 1;
            let refusal = refusals.get(args["account"].as_str().unwrap());
            assert!(refusal.is_none_or(|id| line["id"].as_u64().unwrap() < *id), "{line}");
        }
        assert_eq!(spent.values().max(), Some(&BUDGET));

        let call = |message: &Value| message["params"]["arguments"]["call"].as_u64().unwrap();
        for effects in
            [tool_calls.iter().map(call).collect(), self.performed.lock().unwrap().clone()]
        {
            let distinct = BTreeSet::from_iter(effects.iter().copied());
            assert!(!effects.is_empty() && distinct.len() == effects.len(), "{effects:?}");
            assert!(distinct.is_subset(&allowed), "{:?}", &distinct - &allowed);
        }
        let decisions = log.iter().filter(|line| line["verdict"].is_string()).count();
        assert_eq!(project.verified(&[])["decisions"], decisions);
        log
    }

    /// Each call is sent again under its idempotency key, to the next gate, until it is answered.
    fn propose(&self, mut gate: usize, token: &str) {
        let client = client();
        while !self.is_over.load(SeqCst) {
            let (call, refused) = (self.calls.fetch_add(1, SeqCst), self.refused.load(SeqCst));
            let account = refused.saturating_sub((call % 5 == 0).into());
            let args = json!({ "call": call, "customer": call / CALLS_PER_CUSTOMER, "account": format!("a-{account}") });
            let target = if call % 2 == 0 { "billing" } else { "tool" };
            let intent = json!({ "target": target, "operation": self.operation, "args": args });
            while !self.is_over.load(SeqCst) {
                let Some(reply) = self.post(&client, gate, "/v1/intents", (token, call), &intent)
                else {
                    gate += 1;
                    continue;
                };
                if account < refused && reply["reason"] != "refused" && reply["reason"] != "stasis"
                {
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
                let path = format!("/v1/orders/{}/outcome", order["id"]);
                let reported = self.post(&client, gate + 1, &path, (token, 0), &report);
                let records =
                    reported.iter().map(|reply| &reply["record"]).chain([&order["lease"]]);
                let records = records.map(|id| (id.as_u64().unwrap(), order["id"].clone()));
                self.followed.lock().unwrap().extend(records);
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
        let urls = self.urls.read().unwrap().clone();
        let Some(url) = urls.get(gate % urls.len()).filter(|url| !url.is_empty()) else {
            sleep(Duration::from_millis(5));
            return None;
        };
        let request =
            client.post(format!("{url}{path}")).header("authorization", format!("Bearer {token}"));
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
