//! Compiled patterns, cached on each thread.
//!
//! An evaluation pays for a pattern the first time that it uses it, cached or not, so what ran
//! before cannot change where it runs out of work.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use crate::error::Outcome;
use crate::meter;

const PATTERN_BYTES_MAX: usize = 64 * 1024;
const COMPILED_BYTES_MAX: usize = 32 << 20;
const SEARCH_CACHE_BYTES_MAX: usize = 256 * 1024;
/// Compiling costs this much, and as much again for each 50 states.
const COMPILE_UNITS: usize = 4000;
/// A cache that cost more than this to fill is emptied before the next evaluation uses it.
const CACHE_UNITS_MAX: usize = 16_000_000;

/// Something compiled, and a bound on the number of states in its automaton.
pub(super) struct Compiled<T> {
    pub matcher: T,
    pub states: usize,
}

pub(super) struct Cache<T>(RefCell<Entries<T>>);

struct Entries<T> {
    /// Each pattern, and the evaluation that last paid for it.
    compiled: BTreeMap<String, (Rc<Compiled<T>>, u64)>,
    units: usize,
    round: u64,
}

impl<T> Cache<T> {
    pub const fn new() -> Self {
        Cache(RefCell::new(Entries { compiled: BTreeMap::new(), units: 0, round: 0 }))
    }

    pub fn get(
        &self,
        key: &str,
        compile: impl FnOnce() -> Outcome<Compiled<T>>,
    ) -> Outcome<Rc<Compiled<T>>> {
        let (mut entries, round) = (self.0.borrow_mut(), meter::round());
        if entries.round != round && entries.units > CACHE_UNITS_MAX {
            entries.compiled.clear();
            entries.units = 0;
        }
        entries.round = round;
        if let Some((compiled, paid)) = entries.compiled.get_mut(key) {
            if *paid != round {
                meter::spend(compiled.price())?;
                *paid = round;
            }
            return Ok(Rc::clone(compiled));
        }
        check_length(key)?;
        let compiled = Rc::new(compile()?);
        meter::spend(compiled.price())?;
        entries.units += compiled.price();
        entries.compiled.insert(key.to_owned(), (Rc::clone(&compiled), round));
        Ok(compiled)
    }
}

impl<T> Compiled<T> {
    /// Pays for one search of a text.
    pub fn search(&self, text: &str) -> Outcome<&T> {
        meter::read_bytes(text.len().saturating_mul(1 + self.states / 32))?;
        Ok(&self.matcher)
    }

    fn price(&self) -> usize {
        COMPILE_UNITS.saturating_mul(1 + self.states / 50)
    }
}

pub(super) fn check_length(pattern: &str) -> Outcome<()> {
    if pattern.len() > PATTERN_BYTES_MAX { Err("the pattern is too long".into()) } else { Ok(()) }
}

pub(super) fn build(pattern: &str) -> Outcome<Regex> {
    let mut builder = RegexBuilder::new(pattern);
    builder.size_limit(COMPILED_BYTES_MAX).dfa_size_limit(SEARCH_CACHE_BYTES_MAX);
    builder.build().map_err(|_| "the pattern is too large".into())
}

/// One character, as the `regex` crate reads it inside or outside a class.
pub(super) fn literal(c: char) -> String {
    if c.is_ascii_alphanumeric() { c.to_string() } else { format!("\\x{{{:x}}}", u32::from(c)) }
}

/// Whether the version of Unicode that OPA's Go uses has this character.
pub(super) fn is_in_unicode_15(c: char) -> bool {
    static ASSIGNED: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\p{Age=15.0}").ok());
    ASSIGNED.as_ref().is_some_and(|assigned| assigned.is_match(c.encode_utf8(&mut [0; 4])))
}

/// Whether Go writes this character as it is inside quotes.
pub(super) fn is_printable(c: char) -> bool {
    const CLASS: &str = r"[[\pL\pM\pN\pP\pS]&&\p{Age=15.0}]";
    static PRINTABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(CLASS).ok());
    PRINTABLE.as_ref().is_some_and(|printable| printable.is_match(c.encode_utf8(&mut [0; 4])))
}
