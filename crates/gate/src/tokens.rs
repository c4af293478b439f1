//! The tokens that this process has seen, and whose share of each limit they draw on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lychgate_core::{Digest, Id, Millis};
use parking_lot::RwLock;

use crate::batch::Batch;
use crate::caller::identify;
use crate::queue::{Lane, Want};
use crate::{Gate, GateError, Pass};

const CACHED_TOKENS_MAX: usize = 100_000;
/// The party of all whose tokens are not yet known.
const STRANGERS: Id = Id::MAX;
/// The party of all whose tokens have ended, so that revoking one takes its share away.
const ENDED: Id = Id::MAX - 1;
/// How often a token in use is looked at again. No verdict depends on that.
const RECHECK_MS: Millis = 2_000;

pub(crate) type Cache = RwLock<HashMap<Digest, (Pass, Arc<Force>)>>;

pub(crate) struct Force {
    has_ended: AtomicBool,
    /// By the machine's elapsed time.
    next_look: AtomicU64,
}

impl Gate {
    /// A token that has been authenticated before, and its party. This waits for nothing.
    pub fn recognise(&self, token: &[u8]) -> Option<(Pass, Id)> {
        let (digest, (_, now)) = (Digest::of(token), self.0.shared.clock.elapsed());
        let cache = self.0.callers.read();
        let (pass, force) = cache.get(&digest)?;
        let later = |due| (due <= now).then_some(now + RECHECK_MS);
        if force.next_look.fetch_update(Relaxed, Relaxed, later).is_ok() {
            let (pass, force) = (pass.clone(), force.clone());
            drop(self.submit(Lane::First, move |batch| {
                force.has_ended.store(has_ended(batch, &pass), Relaxed);
                Ok(())
            }));
        }
        let party = match pass {
            _ if force.has_ended.load(Relaxed) => ENDED,
            Pass::Agent(caller) => caller.root,
            Pass::Application(delegation) | Pass::Adapter(delegation) => *delegation,
        };
        Some((pass.clone(), party))
    }

    pub async fn authenticate(&self, token: &[u8]) -> Result<Pass, GateError> {
        let digest = Digest::of(token);
        if let Some((pass, _)) = self.0.callers.read().get(&digest) {
            return Ok(pass.clone());
        }
        let want = Want { party: Some(STRANGERS), ..Want::default() };
        let found = self.submit_wanting(Lane::Agent, want, move |batch| {
            let pass = identify(batch, &digest)?;
            let (has_ended, next_look) =
                (has_ended(batch, &pass).into(), (batch.elapsed + RECHECK_MS).into());
            Ok((pass, Arc::new(Force { has_ended, next_look })))
        });
        let (pass, force) = found.await?;
        let mut cache = self.0.callers.write();
        if cache.len() >= CACHED_TOKENS_MAX {
            cache.clear();
        }
        cache.insert(digest, (pass.clone(), force));
        Ok(pass)
    }
}

fn has_ended(batch: &Batch<'_>, pass: &Pass) -> bool {
    let id = match pass {
        Pass::Agent(caller) => caller.actor.run,
        Pass::Application(delegation) | Pass::Adapter(delegation) => *delegation,
    };
    !batch.governance().is_in_force(id, batch.now())
}
