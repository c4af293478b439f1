//! Notifications by webhook. They are read back from the ledger, so no decision waits for one.
//!
//! Each receiver has a courier in each gate process. Couriers take turns at the receiver's cursor,
//! scan the ledger from there into an outbox, and send what is due.

mod courier;
mod cursor;
mod message;
mod outbox;
mod scan;
mod sender;
mod slack;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::{Charter, Id, Link};
use lychgate_gate::GateError;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use self::courier::{Courier, FLUSH_TIME_MAX, Signal};
use self::cursor::Post;
use self::message::Message;
pub use self::outbox::Backlog;
use self::sender::Sender;
pub use self::sender::site_of;
use crate::http::{Doors, Proxy};

/// How often the last record is looked at for a new ratification.
const POLL: Duration = Duration::from_millis(500);

/// One ledger's notifications.
#[derive(Clone)]
pub struct Notifier {
    pub proxy: Arc<Proxy>,
    /// Where this machine's consoles are listed.
    pub folder: PathBuf,
}

/// The command that serves a console. Links prefer the first, where a founder needs no passkey.
#[derive(Clone, Copy)]
pub enum Host {
    Console,
    Serve,
}

/// Notifications are sent for as long as this lives.
pub struct Notifying {
    finish: oneshot::Sender<()>,
    task: JoinHandle<()>,
    _console: Option<File>,
}

/// The couriers of one ratification.
#[derive(Default)]
struct Shift {
    /// The governance record that was the latest when it last looked.
    head: Option<Id>,
    ratification: Option<Link>,
    signal: watch::Sender<Signal>,
}

impl Notifier {
    /// `console` is where this process serves the console, for every process's links.
    pub fn start(self, console: Option<(Host, SocketAddr)>) -> Notifying {
        // A full disk costs messages their link. It must not keep a gate from starting.
        let console =
            console.and_then(|(host, address)| self.consoles(host).register(address).ok());
        let (finish, finished) = oneshot::channel();
        Notifying { finish, task: tokio::spawn(self.follow(finished)), _console: console }
    }

    /// Sends one message that stands for no record, once. The error is why it was not accepted.
    pub async fn test(&self, name: &str) -> Result<(), String> {
        let sender = Sender::new(self, &self.proxy.gate.charter(), name);
        let sent = sender.ok_or("there is no such receiver")?.send(&Message::test()).await;
        sent.map_err(|failure| failure.why)
    }

    /// What is waiting, and the first record that no gate has looked at for it.
    pub async fn backlog(&self, name: &str) -> Result<(Backlog, Id), GateError> {
        let post = Post::of(name);
        let cursor = self.proxy.gate.look_up(move |archive| post.read(archive)).await?;
        Ok((cursor.outbox.backlog(), cursor.next))
    }

    fn consoles(&self, host: Host) -> Doors {
        Doors(self.folder.join(match host {
            Host::Console => "consoles",
            Host::Serve => "servers",
        }))
    }

    async fn follow(self, mut finished: oneshot::Receiver<()>) {
        let (mut shift, mut is_last) = (Shift::default(), false);
        loop {
            // The gate itself reports a ledger that cannot be read, and the next look tries again.
            let _ = self.keep_up(&mut shift).await;
            if is_last {
                break;
            }
            tokio::select! {
                _ = &mut finished => is_last = true,
                () = sleep(POLL) => {}
            }
        }
        shift.signal.send_replace(Signal::Flush);
        shift.signal.closed().await;
    }

    /// Replaces the couriers if there has been a ratification.
    async fn keep_up(&self, shift: &mut Shift) -> Result<(), GateError> {
        let gate = &self.proxy.gate;
        let head = gate.look_up(scan::governance_head).await?.map(|link| link.id);
        if head == shift.head {
            return Ok(());
        }
        let (ratification, charter) =
            gate.read(|all, _| (all.authority.ratification, all.authority.charter.clone())).await?;
        if let Some(link) = ratification.filter(|_| ratification != shift.ratification) {
            std::mem::take(shift).signal.send_replace(Signal::Retire);
            self.staff(&charter, link.id, &shift.signal).await?;
        }
        (shift.head, shift.ratification) = (head, ratification);
        Ok(())
    }

    async fn staff(
        &self,
        charter: &Arc<Charter>,
        ratification: Id,
        signal: &watch::Sender<Signal>,
    ) -> Result<(), GateError> {
        for sender in charter.notify.keys().filter_map(|name| Sender::new(self, charter, name)) {
            let archive = self.proxy.gate.look_up(|archive| archive.connect()).await?;
            let (name, post) = (sender.name.clone(), Post::of(&sender.name));
            let courier =
                Courier { sender, archive, post, ratification, signal: signal.subscribe() };
            if let Err(error) = courier.start() {
                tracing::warn!("`{name}` will not be notified by this process: {error}");
            }
        }
        Ok(())
    }
}

impl Notifying {
    /// Gives what has just been recorded a moment to be sent. The rest waits for the next gate.
    pub async fn finish(self) {
        let _ = self.finish.send(());
        let _ = timeout(FLUSH_TIME_MAX + POLL, self.task).await;
    }
}
