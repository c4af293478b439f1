//! The servers behind the gate, each started on first use and again after it exits.
//!
//! Runs share a connection, unless their client can answer questions. Before 2026-07-28 a question
//! does not say which call it is about, so such a run gets a connection of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lychgate_core::{Id, McpServer};
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

use super::server::{Connection, News, Patron, Tenancy, Tools};
use super::wire::Fields;
use super::wishes::Abilities;
use super::{Launcher, McpError};

/// How long a listing waits for one server among several.
pub const PATIENCE: Duration = Duration::from_secs(3);
const CONNECTIONS_PER_TARGET_MAX: usize = 32;
const IDLE_TIME_MAX: Duration = Duration::from_secs(3_600);
const QUEUED_NEWS_MAX: usize = 1_024;

pub struct Servers {
    launcher: Arc<Launcher>,
    slots: Mutex<BTreeMap<String, Slots>>,
    pub(super) news: broadcast::Sender<Arc<News>>,
}

/// Who needs a connection.
#[derive(Default)]
pub struct Tenant {
    pub run: Id,
    pub abilities: Abilities,
    pub client: Option<Weak<dyn Patron>>,
}

/// By the run that owns each, with the shared one under `None`.
type Slots = BTreeMap<Option<Id>, Arc<Slot>>;
pub type Opened = (Arc<Connection>, Arc<Tools>);

pub struct Slot {
    launcher: Arc<Launcher>,
    target: String,
    server: McpServer,
    tenancy: Tenancy,
    state: Mutex<State>,
    /// Held while starting, so that one slow server holds up no other.
    turn: tokio::sync::Mutex<()>,
}

struct State {
    connection: Option<Arc<Connection>>,
    used: Instant,
    failed: Option<(Instant, McpError)>,
    /// Since when a listing has been waiting for it.
    awaited: Option<Instant>,
}

impl Servers {
    pub fn new(launcher: Launcher) -> Self {
        let news = broadcast::Sender::new(QUEUED_NEWS_MAX);
        Self { launcher: launcher.into(), slots: Mutex::default(), news }
    }

    pub(super) fn slot(&self, target: &str, server: &McpServer, tenant: Tenant) -> Arc<Slot> {
        let Tenant { run, abilities, client } = tenant;
        let mut all = self.slots.lock();
        let wanted = abilities.toward(server);
        let known = all.get(target).and_then(|slots| slots.get(&Some(run)).or(slots.get(&None)));
        if let Some(slot) = known.filter(|slot| slot.server == *server && slot.suits(wanted)) {
            return slot.clone();
        }
        let slots = all.entry(target.into()).or_default();
        let had = slots.remove(&Some(run)).map(|own| own.retire()).unwrap_or_default();
        let abilities = wanted.with(had).toward(server);
        slots.retain(|owner, slot| {
            let is_spare = slot.is_idle()
                && match owner {
                    Some(_) => slot.state.lock().used.elapsed() > IDLE_TIME_MAX,
                    None => abilities != Abilities::default() && slot.has_served_only(run),
                };
            let is_kept = slot.server == *server && !is_spare;
            if !is_kept {
                slot.retire();
            }
            is_kept
        });
        let owner = Some(run).filter(|_| abilities != Abilities::default() && make_room(slots));
        let abilities = owner.map(|_| abilities).unwrap_or_default();
        let slot = slots.entry(owner).or_insert_with(|| {
            let state =
                State { connection: None, used: Instant::now(), failed: None, awaited: None };
            Arc::new(Slot {
                launcher: self.launcher.clone(),
                target: target.into(),
                server: server.clone(),
                tenancy: Tenancy { run: owner, client, abilities, news: Some(self.news.clone()) },
                state: state.into(),
                turn: Default::default(),
            })
        });
        slot.clone()
    }

    pub async fn stop(&self) {
        let slots =
            std::mem::take(&mut *self.slots.lock()).into_values().flat_map(Slots::into_values);
        let running = slots.filter_map(|slot| slot.state.lock().connection.take());
        let stops = running.map(|connection| async move { connection.stop().await });
        tokio::task::JoinSet::from_iter(stops).join_all().await;
    }
}

/// Ends the connection that has been idle longest, if that is what it takes.
fn make_room(slots: &mut Slots) -> bool {
    if slots.len() < CONNECTIONS_PER_TARGET_MAX {
        return true;
    }
    let idle = slots.iter().filter(|(owner, slot)| owner.is_some() && slot.is_idle());
    let oldest = idle.min_by_key(|(_, slot)| slot.state.lock().used).map(|(owner, _)| *owner);
    oldest.and_then(|owner| slots.remove(&owner)).map(|slot| slot.retire()).is_some()
}

impl Slot {
    /// Its connection, and the tools that it offers there now.
    pub async fn open(&self) -> Result<Opened, McpError> {
        let mut connection = self.connect().await?;
        let mut tools = connection.tools().await;
        if matches!(tools, Err(McpError::Forgotten)) {
            connection.hub.close();
            connection = self.connect().await?;
            tools = connection.tools().await;
        }
        Ok((connection, tools?))
    }

    /// Begins to open it. The future gives up after [`PATIENCE`], and clients are then told to list
    /// again when it is ready.
    pub fn open_soon(self: Arc<Self>) -> impl Future<Output = Option<Opened>> {
        let mut state = self.state.lock();
        let is_first = state.awaited.is_none();
        let until = *state.awaited.get_or_insert_with(Instant::now) + PATIENCE;
        drop(state);
        let this = self.clone();
        let task = is_first.then(|| {
            tokio::spawn(async move {
                let opened = this.open().await;
                this.state.lock().awaited = None;
                let opened = opened.inspect_err(|error| this.warn(error)).ok()?;
                for list in
                    ["tools", "prompts", "resources"].iter().filter(|_| Instant::now() >= until)
                {
                    opened
                        .0
                        .hub
                        .publish(&format!("notifications/{list}/list_changed"), Fields::new());
                }
                Some(opened)
            })
        });
        async move {
            match task {
                Some(task) => timeout_at(until, task).await.ok()?.ok()?,
                None if Instant::now() >= until => None,
                // In a task, so that giving up cannot cut short a start.
                None => timeout_at(until, tokio::spawn(async move { self.open().await }))
                    .await
                    .ok()?
                    .ok()?
                    .ok(),
            }
        }
    }

    pub fn warn(&self, error: &McpError) {
        tracing::warn!("MCP server `{}`: {error}", self.target);
    }

    async fn connect(&self) -> Result<Arc<Connection>, McpError> {
        let running = || {
            let mut state = self.state.lock();
            state.used = Instant::now();
            state.connection.clone().filter(|connection| connection.hub.is_open())
        };
        if let Some(connection) = running() {
            return Ok(connection);
        }
        let (asked, _turn) = (Instant::now(), self.turn.lock().await);
        if let Some(connection) = running() {
            return Ok(connection);
        }
        // Those who queued behind a start that failed do not each wait for another.
        if let Some((_, error)) = self.state.lock().failed.clone().filter(|(at, _)| *at > asked) {
            return Err(error);
        }
        self.state.lock().connection = None;
        let start =
            Connection::start(&self.launcher, &self.target, &self.server, self.tenancy.clone());
        let started = Box::pin(start).await.map(Arc::new);
        let mut state = self.state.lock();
        state.connection = started.clone().ok();
        state.failed = started.clone().err().map(|error| (Instant::now(), error));
        started
    }

    /// Since 2026-07-28, each request says for itself what its client can do.
    fn suits(&self, wanted: Abilities) -> bool {
        self.tenancy.abilities.with(wanted) == self.tenancy.abilities
            || self.state.lock().connection.as_ref().is_some_and(|connection| connection.is_modern)
    }

    fn is_idle(&self) -> bool {
        self.state
            .lock()
            .connection
            .as_ref()
            .is_none_or(|connection| Arc::strong_count(connection) == 1)
            && self.turn.try_lock().is_ok()
    }

    fn has_served_only(&self, run: Id) -> bool {
        let state = self.state.lock();
        state.connection.as_ref().is_none_or(|connection| connection.hub.has_served_only(run))
    }

    /// Calls in flight keep the connection until they end. Gives the abilities that it had.
    fn retire(&self) -> Abilities {
        let connection = self.state.lock().connection.take();
        if let Some(connection) = connection.and_then(Arc::into_inner) {
            tokio::spawn(async move { connection.stop().await });
        }
        self.tenancy.abilities
    }
}
