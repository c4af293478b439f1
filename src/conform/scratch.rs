//! A ledger for one trial: the project's targets and a canary, under a key that is thrown away.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lychgate_core::{Act, Charter, Digest, FORMAT, Holder, Scope, Settings, Terms};
use lychgate_gate::{
    Accepted, Archive, Caller, Clock, Gate, GateError, KeyFile, Keyring, NewRun, Options,
    SystemClock, statement,
};
use lychgate_store::{Sqlite, Store};

use crate::fail::{Result, at};
use crate::project::PolicyFiles;
use crate::project::config::Config;

pub const PERSON: &str = "scratch-person";
pub const AGENT: &str = "scratch-agent";

pub struct Trial {
    pub gate: Gate,
    pub caller: Caller,
    pub root: Digest,
    pub folder: PathBuf,
    key: KeyFile,
}

/// `project` with the targets in `config` added, and with `rules` in place of its policy and budgets.
pub fn charter(project: &Charter, config: String, rules: &str) -> Result<Charter> {
    let modules = [("policy/scratch.rego".into(), rules.into())].into();
    let policy = PolicyFiles { modules, data: Default::default() };
    let own =
        Config::parse(Path::new("/"), config)?.charter(PERSON, &Default::default(), policy)?;
    let mut targets = project.targets.clone();
    for (name, target) in own.targets {
        targets.entry(name).or_insert(target);
    }
    let settings = Settings { roots: project.settings.roots.clone(), ..Settings::default() };
    Ok(Charter { targets, settings, notify: project.notify.clone(), ..own })
}

impl Trial {
    pub async fn found(folder: &Path, charter: Charter, run: NewRun) -> Result<Self> {
        std::fs::create_dir_all(folder).map_err(at(folder))?;
        drop(Sqlite::create(&database(folder))?);
        let (key, gate_key) = (KeyFile::generate()?, keyring(folder).generate()?);
        let (gate, founder) = (open(folder)?, key.public().clone());
        let found =
            Act::Found { format: FORMAT, founder: PERSON.into(), key: founder, gate: gate_key };
        let root = sign(&gate, &key, Digest::ZERO, found).await?.record.hash;
        sign(&gate, &key, root, Act::Ratify { replaces: None, charter: Arc::new(charter) }).await?;
        let (holder, name, scope) = (Holder::Agent, AGENT.into(), Scope::default());
        let terms = Terms { holder, name, parent: None, scope, expires_at: None, token: None };
        sign(&gate, &key, root, Act::Delegate(terms)).await?;
        let caller = gate.open_local_run(AGENT, run, None).await?;
        Ok(Self { gate, caller, root, folder: folder.into(), key })
    }

    pub async fn act(&self, act: Act) -> std::result::Result<Accepted, GateError> {
        sign(&self.gate, &self.key, self.root, act).await
    }

    pub fn store(&self) -> Result<Box<dyn Store>> {
        Ok(Box::new(Sqlite::open(&database(&self.folder))?))
    }

    pub fn archive(&self) -> Result<Archive> {
        self.store().map(Archive::new)
    }
}

pub async fn sign(
    gate: &Gate,
    key: &KeyFile,
    root: Digest,
    act: Act,
) -> std::result::Result<Accepted, GateError> {
    gate.act(key.sign(&statement(root, act, SystemClock.wall(), false))?).await
}

pub fn open(folder: &Path) -> std::result::Result<Gate, GateError> {
    let (store, anchor) = (Box::new(Sqlite::open(&database(folder))?), folder.join("anchor"));
    Gate::open(Options { store, keyring: keyring(folder), anchor, clock: Arc::new(SystemClock) })
}

pub fn database(folder: &Path) -> PathBuf {
    folder.join("ledger.db")
}

pub fn keys(folder: &Path) -> PathBuf {
    folder.join("keys")
}

fn keyring(folder: &Path) -> Keyring {
    Keyring::new(keys(folder))
}
