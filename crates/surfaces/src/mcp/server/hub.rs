//! Sorts what a server sends: each reply to its request, and the rest to the client that it is for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use lychgate_core::{Id, is_bulkier};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use super::REPLY_BYTES_MAX;
use super::parties::{Ending, Lost, News, Outgoing, Patron, Tenancy};
use crate::enclosure::Enclosure;
use crate::mcp::standing::Standing;
use crate::mcp::wire::{self, Fields, METHOD_NOT_FOUND, NOT_ALLOWED};

const QUEUED_MESSAGES_MAX: usize = 1_024;
const OPEN_QUESTIONS_MAX: usize = 32;
const NEWS_BYTES_MAX: usize = 64 << 10;
const OPEN_REQUESTS_MAX: usize = 16_384;
const TOO_LARGE: &str = "it sent a message of over 256 MiB, as text or once parsed";
pub const HAD_EXITED: &str = "it had exited";

pub struct Hub {
    pub target: String,
    pub tenancy: Tenancy,
    pub outbox: mpsc::Sender<Outgoing>,
    /// Empty until one has been chosen.
    pub revision: Mutex<&'static str>,
    pub tools_changed: AtomicBool,
    /// Rung when the server takes on a subscription.
    pub acknowledged: Notify,
    /// For its secrets, since a server may be given the same one as an HTTP target.
    enclosure: Option<Arc<Enclosure>>,
    next_id: AtomicU64,
    /// `None` once the connection has ended.
    waiting: Mutex<Option<BTreeMap<u64, Waiter>>>,
    audience: Mutex<Audience>,
    questions: Arc<Semaphore>,
    /// The calls under way, any of which a question may be about.
    calls: Mutex<Vec<Weak<Standing>>>,
}

struct Waiter {
    ending: oneshot::Sender<Ending>,
    settled: oneshot::Sender<()>,
    patron: Option<Arc<dyn Patron>>,
}

/// The runs that have ever used a connection.
enum Audience {
    Nobody,
    /// With the client that used it last.
    One(Id, Option<Weak<dyn Patron>>),
    Several,
}

#[derive(Deserialize)]
struct Message {
    id: Option<Box<RawValue>>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

impl Hub {
    pub fn new(
        target: &str,
        tenancy: Tenancy,
        enclosure: Option<Arc<Enclosure>>,
    ) -> (Arc<Self>, mpsc::Receiver<Outgoing>) {
        let (outbox, outgoing) = mpsc::channel(QUEUED_MESSAGES_MAX);
        let audience =
            tenancy.run.map_or(Audience::Nobody, |run| Audience::One(run, tenancy.client.clone()));
        let hub = Self {
            target: target.into(),
            tenancy,
            outbox,
            revision: Mutex::new(""),
            tools_changed: false.into(),
            acknowledged: Notify::new(),
            enclosure,
            next_id: 1.into(),
            waiting: Mutex::new(Some(BTreeMap::new())),
            audience: Mutex::new(audience),
            calls: Mutex::default(),
            questions: Arc::new(Semaphore::new(OPEN_QUESTIONS_MAX)),
        };
        (Arc::new(hub), outgoing)
    }

    /// An id for a request, its ending, and its `Posted::settled`.
    pub fn expect(
        &self,
        patron: Option<Arc<dyn Patron>>,
    ) -> Result<(u64, oneshot::Receiver<Ending>, oneshot::Receiver<()>), Lost> {
        let (id, ending, settled) = (self.new_id(), oneshot::channel(), oneshot::channel());
        let waiter = Waiter { ending: ending.0, settled: settled.0, patron };
        match self.waiting.lock().as_mut() {
            Some(waiting) if waiting.len() < OPEN_REQUESTS_MAX => drop(waiting.insert(id, waiter)),
            Some(_) => return Err(Lost::Unsent("it has too many requests to answer".into())),
            None => return Err(Lost::Unsent(HAD_EXITED.into())),
        }
        Ok((id, ending.1, settled.1))
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        self.waiting.lock().as_ref().is_some_and(|waiting| waiting.contains_key(&id))
    }

    pub fn doubt_tools(&self) {
        self.tools_changed.store(true, Relaxed);
    }

    pub fn end(&self, id: u64, ending: Ending) {
        if let Some(waiter) = self.take(id) {
            let _ = (waiter.settled.send(()), waiter.ending.send(ending));
        }
    }

    /// Whether the request was still waiting.
    pub fn give_up(&self, id: u64) -> bool {
        self.take(id).is_some()
    }

    pub fn close(&self) {
        let waiting = self.waiting.lock().take();
        drop(waiting);
    }

    pub fn is_open(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Must come before anything is sent for `run`.
    pub fn admit(&self, run: Id, client: Option<Weak<dyn Patron>>) {
        let mut audience = self.audience.lock();
        *audience = match std::mem::replace(&mut *audience, Audience::Several) {
            Audience::Nobody => Audience::One(run, client),
            Audience::One(only, last) if only == run => Audience::One(run, client.or(last)),
            Audience::One(..) | Audience::Several => Audience::Several,
        };
    }

    pub fn may_ask(&self) -> bool {
        self.tenancy.abilities.0 != 0
    }

    /// For as long as `call` lives, no answer goes to the server unless it holds.
    pub fn track(&self, call: &Arc<Standing>) {
        if self.may_ask() {
            let mut calls = self.calls.lock();
            calls.retain(|call| call.strong_count() > 0);
            calls.push(Arc::downgrade(call));
        }
    }

    pub fn has_served_only(&self, run: Id) -> bool {
        match *self.audience.lock() {
            Audience::Nobody => true,
            Audience::One(only, _) => only == run,
            Audience::Several => false,
        }
    }

    pub fn publish(&self, method: &str, params: Fields) {
        if let Some(news) = &self.tenancy.news {
            let (target, run) = (self.target.clone(), self.tenancy.run);
            let _ = news.send(Arc::new(News { target, run, method: method.into(), params }));
        }
    }

    /// `stream` is the request in whose HTTP response it came.
    pub fn receive(self: &Arc<Self>, mut bytes: Vec<u8>, stream: Option<u64>) {
        if bytes.len() > REPLY_BYTES_MAX || is_bulkier(&bytes, REPLY_BYTES_MAX) {
            let whole = (bytes.len() <= REPLY_BYTES_MAX
                && bytes.trim_ascii_start().starts_with(b"{"))
            .then(|| serde_json::from_slice::<Message>(&bytes).ok());
            if let Some(Message { id, method, .. }) = whole.flatten() {
                let id = id.filter(|_| method.is_none()).and_then(|id| id.get().parse().ok());
                return id
                    .into_iter()
                    .for_each(|id| self.end(id, Err(Lost::Unanswered(TOO_LARGE.into()))));
            }
            // With no id or stream to tell by, it may have been the answer to any of them.
            let all = || self.waiting.lock().iter().flatten().map(|(id, _)| *id).collect();
            let ids: Vec<u64> = stream.map_or_else(all, |id| vec![id]);
            return ids
                .into_iter()
                .for_each(|id| self.end(id, Err(Lost::Unanswered(TOO_LARGE.into()))));
        }
        // In JSON these can only be spacing, while to a client they would end the message.
        if memchr::memchr2(b'\n', b'\r', bytes.trim_ascii_end()).is_some() {
            bytes.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        }
        if let Some(enclosure) = &self.enclosure {
            bytes = enclosure.proxy.lines(&enclosure.gate.charter()).mask(bytes);
        }
        // Servers do print stray lines to their output.
        if bytes.trim_ascii_start().starts_with(b"[") {
            let batch: Vec<Message> = serde_json::from_slice(&bytes).unwrap_or_default();
            batch.into_iter().for_each(|message| self.sort(message, stream));
        } else if let Ok(message) = serde_json::from_slice(&bytes) {
            self.sort(message, stream);
        }
    }

    fn sort(self: &Arc<Self>, message: Message, stream: Option<u64>) {
        let Message { id, method, params, result, error } = message;
        match (method, id) {
            (None, Some(id)) => {
                let answer = error.map(Err).or(result.map(Ok)).unwrap_or(Ok(Box::default()));
                self.end(id.get().parse().unwrap_or_default(), Ok(answer));
            }
            (Some(method), None) => self.notify(&method, &params.unwrap_or_default(), stream),
            (Some(method), Some(id)) => self.ask(id, method, &params.unwrap_or_default(), stream),
            (None, None) => {}
        }
    }

    fn notify(&self, method: &str, given: &RawValue, stream: Option<u64>) {
        let params = wire::fields(given);
        let patron = match method {
            "notifications/progress" => {
                wire::field(&params, "progressToken").and_then(|id| self.patron_of(id))
            }
            "notifications/tools/list_changed" => {
                self.doubt_tools();
                return self.publish(method, Fields::new());
            }
            "notifications/prompts/list_changed" | "notifications/resources/list_changed" => {
                return self.publish(method, Fields::new());
            }
            "notifications/resources/updated" if given.get().len() <= NEWS_BYTES_MAX => {
                return self.publish(method, params);
            }
            "notifications/subscriptions/acknowledged" => {
                return self.acknowledged.notify_waiters();
            }
            // A cancellation names an id that means something else to the client.
            "notifications/resources/updated" | "notifications/cancelled" => None,
            _ => self.addressee(stream),
        };
        // A slow client's queue is bounded in messages.
        if let Some(patron) = patron.filter(|_| given.get().len() <= NEWS_BYTES_MAX) {
            patron.hear(&self.target, method, params);
        }
    }

    fn ask(
        self: &Arc<Self>,
        id: Box<RawValue>,
        method: String,
        params: &RawValue,
        stream: Option<u64>,
    ) {
        let patron = self.addressee(stream).filter(|_| self.tenancy.abilities.can_answer(&method));
        let answer = match patron.zip(self.questions.clone().try_acquire_owned().ok()) {
            _ if method == "ping" => Ok(wire::empty()),
            None => Err(wire::error(METHOD_NOT_FOUND, "No client can answer this now")),
            Some((patron, seat)) => {
                let calls = Vec::from_iter(self.calls.lock().iter().filter_map(Weak::upgrade));
                let during = calls.iter().map(|call| call.summary()).collect();
                let asked = patron.ask(self.target.clone(), method, wire::fields(params), during);
                let outbox = self.outbox.clone();
                tokio::spawn(async move {
                    let mut answer = asked.await;
                    for call in calls {
                        if answer.is_ok() && !call.holds().await {
                            let why = "Lychgate: the call has been stopped since it was allowed";
                            answer = Err(wire::error(NOT_ALLOWED, why));
                        }
                    }
                    let reply = wire::response(&id, &answer);
                    drop((outbox.send(Outgoing::Message(reply)).await, seat));
                });
                return;
            }
        };
        let _ = self.outbox.try_send(Outgoing::Message(wire::response(&id, &answer)));
    }

    /// INVARIANT: what names no request is relayed only if a single run could have caused it.
    fn addressee(&self, stream: Option<u64>) -> Option<Arc<dyn Patron>> {
        if let Some(id) = stream {
            return self.patron_of(id);
        }
        let audience = self.audience.lock();
        let Audience::One(_, last) = &*audience else { return None };
        let waiting = self.waiting.lock();
        let newest = waiting.as_ref()?.values().rev().find_map(|waiter| waiter.patron.clone());
        newest.or_else(|| last.as_ref()?.upgrade())
    }

    fn patron_of(&self, id: u64) -> Option<Arc<dyn Patron>> {
        self.waiting.lock().as_ref()?.get(&id)?.patron.clone()
    }

    fn take(&self, id: u64) -> Option<Waiter> {
        self.waiting.lock().as_mut()?.remove(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_answers_nothing_is_sent_only_so_much() {
        let (hub, _outgoing) = Hub::new("a", Tenancy::default(), None);
        let ids = Vec::from_iter((0..100_000).filter_map(|_| Some(hub.expect(None).ok()?.0)));
        assert_eq!(ids.len(), 16_384);
        assert!(matches!(hub.expect(None), Err(Lost::Unsent(why)) if why.contains("too many")));
        assert!(hub.give_up(ids[0]) && hub.expect(None).is_ok());
    }
}
