//! What became of a decision.

use std::time::Duration;

use lychgate_core::{
    Act, Decision, Delegation, Event, Fate, Id, Millis, Outcome, Payload, Ruling, Verdict,
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::acts::reopen;
use crate::queue::Lane;
use crate::topics::Topic;
use crate::{Archive, Caller, Entry, Gate, GateError, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Denied,
    /// Held with no pending item: an approval cannot help.
    Blocked,
    Pending,
    /// Someone has approved. A proxied call proceeds when it is sent again, if that was enough.
    Approved,
    Rejected,
    Expired,
    Cancelled,
    /// Its surface or causes changed, or it was erased or restored, before it was answered.
    Void,
    Allowed,
}

/// How far an order has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Queued,
    Claimed,
    Reported,
    Expired,
    Withheld,
}

pub struct Story {
    pub entry: Entry,
    pub decision: Decision,
    pub payload: Option<Payload>,
    /// Approvals, outcomes and the like, of this decision or of the item that it joined.
    pub following: Vec<Entry>,
    pub status: Status,
    pub outcome: Option<Outcome>,
    pub order: Option<Progress>,
    /// For an order with no outcome: when it will have one, with no further record.
    pub due_at: Option<Millis>,
    /// What the person who rejected it said.
    pub message: Option<String>,
    /// The later decision that ended its pending item.
    pub decided_by: Option<Id>,
}

impl Status {
    pub(crate) fn at_first(ruling: &Ruling) -> Self {
        match ruling.verdict {
            Verdict::Allow => Self::Allowed,
            Verdict::Deny => Self::Denied,
            Verdict::Hold if ruling.hold.is_some() => Self::Pending,
            Verdict::Hold => Self::Blocked,
        }
    }
}

impl Archive {
    /// `is_open` says whether its pending item, if it has one, still stands, where a gate knows.
    pub fn story(
        &mut self,
        id: Id,
        now: Millis,
        is_open: Option<bool>,
    ) -> Result<Story, GateError> {
        let entry = self.entry(id)?;
        let decision = entry.decision()?.clone();
        let ruling = &decision.ruling;
        let item = ruling.hold;
        let mut story = Story {
            following: self.following(item.unwrap_or(id))?,
            status: Status::at_first(ruling),
            outcome: ruling.deadline.filter(|deadline| now >= *deadline).map(|_| Outcome::Unknown),
            payload: entry.row.payload.as_ref().map(|_| entry.payload()).transpose()?,
            order: ruling.order.map(|_| Progress::Queued),
            due_at: ruling.order.and(ruling.expires_at),
            message: None,
            decided_by: None,
            decision,
            entry,
        };
        for later in &story.following {
            match (&later.record.event, later.act()) {
                (Event::Outcome { result, .. }, _) | (_, Some(Act::Resolve { result, .. })) => {
                    story.outcome = Some(*result);
                    story.order = story.order.map(|_| Progress::Reported);
                }
                (Event::Claim(claim), _) => match (claim.fate, story.order) {
                    (Fate::Leased(lease), _) => {
                        (story.order, story.due_at) =
                            (Some(Progress::Claimed), Some(lease.deadline()))
                    }
                    (Fate::Withheld(_), Some(Progress::Queued)) => {
                        (story.order, story.outcome) =
                            (Some(Progress::Withheld), Some(Outcome::Failed))
                    }
                    (Fate::Withheld(_) | Fate::Lost, _) => {
                        (story.order, story.due_at) = (Some(Progress::Claimed), Some(0))
                    }
                },
                (Event::Cancelled { .. }, _) => story.status = Status::Cancelled,
                (Event::Decision(_), _) => story.decided_by = Some(later.record.id),
                (_, Some(Act::Approve(_))) => story.status = Status::Approved,
                (_, Some(Act::Reject { message, .. })) => {
                    (story.status, story.message) =
                        (Status::Rejected, Some(message.clone()).filter(|text| !text.is_empty()));
                }
                _ => {}
            }
        }
        match story.order.filter(|_| story.due_at.is_some_and(|due| now >= due)) {
            Some(Progress::Queued) => {
                (story.order, story.outcome) = (Some(Progress::Expired), Some(Outcome::Failed))
            }
            Some(Progress::Claimed) => story.outcome = Some(Outcome::Unknown),
            _ => {}
        }
        if let (Some(item), Status::Pending | Status::Approved, None) =
            (item, story.status, story.decided_by)
            && is_open != Some(true)
        {
            if self.entry(item)?.decision()?.ruling.expires_at.is_some_and(|end| now >= end) {
                story.status = Status::Expired;
            } else if is_open == Some(false) {
                story.status = Status::Void;
            }
        }
        Ok(story)
    }
}

impl Gate {
    pub async fn story(&self, id: Id) -> Result<Story, GateError> {
        let item =
            self.look_up(move |archive| Ok(archive.entry(id)?.decision()?.ruling.hold)).await?;
        let open = move |g: &lychgate_core::Governance, now| {
            item.is_some_and(|item| g.activity.holds.get(item, now).is_some())
        };
        let (now, open) = self.read(move |governance, now| (now, open(governance, now))).await?;
        self.look_up(move |archive| archive.story(id, now, Some(open))).await
    }

    /// What became of one of the caller's own decisions, waiting up to `wait` while it is pending.
    pub async fn decision(
        &self,
        caller: &Caller,
        mut id: Id,
        wait: Duration,
    ) -> Result<Reply, GateError> {
        let (until, mut is_later) = (Instant::now() + wait, false);
        let mut news = self.0.shared.news.subscribe();
        loop {
            let story = self.own_story(caller, id).await?;
            if let Some(later) = story.decided_by {
                let confirmed = self.submit(Lane::Agent, move |batch| {
                    batch.confirm(later);
                    Ok(later)
                });
                (id, is_later) = (confirmed.await?, true);
                continue;
            }
            let ruling = &story.decision.ruling;
            if story.decision.evidence.resumed
                && ruling.verdict == Verdict::Allow
                && story.payload.is_some()
                && story.order == Some(Progress::Queued)
            {
                // The caller may be about to act on this, having never heard it before.
                let (verdict, reason) = self
                    .submit(Lane::Agent, move |batch| Ok(reopen(batch, id)?.preview(batch)))
                    .await?;
                if reason.is_a_block() {
                    return Ok(Reply::of_story(&story).stopped(verdict, reason));
                }
            }
            let undecided = story.status == Status::Pending
                || (story.status == Status::Approved
                    && story.decision.kind.is_some_and(|kind| kind.is_detached()));
            if !undecided || self.is_leaving() || timeout_at(until, news.changed()).await.is_err() {
                return self
                    .deliver(caller, Reply { repeat: is_later, ..Reply::of_story(&story) })
                    .await;
            }
        }
    }

    /// For an open order: the reply once it has an outcome, or after `wait`. With no worker to
    /// give one, or for anything else, the reply as it is.
    pub async fn outcome(
        &self,
        caller: &Caller,
        reply: Reply,
        wait: Duration,
    ) -> Result<Reply, GateError> {
        if wait.is_zero()
            || reply.status != Status::Allowed
            || reply.order.is_none()
            || reply.outcome.is_some()
        {
            return Ok(reply);
        }
        let (until, id, shared) = (Instant::now() + wait, reply.decision, &self.0.shared);
        let (mut news, mut settled) =
            (shared.news.subscribe(), shared.topics.follow(Topic::Outcome(id)));
        loop {
            let looked = self.submit(Lane::Agent, move |batch| {
                let target = batch.entry(id)?.decision()?.target.clone();
                let (governance, now) = (batch.governance(), batch.now());
                let works = |(worker, delegation): (&Id, &Delegation)| {
                    delegation.terms.name == target && governance.works_for(*worker, now).is_some()
                };
                Ok((now, governance.authority.delegations.iter().any(works)))
            });
            let (now, has_worker) = looked.await?;
            let story = self.look_up(move |archive| archive.story(id, now, None)).await?;
            let is_over = Instant::now() >= until || self.is_leaving();
            if story.outcome.is_some() || !has_worker || is_over {
                return self
                    .deliver(caller, Reply { repeat: reply.repeat, ..Reply::of_story(&story) })
                    .await;
            }
            let due = story
                .due_at
                .map(|due| Instant::now() + Duration::from_millis(due.saturating_sub(now)));
            let changed = async {
                tokio::select! {
                    _ = news.changed() => {}
                    () = settled.changed() => {}
                }
            };
            let _ = timeout_at(due.map_or(until, |due| due.min(until)), changed).await;
        }
    }

    /// Withdraws the caller's own held action, so that a later approval runs nothing.
    pub async fn cancel(&self, caller: &Caller, id: Id) -> Result<(), GateError> {
        let hold = self.own_story(caller, id).await?.decision.ruling.hold.unwrap_or(id);
        self.submit(Lane::First, move |batch| {
            batch.append(Event::Cancelled { hold }, None).map(drop)
        })
        .await
    }

    /// An agent's name is shared by all its customers' runs, so the attributes must match too.
    async fn own_story(&self, caller: &Caller, id: Id) -> Result<Story, GateError> {
        let (actor, not_found) = (caller.actor(), GateError::NotFound("decision of yours", id));
        let story = match self.story(id).await {
            Err(GateError::NotFound(..)) => return Err(not_found),
            story => story?,
        };
        let alike = story
            .payload
            .as_ref()
            .is_some_and(|payload| payload.actor.attributes == actor.attributes);
        let Decision { agent, run, target, operation, .. } = &story.decision;
        let reaches = self.reach(caller).await?.reaches(target, operation);
        let own = *run == actor.run || (*agent == actor.agent && alike && reaches);
        if own { Ok(story) } else { Err(not_found) }
    }
}
