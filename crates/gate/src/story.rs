//! What became of a decision.

use std::time::Duration;

use lychgate_core::{Act, Decision, Event, Id, Millis, Outcome, Payload, Ruling, Verdict};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use crate::acts::reopen;
use crate::queue::Lane;
use crate::{Archive, Caller, Entry, Gate, GateError, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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

pub struct Story {
    pub entry: Entry,
    pub decision: Decision,
    pub payload: Option<Payload>,
    /// Approvals, outcomes and the like, of this decision or of the item that it joined.
    pub following: Vec<Entry>,
    pub status: Status,
    pub outcome: Option<Outcome>,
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
            message: None,
            decided_by: None,
            decision,
            entry,
        };
        for later in &story.following {
            match (&later.record.event, later.act()) {
                (Event::Outcome { result, .. }, _) | (_, Some(Act::Resolve { result, .. })) => {
                    story.outcome = Some(*result)
                }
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
                (id, is_later) = (later, true);
                continue;
            }
            let ruling = &story.decision.ruling;
            if story.decision.evidence.resumed
                && ruling.verdict == Verdict::Allow
                && story.payload.is_some()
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
            if !undecided || timeout_at(until, news.changed()).await.is_err() {
                return Ok(Reply { repeat: is_later, ..Reply::of_story(&story) });
            }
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
