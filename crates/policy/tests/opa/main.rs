//! Compares this crate with the real OPA on seeded, generated cases.
//!
//! `OPA` is the path of the program. `SEED` chooses other cases, and `SCALE` multiplies their
//! number. With `--nocapture` it lists each case that OPA answers and this crate does not.
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod builtins;
#[path = "../common/mod.rs"]
mod common;
mod language;
mod operands;
mod oracle;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(setting("SEED", 1))
}

fn scaled(count: u64) -> u64 {
    count * setting("SCALE", 1)
}

fn pick<T: Copy>(rng: &mut fastrand::Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}
