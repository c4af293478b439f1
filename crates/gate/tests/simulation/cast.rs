//! What every seed starts from: people, keys, charters and a founded ledger.

use std::collections::BTreeSet;
use std::sync::Arc;

use lychgate_core::*;
use lychgate_gate::{KeyFile, Keyring};
use lychgate_ledger::{GateKey, GateSigner};
use serde_json::json;

use crate::run::Run;
use crate::table::{HOLD_MS, LEASE_MS, ORDER_MS, RULES, Rules, UNLUCKY};
use crate::world::{Ledger, MACHINES};

pub const AGENTS: [&str; 2] = ["al", "bea"];
/// The delegations that `found` makes, to the second agent and to the worker.
pub const REVOCABLE: Id = 4;
pub const WORKER: Id = 5;

pub struct Cast {
    /// The founder, and a second approver.
    pub people: [KeyFile; 2],
    /// One for each machine.
    pub gate_keys: [GateKey; MACHINES],
    pub charters: Vec<Arc<Charter>>,
    pub ledger: Ledger,
    folder: tempfile::TempDir,
}

impl Cast {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let gate_keys = [0, 1].map(|machine| {
            let seed = Hex([machine; 32]);
            std::fs::write(folder.path().join(machine.to_string()), seed.to_string()).unwrap();
            GateSigner::from_seed(&seed).unwrap().key()
        });
        let mut cast = Self {
            people: [2, 3].map(|seed| KeyFile::from_seed(&Hex([seed; 32])).unwrap()),
            charters: RULES.iter().enumerate().map(|(n, rules)| charter(n, rules).into()).collect(),
            ledger: Ledger::default(),
            gate_keys,
            folder,
        };
        cast.ledger = cast.found();
        cast
    }

    pub fn keyring(&self, machine: usize) -> Keyring {
        let folder = self.folder.path();
        Keyring::new(folder.join("none")).mount(folder.join(machine.to_string())).unwrap()
    }

    fn found(&self) -> Ledger {
        let [ann, bo] = self.people.each_ref().map(|key| key.public().clone());
        let delegate = |holder, name: &str| {
            let (token, scope) = (Some(Digest::of(name.as_bytes())), Scope::default());
            let name = name.into();
            Act::Delegate(Terms { holder, name, parent: None, scope, expires_at: None, token })
        };
        let (roles, approves) = ([Role::Approver].into(), Scope::default());
        let mut run = Run::new(self, u64::MAX);
        run.start(0);
        for act in [
            Act::Found { format: FORMAT, founder: "ann".into(), key: ann, gate: self.gate_keys[0] },
            Act::Ratify { replaces: None, charter: self.charters[0].clone() },
            Act::Enrol { name: "bo".into(), key: bo, roles, approves },
            delegate(Holder::Agent, AGENTS[0]),
            delegate(Holder::Agent, AGENTS[1]),
            delegate(Holder::Adapter, "billing"),
            Act::GateKeys { keys: self.gate_keys.into() },
        ] {
            run.sign(0, 0, act);
            run.finish_tasks();
        }
        let ledger = run.world().ledger.clone();
        assert_eq!(ledger.rows.len(), 7);
        ledger
    }
}

fn charter(number: usize, rules: &Rules) -> Charter {
    let Rules { ask_over, deny_over, .. } = rules;
    let policy = format!(
        r#"package lychgate
allow contains "open" if input.action.operation != "idle"
ask contains "large" if input.action.args.amount > {ask_over}
deny contains "huge" if input.action.args.amount > {deny_over}
conflict contains "unlucky" if input.action.args.amount == {UNLUCKY}
"#
    );
    let plain = json!({ "harm": "restorable", "bearer": { "named": "ann" }, "quorum": 1 });
    let plain: Operation = serde_json::from_value(plain).unwrap();
    let who = || Source::Argument("who".into());
    // Nothing provides it, so the state is never there.
    let state = json!({
        "target": "tool", "operation": "look", "args": {}, "timeout_ms": 1, "max_age_ms": 1
    });
    let state = serde_json::from_value(state).unwrap();
    let mut tool = vec![
        ("pay", Operation { quorum: rules.approvers, ..plain.clone() }),
        ("mail", Operation { bearer: Bearer::From(who()), ..plain.clone() }),
        ("audit", Operation { state: Some(state), ..plain.clone() }),
        ("idle", plain.clone()),
    ];
    let wipe = Operation { harm: Harm::Irreversible, ..plain.clone() };
    tool.extend(rules.has_wipe.then_some(("wipe", wipe)));
    let billing = vec![("pay", plain.clone()), ("sync", Operation { idempotent: true, ..plain })];
    let target = |endpoint, operations: Vec<(&str, _)>| Target {
        endpoint,
        operations: operations.into_iter().map(|(name, terms)| (name.into(), terms)).collect(),
    };
    let server =
        McpServer { command: vec!["tool".into()], timeout_ms: 60_000, ..McpServer::default() };
    let adapter = AdapterTarget { prefix: "b_".into(), lease_ms: LEASE_MS, expires_ms: ORDER_MS };
    Charter {
        semantics: Charter::SEMANTICS,
        name: number.to_string(),
        settings: Settings { hold_ms: HOLD_MS, ..Settings::default() },
        targets: [
            ("tool".into(), target(Endpoint::Mcp(server), tool)),
            ("billing".into(), target(Endpoint::Adapter(adapter), billing)),
        ]
        .into(),
        budgets: vec![Budget {
            targets: BTreeSet::new(),
            operation: Some("pay".into()),
            measure: Measure::Sum(Source::Argument("amount".into())),
            max: Amount::from_number(&rules.budget.into()).unwrap(),
            per: Period::Day,
            by: Some(who()),
            over: if rules.is_budget_hard { Over::Deny } else { Over::Ask },
        }],
        policy: [("policy/p.rego".into(), policy)].into(),
        ..Charter::default()
    }
}
