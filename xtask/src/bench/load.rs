//! Load from wrk, which cycles through requests that were built beforehand.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::http::Endpoint;
use super::{Bench, median, scratch};
use crate::process::{Run, Running};

/// The number of connections that counts as full load.
pub const CONNECTIONS: u64 = 64;
/// The script that [`arguments`] expects in wrk's folder: its name and text.
pub const SCRIPT: (&str, &str) = ("cycle.lua", include_str!("cycle.lua"));
const BACKGROUND_TIME_MAX: Duration = Duration::from_secs(3_600);

pub struct Load {
    wrk: PathBuf,
    round: Duration,
    endpoint: Endpoint,
    files: TempDir,
    /// Whether each request has an idempotency key that no other has.
    pub is_keyed: bool,
}

/// One run of wrk in which every request succeeded.
#[derive(Deserialize)]
pub struct Round {
    pub requests: u64,
    pub median_ms: f64,
    pub p99_ms: f64,
    seconds: f64,
    bad_replies: u64,
    socket_errors: u64,
}

#[derive(Default)]
pub struct Rounds(Vec<Round>);

impl Load {
    pub fn new(bench: &Bench, endpoint: &Endpoint, bodies: &[Value]) -> Result<Self> {
        let files = scratch()?;
        let lines = String::from_iter(bodies.iter().map(|body| format!("{body}\n")));
        fs::write(files.path().join("bodies.jsonl"), lines)?;
        fs::write(files.path().join(SCRIPT.0), SCRIPT.1)?;
        Ok(Self {
            wrk: bench.wrk.clone(),
            round: bench.round,
            endpoint: endpoint.clone(),
            files,
            is_keyed: false,
        })
    }

    pub fn round(&self, connections: u64) -> Result<Round> {
        Round::parse(&self.start(connections, self.round)?.finish()?)
    }

    /// Keeps up full load for as long as `work` takes.
    pub fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Round)> {
        let wrk = self.start(CONNECTIONS, BACKGROUND_TIME_MAX)?;
        let done = work()?;
        Ok((done, Round::parse(&wrk.interrupt()?)?))
    }

    fn start(&self, connections: u64, length: Duration) -> Result<Running> {
        Command::new(&self.wrk)
            .args(arguments(connections, length))
            .args([&self.endpoint.url, "--", "bodies.jsonl"])
            .args(&self.endpoint.token)
            .args(self.is_keyed.then(|| lychgate_gate::random::<8>().to_string()))
            .current_dir(&self.files)
            .start()
    }
}

/// One round, divided among several endpoints. Its times are the worst of theirs.
pub fn together(loads: &[&Load], connections: u64) -> Result<Round> {
    let share = |n: usize| (connections + n as u64) / loads.len() as u64;
    let started = loads.iter().enumerate().map(|(n, load)| load.start(share(n), load.round));
    let running = started.collect::<Result<Vec<_>>>()?;
    let rounds = running.into_iter().map(|wrk| Round::parse(&wrk.finish()?));
    let sum = |all: Round, one: Round| Round {
        requests: all.requests + one.requests,
        median_ms: all.median_ms.max(one.median_ms),
        p99_ms: all.p99_ms.max(one.p99_ms),
        seconds: all.seconds.max(one.seconds),
        ..all
    };
    rounds.collect::<Result<Vec<_>>>()?.into_iter().reduce(sum).context("there is no load")
}

/// wrk's arguments, up to the URL.
pub fn arguments(connections: u64, length: Duration) -> [String; 5] {
    [
        "--threads=1".into(),
        "--timeout=10s".into(),
        format!("--script={}", SCRIPT.0),
        format!("--connections={connections}"),
        format!("--duration={}", length.as_secs()),
    ]
}

impl Round {
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.seconds
    }

    pub fn parse(output: &str) -> Result<Self> {
        let summary = serde_json::from_str(output.lines().last().unwrap_or_default());
        let round: Self = summary.with_context(|| format!("wrk gave no summary:\n{output}"))?;
        let clean = round.requests > 0 && round.bad_replies == 0 && round.socket_errors == 0;
        ensure!(clean, "requests failed under load:\n{output}");
        Ok(round)
    }
}

impl Rounds {
    /// Keeps a round and shows it, so that the spread behind a median can be seen.
    pub fn add(&mut self, side: &str, round: Round) {
        eprintln!("  {side}: {:.0} a second, p99 {:.1} ms", round.rate(), round.p99_ms);
        self.0.push(round);
    }

    pub fn rate(&self) -> f64 {
        median(self.0.iter().map(Round::rate))
    }

    pub fn median_ms(&self) -> f64 {
        median(self.0.iter().map(|round| round.median_ms))
    }

    pub fn p99_ms(&self) -> f64 {
        median(self.0.iter().map(|round| round.p99_ms))
    }
}
