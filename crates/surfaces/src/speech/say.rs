//! The release of one text, or of a model's tool calls.

use std::future::pending;
use std::sync::Arc;

use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{Charter, Digest, Drift, Intent, Outcome, Proposal, Speaker, SpeechTarget};
use lychgate_gate::{Called, Caller, Gate, GateError, Permit, Reply, Surface, Wait};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Unsaid;
use super::reply::ToolCall;
use crate::Parts;

pub enum Words {
    Draft { text: String, judge: Value },
    Answer,
    Fallback,
}

/// A text that was allowed, and the map that it was held to.
type Released = Option<(String, Arc<Speaker>)>;

struct Say<'a> {
    gate: &'a Gate,
    target: &'a str,
    question: &'a str,
    words: &'a Words,
    observed: Mutex<Option<Arc<Speaker>>>,
}

struct Handover;

impl Parts {
    /// The calls are judged where they are made. This only lets a stop keep them from the caller.
    pub(super) async fn hand_over(
        &self,
        caller: &Caller,
        target: &str,
        calls: &[ToolCall],
    ) -> Result<(), Unsaid> {
        let all = Value::from_iter(calls.iter().map(ToolCall::for_openai));
        let names = Vec::from_iter(calls.iter().map(|call| &call.name));
        let args = json!({ "tools": names, "sha256": Digest::of(&airlock::to_bytes(&all)) });
        let proposal = airlock::parse(&airlock::to_bytes(&args))
            .and_then(|args| Intent::new(target, SpeechTarget::TOOL_CALLS, Some(args), b""));
        let Called { reply, output } =
            self.gate.call(&Handover, caller, proposal, Wait::AsProxied, pending()).await?;
        output.flatten().ok_or_else(|| Unsaid::NotAllowed(reply.into()))
    }

    pub(super) async fn say(
        &self,
        caller: &Caller,
        target: &str,
        question: &str,
        words: &Words,
    ) -> Result<(Reply, Released), GateError> {
        let say = Say { gate: &self.gate, target, question, words, observed: Mutex::default() };
        let Called { reply, output } = self
            .gate
            .call(&say, caller, Err(Malformed::unread()), Wait::AsProxied, pending())
            .await?;
        Ok((reply, output.flatten()))
    }
}

impl Surface for Say<'_> {
    type Output = Released;

    /// The route and its answer depend on the charter, so the proposal is made here.
    async fn observe(&self, _: &Arc<Charter>, _: Proposal) -> (Proposal, Option<Drift>) {
        let speaker = self.gate.speaker(self.target);
        let args = speaker.as_ref().map(|speaker| {
            let (claims, none) = (speaker.claims(), &Value::Null);
            let route = claims.route(self.question);
            let (text, judge) = match self.words {
                Words::Draft { text, judge } => (text.as_str(), judge),
                Words::Answer => (claims.answer(route), none),
                Words::Fallback => (claims.answer(None), none),
            };
            speaker.args(route, self.question, text, judge)
        });
        let drift = speaker.is_none().then_some(Drift::OtherDoor);
        *self.observed.lock() = speaker;
        (Intent::new(self.target, SpeechTarget::SAY, args, b""), drift)
    }

    /// INVARIANT: the text that leaves is the one in the permit.
    async fn perform(&self, permit: Permit) -> (Outcome, Released) {
        let text = permit
            .redeem()
            .and_then(|action| Some(action.intent.args().get("text")?.as_str()?.to_owned()));
        let released = text.zip(self.observed.lock().take());
        (if released.is_some() { Outcome::Done } else { Outcome::Failed }, released)
    }
}

impl Surface for Handover {
    type Output = Option<()>;

    async fn observe(
        &self,
        charter: &Arc<Charter>,
        proposal: Proposal,
    ) -> (Proposal, Option<Drift>) {
        let target = proposal.as_ref().ok().and_then(|intent| charter.targets.get(intent.target()));
        let drift = target
            .and_then(|target| target.endpoint.speech())
            .is_none()
            .then_some(Drift::OtherDoor);
        (proposal, drift)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, Option<()>) {
        permit.redeem().map_or((Outcome::Failed, None), |_| (Outcome::Done, Some(())))
    }
}
