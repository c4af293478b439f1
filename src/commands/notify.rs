//! `lychgate notify`.

use std::net::SocketAddr;

use lychgate_core::Visible;
use lychgate_surfaces::enclosure::Enclosure;
use lychgate_surfaces::notify::{Host, Notifier, Notifying};
use serde_json::json;

use super::serve::surfaces;
use crate::fail::{Result, fail};
use crate::show::Format;

#[derive(clap::Subcommand)]
pub enum Notify {
    /// Send a test message to a ratified receiver, once
    Test {
        /// The second word of its table, [notify.NAME]
        name: String,
    },
    /// List the ratified receivers, and what is waiting for each
    Status {
        #[command(flatten)]
        format: Format,
    },
}

impl Notify {
    pub async fn run(self) -> Result {
        let surfaces = surfaces().await?;
        let (notifier, charter) = (notifier(&surfaces.enclosure)?, surfaces.gate.charter());
        match self {
            Self::Test { name } if !charter.notify.contains_key(&name) => {
                let help = "add [notify.NAME] to lychgate.toml and run `lychgate ratify`; `lychgate notify status` lists them";
                return Err(fail("notify", format!("no receiver `{name}` is ratified"), help));
            }
            Self::Test { name } => {
                notifier.test(&name).await.map_err(|why| {
                    fail("notify", format!("`{name}` did not take the message: {why}"), "")
                })?;
                out!("`{}` accepted a test message.", Visible(&name));
            }
            Self::Status { format } => {
                let (mut rows, size) =
                    (Vec::new(), surfaces.gate.read(|all, _| all.activity.size).await?);
                for (name, receiver) in &charter.notify {
                    let (left, next) = notifier.backlog(name).await?;
                    rows.push(json!({
                        "name": name, "format": receiver.format, "events": receiver.events,
                        "waiting": left.waiting, "unread": size.saturating_sub(next), "given_up": left.given_up,
                        "retry_at": left.retry_at, "last_error": left.last_error,
                    }));
                }
                let columns =
                    ["name", "events", "waiting", "unread", "given_up", "retry_at", "last_error"];
                format.list(rows, &columns, "No receiver is ratified.");
            }
        }
        Ok(())
    }
}

/// Has a running gate send notifications. `console` is where it serves the console, if it does.
pub fn start(enclosure: &Enclosure, console: Option<(Host, SocketAddr)>) -> Result<Notifying> {
    Ok(notifier(enclosure)?.start(console))
}

fn notifier(enclosure: &Enclosure) -> Result<Notifier> {
    let folder = super::ledger()?.notifications();
    Ok(Notifier { proxy: enclosure.proxy.clone(), folder })
}
