//! Searches for inputs that break the checks in `fuzz/`.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{tools, workspace};

const INPUT_SECONDS_MAX: u32 = 20;
const MEMORY_MIB_MAX: u32 = 1_024;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run each target
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    minutes: u32,
    /// The name of a file in fuzz/targets, without `.rs` [default: each in turn]
    target: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let all = cargo_fuzz("list")?.read()?;
    let is_asked = |name: &&str| options.target.as_ref().is_none_or(|asked| asked == name);
    let names = Vec::from_iter(all.lines().filter(is_asked));
    ensure!(!names.is_empty(), "there is no such target, only {}", all.replace('\n', ", "));
    let mut failed = Vec::new();
    for name in names {
        if let Err(error) = search(name, options.minutes) {
            eprintln!("error: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

/// What it learns is kept under `target/`, for the next run to start from.
fn search(name: &str, minutes: u32) -> Result<()> {
    let output = workspace::target()?.join("fuzz");
    let corpus = output.join("corpus").join(name);
    fs::create_dir_all(&corpus)?;
    cargo_fuzz("run")?
        // The parsers are safe Rust: they need this profile's overflow checks, and no sanitizer.
        .args(["--dev", "--sanitizer", "none", "--target-dir"])
        .arg(&output)
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "1")
        // The C libraries are slow to optimise, and do little here.
        .env("CFLAGS", "-O0")
        .arg(name)
        .arg(corpus)
        .args([&format!("fuzz/seeds/{name}"), "--", "-print_final_stats=1"])
        .arg(format!("-dict=fuzz/dictionaries/{name}"))
        .arg(format!("-max_total_time={}", minutes * 60))
        .arg(format!("-timeout={INPUT_SECONDS_MAX}"))
        .arg(format!("-rss_limit_mb={MEMORY_MIB_MAX}"))
        .run()
}

fn cargo_fuzz(verb: &str) -> Result<Command> {
    let mut cargo = workspace::cargo();
    cargo.env("PATH", tools::path_with_cargo_fuzz()?).args(["fuzz", verb]);
    Ok(cargo)
}
