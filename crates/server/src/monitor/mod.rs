//! Health, readiness and metrics. They take no credential, so they name nothing in the ledger.

mod metrics;
mod shared_look;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use lychgate_gate::{Gate, GateError};
use miette::Diagnostic;
use serde_json::json;

use self::metrics::{Ledger, Metrics};
use self::shared_look::SharedLook;
use crate::http::{self, Failure};
use crate::listen::Load;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Monitor {
    gate: Gate,
    load: Arc<Load>,
    is_leaving: AtomicBool,
    readiness: SharedLook<Result<(), GateError>>,
    ledger: SharedLook<Option<Ledger>>,
}

type State = axum::extract::State<Arc<Monitor>>;

impl Monitor {
    pub fn new(gate: Gate, load: Arc<Load>) -> Arc<Self> {
        let (is_leaving, readiness, ledger) = Default::default();
        Arc::new(Self { gate, load, is_leaving, readiness, ledger })
    }

    /// From now on it is not ready.
    pub fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub fn routes<S: Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
        with_metrics: bool,
    ) -> Router<S> {
        let probes = Router::new()
            .route("/healthz", get(async || well("alive")))
            .route("/readyz", get(ready));
        if with_metrics { probes.route("/metrics", get(scrape)) } else { probes }
            .with_state(self.clone())
    }
}

/// A gate in stasis is ready: it denies, and people must reach it to end the stasis.
async fn ready(monitor: State) -> Response {
    let unready = |code: &str, why: &str| {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, code, why).into_response()
    };
    if monitor.is_leaving.load(Ordering::Relaxed) {
        return unready("stopping", "the gate is stopping");
    }
    let gate = monitor.gate.clone();
    match monitor.readiness.get(async move { gate.ready().await }).await {
        Some(Ok(())) => well("ready"),
        // Its text may name the database, so it is left to the log.
        Some(Err(error)) => {
            let code = error.code().map(|code| code.to_string()).unwrap_or_default();
            unready(&code, "the gate cannot use its ledger")
        }
        None => unready("ledger-slow", "the ledger did not answer in time"),
    }
}

async fn scrape(monitor: State) -> Response {
    let gate = monitor.gate.clone();
    let ledger =
        monitor.ledger.get(async move { gate.read(Ledger::of).await.ok() }).await.flatten();
    match (Metrics { gate: monitor.gate.clone(), load: monitor.load.clone(), ledger }).text() {
        Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn well(status: &str) -> Response {
    http::json(StatusCode::OK, &json!({ "status": status }))
}
