//! Messages from another machine, which count against a door's room from their first bytes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use lychgate_core::airlock::PROPOSAL_BYTES_MAX;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Sleep, sleep};

/// So much of each body is not counted, so that large ones keep out no refusal or common proposal.
pub const FREE_BYTES: usize = 16 << 10;

/// A door's allowance for what it is still reading or answering.
pub trait Room: Send + Sync {
    #[must_use]
    fn take(&self, bytes: usize) -> bool;
    fn give_back(&self, bytes: usize);
    fn read_timeout(&self) -> Duration;
    fn count_too_slow(&self);
}

/// A stream of messages. Reading fails once one does not fit, or holds room for too long.
pub(crate) struct Metered<R> {
    input: R,
    charge: Charge,
    seen: usize,
    deadline: Option<Pin<Box<Sleep>>>,
}

/// The room that one message holds, until this is dropped.
pub(crate) struct Charge {
    room: Option<Arc<dyn Room>>,
    bytes: usize,
}

impl<R> Metered<R> {
    /// With no room, nothing is counted.
    pub fn new(input: R, room: Option<Arc<dyn Room>>) -> Self {
        Self { input, charge: Charge { room, bytes: 0 }, seen: 0, deadline: None }
    }

    /// Call this at the end of each message.
    pub fn end_message(&mut self) -> Charge {
        (self.seen, self.deadline) = (0, None);
        Charge { room: self.charge.room.clone(), bytes: std::mem::take(&mut self.charge.bytes) }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { input, charge, seen, deadline }, before) = (&mut *self, buffer.filled().len());
        let Some(room) = &charge.room else { return Pin::new(input).poll_read(context, buffer) };
        if deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready()) {
            room.count_too_slow();
            return Poll::Ready(Err(io::Error::other("a message did not arrive in time")));
        }
        ready!(Pin::new(input).poll_read(context, buffer))?;
        *seen = seen.saturating_add(buffer.filled().len() - before);
        let more = (*seen).clamp(FREE_BYTES, PROPOSAL_BYTES_MAX) - FREE_BYTES - charge.bytes;
        if more > 0 {
            if !room.take(more) {
                buffer.set_filled(before);
                return Poll::Ready(Err(io::Error::other("the gate has no room for a message")));
            }
            charge.bytes += more;
            deadline.get_or_insert_with(|| Box::pin(sleep(room.read_timeout())));
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(room) = &self.room {
            room.give_back(self.bytes);
        }
    }
}
