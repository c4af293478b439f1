//! The adapter door: workers claim orders and report their outcomes.

use axum::body::Body;
use axum::extract::Path;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use lychgate_core::Id;
use lychgate_gate::{Order, Pass};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::State;
use crate::http::{self, Failure, Shown};

pub async fn claim(doors: State, uri: Uri, shown: Shown, body: Body) -> Result<Response, Failure> {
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
    let (worker, Request { wait, max }) = (worker(shown)?, http::parsed(body).await?);
    let orders = gate.claim(worker, max.map_or(1, Into::into), http::wait(&uri, wait)?).await?;
    Ok(http::json(StatusCode::OK, &Claimed { orders }))
}

pub async fn outcome(
    doors: State,
    Path(order): Path<Id>,
    shown: Shown,
    body: Body,
) -> Result<Response, Failure> {
    let gate = &doors.surfaces.gate;
    let worker = worker(shown)?;
    let record = gate.report_order(worker, order, http::parsed(body).await?).await?;
    Ok(http::json(StatusCode::OK, &json!({ "record": record })))
}

fn worker(shown: Shown) -> Result<Id, Failure> {
    match shown.pass()? {
        Pass::Adapter(delegation) => Ok(delegation),
        Pass::Agent(_) | Pass::Application(_) => Err(Failure::wrong_door()),
    }
}
