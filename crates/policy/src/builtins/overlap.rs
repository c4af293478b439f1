//! `regex.globs_match`: whether two simple expressions match some text in common.

use std::collections::BTreeSet;

use regorus::Value;

use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::meter;
use crate::value::{BOOLEAN, STRING};

const UNSUPPORTED: &str = "only ASCII characters, `.`, `[…]`, `*` and `+` are supported";

pub(super) const TABLE: &[Builtin] =
    &[metered("regex.globs_match", &[STRING, STRING], BOOLEAN, globs_match)];

/// The ASCII characters that a position accepts, one bit each, and whether it has a `*`.
type Position = (u128, bool);

fn globs_match(args: Args<'_>) -> Outcome<Value> {
    meter::reserve_values((args.text(0)?.len() + 1).saturating_mul(4 * args.text(1)?.len() + 4))?;
    let (left, right) =
        (parse(args.text(0)?).ok_or(UNSUPPORTED)?, parse(args.text(1)?).ok_or(UNSUPPORTED)?);

    // OPA's search can miss an overlap or invent one, unless nothing repeats but a final `.*`
    // that has something to match.
    let is_plain =
        |side: &[Position], other: &[Position]| match side.iter().position(|position| position.1) {
            None => !side.is_empty(),
            Some(at) => at > 0 && side.get(at..) == Some(&[(u128::MAX, true)]) && other.len() > at,
        };
    if is_plain(&left, &right) && is_plain(&right, &left) {
        return Ok(overlap(&left, &right).into());
    }
    Err("OPA's result is reliable only if nothing repeats but a final `.*`".into())
}

fn overlap(left: &[Position], right: &[Position]) -> bool {
    let (mut seen, mut waiting) = (BTreeSet::new(), vec![(0, 0)]);
    while let Some((i, j)) = waiting.pop() {
        if !seen.insert((i, j)) {
            continue;
        }
        let (a, b) = (left.get(i), right.get(j));
        waiting.extend(a.filter(|a| a.1).map(|_| (i + 1, j)));
        waiting.extend(b.filter(|b| b.1).map(|_| (i, j + 1)));
        let shared = a.zip(b).filter(|(a, b)| a.0 & b.0 != 0);
        waiting.extend(shared.map(|(a, b)| (i + usize::from(!a.1), j + usize::from(!b.1))));
    }
    seen.contains(&(left.len(), right.len()))
}

fn parse(text: &str) -> Option<Vec<Position>> {
    let bit = |byte: u8| 1_u128.checked_shl(byte.into());
    let (mut bytes, mut positions) = (text.bytes().peekable(), Vec::new());
    while let Some(byte) = bytes.next() {
        let accepted = match byte {
            b'.' => u128::MAX,
            b'\\' => bit(bytes.next()?)?,
            b'[' => {
                let mut accepted = 0;
                while let Some(low) = bytes.next_if(u8::is_ascii_alphanumeric) {
                    let high = if bytes.next_if_eq(&b'-').is_some() { bytes.next()? } else { low };
                    (high.is_ascii_alphanumeric() && low <= high).then_some(())?;
                    accepted |= (low..=high).filter_map(bit).sum::<u128>();
                }
                (bytes.next()? == b']' && accepted != 0).then_some(accepted)?
            }
            b'*' | b'+' | b']' => return None,
            _ => bit(byte)?,
        };
        match bytes.next_if(|next| b"*+".contains(next)) {
            Some(b'*') => positions.push((accepted, true)),
            Some(_) => positions.extend([(accepted, false), (accepted, true)]),
            None => positions.push((accepted, false)),
        }
    }
    Some(positions)
}
