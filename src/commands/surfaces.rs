//! `lychgate surfaces`.

use lychgate_core::Charter;
use lychgate_gate::Query;
use serde_json::json;

use crate::desk::Reach;
use crate::fail::Result;
use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct Surfaces {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    reach: Reach,
}

impl Surfaces {
    pub async fn run(self) -> Result {
        let charter: Charter = self.reach.desk().await?.ask(Query::Charter).await?;
        let rows = charter.surfaces().map(|(name, target, operation, terms)| {
            json!({
                "kind": target.endpoint.kind(), "target": name, "operation": operation, "harm": terms.harm,
                "bearer": show::charter::bearer(&terms.bearer), "consent": terms.consent, "quorum": terms.quorum,
                "labels": terms.labels, "steering": terms.steering, "trusted": terms.trusted, "paths": terms.paths,
                "always_asks": terms.consent || charter.is_unbounded(name, operation, terms.harm),
            })
        });
        let columns = ["kind", "target", "operation", "harm", "bearer", "always_asks"];
        self.format.list(rows, &columns, "No operation is registered.");
        Ok(())
    }
}
