//! `lychgate policy`.

use std::sync::Arc;

use lychgate_core::Rulebook;

use crate::fail::Result;
use crate::project::pins::Pins;
use crate::project::{PolicyFiles, Project};
use crate::show;

#[derive(clap::Subcommand)]
pub enum Policy {
    /// Load the config, policy and data as `ratify` would. Needs no ledger and starts no server
    Check,
}

impl Policy {
    pub async fn run(self) -> Result {
        let (Self::Check, project) = (self, Project::find()?);
        let charter = Arc::new(project.config()?.charter(
            "founder",
            &Pins::new(),
            PolicyFiles::read(&project)?,
        )?);
        Rulebook::new(charter.clone(), Default::default()).check()?;
        show::charter::warnings(&charter, |_| true);
        if charter.policy.is_empty() {
            note!("note: there is no policy/*.rego, so everything will be denied");
        }
        out!("The config and policy are sound.");
        Ok(())
    }
}
