//! `cargo xtask crash`: the long run of `tests/interop/crashes/kills.rs`.

use anyhow::Result;

use crate::process::Run;
use crate::workspace;

#[derive(clap::Args)]
pub struct Options {
    /// How many times to `kill -9` a gate
    #[arg(long, default_value_t = 1_000, value_parser = clap::value_parser!(u64).range(1..))]
    kills: u64,
}

pub fn run(Options { kills }: &Options) -> Result<()> {
    workspace::cargo()
        .args(["test", "--workspace", "--test", "interop", "--", "--nocapture", "crashes::kills::"])
        .env("CRASH_KILLS", kills.to_string())
        .run()
}
