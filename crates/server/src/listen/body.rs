//! Bodies, which count against their party's share for as long as the gate holds them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use lychgate_surfaces::metered::FREE_BYTES;
use lychgate_surfaces::share::Held;

use super::{Seat, Shares};
use crate::http::Failure;

/// How much of a body that is not kept is read all the same, so that its sender sees the reply.
const DISCARD_BYTES_MAX: usize = 256 << 20;

/// A response's body.
pub struct Sent {
    body: Body,
    shares: Option<Arc<Shares>>,
    _underway: Underway,
}

/// Lasts from a request's head to its response's end, in which time a connection is not idle.
pub struct Underway(Arc<Seat>);

/// Part of a response, until the last of it has been written.
struct Unsent {
    bytes: Bytes,
    _held: Held,
}

/// A request's body, cut to one byte over `limit` if it is longer. `has_room` is asked as it grows.
pub async fn read(
    seat: &Seat,
    body: &mut Incoming,
    limit: usize,
    mut has_room: impl FnMut(usize) -> bool,
) -> Result<Vec<u8>, Failure> {
    let (mut kept, mut seen) = (Some(Vec::new()), 0);
    seat.progress.awaits_body.store(true, Relaxed);
    let ended = loop {
        let data = match poll_fn(|context| poll_data(seat, body, context)).await {
            Some(Ok(data)) if seen <= limit + DISCARD_BYTES_MAX => data,
            Some(Ok(_)) | None => break kept.ok_or_else(|| Failure::busy("--max-buffered-mib")),
            Some(Err(failure)) => break Err(failure),
        };
        seen += data.len();
        kept = kept.filter(|_| has_room(seen.min(limit)));
        if let Some(kept) = &mut kept {
            kept.extend_from_slice(data.get(..limit + 1 - kept.len()).unwrap_or(&data));
        }
    };
    seat.progress.awaits_body.store(false, Relaxed);
    ended
}

fn poll_data(
    seat: &Seat,
    body: &mut Incoming,
    context: &mut Context<'_>,
) -> Poll<Option<Result<Bytes, Failure>>> {
    if seat.progress.is_late.load(Relaxed) {
        let error = "the request's body did not arrive within --read-timeout";
        let late = Failure::new(StatusCode::REQUEST_TIMEOUT, "too-slow", error);
        return Poll::Ready(Some(Err(late)));
    }
    let frame = Pin::new(body).poll_frame(context).map_err(Failure::bad_request);
    frame.map_ok(|frame| frame.into_data().unwrap_or_default())
}

impl Sent {
    pub fn new(body: Body, shares: Option<Arc<Shares>>, underway: Underway) -> Self {
        Self { body, shares, _underway: underway }
    }
}

impl HttpBody for Sent {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let counted = |bytes: Bytes| match &self.shares {
            Some(shares) if bytes.len() > FREE_BYTES => {
                Bytes::from_owner(Unsent { _held: shares.reply_bytes.force(bytes.len()), bytes })
            }
            _ => bytes,
        };
        frame.map_ok(|frame| frame.map_data(counted))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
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
