//! What `docs/decisions.md`, `people.md` and `adapters.md` say that a ledger may hold, for the few
//! surfaces of the simulation. It reads records as plain JSON, and uses none of the product's code.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::table::{Cause, DAY, HOLD_MS, LEASE_MS, ORDER_MS, RULES, Refusal, Request};

#[derive(Clone, Default)]
pub struct Model {
    pub time: u64,
    /// The time before the commit in hand.
    pub time_found: u64,
    /// Which of `RULES` is ratified, and by which record.
    pub rules: (usize, u64),
    /// The target and cause of each.
    pub stases: BTreeMap<u64, (Option<String>, String)>,
    /// The latest record that accepted the clock.
    pub clock_accepted: u64,
    pub delegations: BTreeMap<u64, String>,
    pub refusals: BTreeMap<String, Refusal>,
    /// By day and customer.
    pub spent: BTreeMap<(u64, Option<String>), i64>,
    pub items: BTreeMap<u64, Item>,
    pub grants: BTreeMap<u64, Grant>,
    /// What was handed over and has no outcome, and from when that is unknown.
    pub open: BTreeMap<u64, (Request, u64)>,
    /// Items and orders that the commit in hand has yet to settle.
    pub unsettled: BTreeSet<u64>,
    orders: BTreeMap<u64, Order>,
    /// When each agent's idempotency key last released something.
    keys: BTreeMap<(String, String), u64>,
    /// The order that an approval released, and until when a retry gets that one.
    released: BTreeMap<Request, (u64, u64)>,
    nonces: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Item {
    pub request: Request,
    pub causes: BTreeSet<Cause>,
    pub until: u64,
    /// Who gave each.
    pub approvals: BTreeMap<u64, String>,
    hash: String,
}

#[derive(Clone)]
pub struct Grant {
    pub by: String,
    pub like: Request,
    pub causes: BTreeSet<Cause>,
    pub until: u64,
    pub left: u64,
}

#[derive(Clone)]
struct Order {
    request: Request,
    until: u64,
    stage: Stage,
    /// It was waiting when the ledger was restored.
    is_doubted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Queued,
    /// It had expired when a later one was claimed.
    Passed,
    Leased {
        until: u64,
    },
    Withheld,
    Over,
}

/// What a record was: a few words, and the request if it is a decision or a claim.
pub type Gist = (String, Option<Request>);

impl Model {
    /// Takes the next record, and panics if it should not be there.
    pub fn fold(&mut self, record: &Value, payload: &Value, hash: &str) -> Gist {
        let (id, time) = (number(&record["id"]), number(&record["time"]["ms"]));
        let before = std::mem::replace(&mut self.time, time);
        let (kind, event) = record["event"].as_object().unwrap().iter().next().unwrap();
        let gist = match kind.as_str() {
            "decision" => self.decision(id, event, payload, hash),
            "claim" => self.claim(event),
            "act" => (self.act(id, &event["statement"]), None),
            "outcome" => (self.outcome(number(&event["decision"]), &event["result"]), None),
            "cancelled" => {
                assert!(self.end(number(&event["hold"])).is_some(), "no such item");
                (kind.clone(), None)
            }
            "restored" => {
                assert!(self.has_stasis("restored"));
                self.refuse(&event["statement"]);
                ("refusal restored".into(), None)
            }
            "alarm" => {
                if event["cause"] == "restored" {
                    for order in self.orders.values_mut().filter(|it| it.stage == Stage::Queued) {
                        order.is_doubted |= self.time_found < order.until;
                    }
                }
                self.stases.insert(id, (None, text(&event["cause"])));
                (format!("alarm {}", text(&event["cause"])), None)
            }
            other => panic!("no one asked for a record of kind {other}"),
        };
        assert!(time >= before || self.clock_accepted == id, "time runs backwards");
        if time / 60_000 != before / 60_000 {
            self.forget();
        }
        gist
    }

    pub fn has_stasis(&self, cause: &str) -> bool {
        self.stases.values().any(|(_, found)| found == cause)
    }

    pub fn pending(&self, request: &Request) -> Option<(u64, &Item)> {
        let mut items = self.items.iter().map(|(id, item)| (*id, item));
        items.find(|(_, item)| item.request == *request && self.time < item.until)
    }

    fn decision(&mut self, id: u64, decision: &Value, payload: &Value, hash: &str) -> Gist {
        let (request, ruling) = (Request::recorded(decision, payload), &decision["ruling"]);
        let words = format!("{}:{}", text(&ruling["verdict"]), text(&ruling["reason"]));
        let (due, causes) = self.judge(&request);
        assert_eq!(words, due, "the verdict of {id}, on {request:?}");
        let held = self.pending(&request).map(|(item, _)| item);
        let is_resumed = decision["evidence"]["resumed"] == true;
        assert!(!is_resumed || (held.is_some() && request.is_order()), "nothing to resume");
        if due == "hold:needs_approval" {
            let joined = self.joins(&request, &causes);
            assert_eq!(ruling["hold"], joined.unwrap_or(id), "the item of {id}");
            if joined.is_none() {
                self.items.retain(|_, item| item.request != request);
                held.map(|item| self.unsettled.remove(&item));
                let (request, until, hash) = (request.clone(), self.time + HOLD_MS, hash.into());
                self.items.insert(id, Item { request, causes, until, approvals: [].into(), hash });
            }
        } else if due.starts_with("allow") {
            let used = ruling["approvals"].as_array().into_iter().flatten().map(number);
            let used = BTreeSet::from_iter(used);
            assert!(self.is_covered(&request, &causes, |id| used.contains(&id)), "{used:?}");
            let own = held.and_then(|item| self.end(item)).map(|item| item.approvals);
            for grant in used.iter().filter(|id| !own.iter().any(|own| own.contains_key(id))) {
                self.grants.get_mut(grant).unwrap().left -= 1;
            }
            self.allow(id, &request, ruling, held.is_some());
        } else if is_resumed {
            held.map(|item| self.end(item));
        }
        (words, Some(request))
    }

    fn allow(&mut self, id: u64, request: &Request, ruling: &Value, was_held: bool) {
        assert!(!self.is_repeat(request), "{id} allows {request:?} a second time");
        if let Some(key) = &request.key {
            self.keys.insert((request.agent.clone(), key.clone()), self.time);
        }
        if request.operation == "pay" {
            let spent = self.spent.entry((self.time / DAY, request.who.clone())).or_default();
            *spent += request.amount.unwrap();
        }
        if request.is_order() {
            let (request, until) = (request.clone(), self.time + ORDER_MS);
            self.released.extend(was_held.then(|| (request.clone(), (id, self.time + HOLD_MS))));
            self.orders
                .insert(id, Order { request, until, stage: Stage::Queued, is_doubted: false });
        } else {
            self.open.insert(id, (request.clone(), number(&ruling["deadline"])));
        }
    }

    fn is_repeat(&self, request: &Request) -> bool {
        let keyed =
            request.key.clone().and_then(|key| self.keys.get(&(request.agent.clone(), key)));
        let released = self.released.get(request).filter(|(_, until)| self.time < *until);
        let may_be_done = |order: &Order| match order.stage {
            Stage::Queued | Stage::Passed => self.time < order.until || order.is_doubted,
            Stage::Withheld => false,
            Stage::Leased { .. } | Stage::Over => true,
        };
        keyed.is_some_and(|then| self.time < then + DAY)
            || released.is_some_and(|(order, _)| may_be_done(&self.orders[order]))
    }

    fn claim(&mut self, claim: &Value) -> Gist {
        let id = number(&claim["order"]["id"]);
        let Order { request, until, stage, is_doubted } = self.orders[&id].clone();
        let (time, is_first, is_idempotent) =
            (self.time, stage == Stage::Queued, request.operation == "sync");
        let has_lapsed = matches!(stage, Stage::Leased { until } if until <= time);
        assert!(is_first || (has_lapsed && is_idempotent), "order {id} leaves its queue twice");
        let due = match () {
            () if is_first && is_doubted => "lost",
            () if time >= until => panic!("order {id} has expired"),
            () if !self.has_authority(&request) => "no_authority",
            () if self.is_refused(&request) => "refused",
            () => "leased",
        };
        let fate = &claim["fate"];
        let found = fate.as_str().or(fate["withheld"].as_str()).unwrap_or("leased");
        assert_eq!(found, due, "the fate of order {id}");
        let (stage, deadline) = match due {
            "leased" => {
                assert!(!self.is_stopped(&request), "order {id} is leased under stasis");
                let lapse = time + LEASE_MS;
                let deadline = if is_idempotent { lapse.max(until) } else { lapse };
                (Stage::Leased { until: lapse }, Some(deadline))
            }
            "no_authority" | "refused" if is_first => (Stage::Withheld, None),
            _ => (Stage::Over, Some(time)),
        };
        for (passed, order) in self.orders.range_mut(..id) {
            if order.stage == Stage::Queued {
                assert!(!order.is_doubted, "order {passed} is passed over, and may have been done");
                order.stage = Stage::Passed;
            }
        }
        self.orders.get_mut(&id).unwrap().stage = stage;
        self.open.extend(deadline.map(|deadline| (id, (request.clone(), deadline))));
        self.unsettled.remove(&id);
        (format!("order {due}{}", if is_first { "" } else { " again" }), Some(request))
    }

    fn outcome(&mut self, decision: u64, result: &Value) -> String {
        if result == "unknown" {
            self.open.entry(decision).and_modify(|(_, due)| *due = self.time.min(*due));
        } else if self.open.remove(&decision).is_some() {
            self.orders.entry(decision).and_modify(|order| order.stage = Stage::Over);
        }
        format!("outcome {}", text(result))
    }

    fn act(&mut self, id: u64, statement: &Value) -> String {
        let (act, nonce) = (text(&statement["act"]), text(&statement["nonce"]));
        // The simulation starts each nonce with its signer's number.
        let by = nonce[..2].to_owned();
        let is_new = self.nonces.insert(nonce);
        match act.as_str() {
            "found" | "enrol" | "gate_keys" => {}
            "delegate" => drop(self.delegations.insert(id, text(&statement["name"]))),
            "ratify" => self.ratify(id, statement),
            "refuse" => self.refuse(statement),
            "withdraw" => drop(self.refusals.remove(&text(&statement["refusal_id"])).unwrap()),
            "approve" => self.approve(id, by, statement),
            "reject" => drop(self.end(self.answerable(&statement["hold"]))),
            "revoke" => {
                let given = number(&statement["id"]);
                self.delegations.remove(&given);
                self.grants.remove(&given);
                self.items.values_mut().for_each(|item| drop(item.approvals.remove(&given)));
            }
            "resolve" => {
                let decision = number(&statement["decision"]["id"]);
                assert!(self.open[&decision].1 <= self.time, "{decision} is not unknown");
                self.outcome(decision, &statement["result"]);
            }
            "enter_stasis" => {
                let target = statement["target"].as_str().map(Into::into);
                self.stases.insert(id, (target, "person".into()));
            }
            "exit_stasis" => self.exit(id, number(&statement["stasis"]["id"])),
            other => panic!("no one signed an act of kind {other}"),
        }
        assert!(is_new, "record {id} repeats a statement");
        format!("act {act}")
    }

    fn ratify(&mut self, id: u64, statement: &Value) {
        assert_eq!(statement["replaces"]["id"].as_u64().unwrap_or_default(), self.rules.1);
        let new = text(&statement["charter"]["name"]).parse().unwrap();
        let (was, is) = (&RULES[std::mem::replace(&mut self.rules, (new, id)).0], &RULES[new]);
        self.items.retain(|_, item| was.quorum(&item.request) == is.quorum(&item.request));
        self.grants.retain(|_, grant| was.quorum(&grant.like) == is.quorum(&grant.like));
    }

    fn refuse(&mut self, statement: &Value) {
        let id = text(&statement["refusal_id"]);
        assert!(self.refusals.insert(id, Refusal::signed(statement)).is_none());
    }

    fn approve(&mut self, id: u64, by: String, statement: &Value) {
        let held = self.answerable(&statement["hold"]);
        let item = self.items.get_mut(&held).unwrap();
        assert!(!item.approvals.values().any(|other| *other == by), "a second approval");
        item.approvals.insert(id, by.clone());
        let (like, mut causes) = (item.request.clone(), item.causes.clone());
        assert!(!self.is_stopped(&like), "an approval under stasis");
        if let terms @ Value::Object(_) = &statement["grant"] {
            causes.retain(|cause| matches!(cause, Cause::Ask | Cause::Irreversible));
            let (until, left) = (number(&terms["until"]), number(&terms["times"]) - 1);
            self.grants.insert(id, Grant { by, like: like.clone(), causes, until, left });
        }
        let (due, causes) = self.judge(&like);
        let still_waits = due == "hold:needs_approval" && self.joins(&like, &causes).is_some();
        if like.is_order() && !still_waits && !self.is_repeat(&like) {
            self.unsettled.insert(held);
        }
    }

    fn exit(&mut self, id: u64, stasis: u64) {
        match self.stases.remove(&stasis).unwrap().1.as_str() {
            "clock" => self.clock_accepted = id,
            "restored" => {
                (self.items, self.grants) = Default::default();
                self.open.values_mut().for_each(|(_, due)| *due = self.time.min(*due));
                let is_last = !self.has_stasis("restored");
                let lost = self.orders.iter().filter(|(_, order)| {
                    is_last && order.is_doubted && order.stage == Stage::Queued
                });
                self.unsettled.extend(lost.map(|(id, _)| *id));
            }
            _ => {}
        }
    }

    /// The item that already shows all these causes.
    fn joins(&self, request: &Request, causes: &BTreeSet<Cause>) -> Option<u64> {
        self.pending(request).filter(|(_, item)| causes.is_subset(&item.causes)).map(|(id, _)| id)
    }

    fn answerable(&self, link: &Value) -> u64 {
        let id = number(&link["id"]);
        let item = self.items.get(&id).filter(|item| link["hash"] == item.hash);
        assert!(item.is_some_and(|item| self.time < item.until), "{id} is not pending");
        id
    }

    fn end(&mut self, item: u64) -> Option<Item> {
        self.unsettled.remove(&item);
        self.items.remove(&item)
    }

    /// What has ended is dropped once a minute, so a clock that is set back does not revive it.
    fn forget(&mut self) {
        let time = self.time;
        self.items.retain(|_, item| time < item.until);
        self.grants.retain(|_, grant| time < grant.until);
        self.released.retain(|_, (_, until)| time < *until);
        self.spent.retain(|(day, _), _| time / DAY <= *day);
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}
