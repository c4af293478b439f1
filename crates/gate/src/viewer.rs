//! What a person's roles let them see.

use lychgate_core::{
    Bearer, Charter, Id, Millis, People, Person, PersonKey, Refusal, Rejection, Role,
};

use crate::{Entry, GateError};

/// Who is asking. Whoever can open the ledger's own files is not limited.
#[derive(Clone)]
pub struct Viewer(Option<(String, Person)>);

impl Viewer {
    pub fn new(people: &People, key: Option<&PersonKey>) -> Result<Self, Rejection> {
        let name = key.map(|key| people.identify(key)).transpose()?;
        let person = |name: &str| people.get(name).map(|person| (name.to_owned(), person.clone()));
        Ok(Self(name.map(|name| person(name).ok_or(Rejection::Key)).transpose()?))
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|(name, _)| name.as_str())
    }

    pub fn has(&self, role: Role) -> bool {
        self.0.as_ref().is_some_and(|(_, person)| person.roles.contains(&role))
    }

    pub fn has_a_role(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, person)| !person.roles.is_empty())
    }

    pub fn sees_all(&self) -> bool {
        self.0.is_none() || self.has(Role::Ratifier) || self.has(Role::Auditor)
    }

    pub fn sees_own(&self, owner: &str) -> bool {
        self.sees_all() || self.name() == Some(owner)
    }

    pub fn sees_refusal(&self, refusal: &Refusal) -> bool {
        self.sees_own(&refusal.provenance.verified_by) || self.sees_own(&refusal.bearer_id)
    }

    pub fn reaches(&self, target: &str) -> bool {
        self.sees_all()
            || self.approver().is_some_and(|person| person.approves.reaches_target(target))
    }

    /// Whether they may see all of a record: its state, origins and rules too.
    pub fn sees_context(&self, entry: &Entry) -> bool {
        self.sees_all() || self.approves(entry)
    }

    /// The proposal to replace their key, and when it can take effect.
    pub fn recovery(&self) -> Option<(Id, Millis)> {
        self.0.as_ref()?.1.recovery.as_ref().map(|(id, _, from)| (*id, *from))
    }

    /// Whether it is a decision on something done in their name, by `charter`. Someone with no
    /// role left can still refuse but reads nothing, since their key may be in other hands.
    pub fn bears(&self, entry: &Entry, charter: &Charter) -> bool {
        let bears = || {
            let (name, decision) = (self.name()?, entry.decision().ok()?);
            let bearer = &charter.operation(&decision.target, &decision.operation)?.1.bearer;
            if let Bearer::Named(_) = bearer {
                return Some(bearer.may_be(name));
            }
            let payload = entry.payload().ok()?;
            let names = bearer.of(&payload.actor, payload.proposal.ok()?.args());
            Some(names.into_iter().any(|own| Bearer::Named(own).may_be(name)))
        };
        self.has_a_role() && bears() == Some(true)
    }

    pub(crate) fn require_all(&self) -> Result<(), GateError> {
        let name = self.name().filter(|_| !self.sees_all());
        name.map_or(Ok(()), |name| Err(Rejection::Role(name.into(), Role::Auditor).into()))
    }

    pub(crate) fn approver(&self) -> Option<&Person> {
        self.0.as_ref().map(|(_, person)| person).filter(|_| self.has(Role::Approver))
    }

    pub(crate) fn approves(&self, entry: &Entry) -> bool {
        let (Some(Person { approves, .. }), Ok(decision)) = (self.approver(), entry.decision())
        else {
            return false;
        };
        approves.reaches(&decision.target, &decision.operation)
            && entry.payload().is_ok_and(|payload| approves.admits(&payload.actor.attributes))
    }
}
