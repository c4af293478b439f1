//! People's acts in bulk: signed here, and carried to the people's door.

use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use lychgate_core::{Act, Role, Scope};
use lychgate_gate::{Clock, Identity, KeyFile, SystemClock, statement};
use serde::de::IgnoredAny;

use super::http::Endpoint;
use super::project::{Gate, Project};

/// Enough at once for acts to share commits.
const SENDERS: usize = 16;

pub struct Signer {
    pub name: String,
    key: KeyFile,
    ledger: Identity,
    door: Endpoint,
}

impl Signer {
    pub fn founder(project: &Project, gate: &Gate) -> Result<Self> {
        let ledger: Identity = gate.endpoint("/v1/ledger", None).get()?;
        let key = KeyFile::parse(&fs::read_to_string(project.home().join("keys/person"))?);
        Ok(Self {
            name: ledger.founder.clone(),
            key: key.context("the founder's key cannot be read")?,
            door: gate.endpoint("/v1/acts", None),
            ledger,
        })
    }

    /// Enrols someone with a new key.
    pub fn enrol(&self, name: &str, role: Role) -> Result<Self> {
        let key = KeyFile::generate()?;
        let (roles, approves) = ([role].into(), Scope::default());
        self.submit(Act::Enrol { name: name.into(), key: key.public().clone(), roles, approves })?;
        Ok(Self { name: name.into(), key, ledger: self.ledger.clone(), door: self.door.clone() })
    }

    /// Submits `act(n)` for each `n` below `count`, in any order.
    pub fn submit_each(&self, count: usize, act: impl Fn(usize) -> Act + Sync) -> Result<()> {
        let send = |first| (first..count).step_by(SENDERS).try_for_each(|n| self.submit(act(n)));
        thread::scope(|scope| {
            let senders =
                Vec::from_iter((0..SENDERS).map(|first| scope.spawn(move || send(first))));
            senders
                .into_iter()
                .try_for_each(|s| s.join().map_err(|_| anyhow!("a sender panicked"))?)
        })
    }

    fn submit(&self, act: Act) -> Result<()> {
        let signed = self.key.sign(&statement(self.ledger.root, act, SystemClock.wall(), false))?;
        self.door.post::<IgnoredAny>(&signed).map(drop)
    }
}
