//! `lychgate serve`.

use std::net::SocketAddr;
use std::time::Duration;

use lychgate_surfaces::Surfaces;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::fail::{Result, fail, system};
use crate::home::Home;
use crate::project::Project;

/// How long requests in flight get to finish when the gate is to stop.
pub const DRAIN_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Serve {
    /// The address to listen on. Port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:7450", value_name = "ADDR")]
    listen: String,
    /// Allow an address that other machines can reach, since a TLS proxy is in front of it
    #[arg(long)]
    behind_tls_proxy: bool,
}

impl Serve {
    pub async fn run(self) -> Result {
        let unusable = |error| {
            fail(
                "listen",
                format!("cannot listen on {}: {error}", self.listen),
                "choose another with `--listen HOST:PORT`",
            )
        };
        let addresses =
            Vec::from_iter(tokio::net::lookup_host(&self.listen).await.map_err(unusable)?);
        require_private(&addresses, self.behind_tls_proxy)?;
        let surfaces = surfaces().await?;
        let listener = TcpListener::bind(addresses.as_slice()).await.map_err(unusable)?;
        let (address, stop, cut_off) =
            (listener.local_addr().map_err(system)?, stop_signal()?, stop_signal()?);
        let _door = Home::find()?.doors().register(address).map_err(system)?;
        let notifying = super::notify::start(
            &surfaces.enclosure,
            Some((lychgate_surfaces::notify::Host::Serve, address)),
        )?;
        out!("listening on http://{address}");
        let served = tokio::select! {
            served = lychgate_server::serve(listener, surfaces.clone(), stop) => served,
            () = async { cut_off.await; tokio::time::sleep(DRAIN_TIME_MAX).await } => Ok(()),
        };
        surfaces.stop().await;
        notifying.finish().await;
        served.map_err(system)
    }
}

/// Tokens must not cross a network in the clear.
fn require_private(addresses: &[SocketAddr], behind_tls_proxy: bool) -> Result {
    match addresses.iter().find(|address| !address.ip().to_canonical().is_loopback()) {
        Some(address) if !behind_tls_proxy => Err(fail(
            "plain-http",
            format!("other machines could reach {address}, and the gate speaks plain HTTP"),
            "put a TLS proxy in front, and add `--behind-tls-proxy`",
        )),
        _ => Ok(()),
    }
}

/// This project's gate, with its surfaces behind it.
pub async fn surfaces() -> Result<Surfaces> {
    let project = Project::find()?;
    let ledger = project.ledger(&Home::find()?)?;
    let gate = ledger.gate()?;
    // Taking a turn notices a restored ledger or a jumped clock before any agent does.
    if let Some(id) =
        gate.read(|governance, _| governance.authority.stases.keys().next().copied()).await?
    {
        note!("note: stasis {id} is in force; see `lychgate stasis status`");
    }
    if let Err(error @ lychgate_gate::GateError::NoGateKey) = gate.ready().await {
        return Err(error.into());
    }
    let enclosure = super::run::enclosure(&Home::find()?, &project, &ledger, &gate)?;
    Ok(Surfaces::new(enclosure.into(), project.launcher(Some(&ledger))?))
}

/// Completes on Ctrl-C or a request to terminate.
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(system)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(system)?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use super::require_private;

    #[test]
    fn plain_http_stays_on_loopback_unless_a_proxy_is_declared() {
        for (texts, is_private) in [
            (&["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"][..], true),
            (&["0.0.0.0:1"], false),
            (&["[::]:1"], false),
            (&["127.0.0.1:1", "10.0.0.1:1"], false),
        ] {
            let addresses = Vec::from_iter(texts.iter().map(|text| text.parse().unwrap()));
            assert_eq!(
                [false, true].map(|told| require_private(&addresses, told).is_ok()),
                [is_private, true]
            );
        }
    }
}
