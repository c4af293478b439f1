//! MCP's framing on standard input and output: one message a line.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// The next line that is not blank. One longer than `limit` comes cut to just over it, and the
/// rest of it is passed over, so that memory stays bounded and the next line is still read.
pub async fn next(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        if input.take(limit as u64 + 2).read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
    }
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    } else if line.len() > limit {
        let mut rest = Vec::new();
        while input.take(1 << 16).read_until(b'\n', &mut rest).await? > 0 && !rest.ends_with(b"\n")
        {
            rest.clear();
        }
    }
    Ok(Some(line))
}
