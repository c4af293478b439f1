//! The one writer. It takes what is waiting, locks the ledger, catches up, runs each job in order,
//! signs one checkpoint, commits, and only then lets anyone hear a result.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use lychgate_core::{Event, Governance, Millis, Rulebook, Stamp, StasisCause, TimeSource};
use lychgate_ledger::Checkpoint;
use lychgate_store::{Payloads, Store, StoreError};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::anchor::{Anchor, Mark};
use crate::batch::{Batch, Writes};
use crate::chain::{Chain, has_commit};
use crate::queue::{Job, Lane, Queue};
use crate::recall::Recalls;
use crate::secret::Tagger;
use crate::topics::Topics;
use crate::{Clock, GateError, Keyring, Options, snapshot};

/// How often to look for other gates' records while a call is waiting for a person.
const POLL: Duration = Duration::from_millis(20);
/// Writes that fail for this long, with no pause of half of it, put the gate in stasis.
const FAILING_MS_MAX: Millis = 30_000;

/// What the sequencer shares with callers.
pub struct Shared {
    pub queue: Queue,
    pub rulebook: RwLock<Arc<Rulebook>>,
    /// Changes when something has happened that may settle a held call.
    pub news: watch::Sender<()>,
    pub topics: Topics,
    pub recalls: Mutex<Recalls>,
    pub tagger: Tagger,
    pub clock: Arc<dyn Clock>,
}

pub struct Sequencer {
    shared: Arc<Shared>,
    store: Box<dyn Store>,
    keyring: Keyring,
    anchor: Anchor,
    /// `None` after a failed or doubtful commit, until it is read again from the store.
    chain: Option<Chain>,
}

impl Sequencer {
    pub fn start(options: Options) -> Result<(Arc<Shared>, JoinHandle<()>), GateError> {
        let Options { mut store, keyring, anchor, clock } = options;
        let (tagger, anchor) = (Tagger::load(&mut *store)?, Anchor::open(&anchor)?);
        let (queue, rulebook, news, topics, recalls) = Default::default();
        let shared = Arc::new(Shared { queue, rulebook, news, topics, recalls, tagger, clock });
        let mut sequencer = Self { shared: shared.clone(), store, keyring, anchor, chain: None };
        // Most of the catching up needs no lock, so a starting gate does not hold up a busy one.
        match sequencer.caught_up() {
            Ok(chain) => sequencer.publish(chain),
            Err(error) => return Err(sequencer.note_failure(error)),
        }
        let thread = std::thread::Builder::new().name("sequencer".into()).stack_size(16 << 20);
        Ok((shared, thread.spawn(move || sequencer.run()).map_err(StoreError::from)?))
    }

    fn run(mut self) {
        while self.shared.queue.wait((self.shared.news.receiver_count() > 0).then_some(POLL)) {
            let behind = |this: &mut Self| {
                this.store.size().ok() != this.chain.as_ref().map(|c| c.tree.size())
            };
            if !self.shared.queue.is_empty() || behind(&mut self) {
                self.turn();
            }
        }
        // Freeing a large state takes a while, and a command that is ending need not wait for it.
        let chain = self.chain.take();
        drop(std::thread::Builder::new().spawn(move || drop(chain)));
    }

    fn turn(&mut self) {
        let locked = self.store.lock().map_err(GateError::from);
        let mut jobs = self.shared.queue.take();
        let committed = match locked.and_then(|()| self.decide_and_commit(&mut jobs)) {
            Ok(chain) => {
                self.publish(chain);
                Ok(())
            }
            Err(error) => Err(self.note_failure(error)),
        };
        self.store.unlock();
        // INVARIANT: this is the only place where a result leaves, and it is after the commit.
        jobs.into_iter().for_each(|job| job.finish(committed.clone()));
    }

    fn decide_and_commit(&mut self, jobs: &mut Vec<Box<dyn Job>>) -> Result<Chain, GateError> {
        let mut mark = self.anchor.read();
        let restored = self.was_restored(&mark)?;
        let mut chain = self.caught_up()?;
        if chain.signed.is_none() {
            // It stands just where its snapshot does.
            let last = self
                .store
                .page(chain.tree.size().saturating_sub(1)..chain.tree.size(), Payloads::Without)?
                .pop();
            chain.signed =
                last.and_then(|row| row.checkpoint).map(|note| (note, chain.tree.root()));
        }
        let has_room = self.store.has_room()?;
        if !has_room {
            let refused = jobs.extract_if(.., |job| job.lane() == Lane::Agent);
            if refused.map(|job| job.finish(Err(GateError::DiskFull))).count() > 0 {
                self.note_failure(GateError::DiskFull);
                mark = self.anchor.read();
            }
        }
        let Self { shared, store, keyring, anchor, .. } = self;
        let (wall, (boot, elapsed)) = (shared.clock.wall(), shared.clock.elapsed());
        let expected = mark
            .moment
            .filter(|(then, ..)| *then == boot)
            .map(|(_, since, time)| time + elapsed.saturating_sub(since));
        let (stamp, jumped) = read_time(&chain.governance, wall, expected);

        let mut batch = Batch {
            chain: &mut chain,
            store: &mut **store,
            keyring,
            tagger: &shared.tagger,
            recalls: &shared.recalls,
            stamp,
            wall,
            elapsed,
            writes: Writes::default(),
        };
        let alarms = [
            mark.owed,
            restored.then_some(StasisCause::Restored),
            jumped.then_some(StasisCause::Clock),
        ];
        raise(&mut batch, alarms.into_iter().flatten(), restored, anchor)?;
        jobs.iter_mut().for_each(|job| job.run(&mut batch));

        let Batch { writes, stamp, .. } = batch;
        let mut next = Mark { owed: None, ..mark.clone() };
        if let Some(checkpoint) = self.commit(&mut chain, writes)? {
            next.checkpoint = Some(checkpoint);
            next.moment = Some((boot, elapsed, stamp.ms));
            next.failing = mark.failing.filter(|_| !has_room);
        }
        if next != mark {
            self.anchor.write(&next);
        }
        Ok(chain)
    }

    /// Gives the signed checkpoint, if there was anything to write.
    fn commit(
        &mut self,
        chain: &mut Chain,
        mut writes: Writes,
    ) -> Result<Option<String>, GateError> {
        let (Some(last), Some(checkpoint)) = (writes.rows.last_mut(), chain.checkpoint()) else {
            return Ok(None);
        };
        let signer = self.keyring.signer(&chain.governance.authority.gate_keys)?;
        let note = checkpoint.sign(signer);
        last.checkpoint = Some(note.clone());
        chain.signed = Some((note.clone(), checkpoint.tree));
        self.store.append(&writes.rows)?;
        writes.orders.iter().try_for_each(|(target, id, expires_at)| {
            self.store.add_order(target, *id, *expires_at)
        })?;
        writes.keys.iter().try_for_each(|(key, id)| self.store.set_key(key, *id))?;
        writes.erasures.iter().try_for_each(|id| self.store.erase_payload(*id))?;
        if chain.debt.is_due() {
            snapshot::write(chain, &mut *self.store, signer)?;
        }
        // In this order a crash can leave the outside copy with a refusal too many, never too few.
        self.anchor.keep(&writes.refusals)?;
        self.store.commit()?;
        if let Err(error) = self.anchor.keep(&writes.withdrawals) {
            tracing::warn!("a restore would bring back a withdrawn refusal: {error}");
        }
        Ok(Some(note))
    }

    /// Takes this process's state, brought up to the store's. It is put back only on success.
    fn caught_up(&mut self) -> Result<Chain, GateError> {
        if let Some(mut chain) = self.chain.take() {
            let size = self.store.size()?;
            // A ledger that was restored under us no longer extends our copy. Start again from it.
            if size >= chain.tree.size() && chain.catch_up(&mut *self.store, size).is_ok() {
                return Ok(chain);
            }
        }
        let mut chain = snapshot::read(&mut *self.store, &self.keyring)?;
        let size = self.store.size()?;
        chain.catch_up(&mut *self.store, size)?;
        Ok(chain)
    }

    /// Whether the store lacks a commit that the outside checkpoint shows was made.
    fn was_restored(&mut self, mark: &Mark) -> Result<bool, GateError> {
        let Some(marked) =
            mark.checkpoint.as_deref().and_then(|note| Checkpoint::claimed(note).ok())
        else {
            return Ok(false);
        };
        let ours = self.chain.as_ref().and_then(Chain::checkpoint);
        // Only rows that were restored, and then grown to our very size, could differ unseen.
        if let Some(ours) = ours.filter(|ours| *ours != marked)
            && !has_commit(&mut *self.store, ours)?
        {
            self.chain = None;
        }
        let unchanged = ours == Some(marked) && self.store.size()? == marked.size;
        Ok(!unchanged && !has_commit(&mut *self.store, marked)?)
    }

    fn publish(&mut self, mut chain: Chain) {
        if std::mem::take(&mut chain.news) {
            *self.shared.rulebook.write() = chain.governance.authority.rulebook().clone();
            self.shared.news.send_replace(());
        }
        self.shared.topics.wake(std::mem::take(&mut chain.touched));
        self.chain = Some(chain);
    }

    /// A ledger that cannot be written cannot record its own stasis, so it is owed until it can.
    fn note_failure(&mut self, error: GateError) -> GateError {
        let (mut mark, now) = (self.anchor.read(), self.shared.clock.wall());
        let before = mark.clone();
        match &error {
            GateError::Integrity(_) => mark.owed = Some(StasisCause::Integrity),
            GateError::Store(cause) if matches!(**cause, StoreError::Damaged(_)) => {
                mark.owed = Some(StasisCause::Integrity)
            }
            GateError::Store(_) | GateError::DiskFull => {
                let unbroken =
                    mark.failing.filter(|(_, last)| now.abs_diff(*last) <= FAILING_MS_MAX / 2);
                let (since, _) =
                    *mark.failing.insert((unbroken.map_or(now, |(since, _)| since), now));
                let lasted = now.saturating_sub(since);
                mark.owed =
                    mark.owed.or((lasted >= FAILING_MS_MAX).then_some(StasisCause::WriteFailure));
            }
            _ => {}
        }
        if mark != before {
            self.anchor.write(&mark);
        }
        if (mark.owed, mark.failing.map(|(since, _)| since))
            != (before.owed, before.failing.map(|(since, _)| since))
        {
            tracing::error!("{error}");
        }
        error
    }
}

/// The batch's time, and whether the clock has jumped. `expected` is what elapsed time predicts.
fn read_time(governance: &Governance, wall: Millis, expected: Option<Millis>) -> (Stamp, bool) {
    let (last, step) =
        (governance.activity.time, governance.authority.charter.settings.clock_step_ms);
    // Across a reboot nothing measures how long the machine was off, so only a step back shows.
    let jumped =
        last.saturating_sub(wall) > step || expected.is_some_and(|time| time.abs_diff(wall) > step);
    let (source, reading) = if jumped || governance.authority.has_stasis(StasisCause::Clock) {
        (TimeSource::Elapsed, expected.unwrap_or(last))
    } else {
        (TimeSource::System, wall)
    };
    let ms = reading.max(last);
    (Stamp { ms, source, error_ms: ms - reading + 1 }, jumped)
}

/// Enters stasis for each cause, ahead of every job, and takes back refusals that a restore lost.
fn raise(
    batch: &mut Batch<'_>,
    causes: impl Iterator<Item = StasisCause>,
    restored: bool,
    anchor: &Anchor,
) -> Result<(), GateError> {
    for cause in causes {
        if cause == StasisCause::Restored || !batch.governance().authority.has_stasis(cause) {
            tracing::error!("entering stasis: {cause}");
            batch.append(Event::Alarm { cause }, None)?;
        }
    }
    for refusal in if restored { anchor.refusals()? } else { Vec::new() } {
        // The fold turns away those that the ledger still has.
        let _ = batch.append(Event::Restored(Box::new(refusal)), None);
    }
    Ok(())
}
