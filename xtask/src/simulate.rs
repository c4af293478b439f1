//! `cargo xtask simulate`: the long run of `crates/gate/tests/simulation`.

use anyhow::Result;

use crate::process::Run;
use crate::workspace;

#[derive(clap::Args)]
pub struct Options {
    /// How many seeds to run. They use every core, unless RAYON_NUM_THREADS says otherwise
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
}

pub fn run(Options { seeds, from }: &Options) -> Result<()> {
    workspace::cargo()
        .args(["test", "--package", "lychgate-gate", "--profile", "simulation"])
        .args(["--test", "simulation", "--", "--ignored", "--nocapture", "many_seeds"])
        .env("SIMULATE_SEEDS", seeds.to_string())
        .env("SIMULATE_FROM", from.to_string())
        .run()
}
