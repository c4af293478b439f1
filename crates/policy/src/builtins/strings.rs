//! String functions, with Go's idea of case and of space.

use regorus::Value;

use super::{Args, Builtin, metered, shallow};
use crate::error::Outcome;
use crate::meter;
use crate::value::{self, ARRAY, BOOLEAN, Kinds, LIST, NUMBER, OBJECT, STRING};

const ONE: &[Kinds] = &[STRING];
const TWO: &[Kinds] = &[STRING, STRING];
const MANY: &[Kinds] = &[STRING | LIST, STRING | LIST];

pub(super) const TABLE: &[Builtin] = &[
    metered("concat", &[STRING, LIST], STRING, |a| {
        let (separator, parts) = (a.text(0)?, a.texts(1)?);
        meter::reserve_bytes(separator.len().saturating_mul(parts.len()))?;
        Ok(parts.join(separator).into())
    }),
    metered("contains", TWO, BOOLEAN, |a| Ok(a.text(0)?.contains(a.text(1)?).into())),
    shallow("startswith", TWO, BOOLEAN, |a| {
        meter::read(a.get(1))?;
        Ok(a.text(0)?.starts_with(a.text(1)?).into())
    }),
    shallow("endswith", TWO, BOOLEAN, |a| {
        meter::read(a.get(1))?;
        Ok(a.text(0)?.ends_with(a.text(1)?).into())
    }),
    metered("indexof", TWO, NUMBER, |a| Ok(positions(a, 1)?.pop().unwrap_or((-1_i64).into()))),
    metered("indexof_n", TWO, ARRAY, |a| Ok(positions(a, usize::MAX)?.into())),
    metered("lower", ONE, STRING, |a| map_case(a.text(0)?, lower)),
    metered("upper", ONE, STRING, |a| map_case(a.text(0)?, upper)),
    metered("replace", &[STRING, STRING, STRING], STRING, |a| {
        let (text, old, new) = (a.text(0)?, a.text(1)?, a.text(2)?);
        if old.is_empty() && !text.is_ascii() {
            return Err("OPA would insert between the bytes of a character".into());
        }
        meter::reserve_bytes(text.matches(old).count().saturating_mul(new.len()))?;
        Ok(text.replace(old, new).into())
    }),
    metered("split", TWO, ARRAY, |a| {
        let (text, separator) = (a.text(0)?, a.text(1)?);
        meter::reserve_values(text.matches(separator).count().saturating_mul(2))?;
        Ok(value::strings(
            text.split(separator).filter(|part| !(separator.is_empty() && part.is_empty())),
        ))
    }),
    metered("strings.any_prefix_match", MANY, BOOLEAN, |a| {
        any_match(a, |text, end| text.starts_with(end))
    }),
    metered("strings.any_suffix_match", MANY, BOOLEAN, |a| {
        any_match(a, |text, end| text.ends_with(end))
    }),
    metered("strings.count", TWO, NUMBER, |a| Ok(a.text(0)?.matches(a.text(1)?).count().into())),
    metered("strings.replace_n", &[OBJECT, STRING], STRING, replace_n),
    metered("strings.reverse", ONE, STRING, |a| {
        Ok(a.text(0)?.chars().rev().collect::<String>().into())
    }),
    metered("substring", &[STRING, NUMBER, NUMBER], STRING, |a| {
        let start = usize::try_from(a.integer(1)?).map_err(|_| "the offset is negative")?;
        let length = usize::try_from(a.integer(2)?).unwrap_or(usize::MAX);
        a.integer(1)?.checked_add(a.integer(2)?).ok_or("the length is too large")?;
        Ok(a.text(0)?.chars().skip(start).take(length).collect::<String>().into())
    }),
    metered("trim", TWO, STRING, |a| Ok(a.text(0)?.trim_matches(cutset(a)?).into())),
    metered("trim_left", TWO, STRING, |a| Ok(a.text(0)?.trim_start_matches(cutset(a)?).into())),
    metered("trim_right", TWO, STRING, |a| Ok(a.text(0)?.trim_end_matches(cutset(a)?).into())),
    metered("trim_prefix", TWO, STRING, |a| {
        Ok(a.text(0)?.strip_prefix(a.text(1)?).unwrap_or(a.text(0)?).into())
    }),
    metered("trim_suffix", TWO, STRING, |a| {
        Ok(a.text(0)?.strip_suffix(a.text(1)?).unwrap_or(a.text(0)?).into())
    }),
    metered("trim_space", ONE, STRING, |a| Ok(a.text(0)?.trim().into())),
];

/// Where the needle starts, in characters. Matches may overlap.
fn positions(args: Args<'_>, most: usize) -> Outcome<Vec<Value>> {
    let (mut rest, needle) = (args.text(0)?, args.text(1)?);
    let first = needle.chars().next().ok_or("the text to find is empty")?;
    let (mut found, mut position) = (Vec::new(), 0);
    while let Some(offset) = rest.find(needle).filter(|_| found.len() < most) {
        meter::reserve_values(1 + needle.len() / 16)?;
        position += rest.get(..offset).unwrap_or_default().chars().count();
        found.push(position.into());
        position += 1;
        rest = rest.get(offset + first.len_utf8()..).unwrap_or_default();
    }
    Ok(found)
}

/// Go maps one character to one character, by the tables of Unicode 15.
fn map_case(text: &str, map: fn(char) -> char) -> Outcome<Value> {
    if !text.is_ascii() {
        meter::spend(text.len())?;
    }
    let known = |c: char| c.is_ascii() || super::pattern::is_in_unicode_15(c);
    let convert =
        |c| Some(map(c)).filter(|mapped| *mapped == c || (known(c) && known(*mapped))).unwrap_or(c);
    Ok(text.chars().map(convert).collect::<String>().into())
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn upper(c: char) -> char {
    let mut mapped = c.to_uppercase();
    // Greek letters with an iota below have a one-character capital besides the longer one.
    let offset = match c {
        _ if mapped.len() == 1 => return mapped.next().unwrap_or(c),
        '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => 8,
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => 9,
        _ => 0,
    };
    char::from_u32(u32::from(c) + offset).unwrap_or(c)
}

fn any_match(args: Args<'_>, matches: fn(&str, &str) -> bool) -> Outcome<Value> {
    let (texts, ends) = (args.texts(0)?, args.texts(1)?);
    let size: usize = ends.iter().map(|end| 1 + end.len() / 16).sum();
    meter::spend(texts.len().saturating_mul(size))?;
    Ok(texts.iter().any(|text| ends.iter().any(|end| matches(text, end))).into())
}

/// At each position the first key, in sorted order, that matches is replaced.
fn replace_n(args: Args<'_>) -> Outcome<Value> {
    let pairs =
        args.object(0)?.iter_sorted().map(|(old, new)| Ok((super::text(old)?, super::text(new)?)));
    let pairs = pairs.collect::<Outcome<Vec<_>>>()?;
    if pairs.iter().any(|(old, _)| old.is_empty()) {
        return Err("a key is empty".into());
    }
    let (mut rest, mut replaced) = (args.text(1)?, String::new());
    let size: usize = pairs.iter().map(|(old, _)| 1 + old.len() / 16).sum();
    meter::spend(rest.len().saturating_mul(size) / 4)?;
    while let Some(next) = rest.chars().next() {
        if let Some((after, new)) =
            pairs.iter().find_map(|(old, new)| Some((rest.strip_prefix(old)?, new)))
        {
            meter::reserve_bytes(new.len() + 15)?;
            replaced.push_str(new);
            rest = after;
        } else {
            replaced.push(next);
            rest = rest.get(next.len_utf8()..).unwrap_or_default();
        }
    }
    Ok(replaced.into())
}

fn cutset(args: Args<'_>) -> Outcome<impl Fn(char) -> bool> {
    let cut: std::collections::BTreeSet<char> = args.text(1)?.chars().collect();
    Ok(move |c| cut.contains(&c))
}
