//! The half of governance that changes only by a record on the governance chain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use lychgate_ledger::GateKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::action::words;
use crate::refusal::SurfaceHistory;
use crate::rejection::{require, require_name};
use crate::{
    Charter, Delegation, Digest, Hex, Id, Invitation, Link, Millis, People, Person, Refusals,
    Rejection, Role, Rulebook,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Authority {
    /// The leaf hash of the first record.
    pub root: Option<Digest>,
    /// The latest record on the governance chain.
    pub head: Option<Link>,
    pub people: People,
    pub invitations: BTreeMap<Id, Invitation>,
    pub gate_keys: BTreeSet<GateKey>,
    pub ratification: Option<Link>,
    pub charter: Arc<Charter>,
    pub delegations: BTreeMap<Id, Delegation>,
    pub tokens: BTreeMap<Digest, Id>,
    pub refusals: Refusals,
    pub stases: BTreeMap<Id, Stasis>,
    pub facts: BTreeMap<String, Fact>,
    /// When a restore was last noticed, or zero.
    pub restored_at: Millis,
    /// The latest record by which a ratifier accepted the clock.
    pub clock_accepted: Option<Id>,
    pub(crate) nonces: BTreeSet<Hex<16>>,
    history: SurfaceHistory,
    #[serde(skip)]
    rulebook: OnceLock<Arc<Rulebook>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stasis {
    pub hash: Digest,
    /// `None` for everything.
    pub target: Option<String>,
    pub cause: StasisCause,
    pub by: Option<String>,
    pub note: String,
    pub since: Millis,
}

words!(StasisCause {
    Person = "person",
    Integrity = "integrity",
    Restored = "restored",
    WriteFailure = "write_failure",
    Clock = "clock",
});

/// A promoted note, which policy sees under `data.facts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub id: Id,
    pub by: String,
    pub content: Value,
}

impl Authority {
    /// The same `Arc` for as long as the charter and facts stay the same.
    pub fn rulebook(&self) -> &Arc<Rulebook> {
        self.rulebook.get_or_init(|| {
            let facts = self.facts.iter().map(|(name, fact)| (name.clone(), fact.content.clone()));
            Arc::new(Rulebook::new(self.charter.clone(), facts.collect()))
        })
    }

    /// The earliest stasis that covers `target`.
    pub fn stasis_over(&self, target: &str) -> Option<Id> {
        self.stasis_where(|stopped| stopped == target)
    }

    pub fn has_stasis(&self, cause: StasisCause) -> bool {
        self.stases.values().any(|stasis| stasis.cause == cause)
    }

    /// Refuses under a stasis of everything, or of a target that is `touched`.
    pub(crate) fn require_no_stasis(
        &self,
        touched: impl Fn(&str) -> bool,
    ) -> Result<(), Rejection> {
        self.stasis_where(touched).map_or(Ok(()), |id| Err(Rejection::Stasis(id)))
    }

    pub(crate) fn ratify(
        &mut self,
        at: Link,
        replaces: Option<Link>,
        charter: &Arc<Charter>,
        time: Millis,
    ) -> Result<(), Rejection> {
        require(replaces == self.ratification, || Rejection::Superseded)?;
        charter.check()?;
        let needed = charter.settings.ratifiers;
        require(self.people.ratifiers().count() >= needed, || Rejection::TooFewRatifiers(needed))?;
        self.history.check(&self.refusals, &self.charter, charter, time)?;
        self.history.remember(charter);
        (self.ratification, self.charter) = (Some(at), charter.clone());
        self.rulebook.take();
        Ok(())
    }

    pub(crate) fn enrol(&mut self, name: &str, person: Person) -> Result<(), Rejection> {
        let narrows = self.people.get(name).is_some_and(|known| {
            person.roles.is_subset(&known.roles)
                && (person.approves.is_within(&known.approves)
                    || !person.roles.contains(&Role::Approver))
        });
        if !narrows {
            self.require_no_stasis(|_| false)?;
        }
        let others = self.people.ratifiers().filter(|other| *other != name).count();
        let needed = self.charter.settings.ratifiers;
        let enough = others + usize::from(person.roles.contains(&Role::Ratifier)) >= needed;
        require(enough, || Rejection::TooFewRatifiers(needed))?;
        self.refusals
            .require_unclaimed(name, &person.key)
            .or_else(|taken| self.people.get(name).map(drop).ok_or(taken))?;
        let (is_removed, is_ratifier) =
            (person.roles.is_empty(), person.roles.contains(&Role::Ratifier));
        self.people.enrol(name, person)?;
        // For good, so that giving a role back does not bring old tokens back with it.
        for Delegation { terms, by, revoked } in self.delegations.values_mut() {
            let gave = by == name && (is_removed || (!is_ratifier && terms.parent.is_none()));
            *revoked |=
                gave || (is_removed && terms.holder == crate::Holder::Person && terms.name == name);
        }
        Ok(())
    }

    pub(crate) fn promote(&mut self, name: &str, fact: Fact) -> Result<(), Rejection> {
        require_name(name)?;
        self.people.require(&fact.by, Role::Ratifier)?;
        // A fact can bear on any target.
        self.require_no_stasis(|_| true)?;
        self.facts.insert(name.into(), fact);
        self.rulebook.take();
        Ok(())
    }

    pub(crate) fn demote(&mut self, id: Id) {
        self.facts.retain(|_, fact| fact.id != id);
        self.rulebook.take();
    }

    fn stasis_where(&self, touched: impl Fn(&str) -> bool) -> Option<Id> {
        let covers = |stasis: &Stasis| stasis.target.as_deref().is_none_or(&touched);
        self.stases.iter().find(|(_, stasis)| covers(stasis)).map(|(id, _)| *id)
    }
}
