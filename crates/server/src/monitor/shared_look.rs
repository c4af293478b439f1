//! One look at the ledger that all who ask share, so that probes cannot flood the sequencer.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// How long a result is given to later askers.
const FRESH: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);

pub struct SharedLook<T>(Mutex<Option<Latest<T>>>);

/// Empty while the look is under way.
type Latest<T> = watch::Receiver<Option<(Instant, T)>>;

impl<T> Default for SharedLook<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> SharedLook<T> {
    /// `None` if there is no result in time. However long a look takes, no second one starts.
    pub async fn get(&self, look: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let mut latest = {
            let mut latest = self.0.lock();
            latest.take_if(|latest| {
                latest.borrow().as_ref().is_some_and(|(at, _)| at.elapsed() > FRESH)
            });
            let start = || {
                let (sender, receiver) = watch::channel(None);
                tokio::spawn(async move {
                    let found = look.await;
                    sender.send_replace(Some((Instant::now(), found)));
                });
                receiver
            };
            latest.get_or_insert_with(start).clone()
        };
        let found = timeout(PATIENCE, latest.wait_for(Option::is_some)).await.ok()?.ok()?;
        found.as_ref().map(|(_, found)| found.clone())
    }
}
