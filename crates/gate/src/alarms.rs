//! Why a gate enters stasis by itself: a restore, a clock that jumps, or a ledger that fails.

use lychgate_core::{Act, Event, Governance, Hex, Millis, Stamp, StasisCause, TimeSource};
use lychgate_store::StoreError;

use crate::anchor::{Anchor, Mark, Moment};
use crate::batch::Batch;
use crate::queue::Lane;
use crate::{Gate, GateError};

/// Writes that fail for this long, with no pause of half of it, put the gate in stasis.
const FAILING_MS_MAX: Millis = 30_000;

/// The store's clock if it has one, so that all its gates read the same.
pub fn reading(store: Option<Millis>, wall: Millis) -> Stamp {
    let source = store.map_or(TimeSource::System, |_| TimeSource::Database);
    Stamp { ms: store.unwrap_or(wall), source, error_ms: 1 }
}

/// A batch's time, and whether the clock has jumped.
pub fn time(
    governance: &Governance,
    clock: Stamp,
    earlier: Option<Moment>,
    (boot, elapsed): (Hex<8>, Millis),
) -> (Stamp, bool) {
    let (authority, last) = (&governance.authority, governance.activity.time);
    let step = authority.charter.settings.clock_step_ms;
    // What elapsed time predicts, or what another gate has since taken the time to be.
    let expected = earlier
        .filter(|then| {
            then.boot == boot && authority.clock_accepted.is_none_or(|id| id < then.size)
        })
        .map(|then| last.max(then.time + elapsed.saturating_sub(then.elapsed)));
    // Across a reboot nothing measures how long the machine was off, so only a step back shows.
    let has_jumped = last.saturating_sub(clock.ms) > step
        || expected.is_some_and(|time| time.abs_diff(clock.ms) > step);
    let (source, reading) = if has_jumped || authority.has_stasis(StasisCause::Clock) {
        (TimeSource::Elapsed, expected.unwrap_or(last))
    } else {
        (clock.source, clock.ms)
    };
    let ms = reading.max(last);
    (Stamp { ms, source, error_ms: ms - reading + 1 }, has_jumped)
}

/// Enters stasis for each cause, ahead of every job, and gives those causes. `restored` is the
/// anchor, if the ledger lacks its checkpoint.
pub fn raise(
    batch: &mut Batch<'_>,
    mark: &Mark,
    restored: Option<&Anchor>,
    has_jumped: bool,
) -> Result<Vec<StasisCause>, GateError> {
    let authority = &batch.governance().authority;
    let causes = mark.owed.into_iter().chain(has_jumped.then_some(StasisCause::Clock));
    let mut causes = Vec::from_iter(causes.filter(|cause| !authority.has_stasis(*cause)));
    let mut lost = restored.map(Anchor::refusals).transpose()?.unwrap_or_default();
    lost.retain(|signed| {
        matches!(signed.act(), Act::Refuse(refusal) if authority.refusals.find(&refusal.refusal_id).is_none())
    });
    // A gate with another anchor may have noticed first.
    let is_known = authority.restored_at > mark.time
        && (lost.is_empty() || authority.has_stasis(StasisCause::Restored));
    if restored.is_some() && !is_known {
        // First, since the record before it says which orders were open in the backup.
        causes.insert(0, StasisCause::Restored);
    }
    for cause in &causes {
        batch.append(Event::Alarm { cause: *cause }, None)?;
    }
    for refusal in lost {
        // The fold turns away one that is for another ledger.
        let _ = batch.append(Event::Restored(Box::new(refusal)), None);
    }
    Ok(causes)
}

impl Gate {
    /// For whoever has just restored a backup of `size` records, which no anchor here may show.
    pub async fn note_restore(&self, size: u64) -> Result<(), GateError> {
        self.submit(Lane::First, move |batch| {
            let mut since = batch.governance().authority.stases.range(size..);
            if !since.any(|(_, stasis)| stasis.cause == StasisCause::Restored) {
                batch.append(Event::Alarm { cause: StasisCause::Restored }, None)?;
            }
            Ok(())
        })
        .await
    }
}

/// A ledger that cannot be written cannot record its own stasis, so it is owed until it can.
pub fn owe(anchor: &Anchor, error: &GateError, now: Millis) {
    let mut is_news = false;
    anchor.change(|before| {
        let mark = owing(before.clone(), error, now);
        let told = |mark: &Mark| (mark.owed, mark.failing.map(|(since, _)| since));
        is_news = told(&mark) != told(before);
        (mark != *before).then_some(mark)
    });
    if is_news {
        tracing::error!("{error}");
    }
}

fn owing(mut mark: Mark, error: &GateError, now: Millis) -> Mark {
    let cause = if let GateError::Store(cause) = error { Some(&**cause) } else { None };
    match (error, cause) {
        (GateError::Integrity(_), _) | (_, Some(StoreError::Damaged(_))) => {
            mark.owed = Some(StasisCause::Integrity)
        }
        (GateError::DiskFull, _) | (_, Some(StoreError::Unavailable(_))) => {
            let unbroken =
                mark.failing.filter(|(_, last)| now.abs_diff(*last) <= FAILING_MS_MAX / 2);
            let (since, _) = *mark.failing.insert((unbroken.map_or(now, |(since, _)| since), now));
            let has_lasted = now.saturating_sub(since) >= FAILING_MS_MAX;
            mark.owed = mark.owed.or(has_lasted.then_some(StasisCause::WriteFailure));
        }
        _ => {}
    }
    mark
}
