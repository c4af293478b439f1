//! Invitations. Each names a one-time key, whose holder may sign in one passkey with it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::rejection::{require, require_name};
use crate::{Authority, DAY_MS, Id, Millis, Person, PersonKey, Rejection, Role, Scope};

const LIFE_MS_MAX: Millis = 30 * DAY_MS;
const OPEN_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub name: String,
    /// `None` if it is for a further key of someone who is enrolled.
    pub standing: Option<(BTreeSet<Role>, Scope)>,
    pub key: PersonKey,
    pub expires_at: Millis,
    pub(crate) signers: Vec<PersonKey>,
}

impl Authority {
    /// The open invitation that has this key.
    pub fn invitation(
        &self,
        key: &PersonKey,
        time: Millis,
    ) -> Result<(Id, &Invitation), Rejection> {
        let found =
            self.invitations.iter().find(|(_, one)| one.key == *key && time < one.expires_at);
        found.map(|(id, one)| (*id, one)).ok_or(Rejection::NoInvitation)
    }

    pub(crate) fn invite(
        &mut self,
        id: Id,
        invitation: Invitation,
        time: Millis,
    ) -> Result<(), Rejection> {
        require_name(&invitation.name)?;
        self.require_backing(&invitation)?;
        self.people.require_fresh(&invitation.key)?;
        let is_brief = (time..=time.saturating_add(LIFE_MS_MAX)).contains(&invitation.expires_at);
        require(is_brief, || Rejection::Invalid("an invitation must end within 30 days"))?;
        let open = || self.invitations.values().filter(|one| time < one.expires_at);
        require(open().all(|one| one.key != invitation.key), || Rejection::Replayed)?;
        require(open().count() < OPEN_MAX, || Rejection::Quota("open invitations"))?;
        self.invitations.retain(|_, one| time < one.expires_at);
        self.invitations.insert(id, invitation);
        Ok(())
    }

    pub(crate) fn join(
        &mut self,
        passkey: &PersonKey,
        signer: &PersonKey,
        time: Millis,
    ) -> Result<(), Rejection> {
        let (id, invitation) = self.invitation(signer, time)?;
        self.require_backing(invitation)?;
        require(passkey.origin().is_some(), || Rejection::Key)?;
        self.people.require_fresh(passkey)?;
        let Invitation { name, standing, .. } = invitation.clone();
        if let Some((roles, approves)) = standing {
            self.enrol(&name, Person::new(passkey.clone(), roles, approves))?;
        }
        self.people.add_passkey(&name, id, passkey)?;
        self.invitations.remove(&id);
        Ok(())
    }

    /// INVARIANT: ratifiers can invite only a new name, and only its holder can give an enrolled
    /// name another key. Otherwise ratifiers could withdraw anyone's refusal.
    fn require_backing(
        &self,
        Invitation { name, standing, signers, .. }: &Invitation,
    ) -> Result<(), Rejection> {
        if standing.is_some() {
            require(!self.people.has_key(name), || Rejection::Taken(format!("the name `{name}`")))?;
            return self.people.require_quorum(signers, self.charter.settings.ratifiers);
        }
        signers.iter().try_for_each(|key| {
            require(self.people.identify(key)? == name, || Rejection::NotYours(format!("`{name}`")))
        })
    }
}
