//! A limit that several parties draw on. None may hold more than it leaves free, so one alone gets
//! half, and there is room for the next.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use lychgate_core::Id;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Pool {
    pub max: usize,
    pub used: AtomicUsize,
    pub refused: AtomicU64,
    shares: Mutex<BTreeMap<Id, Weak<Share>>>,
}

/// One party's part of a pool. Drawing on it takes no lock.
pub struct Share {
    pool: Arc<Pool>,
    /// `None` if it has the pool to itself.
    party: Option<Id>,
    held: AtomicUsize,
}

/// An amount that is given back when this is dropped.
pub struct Held {
    share: Arc<Share>,
    amount: usize,
}

impl Pool {
    pub fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { max, ..Self::default() })
    }

    /// `party` is a run, whose sub-agents are part of it, or an adapter's or application's delegation.
    pub fn share(self: &Arc<Self>, party: Id) -> Arc<Share> {
        let mut shares = self.shares.lock();
        shares.get(&party).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Share { pool: self.clone(), party: Some(party), held: 0.into() });
            shares.insert(party, Arc::downgrade(&share));
            share
        })
    }

    /// For a pool whose users cannot be told apart.
    pub fn whole(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { pool: self.clone(), party: None, held: 0.into() })
    }
}

impl Share {
    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// What it can hold when no one else holds any.
    pub fn most(&self) -> usize {
        if self.party.is_some() { self.pool.max.div_ceil(2) } else { self.pool.max }
    }

    pub fn has_room(&self, amount: usize) -> bool {
        self.fits(self.held(), self.pool.used.load(Relaxed), amount)
    }

    #[must_use]
    pub fn take(&self, amount: usize) -> bool {
        let (own, all) = self.add(amount);
        let fits = self.fits(own, all, amount);
        if !fits {
            self.give_back(amount);
            self.count_refusal();
        }
        fits
    }

    pub fn give_back(&self, amount: usize) {
        self.held.fetch_sub(amount, Relaxed);
        self.pool.used.fetch_sub(amount, Relaxed);
    }

    pub fn count_refusal(&self) {
        self.pool.refused.fetch_add(1, Relaxed);
    }

    pub fn hold(self: &Arc<Self>, amount: usize) -> Option<Held> {
        self.take(amount).then(|| Held { share: self.clone(), amount })
    }

    /// For what is there already, whether or not it fits.
    pub fn force(self: &Arc<Self>, amount: usize) -> Held {
        self.add(amount);
        Held { share: self.clone(), amount }
    }

    /// To be grown.
    pub fn nothing(self: &Arc<Self>) -> Held {
        Held { share: self.clone(), amount: 0 }
    }

    /// Gives what it and all held before.
    fn add(&self, amount: usize) -> (usize, usize) {
        (self.held.fetch_add(amount, Relaxed), self.pool.used.fetch_add(amount, Relaxed))
    }

    fn fits(&self, own: usize, all: usize, amount: usize) -> bool {
        self.party.map_or(0, |_| own) + amount <= self.pool.max.saturating_sub(all)
    }
}

impl Held {
    pub fn share(&self) -> &Share {
        &self.share
    }

    /// Grows to `total`, or to the most that a share can be, so that one thing alone always fits.
    #[must_use]
    pub fn grow_to(&mut self, total: usize) -> bool {
        let more = total.min(self.share.most()).saturating_sub(self.amount);
        let fits = more == 0 || self.share.take(more);
        if fits {
            self.amount += more;
        }
        fits
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.share.give_back(self.amount);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let Some(party) = self.party else { return };
        let mut shares = self.pool.shares.lock();
        // The party may have been given a new one since the last handle on this went.
        if shares.get(&party).is_some_and(|share| share.strong_count() == 0) {
            shares.remove(&party);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_party_leaves_as_much_as_it_takes_and_all_of_it_comes_back() {
        let pool = Pool::new(16);
        let fill = |party| Vec::from_iter(std::iter::from_fn(|| pool.share(party).hold(1)));
        let held = [1, 2, 3, 4, 5, 6].map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);
        drop(held);
        assert!(pool.used.load(Relaxed) == 0 && pool.shares.lock().is_empty());

        let [mut first, mut second] = [(); 2].map(|()| pool.share(1).nothing());
        assert!(first.grow_to(1_000) && !second.grow_to(1) && pool.share(2).has_room(4));
        drop(first);
        assert!(second.grow_to(1) && pool.whole().has_room(15));
    }
}
