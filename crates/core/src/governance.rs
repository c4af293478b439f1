//! Governance is a fold over the ledger. The gate, its start-up and `verify` all run this one fold.

use crate::hold::Voice;
use crate::rejection::require;
use crate::{
    Act, Activity, Authority, Cause, Decision, Digest, Event, FORMAT, Fact, Link, Millis, Open,
    Outcome, Person, PersonKey, Record, Rejection, Role, Scope, Signed, Stasis, StasisCause,
};

const PRUNE_EVERY_MS: Millis = 60_000;

#[derive(Default)]
pub struct Governance {
    pub authority: Authority,
    pub activity: Activity,
    /// Only the governance chain and some other records will be seen, as in one decision's export.
    pub sparse: bool,
}

impl Governance {
    /// Folds in the next record, whose leaf hash is `hash`. On an error nothing has changed.
    ///
    /// It takes a decision as recorded. Whether that was the right one is for [`crate::decide`].
    pub fn apply(&mut self, record: &Record, hash: Digest) -> Result<(), Rejection> {
        let (at, time) = (Link { id: record.id, hash }, record.time.ms);
        let in_place =
            record.id == self.activity.size || (self.sparse && record.id > self.activity.size);
        require(in_place, || Rejection::Invalid("the record is out of its place"))?;
        require(record.governance == self.authority.head, || {
            Rejection::Invalid("the record does not bind the governance before it")
        })?;
        require(time >= self.activity.time || self.resets_time(&record.event), || {
            Rejection::Invalid("time runs backwards")
        })?;
        match &record.event {
            Event::Act(signed) if record.id == 0 => self.found(at, signed)?,
            _ if self.authority.root.is_none() => {
                return Err(Rejection::Invalid("the ledger has no founding record"));
            }
            Event::Act(signed) => self.admit(at, signed, time)?,
            Event::Decision(decision) => {
                // Even a decision whose payload is withheld cannot wind a budget back.
                let adds_up = decision
                    .ruling
                    .charges
                    .iter()
                    .all(|c| c.spent == self.activity.meters.spent(c));
                require(adds_up || self.sparse, || {
                    Rejection::Invalid("a budget's total is not the sum of its debits")
                })?;
                self.activity.record_decision(
                    at,
                    decision,
                    self.authority.charter.settings.hold_ms,
                    time,
                );
            }
            Event::Outcome { decision, result } => {
                self.activity.record_outcome(*decision, *result, time)
            }
            Event::Usage { decision, tokens } => {
                self.activity.record_usage(*decision, *tokens, time)
            }
            Event::Run(terms) => self.open_run(at.id, terms, time)?,
            Event::RunEnded { run } => {
                let open = self.activity.runs.get_mut(run).ok_or(Rejection::NoAuthority(*run))?;
                open.expires_at = open.expires_at.min(time);
            }
            Event::Cancelled { hold } => {
                drop(self.activity.holds.end(*hold).ok_or(Rejection::NotPending(*hold))?)
            }
            Event::Alarm { cause } => self.enter_stasis(at, None, *cause, None, "", time),
            Event::Restored(signed) => {
                let (Act::Refuse(refusal), [key, ..]) = (signed.act(), signed.signers()) else {
                    return Err(Rejection::Invalid("only a refusal can be restored"));
                };
                require(Some(signed.statement().ledger) == self.authority.root, || {
                    Rejection::OtherLedger
                })?;
                require(self.authority.has_stasis(StasisCause::Restored), || {
                    Rejection::Invalid("no restore was noticed")
                })?;
                let Authority { refusals, people, charter, .. } = &mut self.authority;
                refusals.restore(at.id, refusal, key, people, charter)?;
            }
        }
        if record.event.governs() {
            self.authority.head = Some(at);
        }
        if time / PRUNE_EVERY_MS != self.activity.time / PRUNE_EVERY_MS && !self.sparse {
            self.activity.prune(&self.authority, time);
        }
        (self.activity.size, self.activity.time) = (record.id + 1, time);
        Ok(())
    }

    /// Whether this is a ratifier accepting the clock after it jumped.
    pub fn resets_time(&self, event: &Event) -> bool {
        let Event::Act(signed) = event else { return false };
        let Act::ExitStasis { stasis } = signed.act() else { return false };
        self.authority
            .stases
            .get(&stasis.id)
            .is_some_and(|stasis| stasis.cause == StasisCause::Clock)
    }

    /// For a sparse fold: takes a decision's word for the totals, the unknown outcomes and the
    /// pending item that stood before it.
    pub fn assume(&mut self, decision: &Decision, time: Millis) {
        let holds = &mut self.activity.holds;
        let waiting = decision.tags.as_ref().and_then(|tags| holds.waiting(&tags.request, time));
        if let Some(ended) = waiting
            .map(|(id, _)| id)
            .filter(|id| ![decision.ruling.hold, decision.ruling.ends].contains(&Some(*id)))
        {
            holds.end(ended);
        }
        for charge in &decision.ruling.charges {
            self.activity.meters.set(charge, charge.spent);
        }
        let unknown = |cause: &Cause| if let Cause::Unknown(id) = cause { Some(*id) } else { None };
        let unknown = decision.ruling.causes.iter().filter_map(unknown);
        let action = decision.tags.as_ref().and_then(|tags| tags.action);
        self.activity.assume_open(action.into_iter().flat_map(|action| {
            let (target, operation) = (decision.target.clone(), decision.operation.clone());
            let open = Open { hash: Digest::ZERO, target, operation, action, deadline: time };
            unknown.clone().map(move |id| (id, open.clone()))
        }));
    }

    fn found(&mut self, at: Link, signed: &Signed) -> Result<(), Rejection> {
        let Act::Found { format, founder, key, gate } = signed.act() else {
            return Err(Rejection::Invalid("the ledger has no founding record"));
        };
        require(*format == FORMAT, || Rejection::Format(*format))?;
        require(signed.signers().contains(key), || Rejection::Signature)?;
        let roles = [Role::Ratifier, Role::Approver, Role::Bearer, Role::Auditor].into();
        let person = Person { key: key.clone(), roles, approves: Scope::default(), recovery: None };
        self.authority.people.enrol(founder, person)?;
        self.authority.people.founder.clone_from(founder);
        self.authority.gate_keys.insert(*gate);
        self.authority.root = Some(at.hash);
        Ok(())
    }

    fn admit(&mut self, at: Link, signed: &Signed, time: Millis) -> Result<(), Rejection> {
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
        let by = authority.people.identify(key)?.to_owned();
        match signed.act() {
            Act::Found { .. } | Act::Rekey { .. } => {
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
                authority.enrol(name, Person { key, roles, approves, recovery: None })?;
                activity
                    .holds
                    .voices(|_, voice| is_removed && voice.by == *name)
                    .for_each(|voice| voice.revoked = true);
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
            Act::Withdraw { refusal_id, channel } => authority.refusals.withdraw(
                refusal_id,
                channel.as_deref(),
                &by,
                &authority.people,
            )?,
            Act::EnterStasis { target, note } => {
                let enrolled =
                    authority.people.get(&by).is_some_and(|person| !person.roles.is_empty());
                require(enrolled, || Rejection::NotYours("someone with a role".into()))?;
                self.enter_stasis(at, target.clone(), StasisCause::Person, Some(by), note, time);
            }
            Act::ExitStasis { stasis } => self.exit_stasis(*stasis, &by, time)?,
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
                activity.record_outcome(decision.id, *result, time);
            }
            Act::Promote { name, content, .. } => {
                authority.promote(name, Fact { id: at.id, by, content: content.clone() })?
            }
            Act::Erase { records } => {
                authority.people.require(&by, Role::Ratifier)?;
                require(records.last().is_some_and(|last| *last < at.id), || {
                    Rejection::Invalid("only earlier records can be erased")
                })?;
                // No one can be shown, or approve, arguments that are gone.
                records.iter().for_each(|id| drop(activity.holds.end(*id)));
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
        } else if authority.facts.values().any(|fact| fact.id == id) {
            may(false)?;
            authority.demote(id);
        } else {
            let voices = Vec::from_iter(activity.holds.voices(|given, _| given == id));
            require(*sparse || !voices.is_empty(), || {
                Rejection::Missing(format!(
                    "delegation, run, approval, grant, fact or recovery with id {id}"
                ))
            })?;
            may(voices.iter().all(|voice| voice.by == by))?;
            voices.into_iter().for_each(|voice| voice.revoked = true);
        }
        Ok(())
    }

    fn enter_stasis(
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

    fn exit_stasis(&mut self, link: Link, by: &str, time: Millis) -> Result<(), Rejection> {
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
            }
            // Moving the clock must not be a way past the delay.
            StasisCause::Clock => self.authority.people.cancel_recoveries(|_| true),
            StasisCause::Person | StasisCause::Integrity | StasisCause::WriteFailure => {}
        }
        self.authority.stases.remove(&link.id);
        Ok(())
    }
}
