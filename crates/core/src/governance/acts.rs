//! Who may sign each act, and what it changes.

use crate::hold::Voice;
use crate::rejection::require;
use crate::{
    Act, FORMAT, Fact, Governance, Invitation, Link, Millis, Outcome, Person, PersonKey, Rejection,
    Role, Scope, Signed, Stasis, StasisCause,
};

impl Governance {
    pub(super) fn found(&mut self, at: Link, signed: &Signed) -> Result<(), Rejection> {
        let Act::Found { format, founder, key, gate } = signed.act() else {
            return Err(Rejection::Invalid("the ledger has no founding record"));
        };
        require(*format == FORMAT, || Rejection::Format(*format))?;
        require(signed.signers().contains(key), || Rejection::Signature)?;
        let roles = [Role::Ratifier, Role::Approver, Role::Bearer, Role::Auditor].into();
        let person = Person::new(key.clone(), roles, Scope::default());
        self.authority.people.enrol(founder, person)?;
        self.authority.people.founder.clone_from(founder);
        self.authority.gate_keys.insert(*gate);
        self.authority.root = Some(at.hash);
        Ok(())
    }

    pub(super) fn admit(
        &mut self,
        at: Link,
        signed: &Signed,
        time: Millis,
    ) -> Result<(), Rejection> {
        let (statement, authority) = (signed.statement(), &self.authority);
        require(Some(statement.ledger) == authority.root, || Rejection::OtherLedger)?;
        require(!authority.nonces.contains(&statement.nonce), || Rejection::Replayed)?;
        // While the clock is in doubt so is the signer's, and people must still be able to stop things.
        let excused = statement.act.only_blocks() && authority.has_stasis(StasisCause::Clock);
        require(excused || statement.submit_by.is_none_or(|end| time <= end), || {
            Rejection::Expired
        })?;
        let key = match signed.signers() {
            keys @ [key, ..] if statement.act.needs_quorum() => {
                authority.people.require_quorum(keys, authority.charter.settings.ratifiers)?;
                key
            }
            [key] => key,
            _ => return Err(Rejection::Invalid("this act takes one signature")),
        };
        self.perform(at, signed, key, time)?;
        // An act about one decision cannot be used twice without this: the decision has moved on.
        if statement.act.governs() {
            self.authority.nonces.insert(statement.nonce);
        }
        Ok(())
    }

    fn perform(
        &mut self,
        at: Link,
        signed: &Signed,
        key: &PersonKey,
        time: Millis,
    ) -> Result<(), Rejection> {
        let Self { authority, activity, .. } = self;
        if let Act::Rekey { name, key: new } = signed.act() {
            return authority.people.rekey(name, new, key, time);
        }
        if let Act::Join { passkey } = signed.act() {
            return authority.join(passkey, key, time);
        }
        let by = authority.people.identify(key)?.to_owned();
        match signed.act() {
            Act::Found { .. } | Act::Rekey { .. } | Act::Join { .. } => {
                return Err(Rejection::Invalid("the ledger is already founded"));
            }
            Act::Ratify { replaces, charter } => {
                let old = authority.charter.clone();
                authority.ratify(at, *replaces, charter, time)?;
                // An approval covers the surface that was shown, not what now has its name.
                activity.holds.void(|target, operation| {
                    let [was, is] = [&old, charter]
                        .map(|c| c.operation(target, operation).map(|(t, op)| (&t.endpoint, op)));
                    was != is
                });
            }
            Act::Enrol { name, key, roles, approves } => {
                let (key, roles, approves) = (key.clone(), roles.clone(), approves.clone());
                let is_removed = roles.is_empty();
                authority.enrol(name, Person::new(key, roles, approves))?;
                activity
                    .holds
                    .voices(|_, voice| is_removed && voice.by == *name)
                    .for_each(|voice| voice.revoked = true);
            }
            Act::Invite { key, expires_at, .. } | Act::Pair { key, expires_at } => {
                let (name, standing) = match signed.act() {
                    Act::Invite { name, roles, approves, .. } => {
                        (name.clone(), Some((roles.clone(), approves.clone())))
                    }
                    _ => (by, None),
                };
                let (key, expires_at, signers) =
                    (key.clone(), *expires_at, signed.signers().into());
                authority.invite(
                    at.id,
                    Invitation { name, standing, key, expires_at, signers },
                    time,
                )?
            }
            Act::Recover { name, key } => authority.people.recover(at.id, name, key, time)?,
            Act::GateKeys { keys } => {
                require(!keys.is_empty(), || Rejection::Invalid("a ledger needs a gate key"))?;
                authority.gate_keys.clone_from(keys);
            }
            Act::Delegate(terms) => authority.delegate(at.id, terms, &by, time)?,
            Act::Revoke { id } => self.revoke(*id, &by)?,
            Act::Approve(approval) => {
                let voice = Voice::new(by, approval, signed.statement().nonce);
                activity.holds.approve(at.id, approval, voice, authority, time)?;
            }
            Act::Reject { hold, .. } => {
                activity.holds.answerable(*hold, &by, &authority.people, time)?;
                activity.holds.end(hold.id);
            }
            Act::Refuse(refusal) => {
                authority.refusals.refuse(at.id, refusal, &by, &authority.people)?
            }
            Act::Withdraw { refusal_id, channel } => {
                authority.refusals.withdraw(
                    refusal_id,
                    channel.as_deref(),
                    &by,
                    &authority.people,
                )?;
                authority.refusals.changed = Some(at.id);
            }
            Act::EnterStasis { target, note } => {
                let enrolled =
                    authority.people.get(&by).is_some_and(|person| !person.roles.is_empty());
                require(enrolled, || Rejection::NotYours("someone with a role".into()))?;
                self.enter_stasis(at, target.clone(), StasisCause::Person, Some(by), note, time);
            }
            Act::ExitStasis { stasis } => self.exit_stasis(at, *stasis, &by, time)?,
            Act::Resolve { decision, result } => {
                let open = activity
                    .open
                    .get(&decision.id)
                    .filter(|open| open.hash == decision.hash && open.is_unknown(time));
                let open = open.ok_or_else(|| {
                    Rejection::Missing(format!("unknown outcome of decision {}", decision.id))
                })?;
                let in_scope = authority
                    .people
                    .get(&by)
                    .is_some_and(|p| p.approves.reaches(&open.target, &open.operation));
                require(in_scope && authority.people.has(&by, Role::Approver), || {
                    Rejection::Role(by, Role::Approver)
                })?;
                require(*result != Outcome::Unknown, || {
                    Rejection::Invalid("say what happened: done, no_effect or failed")
                })?;
                activity.orders.close(decision.id);
                activity.record_outcome(decision.id, *result, time);
            }
            Act::Promote { name, content, .. } => {
                authority.promote(name, Fact { id: at.id, by, content: content.clone() })?
            }
            Act::Clear { holders } => {
                let is_unlimited = authority
                    .people
                    .get(&by)
                    .is_some_and(|person| person.approves == Scope::default());
                if !(is_unlimited && authority.people.has(&by, Role::Approver)) {
                    authority.people.require(&by, Role::Ratifier)?;
                }
                holders.iter().for_each(|holder| activity.trails.clear(holder));
            }
            Act::Erase { records, old } => {
                authority.people.require(&by, Role::Ratifier)?;
                let end = records.last().map(|id| id.saturating_add(1));
                require(
                    end.max(old.as_ref().map(|old| old.before)).is_some_and(|end| end <= at.id),
                    || Rejection::Invalid("only earlier records can be erased"),
                )?;
                // No one can be shown, or approve, arguments that are gone.
                let pending = activity.holds.pending(time).map(|(id, _)| id);
                let aged =
                    Vec::from_iter(pending.filter(|id| old.iter().any(|old| old.covers(*id))));
                records.iter().chain(&aged).for_each(|id| drop(activity.holds.end(*id)));
            }
        }
        Ok(())
    }

    /// Whoever gave something, or stands above them, can take it back. So can any ratifier.
    fn revoke(&mut self, id: crate::Id, by: &str) -> Result<(), Rejection> {
        let Self { authority, activity, sparse } = self;
        let is_ratifier = authority.people.has(by, Role::Ratifier);
        let may = |gave: bool| {
            require(gave || is_ratifier, || {
                Rejection::NotYours("whoever gave it, or a ratifier,".into())
            })
        };
        let gave = |delegation| authority.chain(delegation).any(|link| link.by == by);
        if authority.delegations.get(&id).is_some_and(|delegation| !delegation.revoked) {
            may(gave(id))?;
            authority.delegations.entry(id).and_modify(|delegation| delegation.revoked = true);
        } else if let Some(run) = activity.runs.get_mut(&id) {
            may(gave(run.delegation))?;
            run.revoked = true;
        } else if let Some(name) = authority.people.recovering(id) {
            may(name == by)?;
            authority.people.cancel_recoveries(|recovery| recovery == id);
        } else if let Some(invitation) = authority.invitations.get(&id) {
            may(invitation.name == by)?;
            authority.invitations.remove(&id);
        } else if let Some(name) = authority.people.passkey(id).map(|(name, _)| name.to_owned()) {
            may(name == by)?;
            authority.people.remove_passkey(&name, id)?;
        } else if authority.facts.values().any(|fact| fact.id == id) {
            may(false)?;
            authority.demote(id);
        } else {
            let voices = Vec::from_iter(activity.holds.voices(|given, _| given == id));
            require(*sparse || !voices.is_empty(), || {
                Rejection::Missing(format!(
                    "delegation, run, approval, grant, fact, invitation or recovery with id {id}"
                ))
            })?;
            may(voices.iter().all(|voice| voice.by == by))?;
            voices.into_iter().for_each(|voice| voice.revoked = true);
        }
        Ok(())
    }

    pub(super) fn enter_stasis(
        &mut self,
        at: Link,
        target: Option<String>,
        cause: StasisCause,
        by: Option<String>,
        note: &str,
        since: Millis,
    ) {
        self.authority
            .stases
            .insert(at.id, Stasis { hash: at.hash, target, cause, by, note: note.into(), since });
    }

    fn exit_stasis(
        &mut self,
        at: Link,
        link: Link,
        by: &str,
        time: Millis,
    ) -> Result<(), Rejection> {
        self.authority.people.require(by, Role::Ratifier)?;
        let stasis = self.authority.stases.get(&link.id).filter(|stasis| stasis.hash == link.hash);
        match stasis.ok_or_else(|| Rejection::Missing(format!("stasis {}", link.id)))?.cause {
            StasisCause::Restored => {
                // The lost records may have used these up, performed these, or cancelled these.
                self.activity.holds.void(|_, _| true);
                self.activity
                    .open
                    .values_mut()
                    .for_each(|open| open.deadline = open.deadline.min(time));
                self.authority.people.cancel_recoveries(|_| true);
                self.authority.invitations.clear();
            }
            // Moving the clock must not be a way past the delay.
            StasisCause::Clock => {
                self.authority.people.cancel_recoveries(|_| true);
                self.authority.clock_accepted = Some(at.id);
            }
            StasisCause::Person | StasisCause::Integrity | StasisCause::WriteFailure => {}
        }
        self.authority.stases.remove(&link.id);
        Ok(())
    }
}
