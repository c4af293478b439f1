//! A `[git.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{
    Endpoint, GitTarget, Harm, Millis, Operation, Patterns, Secret, SecretPlace, Source,
};
use lychgate_surfaces::git::{Address, DESTRUCTIVE, FETCH, PUSH};
use serde::Deserialize;

use super::http::SecretTable;
use super::{Fault, Length, OperationTable, Tables, bearer};

/// The first fetch of a large repository downloads all of it.
const TRANSFER_MS_DEFAULT: Millis = 60 * 60_000;

with_terms!(pub GitTable {
    url: String,
    secret: Option<SecretTable>,
    timeout: Option<Length>,
    operations: Tables<OperationTable>,
});

impl GitTable {
    /// The endpoint and its operations, before `operations` refines them.
    pub fn target(
        &self,
        base: impl Fn(Harm) -> Operation,
    ) -> Result<(Endpoint, BTreeMap<String, Operation>), Fault> {
        let address = Address::parse(&self.url).map_err(|why| {
            let help = "write it like https://example.com/app.git, git@example.com:app.git or ../app.git, with any credential in `secret`";
            (format!("the `url` cannot be used: {why}"), help)
        })?;
        let secret =
            self.secret.as_ref().map(|own| own.secret(&SecretTable::default())).transpose()?;
        if secret.as_ref().is_some_and(|secret| {
            !matches!(address, Address::Web(_)) || matches!(secret.place, SecretPlace::Query { .. })
        }) {
            let help = "a `secret` goes with an HTTPS `url`, as `header` or `basic`; SSH uses your own keys";
            return Err(("the secret cannot be put in place".into(), help));
        }
        let (mut fetch, mut push) = (base(Harm::None), base(Harm::Irreversible));
        let own = self.operations.get(PUSH).and_then(|table| table.harm);
        if self.harm.or(own).is_none() {
            let harmless = Patterns::from([(Source::Argument(DESTRUCTIVE.into()), "false".into())]);
            push.cases.push((harmless, Harm::Restorable));
        }
        [&mut fetch, &mut push].into_iter().for_each(|operation| self.apply(operation));
        let git = GitTarget {
            url: self.url.clone(),
            place: address.place(),
            // The agent's git needs no placeholder.
            secret: secret.map(|secret| Secret { variable: None, own_login: false, ..secret }),
            timeout_ms: self.timeout.map_or(TRANSFER_MS_DEFAULT, |length| length.0),
        };
        Ok((Endpoint::Git(git), [(FETCH.into(), fetch), (PUSH.into(), push)].into()))
    }
}
