//! A temporary project with its own home, and a gate that serves it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::http::Endpoint;
use super::{Bench, isolated, scratch};
use crate::process::{Run, Running};

pub struct Project {
    lychgate: PathBuf,
    folder: TempDir,
    home: TempDir,
    user_home: TempDir,
    path: OsString,
}

pub struct Gate {
    pub process: Running,
    address: String,
}

impl Project {
    /// Writes each file, given as its path and text, and runs `init` in a new repository.
    pub fn new(bench: &Bench, files: &[(&str, String)]) -> Result<Self> {
        Self::with_path(bench, files, std::env::var_os("PATH").unwrap_or_default())
    }

    pub fn with_path(bench: &Bench, files: &[(&str, String)], path: OsString) -> Result<Self> {
        let (folder, home, user_home) = (scratch()?, scratch()?, scratch()?);
        let project = Self { lychgate: bench.lychgate.clone(), folder, home, user_home, path };
        fs::create_dir(project.folder.path().join("policy"))?;
        for (path, text) in files {
            fs::write(project.folder.path().join(path), text)?;
        }
        let mut git = isolated("git", project.user_home.path(), &project.path);
        git.arg("init").arg(project.folder()).read()?;
        project.command(&["init", "--yes"]).read()?;
        Ok(project)
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = isolated(&self.lychgate, self.user_home.path(), &self.path);
        command.args(args).current_dir(&self.folder).env("LYCHGATE_HOME", self.home());
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = isolated("sh", self.user_home.path(), &self.path);
        command.args(["-c", script]).current_dir(&self.folder);
        command
    }

    pub fn serve(&self) -> Result<Gate> {
        let mut process = self.command(&["serve", "--listen", "127.0.0.1:0"]).start()?;
        let line = process.first_line()?;
        let address = line.strip_prefix("listening on ").context("the gate did not start")?;
        Ok(Gate { address: address.into(), process })
    }

    /// How many decisions on the ledger allowed an action on this target.
    pub fn allowed(&self, target: &str) -> Result<usize> {
        let target = format!("target={target}");
        let mut log = self.command(&["log", "--where", "verdict=allow", "--where", &target]);
        Ok(log.read()?.lines().count())
    }

    /// The size of everything in the home: the ledger, its log and its snapshots.
    pub fn stored_bytes(&self) -> Result<u64> {
        size(self.home())
    }
}

impl Gate {
    pub fn endpoint(&self, path: &str, token: Option<&str>) -> Endpoint {
        Endpoint::new(format!("{}{path}", self.address), token.map(String::from))
    }
}

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
