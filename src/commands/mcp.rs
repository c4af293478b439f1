//! `lychgate mcp`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lychgate_core::{Governance, Holder};
use lychgate_gate::{Caller, Gate, NewRun, Pass, Token};
use lychgate_surfaces::enclosure::{DOOR_MCP, INSIDE};
use lychgate_surfaces::mcp::serve_stdio;

use super::serve::{stop_signal, surfaces};
use super::{pair, pairs};
use crate::fail::{Result, at, fail, system};

/// The agent that `init` delegates to, for use on this machine without a token.
pub const LOCAL_AGENT: &str = "local";

#[derive(clap::Args)]
pub struct Mcp {
    /// The project, for clients that start servers in some other folder
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Act as this agent, which needs a delegation from `lychgate delegate --agent NAME`
    #[arg(long, default_value = LOCAL_AGENT, value_name = "NAME")]
    agent: String,
    /// What the run is for
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    task: String,
    /// An attribute of the run
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = pair)]
    attributes: Vec<(String, String)>,
    /// Act in this token's run instead of opening one
    #[arg(long, env = "LYCHGATE_TOKEN", hide_env_values = true, conflicts_with_all = ["agent", "task", "attributes"])]
    token: Option<String>,
}

impl Mcp {
    pub async fn run(self) -> Result {
        if is_in_sandbox() {
            return join_the_gate().await.map_err(system);
        }
        if let Some(folder) = &self.project {
            std::env::set_current_dir(folder).map_err(at(folder))?;
        }
        let (surfaces, stop) = (surfaces().await?, stop_signal()?);
        let caller = match &self.token {
            None => {
                open_local_run(
                    &surfaces.gate,
                    &self.agent,
                    NewRun {
                        task: self.task,
                        attributes: pairs(&self.attributes)?,
                        ..NewRun::default()
                    },
                    None,
                )
                .await?
            }
            Some(token) => match surfaces.gate.authenticate(token.as_bytes()).await? {
                Pass::Agent(caller) => caller,
                Pass::Application(_) | Pass::Adapter(_) => {
                    return Err(fail("wrong-door", "that is not an agent's token", ""));
                }
            },
        };
        let served = tokio::select! {
            served = serve_stdio(&surfaces, &caller, tokio::io::stdin(), tokio::io::stdout()) => served,
            () = stop => Ok(()),
        };
        surfaces.stop().await;
        if self.token.is_none() {
            surfaces.gate.end_run(caller.actor().run, caller.actor().run).await?;
        }
        served.or_else(|error| {
            if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(system(error)) }
        })
    }
}

/// Opens a run, for as long as a run may last, under the newest tokenless delegation to `agent`.
pub async fn open_local_run(
    gate: &Gate,
    agent: &str,
    run: NewRun,
    token: Option<&Token>,
) -> Result<Caller> {
    let name = agent.to_owned();
    let under = gate.read(move |Governance { authority, .. }, now| {
        let mut held = authority
            .delegations
            .iter()
            .rev()
            .filter(|(_, d)| d.terms.holder == Holder::Agent && d.terms.token.is_none());
        held.find(|(id, d)| {
            d.terms.name == name && authority.delegation_in_force(**id, now).is_some()
        })
        .map(|(id, _)| *id)
    });
    let under = under.await?.ok_or_else(|| {
        fail(
            "no-authority",
            format!("no delegation to agent `{agent}` is in force"),
            format!("run `lychgate delegate --agent {agent}`"),
        )
    })?;
    Ok(gate.open_run(under, NewRun { life: Duration::MAX, ..run }, token).await?.0)
}

pub fn is_in_sandbox() -> bool {
    Path::new(INSIDE).join("ca.pem").exists()
}

/// Inside a sandbox there is no ledger, only a way to the gate that started it.
async fn join_the_gate() -> std::io::Result<()> {
    let gate = tokio::net::TcpStream::connect(DOOR_MCP).await?;
    gate.set_nodelay(true)?;
    let (mut replies, mut requests) = gate.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut tokio::io::stdin(), &mut requests).await });
    tokio::io::copy(&mut replies, &mut tokio::io::stdout()).await.map(drop)
}
