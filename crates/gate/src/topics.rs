//! Waking only those who wait for one queue or one order. There are too many of each for `news`.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{Event, Id};
use parking_lot::Mutex;
use tokio::sync::watch;

/// When catching up brings more than this, everyone is woken instead.
const TOUCHED_MAX: usize = 4_096;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Orders(String),
    Outcome(Id),
}

#[derive(Default)]
pub struct Topics(Mutex<BTreeMap<Topic, watch::Sender<()>>>);

pub struct Following<'a> {
    topics: &'a Topics,
    topic: Topic,
    receiver: watch::Receiver<()>,
}

/// What the records since the last commit were about.
#[derive(Default)]
pub struct Touched(BTreeSet<Topic>);

impl Topics {
    pub fn follow(&self, topic: Topic) -> Following<'_> {
        let receiver = self.0.lock().entry(topic.clone()).or_default().subscribe();
        Following { topics: self, topic, receiver }
    }

    pub fn wake(&self, touched: Touched) {
        let is_touched = |topic: &Topic| touched.0.len() > TOUCHED_MAX || touched.0.contains(topic);
        if !touched.0.is_empty() {
            self.0
                .lock()
                .iter()
                .filter(|(topic, _)| is_touched(topic))
                .for_each(|(_, sender)| sender.send_replace(()));
        }
    }
}

impl Following<'_> {
    pub async fn changed(&mut self) {
        // The sender stays for as long as this receiver does.
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        let mut topics = self.topics.0.lock();
        if topics.get(&self.topic).is_some_and(|sender| sender.receiver_count() == 1) {
            topics.remove(&self.topic);
        }
    }
}

impl Touched {
    pub fn add(&mut self, event: &Event) {
        let topic = match event {
            _ if self.0.len() > TOUCHED_MAX => return,
            Event::Decision(decision) if decision.ruling.order.is_some() => {
                Topic::Orders(decision.target.clone())
            }
            Event::Outcome { decision, lease: Some(_), .. } => Topic::Outcome(*decision),
            Event::Claim(claim) => Topic::Outcome(claim.order.id),
            _ => return,
        };
        self.0.insert(topic);
    }
}
