//! Connections from other machines. Each has a seat, and lasts only as long as its token.

use std::collections::BTreeMap;
use std::time::Duration;

use lychgate_core::Id;
use lychgate_gate::{Caller, Gate, GateError};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, copy, split};
use tokio::sync::watch;

const SEATS_MAX: usize = 4_096;
/// A run shares these with its sub-agents.
const SEATS_PER_PARTY_MAX: usize = 256;
const LINGER_TIME: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Guests {
    taken: watch::Sender<Taken>,
    is_closing: watch::Sender<bool>,
}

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
        let has_room = self.taken.send_if_modified(|taken| {
            let own = taken.by_party.get(&party).copied().unwrap_or_default();
            let has_room = own < SEATS_PER_PARTY_MAX && taken.all < SEATS_MAX;
            if has_room {
                taken.by_party.insert(party, own + 1);
                taken.all += 1;
            }
            has_room
        });
        has_room.then(|| Seat(self.clone(), party)).ok_or(GateError::Busy)
    }

    /// Tells each connection to finish what it has begun and no more, and waits until all have.
    pub async fn close(&self) {
        self.is_closing.send_replace(true);
        let _ = self.taken.subscribe().wait_for(|taken| taken.all == 0).await;
    }

    pub async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|is_closing| *is_closing).await;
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
        far: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> (Caller, DuplexStream) {
        let ((near, inner), caller) = (tokio::io::duplex(CHUNK_BYTES), self.caller.clone());
        tokio::spawn(async move {
            let (guest, (mut from_far, mut to_far)) = (self, split(far));
            let (mut from_near, mut to_near) = split(inner);
            let requests = async {
                let _ = copy(&mut from_far, &mut to_near).await;
                let _ = to_near.shutdown().await;
                // Closing on unread bytes could lose the end of the last reply.
                copy(&mut from_far, &mut tokio::io::sink()).await
            };
            let replies = async {
                copy(&mut from_near, &mut to_far).await?;
                to_far.shutdown().await?;
                tokio::time::sleep(LINGER_TIME).await;
                Ok::<_, std::io::Error>(())
            };
            tokio::select! {
                Err(_) = requests => {}
                _ = replies => {}
                () = guest.gate.until_ended(&guest.caller) => {}
            }
        });
        (caller, near)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.send_modify(|taken| {
            taken.all -= 1;
            if let Some(others @ 1..) = taken.by_party.remove(&self.1).map(|count| count - 1) {
                taken.by_party.insert(self.1, others);
            }
        });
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
        assert!(guests.taken.borrow().by_party.is_empty() && guests.seat(0).is_ok());
    }
}
