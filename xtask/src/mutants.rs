//! Mutation testing, of what `.cargo/mutants.toml` names.

use anyhow::Result;

use crate::process::Run;
use crate::{tools, workspace};

pub fn run(arguments: &[String]) -> Result<()> {
    let mut cargo = workspace::cargo();
    cargo.env("PATH", tools::path_with_cargo_mutants()?);
    cargo.args(["mutants", "--package", "lychgate-core", "--package", "lychgate-verify"]);
    cargo.args(arguments).run()
}
