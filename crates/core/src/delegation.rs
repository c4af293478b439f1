//! Delegations: the chain from a ratifier to whoever acts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::action::words;
use crate::rejection::{require, require_name};
use crate::{Attributes, Authority, Digest, Id, Millis, Rejection, Role, is_default};

/// How long a chain of delegations, or of sub-agents, may be.
pub(crate) const CHAIN_LINKS_MAX: usize = 16;

/// What a delegation reaches. An empty list leaves that part open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    #[serde(skip_serializing_if = "is_default")]
    pub targets: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub operations: BTreeSet<String>,
    /// A run must have these.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}

words!(Holder {
    /// Proposes actions.
    Agent = "agent",
    /// Opens runs, whose agent has the application's name.
    Application = "application",
    /// Performs orders for the target of that name.
    Adapter = "adapter",
    /// Signs narrower delegations.
    Person = "person",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub holder: Holder,
    pub name: String,
    /// The delegation that the signer holds. A ratifier needs none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<Millis>,
    /// The digest of the token that carries it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub terms: Terms,
    pub by: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoked: bool,
}

impl Scope {
    pub fn reaches_target(&self, target: &str) -> bool {
        self.targets.is_empty() || self.targets.contains(target)
    }

    pub fn reaches(&self, target: &str, operation: &str) -> bool {
        self.reaches_target(target)
            && (self.operations.is_empty() || self.operations.contains(operation))
    }

    pub fn admits(&self, attributes: &Attributes) -> bool {
        has_all(attributes, &self.attributes)
    }

    pub fn is_within(&self, outer: &Self) -> bool {
        let within = |inner: &BTreeSet<String>, outer: &BTreeSet<String>| {
            outer.is_empty() || (!inner.is_empty() && inner.is_subset(outer))
        };
        within(&self.targets, &outer.targets)
            && within(&self.operations, &outer.operations)
            && outer.admits(&self.attributes)
    }

    /// This scope, with each part that it leaves open taken from `outer`.
    pub fn inheriting(mut self, outer: &Self) -> Self {
        for (own, outer) in
            [(&mut self.targets, &outer.targets), (&mut self.operations, &outer.operations)]
        {
            if own.is_empty() {
                own.clone_from(outer);
            }
        }
        self.attributes = outer.attributes.clone().into_iter().chain(self.attributes).collect();
        self
    }
}

pub(crate) fn has_all(attributes: &Attributes, wanted: &Attributes) -> bool {
    wanted.iter().all(|(name, value)| attributes.get(name) == Some(value))
}

impl Authority {
    /// The delegation, if every link from it to a present ratifier still holds.
    pub fn delegation_in_force(&self, id: Id, time: Millis) -> Option<&Delegation> {
        // A signer who loses their standing has their links revoked, so no role is checked here.
        let holds =
            |link: &Delegation| !link.revoked && link.terms.expires_at.is_none_or(|end| time < end);
        self.delegations.get(&id).filter(|_| self.chain(id).all(holds))
    }

    pub(crate) fn chain(&self, id: Id) -> impl Iterator<Item = &Delegation> {
        let parent = |link: &&Delegation| self.delegations.get(&link.terms.parent?);
        std::iter::successors(self.delegations.get(&id), parent)
    }

    pub(crate) fn delegate(
        &mut self,
        id: Id,
        terms: &Terms,
        by: &str,
        time: Millis,
    ) -> Result<(), Rejection> {
        require_name(&terms.name)?;
        self.require_no_stasis(|target| terms.scope.reaches_target(target))?;
        match terms.parent {
            None => self.people.require(by, Role::Ratifier)?,
            Some(parent) => {
                let held =
                    self.delegation_in_force(parent, time).ok_or(Rejection::NoAuthority(parent))?;
                let is_holder = held.terms.holder == Holder::Person && held.terms.name == by;
                require(is_holder, || {
                    Rejection::NotYours(format!("the holder of delegation {parent}"))
                })?;
                let end = |terms: &Terms| terms.expires_at.unwrap_or(Millis::MAX);
                let narrower =
                    terms.scope.is_within(&held.terms.scope) && end(terms) <= end(&held.terms);
                require(narrower, || Rejection::Wider)?;
                require(self.chain(parent).count() < CHAIN_LINKS_MAX, || {
                    Rejection::Quota("links of delegation")
                })?;
            }
        }
        match terms.holder {
            Holder::Person => {
                let known = self.people.get(&terms.name).is_some();
                require(known, || Rejection::Missing(format!("person `{}`", terms.name)))?;
                require(terms.token.is_none(), || {
                    Rejection::Invalid("a person acts by key, not by token")
                })?;
            }
            Holder::Adapter => {
                require(terms.scope.reaches_target(&terms.name), || Rejection::Wider)?
            }
            Holder::Agent | Holder::Application => {}
        }
        if let Some(token) = terms.token {
            require(!self.tokens.contains_key(&token), || Rejection::Taken("that token".into()))?;
            self.tokens.insert(token, id);
        }
        self.delegations
            .insert(id, Delegation { terms: terms.clone(), by: by.into(), revoked: false });
        Ok(())
    }
}
