//! Runs each case in a process of its own, with a made-up home. Root runs each as an ordinary user too.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a case fails by panicking")]

/// Lists a module's cases under their own names.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[super::Case] = &[$((stringify!($case), $case)),*];
    };
}

mod files;
mod git;
mod layers;
mod network;
mod probe;
mod processes;
mod project;
mod staged;
mod terminal;
mod toolchains;

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

type Case = (&'static str, fn());

const NOBODY: u32 = 65_534;
const CASE_TIME_MAX: Duration = Duration::from_secs(60);

pub fn main() -> ExitCode {
    let modules = [
        files::CASES,
        git::CASES,
        layers::CASES,
        network::CASES,
        processes::CASES,
        staged::CASES,
        terminal::CASES,
        toolchains::CASES,
    ];
    let cases = modules.concat();
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str)).as_slice() {
        ["--case", name] => {
            thread::spawn(|| {
                thread::sleep(CASE_TIME_MAX);
                eprintln!("out of time");
                std::process::exit(1);
            });
            cases.iter().find(|case| case.0 == *name).unwrap().1();
        }
        ["--probe", what @ ..] => probe::main(what),
        ["--gate", command @ ..] => project::gate(command),
        ["--session"] => terminal::session(),
        words => return run_all(&cases, words),
    }
    ExitCode::SUCCESS
}

fn run_all(cases: &[Case], words: &[&str]) -> ExitCode {
    // The build folder may be closed to other users.
    let shared = tempfile::tempdir().unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o755)).unwrap();
    let program = shared.path().join("suite");
    fs::copy(env::current_exe().unwrap(), &program).unwrap();

    let filters = Vec::from_iter(words.iter().filter(|word| !word.starts_with("--")));
    let users: &[_] =
        if rustix::process::geteuid().is_root() { &[Some(NOBODY), None] } else { &[None] };
    let (mut passed, mut failed) = (0, 0);
    for (name, _) in cases
        .iter()
        .filter(|case| filters.is_empty() || filters.iter().any(|word| case.0.contains(*word)))
    {
        for user in users {
            let label = if user.is_some() { " (unprivileged)" } else { "" };
            match run_case(&program, name, *user) {
                Ok(()) => {
                    passed += 1;
                    println!("test {name}{label} ... ok");
                }
                Err(output) => {
                    failed += 1;
                    println!("test {name}{label} ... FAILED\n{output}");
                }
            }
        }
    }
    println!("\n{passed} passed, {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_case(program: &Path, name: &str, user: Option<u32>) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    chown(&root, user, user).unwrap();
    let mut command = Command::new(program);
    command.args(["--case", name]).current_dir(&root).stdin(Stdio::null()).env_clear();
    command.env("HOME", root.join("home")).env("PATH", "/usr/local/bin:/usr/bin:/bin");
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GATE_TOKEN", "canary-variable");
    if let Some(user) = user {
        command.uid(user).gid(user);
    }
    let output = command.output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}
