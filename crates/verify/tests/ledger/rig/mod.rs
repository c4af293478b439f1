//! A ledger's writer with no gate, store or clock. Acts and events are written as the JSON of
//! `docs/evidence.md`.

mod call;
mod export;
mod keys;

use lychgate_core::*;
use lychgate_ledger::leaf_hash;
use miette::Diagnostic;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::call::{Call, actor, call, pay, sealed};
pub use self::export::{Export, Found, Row};
pub use self::keys::{gate, key, signature};

pub const MINUTE: Millis = 60_000;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;
/// Midnight on 4 October 2024.
pub const START: Millis = 20_000 * DAY;
/// The delegation, and so the run, of the agent `bot`.
pub const BOT: Id = 2;

/// Each call's own arguments choose the rules that fire.
const POLICY: &str = r#"package lychgate
allow contains "open" if not input.action.args.closed
ask contains why if some why in input.action.args.ask
deny contains "denied" if input.action.args.deny
deny contains "huge" if input.action.args.size > 10
conflict contains "conflict" if input.action.args.conflict
"#;

/// The record's id, or the code and message of its rejection.
pub type Taken = Result<Id, String>;

pub trait Fails {
    fn fails(self, why: &str);
}

impl Fails for Taken {
    #[track_caller]
    fn fails(self, why: &str) {
        assert!(self.as_ref().is_err_and(|cause| cause.contains(why)), "not `{why}`: {self:?}");
    }
}

pub struct Ledger {
    pub governance: Governance,
    pub now: Millis,
    pub rows: Vec<Row>,
}

impl Ledger {
    pub fn empty() -> Self {
        Self { governance: Governance::default(), now: START, rows: Vec::new() }
    }

    /// Founded by `ann`, with `tool` (a server), `billing` (an adapter), `notes` and an agent.
    pub fn new() -> Self {
        Self::with(json!({}))
    }

    /// The same, with changes to its charter.
    pub fn with(changes: Value) -> Self {
        let mut ledger = Self::empty();
        ledger.act("ann", founding()).unwrap();
        let charter = json!({
            "semantics": Charter::SEMANTICS,
            "targets": {
                "tool": server("tool", &["pay", "look"]),
                "billing": target(json!({ "adapter": AdapterTarget::default() }), &["pay", "look"]),
                "notes": target(json!({ "memory": {} }), &["write", "read", "list"]),
            },
            "policy": { "policy/p.rego": POLICY },
        });
        ledger.ratify("ann", merged(charter, changes)).unwrap();
        ledger.delegate("ann", json!({ "token": Digest::of(b"bot") })).unwrap();
        ledger
    }

    /// The same, with changes to the terms of one surface, such as `tool/pay`.
    pub fn with_terms(surface: &str, changes: Value) -> Self {
        Self::with(terms(surface, changes))
    }

    pub fn last(&self) -> Id {
        self.governance.activity.size - 1
    }

    pub fn link(&self, id: Id) -> Link {
        Link { id, hash: leaf_hash(&self.row(id).record) }
    }

    pub fn row(&self, id: Id) -> &Row {
        &self.rows[usize::try_from(id).unwrap()]
    }

    /// The fold's state, as a snapshot has it.
    pub fn state(&self) -> Value {
        json!({ "authority": self.governance.authority, "activity": self.governance.activity })
    }

    /// The record that would come next.
    pub fn record(&self, event: Event) -> Record {
        Record {
            id: self.governance.activity.size,
            time: Stamp { ms: self.now, source: TimeSource::System, error_ms: 0 },
            governance: self.governance.authority.head,
            payload: None,
            event,
        }
    }

    pub fn append(&mut self, mut record: Record, payload: Option<Vec<u8>>) -> Taken {
        record.payload = payload.as_deref().map(Digest::of);
        let (bytes, about) = (airlock::to_bytes(&record), record.event.about());
        let said = |error: Rejection| format!("{}: {error}", error.code().unwrap());
        self.governance.apply(&record, leaf_hash(&bytes)).map_err(said)?;
        self.rows.push(Row { record: bytes, payload, about, governs: record.event.governs() });
        Ok(record.id)
    }

    pub fn submit(&mut self, event: Event) -> Taken {
        let state = |g: &Governance| airlock::to_bytes(&(&g.authority, &g.activity));
        let before = state(&self.governance);
        self.append(self.record(event), None).inspect_err(|cause| {
            assert!(state(&self.governance) == before, "this left a trace: {cause}")
        })
    }

    pub fn event(&mut self, event: Value) -> Taken {
        self.submit(read(event))
    }

    /// `signers` are names, with spaces between them.
    pub fn sign(&self, signers: &str, act: Value) -> Box<Signed> {
        let Governance { authority, activity, .. } = &self.governance;
        let envelope = json!({
            "ledger": authority.root.unwrap_or(Digest::ZERO),
            "nonce": format!("{:032x}", activity.size),
            "issued_at": self.now,
        });
        let text = read::<Statement>(merged(envelope, act)).text();
        let signatures = signers.split(' ').map(|name| signature(name, NAMESPACE, &text)).collect();
        Signed::new(text, signatures, false).unwrap().into()
    }

    pub fn act(&mut self, signers: &str, act: Value) -> Taken {
        self.submit(Event::Act(self.sign(signers, act)))
    }

    pub fn ratify(&mut self, signers: &str, changes: Value) -> Taken {
        let Authority { charter, ratification, .. } = &self.governance.authority;
        let charter = merged(json!(charter), changes);
        self.act(signers, json!({ "act": "ratify", "replaces": ratification, "charter": charter }))
    }

    pub fn enrol(&mut self, name: &str, roles: &str) -> Taken {
        self.act("ann", enrolment(name, roles))
    }

    pub fn enrol_within(&mut self, name: &str, roles: &str, scope: Value) -> Taken {
        self.act("ann", merged(enrolment(name, roles), json!({ "approves": scope })))
    }

    pub fn delegate(&mut self, by: &str, terms: Value) -> Taken {
        self.act(by, merged(json!({ "act": "delegate", "holder": "agent", "name": "bot" }), terms))
    }

    /// Opens a run for an hour, under a new delegation to an application unless it says otherwise.
    pub fn run(&mut self, mut terms: Value) -> Taken {
        if terms["under"].is_null() {
            terms["under"] = self.delegate("ann", json!({ "holder": "application" }))?.into();
        }
        self.event(json!({ "run": merged(json!({ "expires_at": self.now + HOUR }), terms) }))
    }

    pub fn sub_agent(&mut self, parent: Id) -> Taken {
        self.run(json!({ "under": parent, "sub_agent": true }))
    }

    pub fn revoke(&mut self, by: &str, id: Id) -> Taken {
        self.act(by, json!({ "act": "revoke", "id": id }))
    }

    pub fn approve(&mut self, by: &str, hold: Id) -> Taken {
        self.act(by, json!({ "act": "approve", "hold": self.link(hold) }))
    }

    /// For an hour and nine calls, unless it says otherwise.
    pub fn grant(&mut self, by: &str, hold: Id, terms: Value) -> Taken {
        let usual = json!({ "until": self.now + HOUR, "times": 9, "args": {}, "attributes": {} });
        let grant = merged(usual, terms);
        self.act(by, json!({ "act": "approve", "hold": self.link(hold), "grant": grant }))
    }

    pub fn refuse(&mut self, by: &str, changes: Value) -> Taken {
        self.act(by, merged(self.refusal(by), changes))
    }

    /// Of all of `tool`. Its `refusal_id` is `r` and the id of the next record.
    pub fn refusal(&self, by: &str) -> Value {
        json!({
            "act": "refuse", "refusal_id": format!("r{}", self.last() + 1), "bearer_id": by,
            "position": "NO", "scope": { "target": "tool" },
            "provenance": { "channel": "own key", "verified_by": by },
        })
    }

    pub fn withdraw(&mut self, by: &str, refusal: Id) -> Taken {
        self.act(by, json!({ "act": "withdraw", "refusal_id": format!("r{refusal}") }))
    }

    pub fn stop(&mut self, target: Option<&str>) -> Id {
        self.act("ann", json!({ "act": "enter_stasis", "target": target, "note": "" })).unwrap()
    }

    pub fn alarm(&mut self, cause: &str) -> Id {
        self.event(json!({ "alarm": { "cause": cause } })).unwrap()
    }

    pub fn exit(&mut self, stasis: Id) -> Id {
        self.act("ann", json!({ "act": "exit_stasis", "stasis": self.link(stasis) })).unwrap()
    }

    pub fn outcome(&mut self, decision: Id, result: &str) {
        self.event(json!({ "outcome": { "decision": decision, "result": result } })).unwrap();
    }

    /// Moves to `time`, and writes a record that changes nothing else.
    pub fn tick(&mut self, time: Millis) {
        self.now = time;
        self.event(json!({ "labelled": { "run": BOT, "labels": [] } })).unwrap();
    }

    #[track_caller]
    pub fn assert_verifies(&self) {
        self.export().verify().assert_supported();
    }
}

pub fn founding() -> Value {
    json!({ "act": "found", "format": 1, "founder": "ann", "key": key("ann"), "gate": gate(1).key() })
}

pub fn enrolment(name: &str, roles: &str) -> Value {
    let roles = Vec::from_iter(roles.split_whitespace());
    json!({ "act": "enrol", "name": name, "key": key(name), "roles": roles, "approves": {} })
}

/// `ann` bears it. It is restorable, unless its name says that it only reads.
pub fn operation(name: &str) -> Value {
    let harm = if ["look", "read", "list"].contains(&name) { "none" } else { "restorable" };
    json!({ "harm": harm, "bearer": { "named": "ann" }, "quorum": 1 })
}

pub fn target(endpoint: Value, operations: &[&str]) -> Value {
    let operations = Value::from_iter(operations.iter().map(|name| (*name, operation(name))));
    json!({ "endpoint": endpoint, "operations": operations })
}

/// An MCP server with a minute to answer.
pub fn server(command: &str, operations: &[&str]) -> Value {
    let (prefix, command) = (format!("{command}_"), vec![command.into()]);
    let server = McpServer { command, prefix, timeout_ms: MINUTE, ..McpServer::default() };
    target(json!({ "mcp": server }), operations)
}

/// A change to a charter, at one surface.
pub fn terms(surface: &str, changes: Value) -> Value {
    let (target, operation) = surface.split_once('/').unwrap();
    json!({ "targets": { target: { "operations": { operation: changes } } } })
}

/// A change of an operation's bearer, to whoever that argument names.
pub fn named_by(argument: &str) -> Value {
    json!({ "named": null, "from": argument })
}

/// Terms that need state, at most a second old.
pub fn stateful() -> Value {
    json!({ "state": {
        "target": "tool", "operation": "look", "args": {}, "timeout_ms": 1, "max_age_ms": 1_000,
    } })
}

/// One call a day to each operation called `pay`, unless it says otherwise.
pub fn budget(changes: Value) -> Value {
    let usual = json!({
        "targets": [], "operation": "pay", "measure": "count", "max": "1", "per": "day", "over": "deny",
    });
    merged(usual, changes)
}

/// A JSON merge patch: objects are merged, and a null removes.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { return changes };
    let mut fields = base.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (name, change) in changes {
        let old = fields.remove(&name).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (name, merged(old, change))));
    }
    fields.into()
}

#[track_caller]
pub fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}
