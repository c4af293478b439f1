//! A project folder. Its files have no force until a person ratifies the charter made from them.

pub mod claims;
pub mod config;
pub mod hosts;
pub mod import;
pub mod pins;
mod policy;
mod remotes;
pub mod slips;
mod starter;

use std::path::{Path, PathBuf};

use lychgate_gate::Gate;
use lychgate_surfaces::files::{Changes, Judge};
use lychgate_surfaces::mcp::Launcher;

pub use self::policy::PolicyFiles;
use crate::fail::{Result, fail, system};
use crate::home::{Home, Ledger, read_if_there};

pub const CONFIG: &str = "lychgate.toml";
pub const STARTER_POLICY: (&str, &str) = ("policy/policy.rego", include_str!("starter.rego"));

#[derive(Clone)]
pub struct Project {
    pub folder: PathBuf,
}

impl Project {
    /// The nearest folder, from the current one upwards, that has a config.
    pub fn find() -> Result<Self> {
        let help = "run this inside a project, or start one with `lychgate init`";
        Self::nearest()?
            .ok_or_else(|| fail("no-project", format!("there is no {CONFIG} here or above"), help))
    }

    pub fn nearest() -> Result<Option<Self>> {
        let here = std::env::current_dir().map_err(system)?;
        Ok(here
            .ancestors()
            .find(|folder| folder.join(CONFIG).exists())
            .map(|folder| Self { folder: folder.into() }))
    }

    pub fn ledger(&self, home: &Home) -> Result<Ledger> {
        home.ledger_of(&self.folder)?.ok_or_else(|| {
            let help = "run `lychgate init`; if the folder has moved, `lychgate init --ledger ROOT` keeps its ledger";
            fail("no-ledger", format!("{} has no ledger in {}", self.folder.display(), home.0.display()), help)
        })
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Result<Option<String>> {
        read_if_there(&self.folder.join(name))
    }

    pub fn config(&self) -> Result<config::Config> {
        config::Config::parse(&self.folder, self.read(CONFIG)?.unwrap_or_default())
    }

    /// Enough of its staged changes to act on a person's answer.
    pub fn changes(&self, ledger: &Ledger, gate: &Gate) -> Changes {
        let (workspace, folder) = (self.folder.clone(), ledger.changes());
        Changes { judge: Judge::Here(gate.clone(), None), workspace, folder, secret: Vec::new() }
    }

    pub fn launcher(&self, ledger: Option<&Ledger>) -> Result<Launcher> {
        Ok(Launcher {
            gate: None,
            withheld: Vec::new(),
            folder: self.folder.clone(),
            variables: ledger.map(Ledger::variables).transpose()?.unwrap_or_default(),
            doors: Home::find()?.doors(),
            logins: Home::find()?.logins(&self.folder)?,
            enclosure: None,
        })
    }
}

/// The line, counted from 1, that a byte offset is on.
fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

fn parse_toml<T: serde::de::DeserializeOwned>(
    name: &dyn std::fmt::Display,
    text: &str,
) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = line_at(text, error.span().unwrap_or_default().start);
        let (cause, help) = match error.message().split_once(", expected ") {
            Some((cause, expected)) => (cause, format!("expected {expected}")),
            None => (error.message(), "correct that line; text goes in double quotes".into()),
        };
        let cause =
            cause.replace("unknown field", "unknown key").replace("missing field", "missing key");
        fail("config", format!("{name}:{line}: {}", cause.trim()), help)
    })
}
