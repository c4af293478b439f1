//! The release of one text.

use std::future::pending;
use std::sync::Arc;

use lychgate_core::airlock::Malformed;
use lychgate_core::{Charter, Drift, Intent, Outcome, Proposal, Speaker, SpeechTarget};
use lychgate_gate::{Called, Caller, Gate, GateError, Permit, Reply, Surface, Wait};
use parking_lot::Mutex;
use serde_json::Value;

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

impl Parts {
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
