//! The model's decision table, and the terms of the charters that it is applied under.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::Model;

pub const MINUTE: u64 = 60_000;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const HOLD_MS: u64 = 2 * HOUR;
pub const ORDER_MS: u64 = HOUR;
pub const LEASE_MS: u64 = MINUTE;
/// The amount at which the `conflict` rule fires.
pub const UNLUCKY: i64 = 13;

/// What differs from one charter to the next.
pub struct Rules {
    pub ask_over: i64,
    pub deny_over: i64,
    /// For `pay` at either target, by customer and day.
    pub budget: i64,
    pub is_budget_hard: bool,
    /// For the tool's `pay`.
    pub approvers: usize,
    pub has_wipe: bool,
}

#[rustfmt::skip]
pub const RULES: [Rules; 4] = [
    Rules { ask_over: 100, deny_over: 1_000, budget: 200, is_budget_hard: false, approvers: 1, has_wipe: true },
    Rules { ask_over: 100, deny_over: 1_000, budget: 160, is_budget_hard: true, approvers: 1, has_wipe: true },
    Rules { ask_over: 50, deny_over: 1_000, budget: 200, is_budget_hard: false, approvers: 2, has_wipe: true },
    Rules { ask_over: 50, deny_over: 100, budget: 100, is_budget_hard: true, approvers: 1, has_wipe: false },
];

/// Two are equal if one is an identical retry of the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub agent: String,
    pub key: Option<String>,
    /// Empty for a malformed proposal.
    pub target: String,
    pub operation: String,
    pub who: Option<String>,
    /// `None` is sent as a word.
    pub amount: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    target: String,
    operation: Option<String>,
    who: Option<String>,
    until: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Ask,
    Budget,
    Unknown(u64),
    Irreversible,
}

impl Model {
    /// The first row that applies, and the causes for asking if it gets as far as those.
    pub fn judge(&self, request: &Request) -> (&'static str, BTreeSet<Cause>) {
        let (rules, operation) = (&RULES[self.rules.0], request.operation.as_str());
        let (amount, pays) = (request.amount.unwrap_or_default(), operation == "pay");
        let spent = self.spent.get(&(self.time / DAY, request.who.clone())).unwrap_or(&0);
        let (asks, passes) = (amount > rules.ask_over, pays && spent + amount > rules.budget);
        let rows = [
            (request.target.is_empty(), "deny:malformed"),
            (self.is_stopped(request), "deny:stasis"),
            (!self.has_authority(request), "deny:no_authority"),
            (rules.quorum(request).is_none(), "deny:unregistered"),
            (pays && request.amount.is_none_or(i64::is_negative), "deny:invalid_args"),
            (operation == "mail" && request.who.is_none(), "hold:bearer_unknown"),
            (self.is_refused(request), "hold:refused"),
            (operation == "audit", "deny:state_unavailable"),
            (request.amount.is_none(), "deny:policy_error"),
            (amount > rules.deny_over, "deny:policy"),
            (amount == UNLUCKY, "deny:state_conflict"),
            (operation == "idle" && !asks, "deny:no_rule"),
            (passes && rules.is_budget_hard, "deny:over_budget"),
        ];
        if let Some((_, ruling)) = rows.into_iter().find(|(applies, _)| *applies) {
            return (ruling, BTreeSet::new());
        }
        let unknown = self.open.iter().filter(|(_, (earlier, due))| {
            *due <= self.time && earlier.action() == request.action()
        });
        let mut causes = BTreeSet::from_iter(unknown.map(|(id, _)| Cause::Unknown(*id)));
        causes.extend(asks.then_some(Cause::Ask));
        causes.extend(passes.then_some(Cause::Budget));
        causes.extend((operation == "wipe").then_some(Cause::Irreversible));
        let ruling = match self.is_covered(request, &causes, |_| true) {
            false => "hold:needs_approval",
            true if causes.is_empty() => "allow:policy",
            true => "allow:approved",
        };
        (ruling, causes)
    }

    /// Whether enough people have said yes to each cause, in those of their records that `count`.
    pub fn is_covered(
        &self,
        request: &Request,
        causes: &BTreeSet<Cause>,
        count: impl Fn(u64) -> bool,
    ) -> bool {
        let item = self.pending(request).map(|(_, item)| item);
        let approvals = item
            .iter()
            .flat_map(|item| item.approvals.iter().map(|(id, by)| (id, by, &item.causes)));
        let grants = self.grants.iter().filter(|(_, grant)| {
            let Request { agent, target, operation, .. } = &grant.like;
            (agent, target, operation) == (&request.agent, &request.target, &request.operation)
                && (grant.left > 0 && self.time < grant.until)
        });
        let voices = approvals.chain(grants.map(|(id, grant)| (id, &grant.by, &grant.causes)));
        let voices = Vec::from_iter(voices.filter(|(id, ..)| count(**id)));
        causes.iter().all(|cause| {
            let shown = voices.iter().filter(|(.., shown)| shown.contains(cause));
            let people = BTreeSet::from_iter(shown.map(|(_, by, _)| by));
            people.len() >= RULES[self.rules.0].quorum(request).unwrap()
        })
    }

    pub fn is_stopped(&self, request: &Request) -> bool {
        self.stases.values().any(|(target, _)| target.iter().all(|only| *only == request.target))
    }

    pub fn has_authority(&self, request: &Request) -> bool {
        self.delegations.values().any(|name| *name == request.agent)
    }

    pub fn is_refused(&self, request: &Request) -> bool {
        self.refusals.values().any(|refusal| refusal.covers(request, self.time))
    }
}

impl Rules {
    /// `None` if the surface is not registered.
    pub fn quorum(&self, request: &Request) -> Option<usize> {
        match (request.target.as_str(), request.operation.as_str()) {
            ("tool", "pay") => Some(self.approvers),
            ("tool", "wipe") => self.has_wipe.then_some(1),
            ("tool", "mail" | "audit" | "idle") | ("billing", "pay" | "sync") => Some(1),
            _ => None,
        }
    }
}

impl Request {
    pub fn recorded(decision: &Value, payload: &Value) -> Self {
        Self {
            agent: word(&decision["agent"]).unwrap(),
            key: word(&payload["key"]),
            target: word(&decision["target"]).unwrap(),
            operation: word(&decision["operation"]).unwrap(),
            who: word(&payload["args"]["who"]),
            amount: payload["args"]["amount"].as_i64(),
        }
    }

    pub fn args(&self) -> Value {
        let amount = self.amount.map_or(json!("lots"), Value::from);
        match &self.who {
            _ if self.target.is_empty() => json!("not an object"),
            Some(who) => json!({ "amount": amount, "who": who }),
            None => json!({ "amount": amount }),
        }
    }

    pub fn is_order(&self) -> bool {
        self.target == "billing"
    }

    fn action(&self) -> impl PartialEq {
        (&self.target, &self.operation, &self.who, self.amount)
    }
}

impl Refusal {
    pub fn signed(statement: &Value) -> Self {
        let scope = &statement["scope"];
        Self {
            target: word(&scope["target"]).unwrap(),
            operation: word(&scope["operation"]),
            who: word(&scope["args"]["args.who"]),
            until: statement["expires_at"].as_u64(),
        }
    }

    /// Every refusal is the founder's, who bears all but mail. A missing argument matches.
    pub fn covers(&self, request: &Request, time: u64) -> bool {
        (self.target == request.target && request.operation != "mail")
            && self.operation.iter().all(|only| *only == request.operation)
            && (self.who.is_none() || request.who.is_none() || self.who == request.who)
            && self.until.is_none_or(|until| time < until)
    }
}

fn word(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}
