//! Bytes that arrive in pieces, with no runtime.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, ReadBuf};

/// The sizes of piece to try.
pub const PIECE_BYTES: [usize; 4] = [1, 2, 7, usize::MAX];

/// Gives at most `size` bytes at a time, and keeps its reader waiting before each piece.
pub struct Pieces<'a> {
    pub rest: &'a [u8],
    size: usize,
    is_due: bool,
}

impl<'a> Pieces<'a> {
    pub fn new(rest: &'a [u8], size: usize) -> Self {
        Self { rest, size, is_due: false }
    }
}

impl AsyncRead for Pieces<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.is_due = !self.is_due;
        if self.is_due {
            return Poll::Pending;
        }
        let length = self.size.min(self.rest.len()).min(buffer.remaining());
        buffer.put_slice(&self.rest[..length]);
        self.rest = &self.rest[length..];
        Poll::Ready(Ok(()))
    }
}

/// Runs something that waits only for [`Pieces`].
pub fn finish<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(done) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return done;
        }
    }
}
