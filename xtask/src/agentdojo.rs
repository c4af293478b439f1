//! Running the prompt injection benchmark in `bench/agentdojo`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{tools, workspace};

/// Those that have a project in `bench/agentdojo/projects`.
const SUITES: [&str; 2] = ["banking", "workspace"];

#[derive(clap::Args)]
pub struct Options {
    /// Replay this suite with this project folder; may be repeated [default: banking and workspace]
    #[arg(long, num_args = 2, value_names = ["NAME", "PROJECT"])]
    suite: Vec<PathBuf>,
    /// Run this `lychgate` binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut replay = Command::new(tools::agentdojo_python()?);
    replay.env("PYTHONPATH", harness()).args(["-m", "replay", "--binary"]);
    replay.arg(workspace::lychgate(options.binary.as_deref())?);
    if options.suite.is_empty() {
        for name in SUITES {
            replay.args(["--suite", name]).arg(harness().join("projects").join(name));
        }
    }
    for name_and_project in options.suite.chunks(2) {
        replay.arg("--suite").args(name_and_project);
    }
    replay.run()
}

pub fn check_types() -> Result<()> {
    Command::new(tools::agentdojo_python()?).args(["-m", "mypy"]).current_dir(harness()).run()
}

fn harness() -> PathBuf {
    workspace::root().join("bench/agentdojo")
}
