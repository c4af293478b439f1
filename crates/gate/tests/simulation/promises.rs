//! What must hold between the ledger and the world: for effects, for replies, and across restores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lychgate_gate::{Order, Reply, Status};

use crate::table::{MINUTE, Refusal, Request};
use crate::world::{GATES, Kept, MACHINES, Weather, World};

const PERMIT_MS: u64 = 5_000;
/// Well over the ratified step, and well under any jump.
const DRIFT_MS_MAX: u64 = 30 * MINUTE;

#[derive(Default)]
pub struct Promises {
    /// The refusals that have returned since the last restore, in order.
    pub refused: Vec<(String, Refusal)>,
    /// Those that someone has asked to withdraw.
    pub withdrawn: BTreeSet<String>,
    /// The alarms that there has been cause for.
    pub causes: BTreeSet<&'static str>,
    /// What each machine's anchor must know.
    pub anchored: [Option<Anchored>; MACHINES],
    /// The same for each gate, if its present step ends well.
    committed: [Option<Anchored>; GATES],
    /// By an allow's serial: the record that last released it.
    released: BTreeMap<usize, Arc<Kept>>,
}

/// A commit that a gate saw through with nothing failing.
#[derive(Clone)]
pub struct Anchored {
    last: Arc<Kept>,
    /// The latest time of any such commit.
    latest: u64,
    refusals: Vec<String>,
    /// Whether it is the machine's last, in this boot and since any restore.
    pub keeps_time: bool,
}

impl World {
    /// `refused` is how many refusals had returned when the call began.
    pub fn check_permit(&mut self, id: u64, request: &Request, refused: usize) -> Arc<Kept> {
        let allow = self.check_release(id, request, refused);
        let earlier = self.promises.released.insert(allow.serial, allow.clone());
        assert!(earlier.is_none() && !request.is_order(), "{id} is released twice");
        allow
    }

    pub fn check_effect(&mut self, allow: &Kept) {
        assert!(self.now < allow.at + PERMIT_MS, "a permit outlived its time");
        self.note("effect", allow.link.id);
    }

    pub fn check_order(&mut self, order: &Order, refused: usize) {
        let lease = self.durable(order.lease);
        let request = lease.request.clone().unwrap();
        let allow = self.check_release(order.id, &request, refused);
        assert!(lease.words.starts_with("order leased") && lease.row.about == Some(order.id));
        assert_eq!((order.hashes.decision, &order.action.args), (allow.link.hash, &request.args()));
        if let Some(earlier) = self.promises.released.insert(allow.serial, lease.clone()) {
            // Only a restore that no anchor here could show hides an earlier lease.
            let is_excused = request.operation == "sync" || !self.ledger.holds(&earlier);
            assert!(
                is_excused && earlier.serial != lease.serial,
                "{} is handed out twice",
                order.id
            );
        }
        self.note("order handed out", order.id);
    }

    pub fn check_reply(&mut self, request: &Request, reply: &Reply) {
        let (kept, words) =
            (self.durable(reply.decision), format!("{}:{}", reply.verdict, reply.reason));
        assert_eq!(kept.request.as_ref(), Some(request), "the reply is to another request");
        let is_stopped_since = reply.status == Status::Blocked && kept.words.starts_with("allow");
        assert!(words == kept.words || is_stopped_since, "{} is told as {words}", kept.words);
        self.note(if reply.repeat { "repeat" } else { "reply" }, reply.decision);
    }

    /// A record that someone has been told of.
    pub fn durable(&self, id: u64) -> Arc<Kept> {
        let kept = self.synced.as_ref().unwrap_or(&self.ledger).get(id);
        kept.unwrap_or_else(|| panic!("record {id} is acknowledged, but not durable")).clone()
    }

    /// For the record that has just been added. `before` is the time of the one before.
    pub fn check_record(&self, gate: usize, before: u64) {
        let (kept, model) = (self.ledger.rows.last().unwrap(), &self.ledger.model);
        if let Some(cause) = kept.words.strip_prefix("alarm ") {
            assert!(self.promises.causes.contains(cause), "a false alarm: {cause}");
        }
        if kept.words.starts_with("outcome ") {
            let about = self.ledger.get(kept.row.about.unwrap());
            let is_due = about.is_some_and(|it| self.promises.released.contains_key(&it.serial));
            assert!(is_due, "an outcome of something that was never released");
        }
        if kept.words != "allow:policy" && kept.words != "order leased" {
            return;
        }
        self.check_anchor(gate);
        if let Some(Anchored { last, keeps_time: true, .. }) =
            &self.promises.anchored[self.gates[gate].machine]
            && model.clock_accepted <= last.link.id
        {
            let expected = before.max(last.time + (self.now - last.at));
            assert!(model.time.abs_diff(expected) < DRIFT_MS_MAX, "a jump has been adopted");
        }
    }

    /// For a commit of the last `rows` records.
    pub fn check_commit(&mut self, gate: usize, rows: usize) {
        self.check_anchor(gate);
        let unsettled = std::mem::take(&mut self.ledger.model.unsettled);
        assert!(unsettled.is_empty(), "{unsettled:?} left open");
        let batch = &self.ledger.rows[self.ledger.rows.len() - rows..];
        let is_for_people = batch.iter().any(|kept| kept.words.starts_with("act "));
        let decisions = batch.iter().filter(|kept| kept.words.contains(':')).count();
        let (last, model) = (batch[rows - 1].clone(), &self.ledger.model);
        let (latest, refusals) = (last.time, model.refusals.keys().cloned().collect());
        self.promises.committed[gate] = Some(Anchored { last, latest, refusals, keeps_time: true });
        if let Some(anchored) = &mut self.promises.anchored[self.gates[gate].machine] {
            anchored.keeps_time = false;
        }
        if self.weather == Weather::Full {
            assert!(is_for_people || decisions == 0, "an agent has used the reserve");
            self.note("reserve used", rows);
        }
        if decisions > 1 {
            self.note("batch", decisions);
        }
    }

    pub fn end_step(&mut self, gate: usize) {
        assert_ne!(self.writer, Some(gate), "the lock was kept");
        let known = &mut self.promises.anchored[self.gates[gate].machine];
        if let Some(new) = self.promises.committed[gate].take()
            && !self.gates[gate].is_troubled
            && known.as_ref().is_none_or(|old| old.last.serial < new.last.serial)
        {
            let latest = known.as_ref().map_or(0, |old| old.latest).max(new.latest);
            *known = Some(Anchored { latest, ..new });
        }
    }

    /// A gate that writes has noticed any loss of what its anchor knew, and has its refusals back.
    fn check_anchor(&self, gate: usize) {
        let Some(known) = &self.promises.anchored[self.gates[gate].machine] else { return };
        // Across restores only the ledger's time says which came later, so a jump can mislead it.
        let is_alarm = |kept: &Arc<Kept>| {
            let is_later = kept.serial > known.last.serial || kept.time > known.latest;
            is_later && kept.words == "alarm restored"
        };
        let is_noticed = self.ledger.holds(&known.last) || self.ledger.rows.iter().any(is_alarm);
        assert!(is_noticed, "gate {gate} has not noticed the loss of {}", known.last.link.id);
        for id in &known.refusals {
            let stands = self.ledger.model.refusals.contains_key(id);
            assert!(stands || self.promises.withdrawn.contains(id), "refusal {id} is lost");
        }
    }

    fn check_release(&self, id: u64, request: &Request, refused: usize) -> Arc<Kept> {
        let allow = self.durable(id);
        assert!(allow.words.starts_with("allow:"), "{id} is released, but is {}", allow.words);
        assert_eq!(allow.request.as_ref(), Some(request), "{id} allows something else");
        for (name, refusal) in &self.promises.refused[..refused] {
            let is_covered = refusal.covers(request, u64::MAX);
            assert!(!is_covered || self.promises.withdrawn.contains(name), "{id} after {name}");
        }
        allow
    }
}
