//! MCP's framing. The input's first line says which part is to read the rest.

mod framing;
mod message;

use crate::cut;

pub fn check(input: &[u8]) -> bool {
    match cut(input, b'\n') {
        (b"lines", stream) => framing::lines(stream),
        (b"events", stream) => framing::events(stream),
        (headers, body) => message::check(headers, body),
    }
}
