//! Messages begin and end where the sender meant, however the stream is cut into pieces.

use lychgate_surfaces::mcp::parsers::{Events, next_line};
use tokio::io::BufReader;

use crate::cut;
use crate::stream::{PIECE_BYTES, Pieces, finish};

const LINE_BYTES_MAX: usize = 16;

/// Each line comes once: whole, or cut to a length that shows it to be too long.
pub fn lines(stream: &[u8]) -> bool {
    let sent = stream.split_inclusive(|byte| *byte == b'\n').filter_map(|line| {
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        (!text.trim_ascii().is_empty()).then_some((text, line))
    });
    for size in PIECE_BYTES {
        let mut input = BufReader::with_capacity(64, Pieces::new(stream, size));
        let mut next = || finish(next_line(&mut input, LINE_BYTES_MAX)).unwrap();
        for (sent, whole) in sent.clone() {
            let read = next().expect("a line is lost");
            if sent.len() <= LINE_BYTES_MAX {
                assert_eq!(read, sent);
            } else {
                assert!(whole.starts_with(&read), "{read:?} is not the start of {sent:?}");
                assert!((LINE_BYTES_MAX + 1..=LINE_BYTES_MAX + 2).contains(&read.len()));
            }
        }
        assert_eq!(next(), None);
    }
    sent.count() > 0
}

/// The events are those that a browser would get, and a stream resumes after the last whole one.
pub fn events(stream: &[u8]) -> bool {
    let (expected, last_id) = as_specified(stream);
    for size in PIECE_BYTES {
        let (mut events, mut found) = (Events::default(), Vec::new());
        stream.chunks(size).for_each(|piece| events.push(piece, |data| found.push(data)));
        assert!(events.held_bytes() <= stream.len());
        assert_eq!(Vec::from_iter(found.iter().filter_map(|data| as_json(data))), expected);
        assert_eq!(events.last_id, last_id, "it would resume at the wrong place");
    }
    !expected.is_empty()
}

/// The HTML standard's "Interpreting an event stream".
fn as_specified(stream: &[u8]) -> (Vec<Vec<u8>>, Option<Vec<u8>>) {
    let mut rest = stream.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stream);
    let (mut all, mut data, mut id, mut last_id) = (Vec::new(), Vec::new(), &b""[..], &b""[..]);
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let (field, value) = cut(&rest[..end], b':');
        match field {
            _ if end == 0 => {
                all.extend(as_json(&std::mem::take(&mut data)));
                last_id = id;
            }
            b"data" => data.extend([value, b"\n"].concat()),
            b"id" if !value.contains(&0) => id = value,
            _ => {}
        }
        rest = rest[end..].strip_prefix(b"\r\n").unwrap_or(&rest[end + 1..]);
    }
    // It goes into a header, which keeps no padding.
    (all, Some(last_id.trim_ascii().to_vec()).filter(|id| !id.is_empty()))
}

/// An event's data less the spacing that JSON ignores at the ends of lines, if any is left.
fn as_json(data: &[u8]) -> Option<Vec<u8>> {
    let lines = data.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty()));
    (!lines.is_empty()).then(|| lines.join(&b'\n'))
}
