//! Starting an agent whose gate is on another machine. Each listener inside leads to a tunnel.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hyper::StatusCode;
use lychgate_core::{Outcome, SandboxGrants, airlock};
use lychgate_sandbox::Stdio;
use tokio::net::TcpListener;

use super::plan::{Listener, Plan};
use super::{DOOR_MCP, LaunchError, Occupant, Premises, Running, wiring};
use crate::http::{Doors, Entrance, turn_away};
use crate::remote::{Host, HostedRun, Link, Release, Ruled, To};

impl Host {
    /// Those of the charter's grants that open something on this machine and may, with a warning
    /// for each that may not.
    pub fn grants_here(
        &self,
        workspace: &Path,
        secret: &[PathBuf],
    ) -> (SandboxGrants, Vec<String>) {
        let (bounds, mut warnings) = (&self.briefing.bounds, Vec::new());
        let mut grants = bounds.grants.clone();
        let secret = Vec::from_iter(secret.iter().filter_map(|path| path.canonicalize().ok()));
        grants.read.retain(|path| {
            // One charter serves many machines, and not all of them have every path.
            let Ok(real) = crate::host_path(workspace, path).canonicalize() else { return false };
            let is_secret = secret.iter().any(|secret| real.starts_with(secret));
            warnings.extend(is_secret.then(|| format!("{path} has a secret, so it is not given")));
            !is_secret
        });
        for port in self.briefing.door_ports.iter().copied().chain(self.link.local_port()) {
            if grants.ports.remove(&port) | grants.publish.remove(&port) {
                warnings.push(format!("port {port} is the gate's own, so it is not opened"));
            }
        }
        grants.env.retain(|name| {
            !bounds.secret_variables.contains(name)
                && std::env::var(name).is_ok_and(|value| !self.leaks(value.as_bytes()))
        });
        (grants, warnings)
    }
}

impl HostedRun {
    /// `grants` are those that the person here has agreed to. `doors` are those of gates on this
    /// machine, which a granted port must not open.
    pub async fn launch(
        &self,
        premises: &Premises,
        occupant: &Occupant,
        grants: SandboxGrants,
        doors: Doors,
    ) -> Result<Running, LaunchError> {
        let mut plan = Plan::within(premises, occupant, &self.host.briefing, grants).await?;
        plan.exclude(
            "another machine keeps this sandbox, and the gate has only its word for it",
            "`run --server`",
        );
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
                    // A client does not take an answer that comes before its request.
                    near.peek(&mut [0]).await?;
                    turn_away(&mut near, StatusCode::BAD_GATEWAY, &why).await;
                    Ok(())
                }
                Err(_) => Ok(()),
            }
        }
    })
    .await
}
