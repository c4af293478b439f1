//! Reads server-sent events from a body that comes in pieces of any size.

use std::time::Duration;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
    /// Where to resume a broken stream, and how long to wait first.
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

impl Events {
    /// Gives `each` the data of every event that `piece` completes.
    pub fn push(&mut self, mut piece: &[u8], mut each: impl FnMut(Vec<u8>)) {
        while let Some(first) = piece.first() {
            if std::mem::take(&mut self.after_return) && *first == b'\n' {
                piece = piece.get(1..).unwrap_or_default();
            }
            let end = memchr::memchr2(b'\n', b'\r', piece).unwrap_or(piece.len());
            let (text, rest) = piece.split_at(end);
            self.line.extend_from_slice(text);
            let Some((ending, rest)) = rest.split_first() else { return };
            (self.after_return, piece) = (*ending == b'\r', rest);
            match std::mem::take(&mut self.line) {
                line if !line.is_empty() => self.read_field(&line),
                _ if !self.data.is_empty() => each(std::mem::take(&mut self.data)),
                _ => {}
            }
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    /// Forgets an event that a broken stream left unfinished.
    pub fn reset(&mut self) {
        (self.line, self.data) = Default::default();
    }

    fn read_field(&mut self, line: &[u8]) {
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(id) = line.strip_prefix(b"id:") {
            self.last_id = Some(id.trim_ascii().into());
        } else if let Some(millis) = line.strip_prefix(b"retry:") {
            self.retry =
                String::from_utf8_lossy(millis).trim().parse().ok().map(Duration::from_millis);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream = b": idle\r\n\r\nid: 7\rdata:a\r\ndata:b\n\nevent: message\ndata:c\r\rdata:cut";
        for size in 1..=stream.len() {
            let (mut events, mut found) = (Events::default(), Vec::new());
            stream.chunks(size).for_each(|piece| events.push(piece, |data| found.push(data)));
            assert_eq!(found, [&b"a\nb\n"[..], b"c\n"], "{size}");
            assert_eq!(events.last_id.as_deref(), Some(&b"7"[..]));
        }
    }
}
