//! Outside programs at pinned versions, installed under `target/tools/` on first use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::process::Run;
use crate::workspace;

const OPA: &str = "opa=1.17.0";
const WRK: &str = "wrk=4.2.0";
const RUFF: &str = "ruff==0.17.8";
const PYTHON_PEERS: &str = include_str!("../../tests/interop/peers/requirements.txt");
const NODE_PEERS: &str = include_str!("../../tests/interop/peers/package.json");

/// Programs that are tested as the system has them, each with the package that stands in if not.
const SYSTEM_PROGRAMS: [(&str, &str); 4] = [
    ("strace", "strace"),
    ("ssh-keygen", "openssh"),
    ("ssh-agent", "openssh"),
    ("ssh-add", "openssh"),
];

pub fn opa() -> Result<PathBuf> {
    Ok(conda("opa", OPA)?.join("opa"))
}

pub fn wrk() -> Result<PathBuf> {
    Ok(conda("wrk", WRK)?.join("wrk"))
}

pub fn ruff() -> Result<PathBuf> {
    Ok(venv("ruff", RUFF)?.join("bin/ruff"))
}

pub fn python_venv() -> Result<PathBuf> {
    venv("python", PYTHON_PEERS)
}

pub fn node_modules() -> Result<PathBuf> {
    let folder = installed("node", NODE_PEERS, |folder| {
        require("npm", "install Node.js 20 or later")?;
        fs::create_dir_all(folder)?;
        fs::write(folder.join("package.json"), NODE_PEERS)?;
        let quiet = ["--no-audit", "--no-fund", "--no-update-notifier"];
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts"]).args(quiet).current_dir(folder).run()
    })?;
    Ok(folder.join("node_modules"))
}

/// `PATH`, followed by the folders of any system programs that had to be installed.
pub fn path_with_system_programs() -> Result<OsString> {
    let mut folders = path();
    for (program, package) in SYSTEM_PROGRAMS {
        if !is_among(&folders, program) {
            folders.push(conda(package, package)?);
        }
    }
    Ok(env::join_paths(folders)?)
}

/// The folder of a conda-forge package's programs.
fn conda(name: &str, package: &str) -> Result<PathBuf> {
    let folder = installed(name, package, |folder| {
        let remedy = "install it with your package manager (`brew install micromamba`, or \
                      conda-forge's `micromamba` package), or as the Mamba project's \
                      \"Micromamba Installation\" page describes";
        require("micromamba", remedy)?;
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(folder)
            .arg(package)
            .run()
    })?;
    Ok(folder.join("bin"))
}

fn venv(name: &str, requirements: &str) -> Result<PathBuf> {
    installed(name, requirements, |folder| {
        require("python3", "install Python 3.10 or later, with its `venv` module")?;
        Command::new("python3").args(["-m", "venv"]).arg(folder).run()?;
        Command::new(folder.join("bin/pip"))
            .args(["install", "--quiet", "--disable-pip-version-check"])
            .args(requirements.lines())
            .run()
    })
}

/// The tool's folder, filled afresh unless an earlier run finished installing the same `pins`.
fn installed(name: &str, pins: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = workspace::target()?.join("tools").join(name);
    // Installed scripts name their own folder, so one that has moved is installed again.
    let (stamp, wanted) = (folder.join(".pins"), format!("{}\n{pins}", folder.display()));
    if fs::read_to_string(&stamp).is_ok_and(|found| found == wanted) {
        return Ok(folder);
    }
    eprintln!("installing {}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    install(&folder).with_context(|| format!("cannot install {name}"))?;
    fs::write(stamp, wanted)?;
    Ok(folder)
}

fn require(program: &str, remedy: &str) -> Result<()> {
    ensure!(is_among(&path(), program), "`{program}` is not on PATH: {remedy}");
    Ok(())
}

fn path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

fn is_among(folders: &[PathBuf], program: &str) -> bool {
    folders.iter().any(|folder| folder.join(program).is_file())
}
