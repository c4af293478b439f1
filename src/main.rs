//! The `lychgate` command. It reads files and terminals and translates; the gate decides.

#[macro_use]
mod show;

mod commands;
mod desk;
mod fail;
mod home;
mod key;
mod project;
mod remote;
mod signing;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::fail::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Lychgate is the only way out for an AI agent: every action is judged, recorded and signed
/// before it happens, and anyone can recompute the verdicts offline.
#[derive(Parser)]
#[command(name = "lychgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(tracing::Level::WARN)
        .init();
    run(command).unwrap_or_else(|error| fail::report(&error))
}

fn run(command: Command) -> Result<ExitCode> {
    let mut builder = match command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().thread_stack_size(16 << 20).build().map_err(fail::system)?;
    let status = runtime.block_on(command.run());
    // A read of standard input cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    status
}
