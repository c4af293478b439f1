//! The doors. Each has its own credential, and none works at another. They translate; they never decide.

mod agent;
mod http;
mod people;
mod runs;

use std::io;

use axum::Router;
use axum::routing::{delete, get, post};
use axum::serve::ListenerExt;
use lychgate_surfaces::Surfaces;
use lychgate_surfaces::mcp::Front;
use tokio::net::TcpListener;

pub use people::{ReadPass, Submitted};

struct Doors {
    surfaces: Surfaces,
    mcp: Front,
}

type State = axum::extract::State<std::sync::Arc<Doors>>;

/// Serves until `stop` completes and the requests in flight have their answers.
pub async fn serve(
    listener: TcpListener,
    surfaces: Surfaces,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let doors = Doors { mcp: Front::new(surfaces.clone(), false), surfaces };
    let router = Router::new()
        .route("/v1/intents", post(agent::propose))
        .route("/v1/decisions/{id}", get(agent::decision).delete(agent::cancel))
        .route("/mcp", post(agent::mcp))
        .route("/v1/tokens", post(runs::open_sub_agent))
        .route("/v1/runs", post(runs::open))
        .route("/v1/runs/{id}", delete(runs::end))
        .route("/v1/ledger", get(people::identity))
        .route("/v1/acts", post(people::submit))
        .route("/v1/queries", post(people::query))
        .fallback(async || http::Failure::no_route())
        .with_state(doors.into());
    // A reply is one small write, which must not wait for an acknowledgement.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router.into_make_service()).with_graceful_shutdown(stop).await
}
