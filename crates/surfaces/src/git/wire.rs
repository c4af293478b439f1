//! Git's packet lines, and the bodies that carry them.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::Fault;

pub const FLUSH: &[u8] = b"0000";
/// The id of a ref that does not exist.
pub const NO_ID: &str = "0000000000000000000000000000000000000000";
pub const CHUNK_BYTES: usize = 64 << 10;
pub const REQUEST_BYTES_MAX: usize = 16 << 20;

/// Git's own limit, with the four digits of the length.
const PACKET_BYTES_MAX: usize = 65_520;
const LINE_BYTES_MAX: usize = 65_000;
const REF_BYTES_MAX: usize = 1_000;

/// A body that is written as it is read.
pub struct Chunks(Receiver<Bytes>);

/// The lines up to a flush, as they came and as text.
#[derive(Default)]
pub struct Section {
    pub bytes: Vec<u8>,
    pub lines: Vec<String>,
}

impl Chunks {
    pub(super) fn new() -> (Sender<Bytes>, Self) {
        let (sender, receiver) = channel(4);
        (sender, Self(receiver))
    }
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }
}

impl Section {
    /// It has no lines if the client has nothing more to say.
    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<Self, Fault> {
        let (mut section, mut head) = (Self::default(), [0; 4]);
        while section.bytes.len() < REQUEST_BYTES_MAX {
            match input.read_exact(&mut head).await {
                Err(_) if section.bytes.is_empty() => return Ok(section),
                read => read?,
            };
            section.bytes.extend(head);
            let length = std::str::from_utf8(&head).ok().filter(|hex| !hex.starts_with('+'));
            let mut line = match length.and_then(|hex| usize::from_str_radix(hex, 16).ok()) {
                Some(0) => return Ok(section),
                Some(1) => continue,
                Some(length @ 4..=PACKET_BYTES_MAX) => vec![0; length - 4],
                _ => return Err("the request is not in git's protocol".into()),
            };
            input.read_exact(&mut line).await?;
            section.bytes.extend(&line);
            let line = String::from_utf8_lossy(&line);
            section.lines.push(line.strip_suffix('\n').unwrap_or(&line).into());
        }
        Err("the request is larger than 16 MiB".into())
    }
}

/// Text past what one line holds is left out.
pub fn line(text: impl AsRef<[u8]>) -> Vec<u8> {
    let text = text.as_ref().chunks(LINE_BYTES_MAX).next().unwrap_or_default();
    [format!("{:04x}", text.len() + 4).as_bytes(), text].concat()
}

/// Band 1 is data, and band 2 is what git prints after `remote:`.
pub fn in_band(band: u8, data: &[u8]) -> Vec<u8> {
    data.chunks(LINE_BYTES_MAX - 1).flat_map(|chunk| line([&[band], chunk].concat())).collect()
}

pub fn is_id(text: &str) -> bool {
    text.len() == NO_ID.len() && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The rules of `git check-ref-format`. Such a name is no option, pattern or revision.
pub fn is_ref(name: &str) -> bool {
    let is_sound =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.len() <= REF_BYTES_MAX
        && name.split('/').all(is_sound)
        && !name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|mark| name.contains(mark))
        && !name.ends_with('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_section_ends_at_its_flush_and_a_broken_one_is_refused() {
        let mut input = &b"0006a\n00010005b0000PACK"[..];
        assert_eq!(Section::read(&mut input).await.unwrap().lines, ["a", "b"]);
        assert_eq!(input, b"PACK");
        for mut broken in [&b"0006a"[..], b"0005a", b"0003", b"zzzz", b"+000", b"+005a0000"] {
            assert!(Section::read(&mut broken).await.is_err());
        }
        for length in [PACKET_BYTES_MAX, PACKET_BYTES_MAX + 1] {
            let long = format!("{length:04x}{}0000", "a".repeat(length - 4));
            assert_eq!(Section::read(&mut long.as_bytes()).await.is_ok(), length == 65_520);
        }
    }

    #[test]
    fn a_ref_is_never_a_refspec_or_a_revision() {
        assert!(is_ref("refs/heads/fix/café-1.2"));
        for name in ["main", "refs/heads/a:b", "refs/heads/*", "refs/a..b", "refs//a", "refs/a\n"] {
            assert!(!is_ref(name), "{name}");
        }
    }
}
