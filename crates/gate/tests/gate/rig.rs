//! A founded ledger with an agent, a fake clock, a store that can fail, and a surface that counts.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::*;
use lychgate_gate::{
    Accepted, Caller, Clock, Gate, GateError, KeyFile, Keyring, Options, Pass, Permit, Reply,
    Token, Wait, statement,
};
use lychgate_store::{
    Address, Changes, Payloads, Postgres, Row, Scrubbed, Sqlite, Store, StoreError, Turn, copy,
};
use lychgate_verify::{Report, Request, verify};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const HOUR: Millis = DAY_MS / 24;

const POLICY: &str = r#"package lychgate
allow contains "open" if true
ask contains "large" if input.action.args.amount > 100
deny contains "huge" if input.action.args.amount > 1000
"#;

/// The boot, the calendar's time and the elapsed time.
pub struct FakeClock(pub Mutex<(u8, Millis, Millis)>);

impl Clock for FakeClock {
    fn wall(&self) -> Millis {
        self.0.lock().1
    }

    fn elapsed(&self) -> (Hex<8>, Millis) {
        let (boot, _, elapsed) = *self.0.lock();
        (Hex([boot; 8]), elapsed)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    Lost,
    LandedButFailed,
}

#[derive(Default)]
pub struct Disk {
    /// What happens to each coming commit.
    pub faults: VecDeque<Fault>,
    pub is_full: bool,
    pub rows_read: usize,
}

struct Faulty(Box<dyn Store>, Arc<Mutex<Disk>>);

macro_rules! unchanged {
    ($($name:ident($($arg:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $($arg: $kind),*) -> Result<$result, StoreError> { self.0.$name($($arg),*) })*
    };
}

impl Store for Faulty {
    unchanged! {
        freeze() -> ();
        expect(wanted: &dyn Fn() -> lychgate_store::Wanted) -> ();
        size() -> u64;
        following(id: u64) -> Vec<u64>;
        keyed(prefix: &[u8]) -> Vec<u64>;
        value(name: &str) -> Option<Vec<u8>>;
        scrub() -> Scrubbed;
        keys_after(key: &[u8]) -> Vec<(Vec<u8>, u64)>;
        orders_after(order: &lychgate_store::Order) -> Vec<lychgate_store::Order>;
        value_names() -> Vec<String>;
        take_post(post: u32) -> bool;
        followed(ids: std::ops::Range<u64>) -> Vec<u64>;
        orders(target: &str, after: u64, time: u64, max: usize) -> Vec<u64>;
    }

    /// The time is left to the fake clock.
    fn lock(&mut self) -> Result<Turn, StoreError> {
        Ok(Turn { time: None, has_room: !self.1.lock().is_full, ..self.0.lock()? })
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let failed = Err(StoreError::Unavailable("injected".into()));
        let fault = self.1.lock().faults.pop_front();
        match fault.unwrap_or(Fault::None) {
            Fault::None => self.0.commit(changes),
            Fault::Lost => failed,
            Fault::LandedButFailed => self.0.commit(changes).and(failed),
        }
    }

    fn page(&mut self, ids: Range<u64>, payloads: Payloads) -> Result<Vec<Row>, StoreError> {
        self.0.page(ids, payloads).inspect(|rows| self.1.lock().rows_read += rows.len())
    }

    fn leave_post(&mut self) {
        self.0.leave_post();
    }

    fn unlock(&mut self) {
        self.0.unlock();
    }

    fn connect(&self) -> Result<Box<dyn Store>, StoreError> {
        self.0.connect()
    }
}

/// Notes the decision behind each effect, after letting `delay` pass.
pub struct Effects {
    pub performed: Mutex<Vec<Id>>,
    pub delay: Mutex<Millis>,
    clock: Arc<FakeClock>,
}

impl lychgate_gate::Surface for Effects {
    type Output = ();

    async fn observe(&self, _: &Arc<Charter>, proposal: Proposal) -> (Proposal, Option<Drift>) {
        (proposal, None)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, ()) {
        self.clock.0.lock().2 += *self.delay.lock();
        let Some(action) = permit.redeem() else { return (Outcome::Failed, ()) };
        self.performed.lock().push(action.decision);
        (
            if action.intent.args().get("lose").is_some() {
                Outcome::Unknown
            } else {
                Outcome::Done
            },
            (),
        )
    }
}

pub struct Rig {
    pub folder: tempfile::TempDir,
    pub clock: Arc<FakeClock>,
    pub disk: Arc<Mutex<Disk>>,
    pub effects: Effects,
    pub gate: Gate,
    pub key: KeyFile,
    pub root: Digest,
    pub agent: Option<Caller>,
    store: Mutex<Box<dyn Store>>,
}

impl Rig {
    /// Targets `tool` (proxied), `billing` (an adapter) and `notes`, with 500 a day for each `who`.
    pub async fn new() -> Self {
        let (folder, disk) = (tempfile::tempdir().unwrap(), Arc::default());
        let clock = Arc::new(FakeClock(Mutex::new((0, 20_000 * DAY_MS, HOUR))));
        let store: Box<dyn Store> = match crate::schema::fresh() {
            Some(url) => {
                Box::new(Postgres::create(&Address::parse(&url, folder.path()).unwrap()).unwrap())
            }
            None => Box::new(Sqlite::create(&folder.path().join("ledger.db")).unwrap()),
        };
        let effects =
            Effects { performed: Mutex::default(), delay: Mutex::default(), clock: clock.clone() };
        let (gate, key) =
            (open(&*store, folder.path(), &clock, &disk), KeyFile::generate().unwrap());
        let mut rig = Self {
            folder,
            clock,
            disk,
            effects,
            gate,
            key,
            root: Digest::ZERO,
            agent: None,
            store: store.into(),
        };

        let (key, gate) = (rig.key.public().clone(), rig.keyring().generate().unwrap());
        rig.root = rig
            .act(Act::Found { format: FORMAT, founder: "ann".into(), key, gate })
            .await
            .unwrap()
            .record
            .hash;
        rig.act(Act::Ratify { replaces: None, charter: charter().into() }).await.unwrap();
        let token = Token::generate();
        let terms = Terms {
            holder: Holder::Agent,
            name: "bot".into(),
            parent: None,
            scope: Scope::default(),
            expires_at: None,
            token: Some(token.digest()),
        };
        rig.act(Act::Delegate(terms)).await.unwrap();
        if let Pass::Agent(agent) = rig.gate.authenticate(token.reveal().as_bytes()).await.unwrap()
        {
            rig.agent = Some(agent);
        }
        rig
    }

    pub fn keyring(&self) -> Keyring {
        Keyring::new(self.folder.path().join("keys"))
    }

    pub fn another_gate(&self) -> Gate {
        self.gate_in("")
    }

    /// A gate with its keys and anchor in a folder of its own.
    pub fn gate_in(&self, name: &str) -> Gate {
        open(&**self.store.lock(), &self.folder.path().join(name), &self.clock, &self.disk)
    }

    pub fn store(&self) -> Box<dyn Store> {
        self.store.lock().connect().unwrap()
    }

    pub fn backup(&self) -> std::path::PathBuf {
        let path = self.folder.path().join(format!("backup-{}.db", lychgate_gate::random::<8>()));
        let mut backup = Sqlite::create(&path).unwrap();
        copy::<StoreError>(&mut *self.store(), &mut backup, "backup", |_, _| {}, |_| Ok(()))
            .unwrap();
        path
    }

    /// Under any gates that are running.
    pub fn restore(&self, backup: &std::path::Path) {
        let (mut backup, mut store) = (Sqlite::open(backup).unwrap(), self.store());
        store
            .change(|_, _| Ok::<_, StoreError>(Changes { clears_all: true, ..Changes::default() }))
            .unwrap();
        copy::<StoreError>(&mut backup, &mut *store, "restore", |_, _| {}, |_| Ok(())).unwrap();
    }

    pub fn pass(&self, ms: Millis) {
        let mut clock = self.clock.0.lock();
        *clock = (clock.0, clock.1 + ms, clock.2 + ms);
    }

    pub fn sign(&self, key: &KeyFile, act: Act) -> Signed {
        key.sign(&statement(self.root, act, self.clock.wall(), false)).unwrap()
    }

    pub async fn act(&self, act: Act) -> Result<Accepted, GateError> {
        self.gate.act(self.sign(&self.key, act)).await
    }

    pub async fn call(
        &self,
        target: &str,
        operation: &str,
        args: Value,
    ) -> Result<Reply, GateError> {
        self.propose(&self.effects, Intent::new(target, operation, Some(args), b"")).await
    }

    pub async fn propose(
        &self,
        surface: &impl lychgate_gate::Surface,
        proposal: Proposal,
    ) -> Result<Reply, GateError> {
        let (agent, wait) = (self.agent.as_ref().unwrap(), Wait::For(Duration::ZERO));
        Ok(self.gate.call(surface, agent, proposal, wait, std::future::pending()).await?.reply)
    }

    pub async fn reason(&self, amount: u64) -> Reason {
        self.call("tool", "pay", json!({ "amount": amount })).await.unwrap().reason
    }

    pub async fn link(&self, id: Id) -> Link {
        self.gate.look_up(move |archive| Ok(archive.entry(id)?.link())).await.unwrap()
    }

    pub async fn stases(&self) -> Vec<(Link, StasisCause)> {
        let list = |g: &Governance, _| {
            g.authority
                .stases
                .iter()
                .map(|(id, s)| (Link { id: *id, hash: s.hash }, s.cause))
                .collect()
        };
        self.gate.read(list).await.unwrap()
    }

    /// Ends the one stasis, which must have this cause.
    pub async fn exit(&self, cause: StasisCause) {
        let stases = self.stases().await;
        assert_eq!(Vec::from_iter(stases.iter().map(|(_, cause)| *cause)), [cause]);
        self.act(Act::ExitStasis { stasis: stases[0].0 }).await.unwrap();
    }

    pub async fn export(&self) -> Vec<u8> {
        self.stases().await;
        let export = self.gate.look_up(|archive| {
            let mut export = Vec::new();
            archive.export((None, None), &[], &mut export).map(|_| export)
        });
        export.await.unwrap()
    }

    pub fn verify(&self, export: &[u8]) -> Report {
        verify(export, &Request::new(self.root)).unwrap()
    }

    pub async fn assert_verifies(&self) {
        let report = self.verify(&self.export().await);
        assert_eq!(report.result, lychgate_verify::Finding::Supported, "{report:?}");
    }
}

pub fn refusal(id: &str, target: &str, who: Option<&str>) -> Act {
    let args = who.map(|who| (Source::Argument("who".into()), who.into())).into_iter().collect();
    Act::Refuse(Refusal {
        refusal_id: id.into(),
        bearer_id: "ann".into(),
        scope: RefusalScope { target: target.into(), operation: None, args },
        position: Position::No,
        expires_at: None,
        provenance: Provenance { channel: "own key".into(), verified_by: "ann".into() },
    })
}

pub fn approval(hold: Link, grant: Option<GrantTerms>) -> Act {
    Act::Approve(Approval { hold, witnessing: None, grant })
}

fn open(
    store: &dyn Store,
    folder: &std::path::Path,
    clock: &Arc<FakeClock>,
    disk: &Arc<Mutex<Disk>>,
) -> Gate {
    let store = Box::new(Faulty(store.connect().unwrap(), disk.clone()));
    let (keyring, anchor) = (Keyring::new(folder.join("keys")), folder.join("anchor"));
    Gate::open(Options { store, keyring, anchor, clock: clock.clone() }).unwrap()
}

pub fn charter() -> Charter {
    let terms = Operation {
        idempotent: false,
        state: None,
        steering: vec![],
        trusted: vec![],
        paths: vec![],
        harm: Harm::Restorable,
        bearer: Bearer::Named("ann".into()),
        quorum: 1,
        consent: false,
        labels: [].into(),
        key: vec![],
        tool: None,
        cases: vec![],
        floors: vec![],
    };
    let target = |endpoint, operation: &str| Target {
        endpoint,
        operations: [(operation.into(), terms.clone())].into(),
    };
    let server =
        McpServer { command: vec!["tool".into()], timeout_ms: 60_000, ..McpServer::default() };
    let budget = Budget {
        targets: [].into(),
        operation: Some("pay".into()),
        measure: Measure::Sum(Source::Argument("amount".into())),
        max: Amount::from_number(&500.into()).unwrap(),
        per: Period::Day,
        by: Some(Source::Argument("who".into())),
        over: Over::Ask,
    };
    Charter {
        semantics: Charter::SEMANTICS,
        targets: [
            ("tool".into(), target(Endpoint::Mcp(server), "pay")),
            (
                "billing".into(),
                target(
                    Endpoint::Adapter(AdapterTarget {
                        prefix: "billing_".into(),
                        ..Default::default()
                    }),
                    "pay",
                ),
            ),
            ("notes".into(), target(Endpoint::Memory {}, "write")),
        ]
        .into(),
        budgets: vec![budget],
        policy: [("policy/p.rego".into(), POLICY.into())].into(),
        ..Charter::default()
    }
}
