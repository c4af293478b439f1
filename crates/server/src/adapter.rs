//! The adapter door: workers claim orders and report their outcomes.

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use lychgate_core::Id;
use lychgate_gate::{Gate, Order, Pass};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::State;
use crate::http::{self, Failure};

pub async fn claim(
    doors: State,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Request {
        wait: Option<f64>,
        max: Option<std::num::NonZeroUsize>,
    }
    #[derive(Serialize)]
    struct Claimed {
        orders: Vec<Order>,
    }
    let gate = &doors.surfaces.gate;
    let (worker, Request { wait, max }) =
        (worker(gate, &headers).await?, http::parsed(body).await?);
    let orders = gate.claim(worker, max.map_or(1, Into::into), http::wait(&uri, wait)?).await?;
    Ok(http::json(StatusCode::OK, &Claimed { orders }))
}

pub async fn outcome(
    doors: State,
    Path(order): Path<Id>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let gate = &doors.surfaces.gate;
    let worker = worker(gate, &headers).await?;
    let record = gate.report_order(worker, order, http::parsed(body).await?).await?;
    Ok(http::json(StatusCode::OK, &json!({ "record": record })))
}

async fn worker(gate: &Gate, headers: &HeaderMap) -> Result<Id, Failure> {
    match http::pass(gate, headers).await? {
        Pass::Adapter(delegation) => Ok(delegation),
        Pass::Agent(_) | Pass::Application(_) => Err(Failure::wrong_door()),
    }
}
