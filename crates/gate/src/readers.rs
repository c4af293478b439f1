//! The connections that read committed records, so that no reader holds up the sequencer.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{Archive, Gate, GateError};

const READERS_MAX: usize = 4;

pub struct Readers {
    /// What the others are made from, when they are first needed. It reads nothing itself.
    source: Mutex<Archive>,
    idle: Mutex<Vec<Archive>>,
    seats: Arc<Semaphore>,
}

impl Readers {
    pub fn new(source: Archive) -> Self {
        let seats = Arc::new(Semaphore::new(READERS_MAX));
        Self { source: source.into(), idle: Mutex::default(), seats }
    }
}

impl Gate {
    /// Reads committed records.
    pub async fn look_up<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Archive) -> Result<T, GateError> + Send + 'static,
    ) -> Result<T, GateError> {
        let (inner, seat) = (self.0.clone(), self.0.readers.seats.clone().acquire_owned().await);
        let read = move || {
            let (Readers { source, idle, .. }, _seat) = (&inner.readers, seat);
            let last = idle.lock().pop();
            let mut archive = last.map_or_else(|| source.lock().connect(), Ok)?;
            let found = look(&mut archive);
            idle.lock().push(archive);
            found
        };
        match self.0.sequencer {
            Some(_) => tokio::task::spawn_blocking(read).await.map_err(|_| GateError::Stopped)?,
            None => read(),
        }
    }
}
