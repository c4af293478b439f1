//! The values that were filled in for a command, which neither the agent nor the ledger may see.

use lychgate_core::{Charter, Endpoint, SecretPlace};

use crate::http::{Credential, mask};
use crate::mcp::Launcher;

pub struct Secrets(Vec<Credential>);

impl Secrets {
    /// Of the command targets that `chosen` picks by name.
    pub fn new(launcher: &Launcher, charter: &Charter, chosen: impl Fn(&str) -> bool) -> Self {
        let (mut values, mut texts) = (Vec::new(), Vec::new());
        for (_, target) in charter.targets.iter().filter(|(name, _)| chosen(name)) {
            if let Endpoint::Command(command) = &target.endpoint {
                texts.extend(command.env.values());
                texts.extend(command.invocations.values().flat_map(|invocation| &invocation.run));
            }
        }
        for text in texts {
            // A variable that is not set is reported when the command is filled in.
            let _ = launcher.fill(text, &mut values);
        }
        // The longest first, so that masking one that is part of another leaves no end showing.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        // Only the spellings are used, and a query takes any value.
        let place = SecretPlace::Query { name: String::new() };
        Self(values.iter().filter_map(|value| Credential::new(value, &place)).collect())
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|secret| secret.is_in(bytes))
    }

    /// The length stays the same.
    pub fn mask(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.0.iter().fold(bytes, |bytes, secret| mask(secret, bytes))
    }

    /// How far past a cut one must read to know whether it falls within a secret.
    pub fn bytes_max(&self) -> usize {
        self.0.iter().flat_map(|secret| &secret.spellings).map(Vec::len).max().unwrap_or_default()
    }
}
