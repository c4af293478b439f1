//! One connection's place: in the lobby while it is a stranger, and then on its token's share.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lychgate_core::Id;
use lychgate_surfaces::share::Held;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{DoorLoad, Hall, Shares};
use crate::Door;

/// The open connections, oldest first. Sending tells one to give way, and dropping its sender that
/// the door is closing.
#[derive(Default)]
pub struct Roster {
    next: u64,
    lobby: BTreeMap<u64, (oneshot::Sender<()>, Arc<Progress>)>,
    seated: BTreeMap<u64, Seated>,
}

pub struct Seat {
    pub hall: Arc<Hall>,
    pub progress: Arc<Progress>,
    /// Its number in the roster. A tunnel has none, since the connection around it is counted.
    id: Option<u64>,
    is_seated: AtomicBool,
    /// Those of its latest request, which are nearly always those of its next.
    shares: Mutex<Option<Arc<Shares>>>,
}

/// How far a connection has come, for the one timer that watches it.
#[derive(Default)]
pub struct Progress {
    pub begun: AtomicU64,
    pub ended: AtomicU64,
    pub writes: AtomicU64,
    pub awaits_body: AtomicBool,
    /// The gate has more to write than the client has read.
    pub awaits_reader: AtomicBool,
    pub is_late: AtomicBool,
}

struct Seated {
    dismiss: oneshot::Sender<()>,
    progress: Arc<Progress>,
    door: Door,
    place: Held,
}

impl Roster {
    pub fn dismiss_all(&mut self) {
        self.lobby.clear();
        self.seated.clear();
    }

    /// Closes the oldest stranger that is owed no answer, or else the oldest. The newer half is
    /// spared, since a newcomer has had no time to ask.
    fn clear_lobby(&mut self) {
        let mut older = self.lobby.iter().take(self.lobby.len() / 2);
        let unowed = older.find(|(_, (_, it))| it.is_idle() || it.awaits_body.load(Relaxed));
        let chosen = unowed.or(self.lobby.first_key_value()).map(|(id, _)| *id);
        if let Some((dismiss, _)) = chosen.and_then(|id| self.lobby.remove(&id)) {
            let _ = dismiss.send(());
        }
    }

    /// Closes the oldest idle connection of whoever has the most, if that is more than `own`.
    fn make_room(&mut self, door: Door, own: usize) -> Option<()> {
        // A connection that has become a tunnel no longer listens.
        let idle = self.seated.iter().filter(|(_, seated)| {
            seated.door == door && seated.progress.is_idle() && !seated.dismiss.is_closed()
        });
        let most = idle.map(|(id, seated)| (seated.place.share().held(), Reverse(*id))).max();
        let (_, Reverse(id)) = most.filter(|(held, _)| *held > own)?;
        let _ = self.seated.remove(&id)?.dismiss.send(());
        Some(())
    }
}

impl Seat {
    /// In a full lobby an old one gives way, so that strangers keep no one out.
    pub fn in_lobby(hall: Arc<Hall>) -> (Arc<Self>, oneshot::Receiver<()>) {
        let ((dismiss, dismissed), mut roster) = (oneshot::channel(), hall.roster.lock());
        if roster.lobby.len() >= hall.load.limits.lobby(&hall.doors) {
            roster.clear_lobby();
            hall.load.crowded_out.fetch_add(1, Relaxed);
        }
        let id = roster.next;
        roster.next += 1;
        let (progress, is_seated, shares): (Arc<Progress>, _, _) = Default::default();
        roster.lobby.insert(id, (dismiss, progress.clone()));
        drop(roster);
        (Arc::new(Self { hall, progress, id: Some(id), is_seated, shares }), dismissed)
    }

    pub fn in_tunnel(hall: Arc<Hall>) -> Arc<Self> {
        let (progress, shares) = Default::default();
        Arc::new(Self { hall, progress, id: None, is_seated: true.into(), shares })
    }

    pub fn is_seated(&self) -> bool {
        self.is_seated.load(Relaxed)
    }

    /// Leaves the lobby if there is room, or room can be made. It keeps its first door and party.
    pub fn sit(&self, shares: &Shares) -> bool {
        if let Some(id) = self.id.filter(|_| !self.is_seated()) {
            let (share, roster) = (&shares.connections, &mut *self.hall.roster.lock());
            let place =
                if share.has_room(1) || roster.make_room(shares.door, share.held()).is_none() {
                    share.hold(1)
                } else {
                    self.hall.load.crowded_out.fetch_add(1, Relaxed);
                    Some(share.force(1))
                };
            let Some(place) = place else { return false };
            // One that is no longer in the lobby has been told to go, and may finish its request.
            let seated =
                |(dismiss, progress)| (id, Seated { dismiss, progress, door: shares.door, place });
            roster.seated.extend(roster.lobby.remove(&id).map(seated));
            self.is_seated.store(true, Relaxed);
        }
        true
    }

    pub fn shares(&self, door: Door, party: Id) -> Arc<Shares> {
        let mut latest = self.shares.lock();
        latest.take_if(|shares| (shares.door, shares.party) != (door, party));
        latest.get_or_insert_with(|| self.hall.load.shares(door, party).into()).clone()
    }

    pub fn load(&self, door: Door) -> &DoorLoad {
        self.hall.load.doors.at(door)
    }
}

impl Progress {
    pub fn is_idle(&self) -> bool {
        self.begun.load(Relaxed) == self.ended.load(Relaxed) && !self.awaits_reader.load(Relaxed)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let mut roster = self.hall.roster.lock();
        roster.lobby.remove(&id);
        roster.seated.remove(&id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_at_work_gives_way_after_the_silent_but_before_a_newcomer() {
        let left = |at_work: &[u64]| {
            let mut roster = Roster::default();
            for id in 0..4 {
                let begun = u64::from(at_work.contains(&id)).into();
                roster.lobby.insert(
                    id,
                    (oneshot::channel().0, Progress { begun, ..Progress::default() }.into()),
                );
            }
            roster.clear_lobby();
            Vec::from_iter(roster.lobby.into_keys())
        };
        assert_eq!([left(&[]), left(&[0]), left(&[0, 1])], [[1, 2, 3], [0, 2, 3], [1, 2, 3]]);
    }
}
