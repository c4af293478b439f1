//! What the ledger shows of where its agents ran.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{Delegation, Governance, Holder, Id, Payload};
use lychgate_gate::{Clock, SystemClock};
use serde::Deserialize;

use super::side_doors;
use super::topology::Launch;
use crate::show::scope::list;

/// More agents than this are counted, and not named.
const NAMED_MAX: usize = 5;
const EXCLUSIONS_MAX: usize = 1_000;

#[derive(Default)]
pub struct Agents {
    pub launches: u64,
    /// Those of agents' launches, each with the latest.
    pub exclusions: BTreeMap<String, Id>,
    /// Each that acted with no sandbox of this machine, and how, with the last record that shows it.
    unconfined: BTreeMap<(String, &'static str), Id>,
}

impl Agents {
    pub fn note_run(&mut self, governance: &Governance, run: Id, seen_in: Id) {
        let Some(run) = governance.run(governance.activity.root_of(run)) else { return };
        let Some(Delegation { terms, .. }) = governance.authority.delegations.get(&run.delegation)
        else {
            return;
        };
        let how = match run.memory.as_deref().and_then(|memory| memory.split_once(':')) {
            Some(("mcp", _)) => "used `lychgate mcp` with no sandbox",
            Some(("home", _)) => "ran on another machine, on that machine's word",
            _ if terms.token.is_some() => "came in by a token",
            _ => return,
        };
        self.unconfined.insert((terms.name.clone(), how), seen_in);
    }

    /// Gives a witness if that launch had a way round the gate.
    pub fn note_launch(
        &mut self,
        governance: &Governance,
        id: Id,
        payload: &Payload,
    ) -> Option<String> {
        let charter = &governance.authority.charter;
        let launch = Launch::deserialize(payload.proposal.as_ref().ok()?.args()).ok()?;
        if launch.server.is_some() || !charter.scope.covers(&payload.actor.agent) {
            return None;
        }
        self.launches += 1;
        let room = EXCLUSIONS_MAX.saturating_sub(self.exclusions.len());
        self.exclusions.extend(launch.exclusions.into_iter().take(room).map(|what| (what, id)));
        side_doors::at_port(charter, &launch.ports)
            .map(|how| format!("in the launch of decision {id}, {how}"))
    }

    /// What closure still needs.
    pub fn missing(&self, governance: &Governance) -> Option<String> {
        let (authority, scope) = (&governance.authority, &governance.authority.charter.scope);
        let is_known =
            |name: &&String| authority.delegations.values().any(|it| it.terms.name == **name);
        if let Some(name) = scope.agents.iter().find(|name| !is_known(name)) {
            return Some(format!(
                "an agent called `{name}`, as `[scope] agents` says: none has a delegation"
            ));
        }
        let all = Vec::from_iter(self.all(governance).filter(|(agent, ..)| scope.covers(agent)));
        let last = all.iter().map(|(.., id)| id).max()?;
        let named = all
            .iter()
            .take(NAMED_MAX)
            .map(|(agent, how, id)| format!("`{agent}` {how} (record {id})"));
        let more =
            all.len().checked_sub(NAMED_MAX + 1).map(|more| format!("and {} more", more + 1));
        Some(format!(
            "a sandbox around each agent: {}. Without one, nothing shows that an agent has no shell, network or key of its own. \
             Revoke any token, start it with `lychgate run`, and then add `--from {}`; or leave it out of `[scope] agents`",
            Vec::from_iter(named.chain(more)).join("; "),
            last + 1
        ))
    }

    /// The agents with no sandbox that the scope does not cover.
    pub fn left_out(&self, governance: &Governance) -> Option<String> {
        let names = self.all(governance).map(|(agent, ..)| agent);
        let names = BTreeSet::from_iter(
            names.filter(|agent| !governance.authority.charter.scope.covers(agent)),
        );
        (!names.is_empty()).then(|| list(names.iter().take(NAMED_MAX)))
    }

    fn all<'a>(
        &'a self,
        governance: &'a Governance,
    ) -> impl Iterator<Item = (&'a String, &'static str, Id)> {
        let (authority, now) =
            (&governance.authority, SystemClock.wall().max(governance.activity.time));
        let holders = authority.delegations.iter().filter(move |(id, Delegation { terms, .. })| {
            matches!(terms.holder, Holder::Agent | Holder::Application)
                && terms.token.is_some()
                && authority.delegation_in_force(**id, now).is_some()
        });
        let holders =
            holders.map(|(id, it)| (&it.terms.name, "has a token that works from anywhere", *id));
        self.unconfined.iter().map(|((agent, how), id)| (agent, *how, *id)).chain(holders)
    }
}
