//! The half of governance that agents' work changes: runs, budgets, holds and open outcomes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::budget::Meters;
use crate::delegation::CHAIN_LINKS_MAX;
use crate::rejection::require;
use crate::{
    Actor, Amount, Authority, Budget, Charge, DAY_MS, Decision, Deeds, Digest, Governance, Holder,
    Holds, Id, Intent, Kind, Link, Millis, Orders, Outcome, Rejection, RunTerms, Scope, Tag, Tally,
    Trails, Verdict, is_default,
};

/// How long an unknown outcome that no one resolves keeps its action waiting for a person.
const UNKNOWN_MS_MAX: Millis = 90 * DAY_MS;
/// How long a model call has to report its use, after which its reservation stands.
const RESERVATION_MS_MAX: Millis = DAY_MS / 24;
const RUNS_MAX: usize = 1_000_000;
const SUB_AGENTS_PER_RUN_MAX: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    /// The next record's id.
    pub size: u64,
    /// The latest record's time.
    pub time: Millis,
    pub runs: BTreeMap<Id, Run>,
    pub tokens: BTreeMap<Digest, Id>,
    pub holds: Holds,
    pub orders: Orders,
    pub trails: Trails,
    pub deeds: Deeds,
    pub tally: Tally,
    /// Allowed actions that change something and have no known outcome yet.
    pub open: BTreeMap<Id, Open>,
    open_by_action: BTreeSet<(Tag, Id)>,
    pub(crate) meters: Meters,
    sub_agents: BTreeMap<Id, usize>,
    /// For model calls whose use is not known yet: the time of each, and its charges of tokens.
    reserved: BTreeMap<Id, (Millis, Vec<Charge>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub delegation: Id,
    /// The run whose budgets this one shares: itself, unless it is a sub-agent's.
    pub root: Id,
    pub parent: Option<Id>,
    /// The salted digest of the attributes. `None` where they are the delegation's own.
    pub attributes: Option<Digest>,
    pub scope: Scope,
    pub expires_at: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoked: bool,
    /// When its last order expires. Until then it is kept, so that it can be revoked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub orders_until: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub hash: Digest,
    pub target: String,
    pub operation: String,
    pub action: Tag,
    /// From this time the outcome is unknown.
    pub deadline: Millis,
}

impl Run {
    pub const LIFE_MS_MAX: Millis = 30 * DAY_MS;
}

impl Governance {
    /// An opened run, or the standing run of an agent's token, which has its delegation's id.
    pub fn run(&self, id: Id) -> Option<Cow<'_, Run>> {
        if let Some(run) = self.activity.runs.get(&id) {
            return Some(Cow::Borrowed(run));
        }
        let terms = &self.authority.delegations.get(&id)?.terms;
        (terms.holder == Holder::Agent && terms.token.is_some()).then(|| {
            let (scope, expires_at) = (Scope::default(), Millis::MAX);
            let run = Run {
                delegation: id,
                root: id,
                parent: None,
                attributes: None,
                scope,
                expires_at,
                revoked: false,
                orders_until: 0,
                memory: None,
            };
            Cow::Owned(run)
        })
    }

    pub fn is_in_force(&self, id: Id, time: Millis) -> bool {
        let delegation = self.activity.runs.get(&id).map_or(id, |run| run.delegation);
        self.activity.is_running(id, Some(time))
            && self.authority.delegation_in_force(delegation, time).is_some()
    }

    /// What a run reaches, if it and everything that it stands on are in force.
    pub fn reach(&self, id: Id, time: Millis) -> Option<Scope> {
        let run = self.run(id).filter(|_| self.activity.is_running(id, Some(time)))?;
        let delegation = self.authority.delegation_in_force(run.delegation, time)?;
        Some(run.scope.clone().inheriting(&delegation.terms.scope))
    }

    /// Row 3. Gives the run whose budgets the action draws on.
    ///
    /// A `resumed` action may outlive its run, but not a revocation or its delegation.
    pub(crate) fn authorises(
        &self,
        actor: &Actor,
        intent: &Intent,
        time: Millis,
        resumed: bool,
    ) -> Option<Id> {
        let run = self.run(actor.run)?;
        let terms = &self.authority.delegation_in_force(run.delegation, time)?.terms;
        let own_attributes = match (run.attributes, &actor.salt) {
            (Some(sealed), Some(salt)) => sealed == Actor::seal(salt, &actor.attributes),
            (None, None) => actor.attributes == terms.scope.attributes,
            (Some(_), None) | (None, Some(_)) => false,
        };
        let within = |scope: &Scope| {
            scope.reaches(intent.target(), intent.operation()) && scope.admits(&actor.attributes)
        };
        let running = self.activity.is_running(actor.run, (!resumed).then_some(time));
        (running
            && own_attributes
            && terms.name == actor.agent
            && within(&terms.scope)
            && within(&run.scope))
        .then_some(run.root)
    }

    pub(crate) fn open_run(
        &mut self,
        id: Id,
        terms: &RunTerms,
        time: Millis,
    ) -> Result<(), Rejection> {
        let ended = Rejection::NoAuthority(terms.under);
        let mut run = Run {
            delegation: terms.under,
            root: id,
            parent: None,
            attributes: terms.attributes,
            scope: terms.scope.clone(),
            expires_at: terms.expires_at,
            revoked: false,
            orders_until: 0,
            memory: terms.memory.clone(),
        };
        let outer = if terms.sub_agent {
            let (outer, parent) =
                self.reach(terms.under, time).zip(self.run(terms.under)).ok_or(ended)?;
            require(terms.attributes.is_none() && run.expires_at <= parent.expires_at, || {
                Rejection::Wider
            })?;
            require(self.activity.lineage(terms.under).count() < CHAIN_LINKS_MAX, || {
                Rejection::Quota("levels of sub-agents")
            })?;
            let siblings = self.activity.sub_agents.get(&parent.root).copied().unwrap_or_default();
            require(siblings < SUB_AGENTS_PER_RUN_MAX, || {
                Rejection::Quota("sub-agents in this run")
            })?;
            (run.delegation, run.root, run.parent) =
                (parent.delegation, parent.root, Some(terms.under));
            run.attributes = parent.attributes;
            outer
        } else {
            let held = &self.authority.delegation_in_force(terms.under, time).ok_or(ended)?.terms;
            // An agent with a token has its one run: a new one would renew its budgets.
            let opens = held.holder == Holder::Application
                || (held.holder == Holder::Agent && held.token.is_none());
            require(opens, || Rejection::NotYours("an application".into()))?;
            held.scope.clone()
        };
        run.scope = run.scope.inheriting(&outer);
        require(run.scope.is_within(&outer), || Rejection::Wider)?;
        let brief = run.expires_at <= time.saturating_add(Run::LIFE_MS_MAX);
        require(brief, || Rejection::Invalid("a run may last at most 30 days"))?;
        require(self.activity.runs.len() < RUNS_MAX, || Rejection::Quota("open runs"))?;
        if let Some(token) = terms.token {
            self.authority.require_no_stasis(|_| false)?;
            let fresh = !self.authority.tokens.contains_key(&token)
                && !self.activity.tokens.contains_key(&token);
            require(fresh, || Rejection::Taken("that token".into()))?;
            self.activity.tokens.insert(token, id);
        }
        if terms.sub_agent {
            *self.activity.sub_agents.entry(run.root).or_default() += 1;
        }
        self.activity.runs.insert(id, run);
        Ok(())
    }
}

impl Activity {
    /// The tags that a later decision could be compared with.
    pub fn live_tags(&self) -> impl Iterator<Item = &Tag> {
        self.open
            .values()
            .map(|open| &open.action)
            .chain(self.meters.tags())
            .chain(self.holds.tags())
            .chain(self.trails.tags())
    }

    /// A budget's largest total now, and how many it has: one for each run, or each value of `by`.
    pub fn fullest(&self, budget: &Budget, time: Millis) -> (Amount, usize) {
        self.meters
            .totals(budget, time)
            .fold(Default::default(), |(most, count), total| (total.max(most), count + 1))
    }

    /// The total that `charge` would add to.
    pub fn total_before(&self, charge: &Charge) -> Amount {
        self.meters.spent(charge)
    }

    /// A copy of the budgets' totals, and of nothing else.
    pub fn spending(&self) -> Self {
        Self { meters: self.meters.clone(), ..Self::default() }
    }

    pub fn root_of(&self, run: Id) -> Id {
        self.runs.get(&run).map_or(run, |run| run.root)
    }

    pub(crate) fn unknown_of(&self, action: Tag, time: Millis) -> impl Iterator<Item = Id> {
        let same = self.open_by_action.range((action, 0)..=(action, Id::MAX)).map(|(_, id)| *id);
        same.filter(move |id| self.open.get(id).is_some_and(|open| open.is_unknown(time)))
    }

    pub(crate) fn record_decision(
        &mut self,
        at: Link,
        decision: &Decision,
        hold_ms: Millis,
        time: Millis,
    ) {
        let root = self.root_of(decision.run);
        self.holds.record(at, decision, root, time.saturating_add(hold_ms));
        self.tally.add(at.id, decision, time);
        let ruling = &decision.ruling;
        if ruling.verdict != Verdict::Allow {
            return;
        }
        for charge in &ruling.charges {
            self.meters.set(charge, charge.spent.plus(charge.amount));
            if matches!(decision.kind, Some(Kind::Model | Kind::Speech))
                && charge.meter.contains(" sum args.tokens per ")
            {
                self.reserved.entry(at.id).or_insert((time, Vec::new())).1.push(charge.clone());
            }
        }
        if let (Some(action), Some(deadline)) =
            (decision.tags.as_ref().and_then(|tags| tags.action), ruling.deadline)
        {
            let (target, operation) = (decision.target.clone(), decision.operation.clone());
            self.hand_over(at.id, Open { hash: at.hash, target, operation, action, deadline });
        }
        if let Some((run, expires_at)) = self.runs.get_mut(&decision.run).zip(ruling.expires_at) {
            run.orders_until = run.orders_until.max(expires_at);
        }
    }

    pub(crate) fn hand_over(&mut self, decision: Id, open: Open) {
        self.open_by_action.insert((open.action, decision));
        self.open.insert(decision, open);
    }

    /// Whether a budget is waiting to hear what this decision used.
    pub fn awaits_usage(&self, decision: Id, time: Millis) -> bool {
        self.reserved.get(&decision).is_some_and(|(since, _)| time < since + RESERVATION_MS_MAX)
    }

    pub(crate) fn record_usage(&mut self, decision: Id, tokens: u64, time: Millis) {
        let charges =
            self.awaits_usage(decision, time).then(|| self.reserved.remove(&decision)).flatten();
        let used = Amount::from_number(&tokens.into()).unwrap_or_default();
        for charge in charges.iter().flat_map(|(_, charges)| charges) {
            self.meters.set(charge, self.meters.spent(charge).minus(charge.amount).plus(used));
        }
    }

    pub(crate) fn record_outcome(&mut self, decision: Id, result: Outcome, time: Millis) {
        self.deeds.end(decision, result);
        match (result, self.open.get_mut(&decision)) {
            (_, None) => {}
            (Outcome::Unknown, Some(open)) => open.deadline = open.deadline.min(time),
            (Outcome::Done | Outcome::NoEffect | Outcome::Failed, Some(open)) => {
                self.open_by_action.remove(&(open.action, decision));
                self.open.remove(&decision);
            }
        }
    }

    pub(crate) fn assume_open(&mut self, open: impl Iterator<Item = (Id, Open)>) {
        self.open = open.collect();
        self.open_by_action = self.open.iter().map(|(id, open)| (open.action, *id)).collect();
    }

    /// Forgets what no later decision can depend on.
    pub(crate) fn prune(&mut self, authority: &Authority, time: Millis) {
        self.holds.prune(time);
        self.orders.prune(time);
        self.tally.prune(time);
        self.reserved.retain(|_, (since, _)| time < *since + RESERVATION_MS_MAX);
        self.open.retain(|_, open| time < open.deadline.saturating_add(UNKNOWN_MS_MAX));
        self.open_by_action.retain(|(_, id)| self.open.contains_key(id));
        let lineages =
            self.holds.waiting_runs().flat_map(|run| self.lineage(run).map(|(id, _)| id));
        let running =
            self.runs.iter().filter(|(_, run)| time < run.expires_at.max(run.orders_until));
        let kept: BTreeSet<Id> = running
            .flat_map(|(id, _)| self.lineage(*id).map(|(id, _)| id))
            .chain(lineages)
            .collect();
        self.runs.retain(|id, _| kept.contains(id));
        self.tokens.retain(|_, id| kept.contains(id));
        let is_kept = |id| kept.contains(&id) || authority.delegations.contains_key(&id);
        self.meters.prune(time, is_kept);
        self.trails.prune(is_kept);
        self.deeds.prune(time, is_kept);
        self.sub_agents.clear();
        for run in self.runs.values().filter(|run| run.parent.is_some()) {
            *self.sub_agents.entry(run.root).or_default() += 1;
        }
    }

    /// Whether no run from `id` upwards is revoked or, if a time is given, over by then.
    pub(crate) fn is_running(&self, id: Id, time: Option<Millis>) -> bool {
        self.lineage(id)
            .all(|(_, run)| !run.revoked && time.is_none_or(|time| time < run.expires_at))
    }

    fn lineage(&self, id: Id) -> impl Iterator<Item = (Id, &Run)> {
        let find = |id: Id| Some((id, self.runs.get(&id)?));
        std::iter::successors(find(id), move |(_, run)| find(run.parent?))
    }
}

impl Open {
    pub fn is_unknown(&self, time: Millis) -> bool {
        (self.deadline..self.deadline.saturating_add(UNKNOWN_MS_MAX)).contains(&time)
    }
}
