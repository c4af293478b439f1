//! A `[speech.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{Api, Endpoint, Harm, Kind, Operation, SpeechModel, SpeechTarget};
use lychgate_surfaces::http::{CALL, HOSTED_CALL};
use serde::Deserialize;
use toml::Spanned;

use super::http::{HttpTable, SecretTable};
use super::{Config, Fault, Length, Names, OperationTable, Tables, bearer};
use crate::fail::Result;
use crate::project::claims;

const PASSAGES_MAX: usize = 50;

with_terms!(pub SpeechTable {
    claims: Option<String>,
    sources: Vec<String>,
    passages: Option<usize>,
    model: Option<ModelTable>,
    operations: Tables<OperationTable>,
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelTable {
    name: String,
    judge: Option<String>,
    preset: Option<String>,
    url: Option<String>,
    api: Option<Api>,
    secret: Option<SecretTable>,
    #[serde(default)]
    addresses: Vec<String>,
    timeout: Option<Length>,
}

impl Config {
    pub(super) fn speech_target(
        &self,
        name: &Spanned<String>,
        table: &SpeechTable,
        base: impl Fn(Harm) -> Operation,
    ) -> Result<(Endpoint, BTreeMap<String, Operation>)> {
        let located = |(cause, help): Fault| self.error(name.span(), cause, help);
        let passages = table.passages.unwrap_or(claims::PASSAGES_DEFAULT);
        if passages > PASSAGES_MAX {
            return Err(located(("`passages` is more than 50".into(), "lower it")));
        }
        let file = self.folder.join(table.claims.as_deref().unwrap_or(claims::MAP));
        let map = claims::read_map(&file)?;
        let sources = claims::read_sources(&file, &map, &table.sources, &self.folder)?;
        let model =
            table.model.as_ref().map(|model| model.model(&base)).transpose().map_err(located)?;
        let target = SpeechTarget { map: map.into(), sources, passages, model };
        let calls = [
            (CALL, Harm::None),
            (HOSTED_CALL, Harm::Irreversible),
            (SpeechTarget::TOOL_CALLS, Harm::None),
        ]
        .into_iter()
        .filter(|_| target.model.is_some());
        let all = calls.chain(target.has_judge().then_some((SpeechTarget::JUDGE, Harm::None)));
        let operations = all.chain([(SpeechTarget::SAY, Harm::Mitigable)]).map(|(name, harm)| {
            let mut operation = base(harm);
            table.apply(&mut operation);
            // Consent and a harm class are for what is said, and would otherwise be asked twice.
            if name != SpeechTarget::SAY {
                (operation.harm, operation.consent) = (harm, false);
            }
            (name.to_owned(), operation)
        });
        let operations = operations.collect();
        Ok((Endpoint::Speech(target.into()), operations))
    }
}

impl ModelTable {
    fn model(&self, base: impl Fn(Harm) -> Operation) -> std::result::Result<SpeechModel, Fault> {
        let mut table = HttpTable::default();
        (table.preset, table.url) = (self.preset.clone(), self.url.clone().map(Names::One));
        (table.secret, table.addresses, table.timeout) =
            (self.secret.clone(), self.addresses.clone(), self.timeout);
        let mut http = table.target(Kind::Model, base)?.0.http().cloned().unwrap_or_default();
        if http.sites.iter().any(|site| site.host.contains('*')) {
            return Err(("the model's `url` has a `*`".into(), "name one host"));
        }
        // No sandbox reaches it, so none is told of it.
        http.env.clear();
        http.secret
            .iter_mut()
            .for_each(|secret| (secret.variable, secret.own_login) = (None, false));
        let usual =
            if self.preset.as_deref() == Some("anthropic") { Api::Anthropic } else { Api::OpenAi };
        Ok(SpeechModel {
            http,
            api: self.api.unwrap_or(usual),
            name: self.name.clone(),
            judge: self.judge.clone(),
        })
    }
}
