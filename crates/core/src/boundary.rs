//! What a ledger's owners claim it for. No verdict depends on it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Authority, Id, Kind, SandboxGrants, is_default};

/// The `[scope]` of a charter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    #[serde(skip_serializing_if = "is_default")]
    pub statement: String,
    /// Empty for every agent.
    #[serde(skip_serializing_if = "is_default")]
    pub agents: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub exclude: Vec<Exclusion>,
}

/// Something that happens with no decision, and why that is so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exclusion {
    pub what: String,
    pub basis: String,
}

/// A declaration, with the targets that it covers and the openings that its charter grants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Boundary {
    pub ratification: Id,
    pub declared: Declaration,
    pub targets: BTreeMap<String, Kind>,
    pub sandbox: SandboxGrants,
}

impl Declaration {
    pub fn covers(&self, agent: &str) -> bool {
        self.agents.is_empty() || self.agents.contains(agent)
    }
}

impl Boundary {
    pub fn of(ratification: Id, charter: &crate::Charter) -> Self {
        let kinds = charter.targets.iter().map(|(name, it)| (name.clone(), it.endpoint.kind()));
        let (declared, sandbox) = (charter.scope.clone(), charter.sandbox());
        Self { ratification, declared, targets: kinds.collect(), sandbox }
    }
}

impl Authority {
    /// `None` before the first ratification.
    pub fn boundary(&self) -> Option<Boundary> {
        Some(Boundary::of(self.ratification?.id, &self.charter))
    }
}
