//! The real sequencer and pipeline, stepped from a seed over a fake store, anchor and clock.
//!
//! `run` makes things happen, `model` and `table` say which records may follow, and `promises` what
//! may be released or told. `cargo xtask simulate` runs many more seeds.

#![cfg(test)]

mod cast;
mod clients;
mod fakes;
mod model;
mod promises;
mod run;
mod table;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lychgate_core::Reason;
use rayon::prelude::*;

use crate::cast::Cast;
use crate::run::Run;
use crate::world::Tally;

const QUICK_SEEDS: Range<u64> = 0..100;
/// How many seeds there are between two lines of progress.
const STRETCH: u64 = 5_000;

/// Each of these must happen under some seed, as must each reason for a verdict.
#[rustfmt::skip]
const EVENTS: &[&str] = &[
    "allow:policy", "deny:policy", "effect", "repeat", "batch", "assessed again", "waited", "cancelled",
    "outcome done", "outcome failed", "outcome unknown", "error key-reused",
    "order handed out", "order reported", "order leased again", "order refused", "order lost",
    "act approve", "act reject", "act refuse", "act withdraw", "act ratify", "act revoke",
    "act resolve", "act enter_stasis", "act exit_stasis", "act gate_keys",
    "write lost", "write landed", "write unsynced", "read fails", "anchor fails", "overtaken",
    "crash at a read", "crash at the lock", "crash at a commit", "crash at the mark",
    "crash in doubt", "crash between steps", "power cut", "snapshot read", "no snapshot",
    "restore", "restore under gates", "alarm restored", "refusal restored",
    "clock forward", "clock back", "alarm clock", "alarm write_failure", "error disk-full", "reserve used",
];

#[test]
fn no_seed_breaks_a_promise() {
    let tally = simulate(QUICK_SEEDS);
    let is_reached = |reason: &str| tally.keys().any(|kind| kind.ends_with(&format!(":{reason}")));
    let reasons = Reason::ALL.iter().map(|reason| reason.word()).filter(|word| !is_reached(word));
    let events = EVENTS.iter().copied().filter(|event| !tally.contains_key(*event));
    assert_eq!(Vec::from_iter(reasons.chain(events)), [""; 0], "no seed reaches these");
}

#[test]
fn a_gate_does_not_take_anothers_lease_of_the_same_order_for_its_own_lost_commit() {
    let (history, _) = play(&Cast::new(), 105_816).unwrap();
    assert!(format!("{history:?}").contains("overtaken"));
}

#[test]
fn a_seed_has_one_history() {
    let histories = |cast| [1, 2, 3, 4].map(|seed| play(&cast, seed).unwrap().0);
    let first = histories(Cast::new());
    assert_eq!(first, histories(Cast::new()));
    assert_ne!(first[0], first[1]);
}

#[test]
#[ignore = "`cargo xtask simulate` runs it, with the seeds that it is given"]
fn many_seeds() {
    let [from, count] = ["SIMULATE_FROM", "SIMULATE_SEEDS"]
        .map(|name| std::env::var(name).expect(name).parse::<u64>().unwrap());
    let (end, mut tally) = (from.saturating_add(count), Tally::new());
    for start in (from..end).step_by(STRETCH.try_into().unwrap()) {
        let stop = end.min(start.saturating_add(STRETCH));
        tally = sum(tally, simulate(start..stop));
        println!("seeds {from} to {} hold", stop - 1);
    }
    tally.iter().for_each(|(kind, count)| println!("{count:>12} {kind}"));
}

/// Fails at the first seed that breaks a promise, and shows its history.
fn simulate(seeds: Range<u64>) -> Tally {
    let cast = Cast::new();
    let played = seeds.into_par_iter().map(|seed| match play(&cast, seed) {
        Ok((_, tally)) => Ok(tally),
        Err(history) => Err((seed, history)),
    });
    played.try_reduce(Tally::new, |all, more| Ok(sum(all, more))).unwrap_or_else(
        |(seed, history)| {
            println!("{}", history.join("\n"));
            panic!("seed {seed} fails: `cargo xtask simulate --from {seed} --seeds 1` repeats it")
        },
    )
}

/// Gives the history, as far as it got.
fn play(cast: &Cast, seed: u64) -> Result<(Vec<String>, Tally), Vec<String>> {
    // The pipeline's timers need a runtime. Nothing drives it, so none of them ever fires.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_entered, mut run) = (runtime.enter(), Run::new(cast, seed));
    let played = catch_unwind(AssertUnwindSafe(|| run.play()));
    let mut world = run.world();
    let history = std::mem::take(&mut world.history);
    if played.is_ok() { Ok((history, std::mem::take(&mut world.tally))) } else { Err(history) }
}

fn sum(mut all: Tally, more: Tally) -> Tally {
    more.into_iter().for_each(|(kind, count)| *all.entry(kind).or_default() += count);
    all
}
