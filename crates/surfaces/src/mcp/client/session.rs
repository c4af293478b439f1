//! What the gate remembers of one client. None of it carries any authority.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use lychgate_gate::Caller;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore, mpsc};

use super::errand::Errand;
use super::listen::Watches;
use super::message::{Message, Request, Work};
use super::owners::Owners;
use super::questions::Questions;
use super::{Out, Outlet};
use crate::Surfaces;
use crate::mcp::server::Patron;
use crate::mcp::wire::{self, Fields};
use crate::mcp::wishes::{Abilities, Level, Wishes};

const LISTENERS_MAX: usize = 64;

pub struct Session {
    pub surfaces: Surfaces,
    pub caller: Caller,
    pub carrier: Carrier,
    pub state: Mutex<State>,
    pub questions: Mutex<Questions>,
    pub owners: Mutex<Owners>,
    pub watches: Arc<Watches>,
    /// A seat for each open `subscriptions/listen`.
    pub listeners: Semaphore,
    pub ended: Flag,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    Stdio,
    Http,
    /// Every HTTP request of a run that names no session, so its ids may well collide.
    Sessionless,
}

#[derive(Default)]
pub struct State {
    pub wishes: Wishes,
    /// For what belongs to no request.
    pub standing: Option<Outlet>,
    /// Such a client hears only what it has subscribed to.
    pub is_modern: bool,
    /// By their ids, for cancelling.
    pub errands: HashMap<String, Weak<Errand>>,
}

/// Set once, and awaited by any number.
#[derive(Default)]
pub struct Flag(AtomicBool, Notify);

/// The work of answering a message. Its transport must see it through, as a task.
pub struct Received {
    pub work: Pin<Box<dyn Future<Output = ()> + Send>>,
    /// What a client of 2026-07-28 cancels by hanging up.
    pub errand: Option<Arc<Errand>>,
}

impl Session {
    pub fn new(
        surfaces: Surfaces,
        caller: Caller,
        carrier: Carrier,
        abilities: Abilities,
    ) -> Arc<Self> {
        let wishes = Wishes { abilities, level: Some(Level::default()), progress: false };
        let (questions, owners, watches, ended) = Default::default();
        let state = Mutex::new(State { wishes, ..State::default() });
        Arc::new(Self {
            surfaces,
            caller,
            carrier,
            state,
            questions,
            owners,
            watches,
            listeners: Semaphore::new(LISTENERS_MAX),
            ended,
        })
    }

    /// Takes in one message at once, so that order is kept. `None` if it gets no reply.
    pub fn receive(self: &Arc<Self>, message: Message, outlet: &Outlet) -> Option<Received> {
        match message {
            Message::Request(request) => return Some(self.request(*request, outlet.clone())),
            Message::Batch(messages) => return self.batch(messages, outlet.clone()),
            Message::Reply(id, result) => self.questions.lock().answer(id, result),
            Message::Cancel(id) => {
                let errand = self.state.lock().errands.get(&id).and_then(Weak::upgrade);
                errand.inspect(|errand| errand.cancel());
            }
            Message::Ignored => {}
        }
        None
    }

    /// Ends its streams, subscriptions and open questions. Calls that were sent run to their outcome.
    pub fn end(&self) {
        self.ended.set();
        let questions = std::mem::take(&mut *self.questions.lock());
        drop((questions, self.state.lock().standing.take()));
        self.watches.clear();
    }

    pub fn as_patron(self: &Arc<Self>) -> Weak<dyn Patron> {
        Arc::<Self>::downgrade(self)
    }

    pub fn standing(&self) -> Option<Outlet> {
        let state = self.state.lock();
        state.standing.clone().filter(|_| !state.is_modern)
    }

    fn request(self: &Arc<Self>, request: Request, outlet: Outlet) -> Received {
        let Request { id, work, mut terms } = request;
        {
            let mut state = self.state.lock();
            match &work {
                Work::Hello(_, abilities) => {
                    (state.wishes.abilities, state.is_modern) = (*abilities, false)
                }
                Work::Method(intent)
                    if intent.operation() == "logging/setLevel"
                        && self.carrier != Carrier::Sessionless =>
                {
                    state.wishes.level =
                        intent.args().get("level").and_then(Level::of).or(state.wishes.level);
                }
                _ => state.is_modern |= terms.is_modern,
            }
            if !terms.is_modern {
                terms.wishes = Wishes { progress: terms.wishes.progress, ..state.wishes };
            }
        }
        if terms.state.is_some() {
            return self.resume(id, terms, outlet);
        }
        let errand = Errand::begin(self.clone(), id, terms, outlet);
        Received {
            errand: errand.is_modern.then(|| errand.clone()),
            work: Box::pin(errand.run(work)),
        }
    }

    fn batch(self: &Arc<Self>, messages: Vec<Message>, outlet: Outlet) -> Option<Received> {
        let (inner, mut outs) = mpsc::channel(messages.len() + 1);
        let works = Vec::from_iter(
            messages.into_iter().filter_map(|message| self.receive(message, &inner)),
        );
        let work = (!works.is_empty()).then_some(async move {
            works.into_iter().for_each(|received| drop(tokio::spawn(received.work)));
            let mut replies = Vec::new();
            while let Some(out) = outs.recv().await {
                match out {
                    Out::Last(_, reply) => replies.push(reply),
                    note => drop(outlet.send(note).await),
                }
            }
            if !replies.is_empty() {
                let _ =
                    outlet.send(Out::Last(200, [b"[", &*replies.join(&b','), b"]"].concat())).await;
            }
        });
        Some(Received { work: Box::pin(work?), errand: None })
    }
}

/// Sends on a notification, unless it is a log message that the client does not want.
pub fn pass_on(outlet: &Outlet, wanted: Option<Level>, method: &str, params: &Fields) {
    let level =
        || wire::field::<Value>(params, "level").as_ref().and_then(Level::of).unwrap_or_default();
    if method != "notifications/message" || wanted.is_some_and(|wanted| level() >= wanted) {
        let _ = outlet.try_send(Out::Note(wire::notification(method, params)));
    }
}

impl Flag {
    pub fn set(&self) {
        self.0.store(true, SeqCst);
        self.1.notify_waiters();
    }

    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub async fn wait(&self) {
        let set = self.1.notified();
        if !self.is_set() {
            set.await;
        }
    }
}
