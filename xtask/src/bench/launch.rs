//! Running `true` in a sandbox, under the config that `init` writes, beside other sandboxes.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::project::Project;
use super::table::Target::AtMost;
use super::table::{Row, Table};
use super::{Bench, isolated, median, milliseconds, scratch};
use crate::process::Run;
use crate::tools;

const CODEX_SETTINGS: &str = r#"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
"#;

/// With a host listed, it starts its proxy as the gate does.
const SRT_SETTINGS: &str = r#"{
  "network": { "allowedDomains": ["origin.test"], "deniedDomains": [] },
  "filesystem": { "allowWrite": ["."], "denyRead": [], "denyWrite": [] }
}"#;

const BWRAP_ARGUMENTS: &str = "--unshare-all --ro-bind / / --proc /proc --dev /dev true";

struct Side {
    name: &'static str,
    command: Command,
    rounds_ms: Vec<f64>,
    launches: usize,
}

pub fn run(bench: &Bench, table: &mut Table) -> Result<()> {
    let path = tools::srt_path()?;
    let project = Project::with_path(bench, &[], path.clone())?;
    let (codex_home, srt_home, empty_home) = (scratch()?, scratch()?, scratch()?);
    fs::create_dir(codex_home.path().join(".codex"))?;
    fs::write(codex_home.path().join(".codex/config.toml"), CODEX_SETTINGS)?;
    fs::write(srt_home.path().join(".srt-settings.json"), SRT_SETTINGS)?;

    let side = |name, mut command: Command, arguments: &str| {
        command.args(arguments.split(' ')).current_dir(project.folder());
        Side { name, command, rounds_ms: Vec::new(), launches: 0 }
    };
    let codex = isolated(tools::native_codex()?, codex_home.path(), &path);
    let mut sides = [
        side("gate", project.command(&[]), "run -- true"),
        side("Codex", codex, "sandbox -- true"),
        side("srt", isolated("srt", srt_home.path(), &path), "true"),
        side("bubblewrap", isolated("bwrap", empty_home.path(), &path), BWRAP_ARGUMENTS),
    ];
    // The first launch fills caches and makes keys.
    sides.iter_mut().try_for_each(|side| side.launch().map(drop))?;
    for _ in 0..bench.rounds {
        sides.iter_mut().try_for_each(|side| side.round(bench.round))?;
    }

    let [gate, codex, srt, bwrap] = &sides;
    let recorded = project.allowed("sandbox")?;
    ensure!(recorded == gate.launches, "{} launches, but {recorded} records", gate.launches);
    let beside = |peer: &Side| Row::new("run `true`", gate.ms(), "ms").beside(peer.name, peer.ms());
    table.add(beside(codex).target(AtMost(1.0)));
    table.add(beside(srt).target(AtMost(0.1)));
    table.add(beside(bwrap));
    Ok(())
}

impl Side {
    fn round(&mut self, length: Duration) -> Result<()> {
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < length {
            times.push(self.launch()?);
        }
        let (count, typical) = (times.len(), median(times));
        eprintln!("  {}: {typical:.1} ms, over {count} launches", self.name);
        self.rounds_ms.push(typical);
        Ok(())
    }

    fn launch(&mut self) -> Result<f64> {
        let started = Instant::now();
        self.command.read()?;
        self.launches += 1;
        Ok(milliseconds(started.elapsed()))
    }

    fn ms(&self) -> f64 {
        median(self.rounds_ms.iter().copied())
    }
}
