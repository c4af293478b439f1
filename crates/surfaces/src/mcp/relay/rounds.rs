//! A call that may have to be sent again: with answers to a server's questions, or in a new session.

use std::sync::Arc;
use std::time::Duration;

use lychgate_core::Outcome;
use lychgate_gate::Permit;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Performed, Relay, conclude};
use crate::mcp::server::{Call, Connection, Lost};
use crate::mcp::standing::Standing;
use crate::mcp::wire::{self, Params};
use crate::{Output, not_sent};

const ROUNDS_MAX: usize = 64;
/// For a server that wants to be asked again, and has no question.
const ROUND_PAUSE: Duration = Duration::from_millis(250);

/// An action on its way, with what it takes to send it again.
pub struct Sending {
    pub method: String,
    pub params: Params,
    pub standing: Arc<Standing>,
}

impl Relay<'_> {
    /// INVARIANT: one permit covers every round, and a round follows only a reply in which the
    /// server says that it has not finished the call, or never began it.
    pub(super) async fn in_rounds(
        &self,
        mut connection: Arc<Connection>,
        mut sending: Sending,
        permit: Permit,
    ) -> Performed {
        // A little early, so that a question which is never answered is known to have failed.
        let until = Instant::now() + Duration::from_millis(connection.server.timeout_ms / 10 * 9);
        let (mut permit, mut may_reconnect) = (Some(permit), true);
        let Standing { charter, actor, intent, .. } = &*sending.standing;
        let schema = charter
            .operation(intent.target(), intent.operation())
            .and_then(|(_, terms)| terms.schema());
        for _ in 0..ROUNDS_MAX {
            let (method, params) = (sending.method.as_str(), sending.params.clone());
            let call = Call { method, params, schema, permit: permit.take(), ..Call::default() };
            match self.call(&connection, call).await {
                Err(Lost::Forgotten) if std::mem::take(&mut may_reconnect) => {
                    connection.hub.close();
                    let is_same = self.drift(charter, intent).await.is_none();
                    let Some(new) = self.observed.lock().take().filter(|_| is_same) else {
                        return not_sent("the server was restarted, and is not as it was");
                    };
                    new.hub.admit(actor.run, None);
                    new.hub.track(&sending.standing);
                    connection = new;
                }
                Ok(Ok(result)) if connection.is_modern && wants_input(&result) => {
                    match timeout_at(until, self.input(&sending.standing, &result)).await {
                        Ok(Ok(input)) => {
                            sending
                                .params
                                .retain(|key, _| key != "inputResponses" && key != "requestState");
                            sending.params.extend(input);
                        }
                        Ok(Err(why)) => return unfinished(&why),
                        Err(_) => return unfinished("its question was not answered in time"),
                    }
                }
                ending => return conclude(ending),
            }
            if !sending.standing.holds().await {
                return unfinished("it has been stopped since it was allowed");
            }
        }
        unfinished("it kept asking for more")
    }

    /// What the next round adds to the call.
    async fn input(&self, call: &Standing, result: &RawValue) -> Result<Params, String> {
        let mut asking = wire::fields(result);
        let state =
            wire::field(&asking, "requestState").map(|state| ("requestState".into(), state));
        asking.remove("requestState");
        let mut input = Params::from_iter(state);
        if asking.get("inputRequests").is_none_or(|questions| wire::fields(questions).is_empty()) {
            // With no state either, the next round would be the very same call again.
            if input.is_empty() {
                return Err("it asked for input and named none".into());
            }
            sleep(ROUND_PAUSE).await;
        } else {
            let errand =
                self.errand().ok_or("it has a question, which only an MCP client can answer")?;
            let answers = errand.answers(call.intent.target(), asking, [call.summary()].into());
            input.insert("inputResponses".into(), answers.await?);
        }
        Ok(input)
    }
}

fn wants_input(result: &RawValue) -> bool {
    let kind = || wire::field::<String>(&wire::fields(result), "resultType");
    result.get().contains("input_required") && kind().is_some_and(|kind| kind == "input_required")
}

fn unfinished(why: &str) -> Performed {
    (Outcome::Failed, Output::Failure(format!("The server did not finish the call: {why}.")))
}
