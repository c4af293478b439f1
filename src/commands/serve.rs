//! `lychgate serve`.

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
}

impl Serve {
    pub async fn run(self) -> Result {
        let surfaces = surfaces().await?;
        let listener = TcpListener::bind(&self.listen).await;
        let listener = listener.map_err(|error| {
            fail(
                "listen",
                format!("cannot listen on {}: {error}", self.listen),
                "choose another with `--listen HOST:PORT`",
            )
        })?;
        let (address, stop, cut_off) =
            (listener.local_addr().map_err(system)?, stop_signal()?, stop_signal()?);
        let _door = Home::find()?.doors().register(address).map_err(system)?;
        let notifying = super::notify::start(
            &surfaces.enclosure,
            Some((lychgate_surfaces::notify::Host::Serve, address)),
        )?;
        out!("listening on http://{address}");
        if !address.ip().is_loopback() {
            note!(
                "note: this is plain HTTP, so put a TLS proxy in front before tokens cross a network"
            );
        }
        let served = tokio::select! {
            served = lychgate_server::serve(listener, surfaces.clone(), stop) => served,
            () = async { cut_off.await; tokio::time::sleep(DRAIN_TIME_MAX).await } => Ok(()),
        };
        surfaces.stop().await;
        notifying.finish().await;
        served.map_err(system)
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
