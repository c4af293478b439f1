//! A `[notify.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{MessageFormat, Occasion, Receiver, ReceiverUrl, SecretSource, is_name};
use lychgate_surfaces::notify::site_of;
use serde::Deserialize;

use super::http::{address_range, sources};
use super::{Config, Fault};

const EVENTS_DEFAULT: [Occasion; 3] = [Occasion::Hold, Occasion::Outcome, Occasion::Stasis];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotifyTable {
    url: Url,
    secret: Option<SourceTable>,
    format: Option<MessageFormat>,
    events: Option<BTreeSet<Occasion>>,
    #[serde(default)]
    arguments: bool,
    #[serde(default)]
    addresses: Vec<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "this is not a `url`, expected text in quotes, or a table with `env`, `file` or `command`"
)]
enum Url {
    Plain(String),
    Secret(SourceTable),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `env`, `file` or `command`")]
struct SourceTable {
    env: Option<String>,
    file: Option<String>,
    command: Option<Vec<String>>,
}

impl Config {
    pub(super) fn receivers(&self) -> crate::fail::Result<BTreeMap<String, Receiver>> {
        let receivers = self.file.notify.iter().map(|(name, table)| {
            let receiver = table.receiver(name.get_ref());
            let receiver =
                receiver.map_err(|(cause, help)| self.error(name.span(), cause, help))?;
            Ok((name.get_ref().clone(), receiver))
        });
        receivers.collect()
    }
}

impl NotifyTable {
    fn receiver(&self, name: &str) -> Result<Receiver, Fault> {
        if !is_name(name) {
            let help = "use letters, digits, `-`, `_` and `.`";
            return Err((format!("`{name}` cannot be a receiver's name"), help));
        }
        let url = match &self.url {
            Url::Secret(table) => ReceiverUrl::Secret(table.source("url")?),
            Url::Plain(url) => {
                let help = "write it like https://example.com/hook, or keep it secret with `url = { env = \"NAME\" }`";
                let site = if url.contains("${") { Err("it has a variable") } else { site_of(url) };
                site.map_err(|why| (format!("the `url` cannot be used: {why}"), help))?;
                ReceiverUrl::Plain(url.clone())
            }
        };
        let format = self.format.unwrap_or(MessageFormat::Json);
        if format == MessageFormat::Json && self.secret.is_none() {
            let help = "add `secret = { env = \"NAME\" }`; only `format = \"slack\"` goes unsigned";
            return Err((format!("`{name}` has no `secret` to sign with"), help));
        }
        let events = self.events.clone().unwrap_or_else(|| EVENTS_DEFAULT.into());
        if events.is_empty() {
            return Err((
                format!("`{name}` has no `events`"),
                "leave the key out for the usual ones",
            ));
        }
        let addresses = self.addresses.iter().map(|text| address_range(text));
        Ok(Receiver {
            url,
            secret: self.secret.as_ref().map(|table| table.source("secret")).transpose()?,
            format,
            events,
            arguments: self.arguments,
            addresses: addresses.collect::<Result<_, _>>()?,
        })
    }
}

impl SourceTable {
    fn source(&self, key: &str) -> Result<SecretSource, Fault> {
        match <[_; 1]>::try_from(sources(&self.env, &self.file, &self.command)?) {
            Ok([source]) => Ok(source),
            Err(_) => Err((
                format!("the `{key}` needs one source"),
                "give it one of `env`, `file` and `command`",
            )),
        }
    }
}
