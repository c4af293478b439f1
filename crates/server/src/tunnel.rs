//! The agent door's ways in for other machines: tunnels, and what a container needs for the proxy.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use lychgate_gate::{Caller, Pass};
use lychgate_surfaces::enclosure::Briefing;
use lychgate_surfaces::mcp::serve_stdio_within;
use lychgate_surfaces::remote::{PROTOCOL, To, serve_host};
use tokio::io::DuplexStream;

use crate::http::{Failure, Shown};
use crate::listen::{Hall, serve_tunnel};
use crate::{Doors, State};

const CHUNK_BYTES: usize = 64 << 10;

/// A sandbox has none of these. `hall` has the paths and the limits for what is inside a tunnel.
pub fn routes(hall: Arc<Hall>) -> Router<Arc<Doors>> {
    Router::new()
        .route(
            "/v1/tunnel",
            get(move |doors, shown, request| open(doors, hall.clone(), shown, request)),
        )
        .route("/v1/proxy/ca.pem", get(certificate))
        .route("/v1/proxy/env", get(variables))
}

async fn open(
    doors: State,
    hall: Arc<Hall>,
    shown: Shown,
    mut request: Request,
) -> Result<Response, Failure> {
    let (gate, proxy) = (&doors.surfaces.gate, doors.surfaces.enclosure.proxy.clone());
    let pass = shown.pass()?;
    let to = request.uri().query().and_then(To::parse).ok_or_else(|| {
        Failure::bad_request("`to` must be mcp, door, proxy, host, or direct with a `port`")
    })?;
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        let cause = format!(
            "this needs `Upgrade: {PROTOCOL}`; a proxy has dropped that, or the two versions of Lychgate differ"
        );
        return Err(Failure::new(StatusCode::UPGRADE_REQUIRED, "upgrade", cause));
    }
    let upgraded = hyper::upgrade::on(&mut request);
    match (pass, to) {
        (Pass::Application(host), To::Host) => {
            let seat = proxy.guests.seat(host)?;
            gate.reach_of_application(host).await?;
            tokio::spawn(async move {
                let _seat = seat;
                serve_host(&proxy, host, hall.load.room(host), TokioIo::new(upgraded.await.ok()?))
                    .await
            });
        }
        // INVARIANT: the gate or a host writes the arguments of a launch or a change. An agent may not.
        (_, To::Host) | (Pass::Application(_) | Pass::Adapter(_), _) => {
            return Err(Failure::wrong_door());
        }
        (Pass::Agent(caller), _) => {
            let guest = proxy.guests.admit(gate, caller).await?;
            tokio::spawn(async move {
                let (caller, stream) = guest.attend(TokioIo::new(upgraded.await.ok()?));
                serve_agent(doors.0, hall, caller, to, stream).await
            });
        }
    }
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

async fn serve_agent(
    doors: Arc<Doors>,
    hall: Arc<Hall>,
    caller: Caller,
    to: To,
    stream: DuplexStream,
) -> Option<()> {
    let proxy = doors.surfaces.enclosure.proxy.clone();
    match to {
        To::Proxy => proxy.visit(stream, caller, None).await,
        To::Direct(port) => proxy.visit(stream, caller, Some(port)).await,
        To::Mcp => {
            let ((mut input, output), (mut feed, requests)) =
                (tokio::io::split(stream), tokio::io::duplex(CHUNK_BYTES));
            // The session answers what it has read before it ends.
            let until_closing = async move {
                tokio::select! {
                    _ = tokio::io::copy(&mut input, &mut feed) => {}
                    () = proxy.guests.closing() => {}
                }
            };
            let room = hall.load.room(caller.root());
            let session =
                serve_stdio_within(Some(room), &doors.surfaces, &caller, requests, output);
            let mut session = std::pin::pin!(session);
            tokio::select! {
                served = &mut session => served.ok(),
                () = until_closing => session.await.ok(),
            }
        }
        To::Door => {
            serve_tunnel(stream, hall, proxy.guests.closing()).await;
            Some(())
        }
        To::Host => None,
    }
}

async fn certificate(doors: State, shown: Shown) -> Result<String, Failure> {
    Ok(briefing(&doors, shown).await?.certificate)
}

/// Lines for a shell to source.
async fn variables(doors: State, shown: Shown) -> Result<String, Failure> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let variables = briefing(&doors, shown).await?.variables.into_iter();
    let line = |(name, value): (String, String)| {
        is_name(&name).then(|| format!("export {name}='{}'\n", value.replace('\'', r"'\''")))
    };
    Ok(variables.filter_map(line).collect())
}

async fn briefing(doors: &Doors, shown: Shown) -> Result<Briefing, Failure> {
    let (gate, proxy) = (&doors.surfaces.gate, &doors.surfaces.enclosure.proxy);
    let reach = gate.reach(&shown.agent()?).await?;
    Ok(Briefing::new(proxy, &gate.charter(), |target| reach.reaches_target(target)))
}
