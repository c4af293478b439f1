//! MCP's framing on standard input and output: one message a line.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// The next line that is not blank. One longer than `limit` comes cut to just over it, and the
/// rest of it is passed over, so that memory stays bounded and the next line is still read.
pub async fn next(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        if input.take(limit as u64 + 2).read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
        let mut is_blank = line.trim_ascii().is_empty();
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        } else if line.len() > limit {
            let mut rest = Vec::new();
            while !rest.ends_with(b"\n") {
                rest.clear();
                if input.take(1 << 16).read_until(b'\n', &mut rest).await? == 0 {
                    break;
                }
                is_blank &= rest.trim_ascii().is_empty();
            }
        }
        if !is_blank {
            return Ok(Some(line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn padding_does_not_make_the_end_of_a_long_line_a_message() {
        let mut input = &b"        \n      {}\n  {}\r\n"[..];
        for expected in [Some("      "), Some("  {}"), None] {
            assert_eq!(next(&mut input, 4).await.unwrap(), expected.map(Vec::from));
        }
    }
}
