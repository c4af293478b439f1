//! What people look at before they sign, limited to what their roles reach.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{
    Authority, Cause, Delegation, Digest, Governance, Grant, Hold, Id, Link, Millis, Open, Person,
    Reason, Refusal, Rejection, Role, Stasis, airlock,
};
use lychgate_ledger::GateKey;
use lychgate_store::Row;
use serde::{Deserialize, Serialize};

use crate::acts::reopen;
use crate::queue::Lane;
use crate::{Entry, Gate, GateError};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Gives a [`Standing`].
    Standing,
    /// Gives the ratified `Charter`.
    Charter,
    /// Gives a list of [`Delegated`].
    Delegations,
    /// Gives each live `Refusal` by its record's id.
    Refusals,
    /// Gives a list of [`Pending`]: all, or the one that this decision opened or joined.
    Pending(Option<Id>),
    /// Gives each live `Grant` by id.
    Grants,
    /// Gives each `Open` whose outcome is unknown, by id.
    Unknown,
    /// Gives a list of `Note`.
    Notes,
    /// Gives each `Fact` by name.
    Facts,
    /// Gives the `Labels` of each holder that has any.
    Labels,
    /// Gives an [`Exact`].
    Record(Id),
}

/// What anyone may know of a ledger, and all that it takes to prepare a statement for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub root: Digest,
    pub founder: String,
    pub ratification: Option<Link>,
    pub gate_keys: BTreeSet<GateKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub people: BTreeMap<String, Person>,
    pub stases: BTreeMap<Id, Stasis>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegated {
    pub id: Id,
    pub delegation: Delegation,
    pub in_force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub hold: Hold,
    pub exact: Exact,
    pub quorum: usize,
    /// It has all the approvals that it needs, and waits only for its caller.
    pub is_covered: bool,
}

/// A record and its payload as they were hashed, so that a signer need not trust a summary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exact {
    record: String,
    payload: Option<String>,
}

impl Exact {
    pub fn entry(&self) -> Result<Entry, GateError> {
        Entry::new(Row {
            record: self.record.clone().into(),
            payload: self.payload.clone().map(Into::into),
            ..Row::default()
        })
    }

    fn of(entry: &Entry) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { record: text(&entry.row.record), payload: entry.row.payload.as_deref().map(text) }
    }
}

/// Who is asking. Whoever can open the ledger's own files is not limited.
#[derive(Clone)]
struct Viewer(Option<(String, Person)>);

impl Gate {
    pub async fn identity(&self) -> Result<Identity, GateError> {
        self.read(|Governance { authority, .. }, _| {
            let root = authority.root.ok_or(GateError::NotFound("record", 0))?;
            Ok(Identity {
                root,
                founder: authority.people.founder.clone(),
                ratification: authority.ratification,
                gate_keys: authority.gate_keys.clone(),
            })
        })
        .await?
    }

    /// The answer as JSON. `key` is the asker's, if they are on another machine.
    pub async fn query(
        &self,
        key: Option<lychgate_core::PersonKey>,
        query: Query,
    ) -> Result<Vec<u8>, GateError> {
        let identify = |key| {
            self.read(move |Governance { authority: Authority { people, .. }, .. }, _| {
                let name = people.identify(&key)?;
                people
                    .get(name)
                    .map(|person| (name.to_owned(), person.clone()))
                    .ok_or(Rejection::Key)
            })
        };
        let viewer = Viewer(match key {
            Some(key) => Some(identify(key).await??),
            None => None,
        });
        match query {
            Query::Pending(only) => Ok(airlock::to_bytes(&self.pending(viewer, only).await?)),
            Query::Notes => {
                viewer.require_all()?;
                Ok(airlock::to_bytes(&self.look_up(|archive| archive.notes()).await?))
            }
            Query::Record(id) => {
                let entry = self.look_up(move |archive| archive.entry(id)).await?;
                if !viewer.approves(&entry) {
                    viewer.require_all()?;
                }
                Ok(airlock::to_bytes(&Exact::of(&entry)))
            }
            query => {
                self.read(move |governance, now| viewer.answer(&query, governance, now)).await?
            }
        }
    }

    async fn pending(&self, viewer: Viewer, only: Option<Id>) -> Result<Vec<Pending>, GateError> {
        let item_of = |id| {
            self.look_up(move |archive| {
                Ok(archive.entry(id)?.decision()?.ruling.hold.unwrap_or(id))
            })
        };
        let only = match only {
            Some(id) => Some(item_of(id).await?),
            None => None,
        };
        let (holds, rulebook, now) = self
            .submit(Lane::First, move |batch| {
                let (governance, now) = (batch.governance(), batch.now());
                let rulebook = governance.authority.rulebook().clone();
                let holds =
                    governance.activity.holds.pending(now).filter(|(id, hold)| match only {
                        Some(only) => only == *id,
                        None => governance.run(hold.run).is_some_and(|run| {
                            !run.revoked
                                && governance
                                    .authority
                                    .delegation_in_force(run.delegation, now)
                                    .is_some()
                        }),
                    });
                let granted = BTreeSet::from_iter(
                    governance.activity.holds.grants.values().map(|grant| grant.target.clone()),
                );
                let mut holds = Vec::from_iter(holds.map(|(id, hold)| (id, hold.clone(), false)));
                for (id, _, is_covered) in holds.iter_mut().filter(|(_, hold, _)| {
                    !hold.detached && (!hold.approvals.is_empty() || granted.contains(&hold.target))
                }) {
                    *is_covered = reopen(batch, *id)?.preview(batch).1 == Reason::Approved;
                }
                Ok((holds, rulebook, now))
            })
            .await?;
        self.look_up(move |archive| {
            let mut shown = Vec::new();
            for (id, hold, is_covered) in holds {
                let entry = archive.entry(id)?;
                let bears = |name: &str| {
                    let payload = entry.payload().ok()?;
                    let judged = rulebook
                        .assess(&payload.actor, &payload.proposal.ok()?, &payload.observed, now)
                        .judgement
                        .ok()?;
                    Some(judged.bearers.iter().any(|bearer| bearer.eq_ignore_ascii_case(name)))
                };
                let consents = |(name, person): &(String, Person)| {
                    hold.causes.contains(&Cause::Consent)
                        && (person.roles.contains(&Role::Witness) || bears(name) == Some(true))
                };
                if viewer.sees_all()
                    || viewer.approves(&entry)
                    || viewer.0.as_ref().is_some_and(consents)
                {
                    let quorum = rulebook
                        .charter
                        .operation(&hold.target, &hold.operation)
                        .map_or(1, |(_, terms)| terms.quorum);
                    shown.push(Pending { exact: Exact::of(&entry), hold, quorum, is_covered });
                }
            }
            Ok(shown)
        })
        .await
    }
}

impl Viewer {
    fn answer(
        &self,
        query: &Query,
        governance: &Governance,
        now: Millis,
    ) -> Result<Vec<u8>, GateError> {
        let Governance { authority, activity, .. } = governance;
        Ok(match query {
            Query::Standing => {
                let people = authority.people.iter().filter(|(name, _)| self.sees_own(name));
                let people = people.map(|(name, person)| (name.clone(), person.clone())).collect();
                airlock::to_bytes(&Standing { people, stases: authority.stases.clone() })
            }
            Query::Delegations => {
                let seen = authority
                    .delegations
                    .iter()
                    .filter(|(_, d)| self.sees_own(&d.by) || self.sees_own(&d.terms.name));
                airlock::to_bytes(&Vec::from_iter(seen.map(|(id, delegation)| Delegated {
                    id: *id,
                    delegation: delegation.clone(),
                    in_force: authority.delegation_in_force(*id, now).is_some(),
                })))
            }
            Query::Refusals => {
                let seen = authority
                    .refusals
                    .live(now)
                    .filter(|(_, refusal)| self.sees_own(&refusal.provenance.verified_by));
                airlock::to_bytes(&BTreeMap::<Id, &Refusal>::from_iter(seen))
            }
            Query::Grants => {
                let live = activity
                    .holds
                    .grants
                    .iter()
                    .filter(|(_, grant)| grant.is_live(now) && self.sees_own(&grant.voice.by));
                airlock::to_bytes(&BTreeMap::<&Id, &Grant>::from_iter(live))
            }
            Query::Unknown => {
                let seen = |open: &Open| {
                    self.sees_all()
                        || self
                            .approver()
                            .is_some_and(|p| p.approves.reaches(&open.target, &open.operation))
                };
                airlock::to_bytes(&BTreeMap::from_iter(
                    activity.open.iter().filter(|(_, open)| open.is_unknown(now) && seen(open)),
                ))
            }
            Query::Labels => {
                self.approver().map_or_else(|| self.require_all(), |_| Ok(()))?;
                airlock::to_bytes(&activity.trails.list())
            }
            Query::Charter => airlock::to_bytes(self.require_all().map(|()| &authority.charter)?),
            Query::Facts => airlock::to_bytes(self.require_all().map(|()| &authority.facts)?),
            Query::Pending(_) | Query::Notes | Query::Record(_) => return Err(GateError::Stopped),
        })
    }

    fn sees_all(&self) -> bool {
        self.0.as_ref().is_none_or(|(_, p)| {
            p.roles.contains(&Role::Ratifier) || p.roles.contains(&Role::Auditor)
        })
    }

    fn sees_own(&self, owner: &str) -> bool {
        self.sees_all() || self.0.as_ref().is_some_and(|(name, _)| name == owner)
    }

    fn require_all(&self) -> Result<(), GateError> {
        match &self.0 {
            Some((name, _)) if !self.sees_all() => {
                Err(Rejection::Role(name.clone(), Role::Auditor).into())
            }
            _ => Ok(()),
        }
    }

    fn approver(&self) -> Option<&Person> {
        self.0
            .as_ref()
            .map(|(_, person)| person)
            .filter(|person| person.roles.contains(&Role::Approver))
    }

    fn approves(&self, entry: &Entry) -> bool {
        let (Some(person), Ok(decision), Ok(payload)) =
            (self.approver(), entry.decision(), entry.payload())
        else {
            return false;
        };
        person.approves.reaches(&decision.target, &decision.operation)
            && person.approves.admits(&payload.actor.attributes)
    }
}
