//! Connections from other machines. Each has a seat, and lasts only as long as its token.

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::Id;
use lychgate_gate::{Caller, Gate, GateError};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};

const SEATS_MAX: usize = 4_096;
/// A run shares these with its sub-agents.
const SEATS_PER_PARTY_MAX: usize = 256;
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Guests(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    by_party: BTreeMap<Id, usize>,
    all: usize,
}

pub struct Seat(Guests, Id);

/// An agent whose token is in force, with its seat.
pub struct Guest {
    pub caller: Caller,
    gate: Gate,
    _seat: Seat,
}

impl Guests {
    /// `party` is a run, or an application's delegation.
    pub fn seat(&self, party: Id) -> Result<Seat, GateError> {
        let mut taken = self.0.lock();
        let own = taken.by_party.get(&party).copied().unwrap_or_default();
        if own >= SEATS_PER_PARTY_MAX || taken.all >= SEATS_MAX {
            return Err(GateError::Busy);
        }
        taken.by_party.insert(party, own + 1);
        taken.all += 1;
        Ok(Seat(self.clone(), party))
    }

    pub async fn admit(&self, gate: &Gate, caller: Caller) -> Result<Guest, GateError> {
        let _seat = self.seat(caller.root())?;
        gate.reach(&caller).await?;
        Ok(Guest { caller, gate: gate.clone(), _seat })
    }
}

impl Guest {
    /// The near end of its connection, which is cut when the token ends. Whatever serves that end
    /// sees only a client that has left, so calls under way still reach their outcomes.
    pub fn attend(
        self,
        mut far: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> (Caller, DuplexStream) {
        let ((near, mut inner), caller) = (tokio::io::duplex(CHUNK_BYTES), self.caller.clone());
        tokio::spawn(async move {
            let guest = self;
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut far, &mut inner) => {}
                () = guest.gate.until_ended(&guest.caller) => {}
            }
        });
        (caller, near)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.0.0.lock();
        taken.all -= 1;
        if let Some(others @ 1..) = taken.by_party.remove(&self.1).map(|count| count - 1) {
            taken.by_party.insert(self.1, others);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_party_cannot_take_every_seat_and_seats_come_back() {
        let guests = Guests::default();
        let fill = |party| Vec::from_iter(std::iter::from_fn(|| guests.seat(party).ok()));
        let first = fill(0);
        assert_eq!(first.len(), SEATS_PER_PARTY_MAX);
        let others = Vec::from_iter((1..100).flat_map(fill));
        assert_eq!(first.len() + others.len(), SEATS_MAX);
        drop((first, others));
        assert!(guests.0.lock().by_party.is_empty() && guests.seat(0).is_ok());
    }
}
