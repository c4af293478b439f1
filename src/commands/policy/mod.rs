//! `lychgate policy`.

mod case;
mod check;
mod draft;
mod rehearsal;
pub mod replay;
mod suggest;
mod test;

use crate::fail::Result;

#[derive(clap::Subcommand)]
pub enum Policy {
    /// Load the files as `ratify` would, and find misspelt names. Needs no ledger and starts no server
    Check,
    /// Run the Rego tests and the example intents. Needs no ledger and starts no server
    Test(test::Test),
    /// Run the recorded history under the files on disk, and list each verdict that would change
    Replay(replay::Replay),
    /// Draft rules, surfaces and budgets for what a run was denied or a person approved
    Suggest(suggest::Suggest),
}

impl Policy {
    pub async fn run(self) -> Result {
        match self {
            Self::Check => check::run(),
            Self::Test(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Suggest(command) => command.run().await,
        }
    }
}
