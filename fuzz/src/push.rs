//! A push is read as git would read it, however it arrives, and only sound updates are proposed.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_surfaces::git::parsers::{self, Section, Update};

use crate::cut;
use crate::stream::{PIECE_BYTES, Pieces, finish};

/// From `gitprotocol-common`.
const PACKET_BYTES_MAX: usize = 65_520;
const MAIN: &str = "refs/heads/main";
const REVIEW: &str = "refs/pull/1/head";

pub fn check(input: &[u8]) -> bool {
    let banded = [&parsers::in_band(1, input)[..], b"0000"].concat();
    let bands = packets(&banded).unwrap().0.into_iter();
    assert_eq!(Vec::from_iter(bands.map(|band| band.strip_prefix(&[1]).unwrap())).concat(), input);

    let expected = packets(input);
    let [.., section] = PIECE_BYTES.map(|size| {
        let mut pieces = Pieces::new(input, size);
        let section = finish(Section::read(&mut pieces)).ok();
        // A client may hang up between sections.
        let section = section.filter(|section| input.len() >= 4 || !section.bytes.is_empty());
        assert_eq!(section.is_some(), expected.is_some(), "git would not agree that it is sound");
        let (section, (lines, pack)) = section.zip(expected.as_ref())?;
        assert_eq!(pieces.rest, *pack, "the pack does not start where the commands end");
        assert_eq!([&section.bytes, *pack].concat(), input);
        let texts = lines.iter().map(|line| String::from_utf8_lossy(chomped(line)));
        assert_eq!(section.lines, Vec::from_iter(texts));
        Some(section)
    });
    let Some((section, (lines, _))) = section.zip(expected) else { return false };
    let Ok((updates, _)) = parsers::commands(&section) else { return false };
    let refs = BTreeMap::from([MAIN, REVIEW].map(|name| (name.to_owned(), "a".repeat(40))));
    if parsers::check(&updates, &refs, &[REVIEW.into()].into()).is_err() {
        return false;
    }

    let sent = lines.iter().filter(|line| !line.starts_with(b"shallow "));
    let sent = Vec::from_iter(sent.map(|line| cut(chomped(line), 0).0.to_vec()));
    assert_eq!(BTreeSet::from_iter(updates.iter().map(|one| &one.name)).len(), sent.len());
    assert_eq!(BTreeSet::from_iter(updates.iter().map(command)), BTreeSet::from_iter(sent));
    for Update { name, old, new } in &updates {
        assert!(is_plain_ref(name) && name != REVIEW, "{name:?}");
        assert_eq!(old.as_ref(), refs.get(name));
        let is_id = |id: &String| id.len() == 40 && id.bytes().all(|b| b.is_ascii_hexdigit());
        assert!(new.as_ref().map_or(old.is_some(), is_id));
    }
    !updates.is_empty()
}

/// The packets before the first flush, and what follows it.
fn packets(mut input: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    let mut all = Vec::new();
    loop {
        let (head, rest) = input.split_at_checked(4)?;
        let mut digits = head.iter().map(|digit| char::from(*digit).to_digit(16));
        input = match digits.try_fold(0, |sum, digit| Some(sum * 16 + digit? as usize))? {
            0 => return Some((all, rest)),
            1 => rest,
            length @ 4..=PACKET_BYTES_MAX => {
                all.push(rest.get(..length - 4)?);
                &rest[length - 4..]
            }
            _ => return None,
        };
    }
}

fn chomped(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

fn command(Update { name, old, new }: &Update) -> Vec<u8> {
    let [old, new] = [old, new].map(|id| id.clone().unwrap_or("0".repeat(40)));
    format!("{old} {new} {name}").into()
}

/// The rules of `git check-ref-format`, a byte at a time, for a name under `refs/KIND/`.
fn is_plain_ref(name: &str) -> bool {
    let closed = format!("{name}/");
    let is_bad = |pair: &[u8]| {
        matches!(pair, b".." | b"/." | b"//" | b"@{")
            || matches!(pair[0], 0..=b' ' | 0x7f | b'~' | b'^' | b':' | b'?' | b'*' | b'[' | b'\\')
    };
    name.starts_with("refs/")
        && name.matches('/').count() >= 2
        && !closed.as_bytes().windows(2).any(is_bad)
        && !closed.contains(".lock/")
        && !name.ends_with('.')
}
