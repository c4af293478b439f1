//! One request of a client's, from its arrival to its reply.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lychgate_core::{Digest, Intent, Proposal};
use lychgate_gate::{Abandoned, Called, Caller, GateError, Wait};
use parking_lot::Mutex;
use serde_json::Value;
use serde_json::value::RawValue;

use super::listen::Watches;
use super::message::Terms;
use super::session::{Carrier, Flag, Session};
use super::{Out, Outlet};
use crate::mcp::relay::{Party, Role};
use crate::mcp::servers::Tenant;
use crate::mcp::wire::{self, Answer, Params};
use crate::mcp::wishes::Wishes;
use crate::{Output, raw};

pub struct Errand {
    pub session: Arc<Session>,
    pub is_modern: bool,
    pub wishes: Wishes,
    /// Set if the client is to be shown nothing of it, so that it brings no labels.
    pub(super) blind: Option<Caller>,
    pub(super) extras: Params,
    pub(super) responses: Option<Value>,
    pub(super) subject: Option<Digest>,
    pub(super) stage: Mutex<Stage>,
    /// A client of 2026-07-28 takes one round of questions at a time.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// For `subscriptions/listen`, whose subscriptions end with it.
    pub(super) own_watches: OnceLock<Arc<Watches>>,
    cancelled: Flag,
}

pub(super) enum Stage {
    Open(Leg),
    /// The client has been sent questions and is to come back. The call may end meanwhile.
    Parked(Option<Answer>),
    Over,
}

/// The JSON-RPC request that is waiting on an errand.
pub(super) struct Leg {
    pub id: Box<RawValue>,
    pub outlet: Outlet,
    pub progress_token: Option<Box<RawValue>>,
}

impl Errand {
    pub(super) fn begin(
        session: Arc<Session>,
        id: Box<RawValue>,
        mut terms: Terms,
        outlet: Outlet,
    ) -> Arc<Self> {
        let leg = Leg { id, outlet, progress_token: terms.progress_token.take() };
        let errand = Self::new(session, terms);
        errand.attach(leg);
        errand
    }

    /// For a step that the gate takes in this one's service, and can cancel apart from it.
    pub(super) fn aside(&self, is_blind: bool) -> Arc<Self> {
        let wishes = Wishes { progress: false, ..self.wishes };
        let terms = Terms { is_modern: self.is_modern, wishes, ..Terms::default() };
        let blind = (is_blind || self.blind.is_some()).then(|| self.session.caller.blind());
        Arc::new(Self { blind, ..Self::idle(self.session.clone(), terms) })
    }

    /// One that no request is waiting on.
    pub(super) fn new(session: Arc<Session>, terms: Terms) -> Arc<Self> {
        Self::idle(session, terms).into()
    }

    fn idle(session: Arc<Session>, terms: Terms) -> Self {
        let Terms { is_modern, wishes, extras, responses, subject, .. } = terms;
        let (stage, (turn, own_watches, cancelled)) = (Mutex::new(Stage::Over), Default::default());
        Self {
            session,
            is_modern,
            wishes,
            blind: None,
            extras,
            responses,
            subject,
            stage,
            turn,
            own_watches,
            cancelled,
        }
    }

    pub fn cancel(&self) {
        self.cancelled.set();
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_set()
    }

    pub async fn cancelled(&self) {
        self.cancelled.wait().await;
    }

    pub fn tenant(&self) -> Tenant {
        let (run, client) = (self.session.caller.actor().run, Some(self.session.as_patron()));
        Tenant { run, abilities: self.wishes.abilities, client }
    }

    pub fn watches(&self) -> &Arc<Watches> {
        self.own_watches.get().unwrap_or(&self.session.watches)
    }

    pub(super) async fn propose(
        self: &Arc<Self>,
        proposal: Proposal,
        wait: Wait,
    ) -> Result<Called<Output>, GateError> {
        let caller = self.blind.as_ref().unwrap_or(&self.session.caller);
        let party = Party { caller, role: Role::Client(self) };
        let abandoned = async {
            self.cancelled().await;
            Abandoned::Cancelled
        };
        self.session.surfaces.call(party, proposal, wait, abandoned).await
    }

    /// The result of a method at one target, if that is allowed at once and succeeds.
    pub(super) async fn fetch(
        self: &Arc<Self>,
        target: &str,
        method: &str,
        args: Value,
    ) -> Option<Box<RawValue>> {
        let proposal = Intent::new(target, method, Some(args), b"");
        match Box::pin(self.propose(proposal, Wait::For(Duration::ZERO))).await.ok()?.output? {
            Output::Result(result) => Some(result),
            Output::Error(_) | Output::Failure(_) => None,
        }
    }

    pub(super) fn outlet(&self) -> Option<Outlet> {
        if let Stage::Open(leg) = &*self.stage.lock() { Some(leg.outlet.clone()) } else { None }
    }

    /// Gives back the answer, if the call has ended while it was parked.
    pub(super) fn attach(self: &Arc<Self>, leg: Leg) -> Option<Answer> {
        if self.session.carrier != Carrier::Sessionless {
            self.session.state.lock().errands.insert(leg.id.get().into(), Arc::downgrade(self));
        }
        match std::mem::replace(&mut *self.stage.lock(), Stage::Open(leg)) {
            Stage::Parked(early) => early,
            Stage::Open(_) | Stage::Over => None,
        }
    }

    pub(super) async fn finish(&self, answer: Answer, status: Option<u16>) {
        let leg = {
            let mut stage = self.stage.lock();
            match std::mem::replace(&mut *stage, Stage::Over) {
                Stage::Open(leg) => leg,
                Stage::Parked(_) => return *stage = Stage::Parked(Some(answer)),
                Stage::Over => return,
            }
        };
        self.reply(leg, answer, status).await;
    }

    pub(super) async fn reply(&self, leg: Leg, answer: Answer, status: Option<u16>) {
        if self.session.carrier != Carrier::Sessionless {
            self.session.state.lock().errands.remove(leg.id.get());
        }
        if self.is_cancelled() && self.session.carrier == Carrier::Stdio {
            return;
        }
        let (usual, answer) = match answer {
            answer if !self.is_modern => (200, answer),
            Ok(result) => (200, Ok(typed(result))),
            Err(error) => modern_error(error),
        };
        let _ = leg
            .outlet
            .send(Out::Last(status.unwrap_or(usual), wire::response(&leg.id, &answer)))
            .await;
    }
}

/// Since 2026-07-28 a result says what kind it is. Most can be given that without being parsed.
fn typed(result: Box<RawValue>) -> Box<RawValue> {
    let is_typed = result.get().contains(r#""resultType""#)
        && wire::fields(&result).contains_key("resultType");
    let Some(rest) = result.get().strip_prefix('{').filter(|_| !is_typed) else { return result };
    let comma = if rest.trim_start().starts_with('}') { "" } else { "," };
    RawValue::from_string([r#"{"resultType":"complete""#, comma, rest].concat()).unwrap_or(result)
}

fn modern_error(error: Box<RawValue>) -> (u16, Answer) {
    let mut fields = wire::fields(&error);
    match wire::field(&fields, "code") {
        Some(wire::METHOD_NOT_FOUND) => (404, Err(error)),
        Some(wire::HEADER_MISMATCH | wire::MISSING_CAPABILITY | wire::UNSUPPORTED_VERSION) => {
            (400, Err(error))
        }
        Some(wire::NO_SUCH_RESOURCE) => {
            fields.insert("code".into(), raw(&wire::INVALID_PARAMS));
            (200, Err(raw(&fields)))
        }
        _ => (200, Err(error)),
    }
}
