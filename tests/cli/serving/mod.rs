//! `serve` as an operator runs it.

mod deploy;
mod doors;
mod limits;
mod stopping;
pub mod tls;

use serde_json::{Value, json};

use crate::harness::serving::{Answer, Serving};
use crate::harness::{Project, ruling};
use crate::{ASK_OVER_100, DESK};

const PROPOSE: &str = "POST /v1/intents";

/// A monitored gate, and an agent's token.
fn serve(more: &[&str]) -> (Project, Serving, String) {
    let project = Project::new(DESK, ASK_OVER_100);
    let (token, gate) =
        (project.token("bot"), Serving::start(&project, &mut project.monitored(more)));
    (project, gate, token)
}

fn refund(amount: u32) -> String {
    json!({ "target": "billing", "operation": "refund", "args": { "amount": amount } }).to_string()
}

fn parsed(answer: &Answer) -> Value {
    serde_json::from_str(&answer.body).unwrap()
}

fn verdict(answer: &Answer) -> String {
    assert_eq!(answer.status, 200, "{answer:?}");
    ruling(&parsed(answer))
}

/// Holds the ledger's lock until it is dropped.
fn lock(project: &Project) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(project.database()).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    database
}
