//! `lychgate ratify`.

use std::sync::Arc;

use lychgate_core::{Act, Charter, Rulebook};
use lychgate_gate::{Query, Standing};

use crate::fail::Result;
use crate::project::pins::pin;
use crate::project::{PolicyFiles, Project};
use crate::show;
use crate::signing::Signing;

#[derive(clap::Args)]
pub struct Ratify {
    #[command(flatten)]
    pub signing: Signing,
}

impl Ratify {
    pub async fn run(self) -> Result {
        let (project, signing) = (Project::find()?, self.signing);
        let (config, policy) = (project.config()?, PolicyFiles::read(&project)?);
        let desk = signing.reach.desk().await?;
        // With no key, a gate elsewhere shows nothing. Whoever signs will be shown the difference.
        let is_blind = signing.prepare.is_some() && desk.local().is_none();
        let ratified: Charter =
            if is_blind { Charter::default() } else { desk.ask(Query::Charter).await? };

        let launcher = project.launcher(desk.local().map(|(_, ledger)| ledger))?;
        let pins = pin(config.servers()?, &launcher, &ratified, signing.yes).await?;
        let charter = Arc::new(config.charter(&desk.identity.founder, &pins, policy)?);
        Rulebook::new(charter.clone(), Default::default()).check()?;
        if *charter == ratified {
            show::charter::warnings(&charter, |_| true);
            out!("Nothing has changed.");
            return Ok(());
        }
        if !is_blind {
            let standing: Standing = desk.ask(Query::Standing).await?;
            show::charter::changes(&ratified, &charter);
            show::charter::warnings(&charter, |name| standing.people.contains_key(name));
        }
        signing.confirm("Sign this into effect?")?;
        let act = Act::Ratify { replaces: desk.identity.ratification, charter };
        if let Some(submitted) = signing.enact(&desk, act).await? {
            out!("Ratified as record {}.", submitted.accepted.record.id);
        }
        Ok(())
    }
}
