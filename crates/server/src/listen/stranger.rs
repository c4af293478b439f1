//! Requests with no token that the gate knows. People's are among them, since a signature is seen
//! only once its statement has been read.
//!
//! Strangers cannot be told apart, so none is refused for what the others do. Each waits for a turn,
//! in order, and takes it only once it has sent everything. A turn's work is a task of its own, which
//! keeps the turn, and which finishes even if its sender leaves or has to give way.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, Response};
use hyper::body::Incoming;
use lychgate_core::Id;
use lychgate_gate::{GateError, Pass};
use tower_service::Service;

use super::{Seat, body};
use crate::Door;
use crate::http::{Failure, Shown};
use crate::people::ACT_BYTES_MAX;

/// The largest refusal fits with its signature. Up to this a body is not counted, and does not wait
/// behind a larger one.
const SMALL_BYTES_MAX: usize = 32 << 10;

pub async fn identify(seat: &Seat, door: Door, token: Vec<u8>) -> Result<(Pass, Id), GateError> {
    let turn = seat.load(door).strangers.clone().acquire_owned().await;
    let gate = seat.hall.gate.clone();
    let work = async move {
        let _turn = turn;
        gate.authenticate(&token).await?;
        // Only a cache that has just filled up can have lost it.
        gate.recognise(&token).ok_or(GateError::Busy)
    };
    tokio::spawn(work).await.map_err(|_| GateError::Stopped)?
}

/// `error` is what a path that needs a token answers.
pub async fn serve(
    seat: &Seat,
    door: Door,
    error: GateError,
    mut parts: Parts,
    mut body: Incoming,
) -> Result<Response<Body>, Failure> {
    let (load, mut router) = (seat.load(door), seat.hall.router.clone());
    let (mut held, mut bytes) = (load.body_bytes.whole().nothing(), Vec::new());
    if door == Door::People {
        let has_room = |seen: usize| held.grow_to(seen.saturating_sub(SMALL_BYTES_MAX));
        bytes = body::read(seat, &mut body, ACT_BYTES_MAX, has_room).await?;
    }
    let turns = match parts.uri.path() {
        _ if bytes.len() > SMALL_BYTES_MAX => &load.large_strangers,
        "/v1/acts" | "/console/submit" => &load.acts,
        _ => &load.strangers,
    };
    let turn = turns.clone().acquire_owned().await;
    parts.extensions.insert(Shown(Err(error)));
    let work = async move {
        let _kept = (turn, held);
        router.call(Request::from_parts(parts, Body::from(bytes))).await
    };
    let Ok(response) = tokio::spawn(work).await.map_err(|_| GateError::Stopped)?;
    Ok(response)
}
