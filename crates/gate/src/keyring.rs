//! The gate keys that this machine holds: one file for each, named by its public half.

use std::collections::BTreeSet;
use std::path::PathBuf;

use lychgate_ledger::{GateKey, GateSigner};

use crate::GateError;
use crate::secret::{random, write_private};

pub struct Keyring {
    folder: PathBuf,
    current: Option<(GateKey, GateSigner)>,
}

impl Keyring {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, current: None }
    }

    /// Makes and keeps a key, which has no force until it is ratified.
    pub fn generate(&self) -> Result<GateKey, GateError> {
        let seed = random();
        let key = GateSigner::from_seed(&seed).map_err(|e| GateError::file(&self.folder, e))?.key();
        write_private(&self.folder.join(key.to_string()), seed.to_string().as_bytes())?;
        Ok(key)
    }

    /// A key of ours among `ratified`. After a rotation this finds the new one with no restart.
    pub fn signer(&mut self, ratified: &BTreeSet<GateKey>) -> Result<&GateSigner, GateError> {
        if !self.current.as_ref().is_some_and(|(key, _)| ratified.contains(key)) {
            self.current = ratified.iter().find_map(|key| Some((*key, self.load(key)?)));
        }
        self.current.as_ref().map(|(_, signer)| signer).ok_or(GateError::NoGateKey)
    }

    pub(crate) fn holds(&self, key: &GateKey) -> bool {
        self.load(key).is_some()
    }

    fn load(&self, key: &GateKey) -> Option<GateSigner> {
        let seed = std::fs::read_to_string(self.folder.join(key.to_string())).ok()?;
        GateSigner::from_seed(&seed.trim().parse().ok()?).ok().filter(|signer| signer.key() == *key)
    }
}
