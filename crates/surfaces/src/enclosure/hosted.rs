//! Starting an agent whose gate is on another machine. Each listener inside leads to a tunnel.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper::StatusCode;
use lychgate_core::{Outcome, SandboxGrants, airlock};
use lychgate_sandbox::Stdio;
use tokio::net::TcpListener;

use super::plan::{Listener, Plan};
use super::{DOOR_MCP, LaunchError, Occupant, Premises, Running, wiring};
use crate::http::{Doors, Entrance, turn_away};
use crate::remote::{HostedRun, Link, Release, Ruled, To};

impl HostedRun {
    /// `doors` are those of gates on this machine, which a granted port must not open.
    pub async fn launch(
        &self,
        premises: &Premises,
        occupant: &Occupant,
        doors: Doors,
    ) -> Result<Running, LaunchError> {
        let briefing = &self.host.briefing;
        let (mut grants, mut warnings) = (briefing.bounds.grants.clone(), Vec::new());
        // One charter serves many machines, and not all of them have every path.
        grants.read.retain(|path| crate::host_path(&premises.workspace, path).exists());
        if let Some(port) = self.link.local_port().filter(|port| grants.ports.remove(port)) {
            warnings.push(format!("port {port} is the gate's own, so it is not opened"));
        }
        let is_own_token = |name: &String| {
            std::env::var(name).is_ok_and(|value| self.host.leaks(value.as_bytes()))
        };
        grants.env.retain(|name| !is_own_token(name));
        warnings.extend(notice(&grants));

        let mut plan = Plan::within(premises, occupant, briefing, grants).await?;
        plan.warnings.extend(warnings);
        plan.exclude("another machine keeps this sandbox, and the gate has only its word for it");
        let proposal =
            plan.propose(premises, occupant, |args| self.host.leaks(&airlock::to_bytes(args)));
        if let Err(malformed) = &proposal {
            return Err(std::io::Error::other(malformed.fault.clone()).into());
        }
        let start = async |release: Release| {
            let started = match release.redeem_for(&proposal) {
                Some(_) => plan.start(occupant, Stdio::Inherit).await,
                None => Err(std::io::Error::other(crate::EXPIRED).into()),
            };
            (if started.is_ok() { Outcome::Done } else { Outcome::Failed }, started)
        };
        match self.decide(SandboxGrants::LAUNCH, &proposal, start).await? {
            Ruled::Stopped(reply) => Err(LaunchError::NotAllowed(reply)),
            Ruled::Performed(_, sandbox) => {
                let link = Arc::new(self.link.clone());
                let serve =
                    |listener, address, kind| Ok(carry(listener, link.clone(), to(address, kind)));
                Ok(wiring::connect(sandbox?, plan, &doors, serve)?)
            }
        }
    }
}

/// The person here did not ratify the charter, so they are told what it opens on their machine.
fn notice(grants: &SandboxGrants) -> Option<String> {
    let is_live = grants.workspace == lychgate_core::Workspace::Live;
    let granted =
        (is_live.then(|| "this folder to change with no decision".to_owned()).into_iter())
            .chain(grants.read.iter().cloned())
            .chain(grants.env.iter().map(|name| format!("${name}")))
            .chain(grants.ports.iter().map(|port| format!("port {port}")));
    let granted = Vec::from_iter(granted).join(", ");
    (!granted.is_empty()).then(|| format!("the gate gives the agent, on this machine: {granted}"))
}

fn to(address: SocketAddr, kind: Listener) -> To {
    match kind {
        Listener::Proxy(Entrance::Proxy) => To::Proxy,
        Listener::Proxy(Entrance::Direct) => To::Direct(address.port()),
        _ if address == DOOR_MCP => To::Mcp,
        Listener::Door | Listener::Port => To::Door,
    }
}

async fn carry(listener: TcpListener, link: Arc<Link>, to: To) -> std::io::Result<()> {
    wiring::each_connection(listener, move |mut near| {
        let link = link.clone();
        async move {
            match link.open(to).await {
                Ok(mut far) => tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop),
                // Only on these is the client sure to speak plain HTTP.
                Err(error) if matches!(to, To::Proxy | To::Door) => {
                    let why = format!("nothing was sent: {error}");
                    near.readable().await?;
                    turn_away(&mut near, StatusCode::BAD_GATEWAY, &why).await;
                    Ok(())
                }
                Err(_) => Ok(()),
            }
        }
    })
    .await
}
