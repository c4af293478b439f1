//! Who is told of holds, outcomes and stasis. No verdict depends on it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::action::words;
use crate::{Charter, SecretSource};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receiver {
    pub url: ReceiverUrl,
    /// What messages are signed with.
    pub secret: Option<SecretSource>,
    pub format: MessageFormat,
    pub events: BTreeSet<Occasion>,
    pub arguments: bool,
    /// Ranges of addresses that it may be at although they are not public.
    pub addresses: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ReceiverUrl {
    Plain(String),
    Secret(SecretSource),
}

words!(MessageFormat { Json = "json", Slack = "slack" });

words!(Occasion {
    Hold = "hold",
    /// Of an action that changes something, if a person approved it or it went wrong.
    Outcome = "outcome",
    /// Of any action that changes something.
    EveryOutcome = "every_outcome",
    Stasis = "stasis",
});

impl Receiver {
    /// Where its secrets come from, each with its key in the config.
    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &SecretSource)> {
        let url = match &self.url {
            ReceiverUrl::Plain(_) => None,
            ReceiverUrl::Secret(source) => Some(("url", source)),
        };
        url.into_iter().chain(self.secret.as_ref().map(|source| ("secret", source)))
    }
}

impl Charter {
    /// Where every secret comes from, a target's or a receiver's.
    pub fn secret_sources(&self) -> impl Iterator<Item = &SecretSource> {
        let of_targets = self.targets.values().filter_map(|target| target.endpoint.secret());
        let of_receivers = self.notify.values().flat_map(Receiver::secrets);
        of_targets.map(|secret| &secret.source).chain(of_receivers.map(|(_, source)| source))
    }
}
