//! Proposals, decided and recorded as a gate would.

use std::sync::Arc;

use lychgate_core::*;
use serde_json::{Value, json};

use super::{BOT, Ledger, read};

const SALT: Hex<16> = Hex([7; 16]);

#[derive(Clone)]
pub struct Call {
    pub actor: Actor,
    pub proposal: Proposal,
    pub observed: Observed,
    /// Where there is state and no reading, it was read just now.
    pub evidence: Evidence,
}

/// `bot`, in a run with no attributes.
pub fn actor(run: Id) -> Actor {
    Actor { run, agent: "bot".into(), attributes: Attributes::new(), salt: None }
}

/// `bot` in a new run that has these attributes.
pub fn sealed(ledger: &mut Ledger, attributes: Value) -> Actor {
    let attributes = read(attributes);
    let run = ledger.run(json!({ "attributes": Actor::seal(&SALT, &attributes) }));
    Actor { attributes, salt: Some(SALT), ..actor(run.unwrap()) }
}

/// `surface` is such as `tool/pay`.
pub fn call(surface: &str, args: Value) -> Call {
    let (target, operation) = surface.split_once('/').unwrap();
    let proposal = Intent::new(target, operation, Some(args), b"");
    Call {
        actor: actor(BOT),
        proposal,
        observed: Observed::default(),
        evidence: Evidence::default(),
    }
}

pub fn pay(args: Value) -> Call {
    call("tool/pay", args)
}

impl Call {
    pub fn by(&self, actor: &Actor) -> Self {
        Self { actor: actor.clone(), ..self.clone() }
    }

    pub fn within(&self, run: Id) -> Self {
        self.by(&actor(run))
    }

    pub fn on(&self, state: Value) -> Self {
        let observed = Observed { state: Some(Ok(state)), ..self.observed.clone() };
        Self { observed, ..self.clone() }
    }

    pub fn seen(&self, evidence: Value) -> Self {
        Self { evidence: read(evidence), ..self.clone() }
    }
}

impl Ledger {
    pub fn surface(&self, name: &str) -> Arc<Surface> {
        let intent = call(name, json!({})).proposal.unwrap();
        self.governance.authority.rulebook().surface(&intent).unwrap()
    }

    /// Hands `judge` the case, and gives its answer with the payload.
    pub fn hear<T>(&self, call: &Call, judge: impl FnOnce(&Case<'_>) -> T) -> (T, Vec<u8>) {
        let Call { actor, proposal, mut observed, mut evidence } = call.clone();
        observed.labels.clone_from(&self.governance.trail(actor.run).labels);
        observed.for_state = evidence.is_blind;
        let fresh = observed.view().map(|_| Reading { decision: 0, at: self.now });
        evidence.state = evidence.state.or(fresh);
        let (rulebook, intent) = (self.governance.authority.rulebook(), proposal.as_ref().ok());
        let found = intent.map(|intent| rulebook.assess(&actor, intent, &observed, self.now));
        let tags = found.as_ref().map(|found| found.subjects.map(|of| Hex::from_prefix(&of.0)));
        let order = intent.map(|intent| Digest::of(&order_text(&SALT, intent, observed.view())));
        let action = intent.zip(found.as_ref()).zip(tags.as_ref()).map(|((a, b), c)| (a, b, c));
        let answer = judge(&Case { actor: &actor, action, evidence, order });
        (answer, Payload::write(SALT, &actor, &proposal, &observed, found.as_ref()))
    }

    pub fn decide(&mut self, call: &Call) -> Decision {
        let id = self.governance.activity.size;
        let (decision, payload) =
            self.hear(call, |case| decide(&self.governance, case, id, self.now));
        self.append(self.record(Event::Decision(decision.clone().into())), Some(payload)).unwrap();
        decision
    }

    pub fn rule(&mut self, call: &Call) -> Ruling {
        self.decide(call).ruling
    }

    /// The reason, or `allow` for an allow by policy alone.
    pub fn says(&mut self, call: &Call) -> &'static str {
        let Ruling { verdict, reason, .. } = self.rule(call);
        let due = match reason {
            Reason::Policy if verdict == Verdict::Allow => return "allow",
            Reason::Approved => Verdict::Allow,
            Reason::BearerUnknown | Reason::Refused | Reason::NeedsApproval => Verdict::Hold,
            _ => Verdict::Deny,
        };
        assert_eq!(verdict, due, "for {reason}");
        reason.word()
    }

    #[track_caller]
    pub fn expect(&mut self, call: &Call, said: &str) -> Id {
        assert_eq!(self.says(call), said);
        self.last()
    }

    #[track_caller]
    pub fn allow(&mut self, call: &Call) -> Id {
        self.expect(call, "allow")
    }

    /// The item in which it waits.
    #[track_caller]
    pub fn hold(&mut self, call: &Call) -> Id {
        let ruling = self.rule(call);
        assert_eq!((ruling.verdict, ruling.reason), (Verdict::Hold, Reason::NeedsApproval));
        ruling.hold.unwrap()
    }

    /// What `worker` is due for that order now.
    pub fn due(&self, order: Id, worker: Id) -> Option<Claim> {
        let row = self.row(order);
        let Event::Decision(decision) = row.event() else { return None };
        let payload = row.payload.as_ref().map(|bytes| Payload::read(&decision, bytes).unwrap());
        claim(&self.governance, self.link(order), &decision, payload.as_ref(), worker, self.now)
    }

    pub fn claim(&mut self, order: Id, worker: Id) -> super::Taken {
        self.submit(Event::Claim(self.due(order, worker).unwrap().into()))
    }

    /// A delegation to a worker for `billing`.
    pub fn worker(&mut self) -> Id {
        self.delegate("ann", json!({ "holder": "adapter", "name": "billing" })).unwrap()
    }
}
