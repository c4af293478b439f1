//! Reads server-sent events from a body that comes in pieces of any size.

use std::time::Duration;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
    after_first_line: bool,
    /// The id of the event that is being read, if it has one.
    id: Option<Vec<u8>>,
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
            let line = std::mem::take(&mut self.line);
            let is_first = !std::mem::replace(&mut self.after_first_line, true);
            match line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(&line) {
                [] => self.end_event(&mut each),
                line => self.read_field(line),
            }
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    /// Forgets an event that a broken stream left unfinished.
    pub fn reset(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    /// Its id counts only now: to resume after an event that was cut short would lose it.
    fn end_event(&mut self, each: &mut impl FnMut(Vec<u8>)) {
        if let Some(id) = self.id.take() {
            self.last_id = Some(id).filter(|id| !id.is_empty());
        }
        if !self.data.is_empty() {
            each(std::mem::take(&mut self.data));
        }
    }

    fn read_field(&mut self, line: &[u8]) {
        let mut parts = line.splitn(2, |byte| *byte == b':');
        match (parts.next().unwrap_or_default(), parts.next().unwrap_or_default()) {
            (b"data", data) => {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            }
            (b"id", id) if !id.contains(&0) => self.id = Some(id.trim_ascii().into()),
            (b"retry", millis) => {
                self.retry =
                    String::from_utf8_lossy(millis).trim().parse().ok().map(Duration::from_millis);
            }
            _ => {}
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

    #[test]
    fn a_stream_resumes_after_its_last_whole_event() {
        let (mut events, mut found) = (Events::default(), Vec::new());
        for (stream, last_id) in [
            ("\u{feff}id:1\ndata:a\n\nid:2\ndata:cut\n", Some("1")),
            ("\u{feff}data:b\n\n", Some("1")),
            ("id:2\0\n\n", Some("1")),
            ("id:2\n\n", Some("2")),
            ("id\n\n", None),
        ] {
            events.reset();
            events.push(stream.as_bytes(), |data| found.push(data));
            assert_eq!(events.last_id, last_id.map(Vec::from), "{stream:?}");
        }
        assert_eq!(found, [b"a\n", b"b\n"]);
    }
}
