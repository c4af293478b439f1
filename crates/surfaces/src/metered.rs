//! Messages from another machine, which count against a door's room from their first bytes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use lychgate_core::airlock::PROPOSAL_BYTES_MAX;
use lychgate_core::{BULK_BYTES_MAX, bulk, is_bulkier};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Sleep, sleep};

use crate::share::{Held, Share};

/// So much of each body is not counted, so that large ones keep out no common proposal.
pub const FREE_BYTES: usize = 16 << 10;
/// The same for its parsed form.
const FREE_BULK_BYTES: usize = 256 << 10;

/// One party's part of a door's allowance for what it is still reading or answering.
pub struct Room {
    pub bytes: Arc<Share>,
    pub read_timeout: Duration,
    pub too_slow: Arc<AtomicU64>,
}

/// A stream of messages. Reading fails once one does not fit, or holds room for too long.
pub(crate) struct Metered<R> {
    input: R,
    room: Option<(Held, Room)>,
    seen: usize,
    deadline: Option<Pin<Box<Sleep>>>,
}

/// What a whole message counts for: its bytes, and the memory that it takes once parsed.
pub fn weight(message: &[u8]) -> usize {
    weight_within(message, BULK_BYTES_MAX)
}

fn weight_within(message: &[u8], bulk_max: usize) -> usize {
    // Past the limit it is refused unparsed.
    let parsed = is_bulkier(message, FREE_BULK_BYTES).then(|| bulk(message, bulk_max));
    let parsed = parsed.flatten().unwrap_or_default();
    message.len().saturating_sub(FREE_BYTES) + parsed.saturating_sub(FREE_BULK_BYTES)
}

impl<R> Metered<R> {
    /// With no room, nothing is counted.
    pub fn new(input: R, room: Option<Room>) -> Self {
        let room = room.map(|room| (room.bytes.nothing(), room));
        Self { input, room, seen: 0, deadline: None }
    }

    /// Call this at the end of each message. It holds its room until the result is dropped.
    pub fn end_message(&mut self, message: &[u8], bulk_max: usize) -> io::Result<Option<Held>> {
        (self.seen, self.deadline) = (0, None);
        let Some((held, room)) = &mut self.room else { return Ok(None) };
        let mut held = std::mem::replace(held, room.bytes.nothing());
        held.grow_to(weight_within(message, bulk_max)).then_some(Some(held)).ok_or_else(no_room)
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { input, room, seen, deadline }, before) = (&mut *self, buffer.filled().len());
        let Some((held, room)) = room else { return Pin::new(input).poll_read(context, buffer) };
        if deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready()) {
            room.too_slow.fetch_add(1, Relaxed);
            return Poll::Ready(Err(io::Error::other("a message did not arrive in time")));
        }
        ready!(Pin::new(input).poll_read(context, buffer))?;
        *seen = seen.saturating_add(buffer.filled().len() - before);
        if *seen > FREE_BYTES {
            if !held.grow_to((*seen).min(PROPOSAL_BYTES_MAX) - FREE_BYTES) {
                buffer.set_filled(before);
                return Poll::Ready(Err(no_room()));
            }
            deadline.get_or_insert_with(|| Box::pin(sleep(room.read_timeout)));
        }
        Poll::Ready(Ok(()))
    }
}

fn no_room() -> io::Error {
    io::Error::other("this token has its share of --max-buffered-mib, so a message has no room")
}
