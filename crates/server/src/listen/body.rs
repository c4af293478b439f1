//! Bodies that tell their connection how much they hold and when they end.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use lychgate_surfaces::metered::FREE_BYTES;

use super::Seat;
use crate::Door;

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    /// The rest can still be read, to be dropped.
    #[error("this door has too much to do; try again shortly")]
    NoRoom,
    #[error("the request's body did not arrive in time")]
    Late,
    #[error(transparent)]
    Broken(hyper::Error),
}

/// A request's body.
pub struct Received {
    body: Incoming,
    seat: Arc<Seat>,
    /// `None` if it is being dropped as it comes.
    kept_at: Option<Door>,
    seen: usize,
    is_awaited: bool,
}

/// A response's body.
pub struct Sent {
    body: Body,
    _underway: Underway,
}

/// Lasts from a request's head to its response's end, in which time a connection is not idle.
pub struct Underway(Arc<Seat>);

impl Received {
    pub fn new(body: Incoming, seat: Arc<Seat>, kept_at: Option<Door>) -> Self {
        Self { body, seat, kept_at, seen: 0, is_awaited: false }
    }

    fn keep(&mut self, bytes: usize) -> Result<(), Unread> {
        let Some(door) = self.kept_at else { return Ok(()) };
        let counted = |seen: usize| seen.clamp(FREE_BYTES, door.body_bytes_max());
        let before = counted(self.seen);
        self.seen = self.seen.saturating_add(bytes);
        let more = counted(self.seen) - before;
        if more > 0 && !self.seat.hold_bytes(door, more) {
            self.kept_at = None;
            self.seat.release_bytes(door);
            return Err(Unread::NoRoom);
        }
        Ok(())
    }

    fn set_awaited(&mut self, is_awaited: bool) {
        if std::mem::replace(&mut self.is_awaited, is_awaited) != is_awaited {
            self.seat.progress.awaits_body.store(is_awaited, Relaxed);
        }
    }
}

impl HttpBody for Received {
    type Data = Bytes;
    type Error = Unread;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Unread>>> {
        if self.seat.progress.is_late.load(Relaxed) {
            return Poll::Ready(Some(Err(Unread::Late)));
        }
        self.set_awaited(true);
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
            self.set_awaited(false);
            return Poll::Ready(None);
        };
        Poll::Ready(Some(
            frame.map_err(Unread::Broken).and_then(|frame| {
                self.keep(frame.data_ref().map_or(0, Bytes::len)).map(|()| frame)
            }),
        ))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.set_awaited(false);
    }
}

impl Sent {
    pub fn new(body: Body, underway: Underway) -> Self {
        Self { body, _underway: underway }
    }
}

impl HttpBody for Sent {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Underway {
    pub fn new(seat: Arc<Seat>) -> Self {
        seat.progress.begun.fetch_add(1, Relaxed);
        seat.progress.is_late.store(false, Relaxed);
        Self(seat)
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        self.0.progress.ended.fetch_add(1, Relaxed);
    }
}
