//! `lychgate mcp`.

use std::path::{Path, PathBuf};

use lychgate_gate::{LOCAL_AGENT, Memory, NewRun, Pass};
use lychgate_surfaces::enclosure::{DOOR_MCP, INSIDE};
use lychgate_surfaces::mcp::serve_stdio;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

use super::serve::{DRAIN_TIME_MAX, stop_signal, surfaces};
use super::{pair, pairs};
use crate::fail::{Result, at, fail, system};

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
                surfaces
                    .gate
                    .open_local_run(
                        &self.agent,
                        NewRun {
                            task: self.task,
                            memory: Some(Memory::Client),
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
        let notifying = super::notify::start(&surfaces.enclosure, None)?;
        let served = tokio::select! {
            served = serve_stdio(&surfaces, &caller, tokio::io::stdin(), tokio::io::stdout()) => served,
            () = stop => Ok(()),
            () = deserted() => Ok(()),
        };
        surfaces.stop().await;
        if self.token.is_none() {
            surfaces.gate.end_run(caller.actor().run, caller.actor().run).await?;
        }
        notifying.finish().await;
        served.or_else(|error| {
            if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(system(error)) }
        })
    }
}

pub fn is_in_sandbox() -> bool {
    Path::new(INSIDE).join("ca.pem").exists()
}

/// Completes a while after the client has let go of the output too, and so awaits no reply. A call
/// that hangs would otherwise keep the gate and all its servers until it timed out.
async fn deserted() {
    let hung_up = tokio::task::spawn_blocking(|| {
        let output = std::io::stdout();
        let mut only_faults = [PollFd::new(&output, PollFlags::empty())];
        retry_on_intr(|| poll(&mut only_faults, None))?;
        let [found] = only_faults.map(|output| output.revents());
        Ok::<_, Errno>(found.intersects(PollFlags::ERR | PollFlags::HUP))
    });
    match hung_up.await {
        Ok(Ok(true)) => tokio::time::sleep(DRAIN_TIME_MAX).await,
        _ => std::future::pending().await,
    }
}

/// Inside a sandbox there is no ledger, only a way to the gate that started it.
async fn join_the_gate() -> std::io::Result<()> {
    let gate = tokio::net::TcpStream::connect(DOOR_MCP).await?;
    gate.set_nodelay(true)?;
    let (mut replies, mut requests) = gate.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut tokio::io::stdin(), &mut requests).await });
    tokio::io::copy(&mut replies, &mut tokio::io::stdout()).await.map(drop)
}
