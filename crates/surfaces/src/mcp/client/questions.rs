//! A server's questions, put to a client in the client's own revision.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use lychgate_gate::random;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::errand::{Errand, Leg, Stage};
use super::message::Terms;
use super::session::{Received, Session, pass_on};
use super::{Out, Outlet};
use crate::mcp::server::Patron;
use crate::mcp::wire::{self, Answer, Fields, INVALID_PARAMS, NOT_ALLOWED, Params};
use crate::raw;

/// Past this many, the oldest goes unanswered.
const OPEN_QUESTIONS_MAX: usize = 64;
const GONE: &str = "the client did not answer its question";

pub type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

#[derive(Default)]
pub struct Questions {
    last_id: u64,
    sent: BTreeMap<u64, oneshot::Sender<Option<Value>>>,
    parked: VecDeque<Parked>,
}

/// A call that waits for its client to come back with answers.
struct Parked {
    /// The client's `requestState`. The server's own stays at the gate.
    handle: String,
    errand: Arc<Errand>,
    answers: oneshot::Sender<Value>,
}

impl Questions {
    pub fn answer(&mut self, id: u64, result: Option<Value>) {
        let _ = self.sent.remove(&id).map(|waiting| waiting.send(result));
    }
}

impl Session {
    /// INVARIANT: a handle works once, so that sending a round twice cannot have two effects.
    pub(super) fn resume(
        self: &Arc<Self>,
        id: Box<RawValue>,
        terms: Terms,
        outlet: Outlet,
    ) -> Received {
        let parked = {
            let all = &mut self.questions.lock().parked;
            let is_named = |parked: &Parked| {
                terms.state.as_ref().is_some_and(|state| *state == *parked.handle)
                    && parked.errand.subject == terms.subject
            };
            all.iter().position(is_named).and_then(|at| all.remove(at))
        };
        let Some(Parked { errand, answers, .. }) = parked else {
            let errand = Errand::begin(self.clone(), id, terms, outlet);
            let message =
                "This `requestState` is used, expired or from another request. Nothing was sent.";
            let work =
                async move { errand.finish(Err(wire::error(INVALID_PARAMS, message)), None).await };
            return Received { work: Box::pin(work), errand: None };
        };
        let early = errand.attach(Leg { id, outlet, progress_token: terms.progress_token });
        let _ = answers.send(terms.responses.unwrap_or_else(|| json!({})));
        let ended = errand.clone();
        let work = async move {
            if let Some(answer) = early {
                ended.finish(answer, None).await;
            }
        };
        Received { work: Box::pin(work), errand: Some(errand) }
    }

    async fn put(&self, outlet: &Outlet, method: &str, params: &RawValue) -> Option<Value> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut questions = self.questions.lock();
            questions.last_id += 1;
            if questions.sent.len() >= OPEN_QUESTIONS_MAX {
                questions.sent.pop_first();
            }
            let id = questions.last_id;
            questions.sent.insert(id, sender);
            id
        };
        outlet.send(Out::Note(wire::request(id, method, &params))).await.ok()?;
        answer.await.ok()?
    }
}

impl Errand {
    /// `asking` is an `input_required` result. Gives the `inputResponses` that the gate allowed.
    pub async fn answers(
        self: &Arc<Self>,
        target: &str,
        asking: Fields,
        during: Value,
    ) -> Result<Value, String> {
        if self.blind.is_some() {
            return Err("no client is there to ask".into());
        }
        let questions =
            asking.get("inputRequests").map(|all| wire::fields(all)).unwrap_or_default();
        let questions = Vec::from_iter(questions.into_iter().map(|(key, question)| {
            let mut question = wire::fields(&question);
            let method: String = wire::field(&question, "method").unwrap_or_default();
            (key, method, question.remove("params").unwrap_or_else(wire::empty))
        }));
        let collect = async {
            if self.is_modern {
                return self.park(asking).await.ok_or(GONE.to_owned());
            }
            let mut answers = Params::new();
            for (key, method, params) in &questions {
                if !self.wishes.abilities.can_answer(method) {
                    return Err(format!("the client cannot answer `{method}`"));
                }
                let outlet = self.outlet().or_else(|| self.session.standing()).ok_or(GONE)?;
                answers.insert(
                    key.clone(),
                    self.session.put(&outlet, method, params).await.ok_or(GONE)?,
                );
            }
            Ok(answers.into())
        };
        let answers = tokio::select! {
            answers = collect => answers?,
            () = self.cancelled() => return Err("the client cancelled it".into()),
            () = self.session.ended.wait() => return Err(GONE.into()),
        };
        let asked = Value::from_iter(questions.into_iter().map(|(key, method, _)| (key, method)));
        self.clear_answers(target, asked, during, &answers, Some(self.patience(target))).await
    }

    async fn park(self: &Arc<Self>, mut asking: Fields) -> Option<Value> {
        let _turn = self.turn.lock().await;
        let leg = {
            let mut stage = self.stage.lock();
            match std::mem::replace(&mut *stage, Stage::Parked(None)) {
                Stage::Open(leg) => leg,
                other => {
                    *stage = other;
                    return None;
                }
            }
        };
        let (handle, (answers, answered)) = (random::<16>().to_string(), oneshot::channel());
        asking.insert("resultType".into(), raw(&"input_required"));
        asking.insert("requestState".into(), raw(&handle));
        {
            let parked = &mut self.session.questions.lock().parked;
            if parked.len() >= OPEN_QUESTIONS_MAX {
                parked.pop_front();
            }
            parked.push_back(Parked { handle, errand: self.clone(), answers });
        }
        self.reply(leg, Ok(raw(&asking)), None).await;
        answered.await.ok()
    }

    fn patience(&self, target: &str) -> Duration {
        let charter = self.session.surfaces.gate.charter();
        Duration::from_millis(
            charter
                .targets
                .get(target)
                .and_then(|target| target.endpoint.timeout_ms())
                .unwrap_or_default(),
        )
    }
}

impl Patron for Errand {
    fn hear(&self, _: &str, method: &str, mut params: Fields) {
        let Stage::Open(leg) = &*self.stage.lock() else { return };
        if method == "notifications/progress" {
            let Some(token) = &leg.progress_token else { return };
            params.insert("progressToken".into(), token.clone());
        }
        pass_on(&leg.outlet, self.wishes.level, method, &params);
    }

    fn ask(
        self: Arc<Self>,
        target: String,
        method: String,
        params: Fields,
        during: Value,
    ) -> Boxed<'static, Answer> {
        Box::pin(async move {
            if !self.wishes.abilities.can_answer(&method) {
                return Err(wire::error(wire::METHOD_NOT_FOUND, "The client cannot answer this"));
            }
            let question =
                Fields::from([("method".into(), raw(&method)), ("params".into(), raw(&params))]);
            let asking = Fields::from([(
                "inputRequests".into(),
                raw(&BTreeMap::from([("question", question)])),
            )]);
            let answers =
                timeout(self.patience(&target), self.answers(&target, asking, during)).await;
            let answer = answers
                .unwrap_or(Err(GONE.into()))
                .and_then(|all| all.get("question").map(raw).ok_or(GONE.into()));
            answer.map_err(|why| wire::error(NOT_ALLOWED, &format!("Lychgate: {why}")))
        })
    }
}

/// For what a server sends between calls. No decision attaches labels to that, so a run hears it
/// only if it has them already.
impl Patron for Session {
    fn hear(&self, target: &str, method: &str, params: Fields) {
        if !self.surfaces.gate.has_labels_of(&self.caller, target) {
            return;
        }
        let level = self.state.lock().wishes.level;
        self.standing().inspect(|outlet| pass_on(outlet, level, method, &params));
    }

    fn ask(
        self: Arc<Self>,
        target: String,
        method: String,
        mut params: Fields,
        during: Value,
    ) -> Boxed<'static, Answer> {
        if method == "roots/list" {
            params.clear();
        } else if !self.surfaces.gate.has_labels_of(&self.caller, &target) {
            let refusal = wire::error(NOT_ALLOWED, "Lychgate: ask this during a call");
            return Box::pin(std::future::ready(Err(refusal)));
        }
        let wishes = self.state.lock().wishes;
        Errand::new(self, Terms { wishes, ..Terms::default() }).ask(target, method, params, during)
    }
}
