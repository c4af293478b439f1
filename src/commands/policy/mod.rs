//! `lychgate policy`.

mod case;
mod check;
mod draft;
mod rehearsal;
mod test;

use crate::fail::Result;

#[derive(clap::Subcommand)]
pub enum Policy {
    /// Load the files as `ratify` would, and find misspelt names. Needs no ledger and starts no server
    Check,
    /// Run the Rego tests and the example intents. Needs no ledger and starts no server
    Test(test::Test),
}

impl Policy {
    pub async fn run(self) -> Result {
        match self {
            Self::Check => check::run(),
            Self::Test(command) => command.run(),
        }
    }
}
