//! What the evaluation on this thread has spent in built-ins, and which numbers it has seen
//! spelt unusually.
//!
//! regorus calls built-ins with no context, so this lives in the thread. [`start`] resets all of
//! it: nothing that ran earlier can change an answer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use regorus::Value;

use crate::error::Outcome;
use crate::spelling::{self, Spellings};

/// One unit is one value visited, or 16 bytes of text.
const WORK_UNITS_MAX: usize = 64_000_000;
/// Building costs this much more than reading, which bounds memory as well as time.
const BUILD_FACTOR: usize = 8;
const BYTES_PER_UNIT: usize = 16;
const VALUE_DEPTH_MAX: usize = 128;

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
    static ROUND: Cell<u64> = const { Cell::new(0) };
    static SPELLINGS: RefCell<Spellings> = const { RefCell::new(BTreeMap::new()) };
}

pub(crate) fn start(spellings: &Spellings) {
    LEFT.set(WORK_UNITS_MAX);
    ROUND.set(ROUND.get().wrapping_add(1));
    SPELLINGS.with_borrow_mut(|current| current.clone_from(spellings));
}

/// Tells one evaluation on this thread from the next.
pub(crate) fn round() -> u64 {
    ROUND.get()
}

pub(crate) fn spend(units: usize) -> Outcome<()> {
    let left = LEFT.get().checked_sub(units).ok_or("the policy did too much work on this input")?;
    LEFT.set(left);
    Ok(())
}

pub(crate) fn read_bytes(bytes: usize) -> Outcome<()> {
    spend(1 + bytes / BYTES_PER_UNIT)
}

/// Pays for values before they are allocated.
pub(crate) fn reserve_values(count: usize) -> Outcome<()> {
    spend(count.saturating_mul(BUILD_FACTOR))
}

/// Pays for text before it is allocated.
pub(crate) fn reserve_bytes(bytes: usize) -> Outcome<()> {
    reserve_values(bytes / BYTES_PER_UNIT)
}

/// Pays for visiting all of a value, and refuses one that nests too deeply to recurse over.
pub(crate) fn read(value: &Value) -> Outcome<()> {
    weigh(value, 0)
}

/// Pays for a new value: to hold its top level, and to visit all of it.
pub(crate) fn built(value: &Value) -> Outcome<()> {
    match value {
        Value::String(text) => reserve_bytes(text.len())?,
        Value::Array(items) => reserve_values(items.len())?,
        Value::Set(items) => reserve_values(items.len())?,
        Value::Object(fields) => reserve_values(2 * fields.len())?,
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::Undefined => return Ok(()),
    }
    read(value)
}

pub(crate) fn note_spelling(number: &Value, text: &str) {
    SPELLINGS.with_borrow_mut(|all| {
        let spelling = all.entry(number.clone()).or_default();
        spelling.texts.insert(text.to_owned());
        spelling.only_compared = false;
    });
}

pub(crate) fn add_spellings(more: &Spellings) {
    SPELLINGS.with_borrow_mut(|all| spelling::merge(all, more));
}

/// Runs `work` with no spellings but its own, and gives those too.
pub(crate) fn apart<T>(work: impl FnOnce() -> T) -> (T, Spellings) {
    let outer = SPELLINGS.take();
    (work(), SPELLINGS.replace(outer))
}

pub(crate) fn spellings<T>(look: impl FnOnce(&Spellings) -> T) -> T {
    SPELLINGS.with_borrow(look)
}

fn weigh(value: &Value, depth: usize) -> Outcome<()> {
    if depth > VALUE_DEPTH_MAX {
        return Err("a value nests too deeply".into());
    }
    let inner = |item| weigh(item, depth + 1);
    match value {
        Value::String(text) => return read_bytes(text.len()),
        Value::Array(items) => items.iter().try_for_each(inner)?,
        Value::Set(items) => items.iter().try_for_each(inner)?,
        Value::Object(fields) => fields.iter().flat_map(|(k, v)| [k, v]).try_for_each(inner)?,
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::Undefined => {}
    }
    spend(1)
}
