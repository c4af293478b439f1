//! `lychgate doctor`.

use std::process::ExitCode;

use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub fn run(self) -> ExitCode {
        let checks = lychgate_sandbox::doctor();
        for check in &checks {
            if self.format.json {
                out!("{}", show::json(check));
                continue;
            }
            out!(
                "{:<7} {}: {}",
                if check.passed { "ok" } else { "FAILED" },
                check.name,
                check.detail
            );
            check.fix.iter().flat_map(|fix| fix.lines()).for_each(|line| out!("        {line}"));
        }
        if checks.iter().all(|check| check.passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
