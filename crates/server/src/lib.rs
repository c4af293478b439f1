//! The doors. Each has its own credential, and none works at another. They translate; they never decide.

mod adapter;
mod agent;
pub mod console;
mod http;
mod mcp;
mod people;
mod runs;
mod speech;
pub mod words;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::serve::ListenerExt;
use lychgate_surfaces::Surfaces;
use lychgate_surfaces::mcp::Front;
use tokio::net::TcpListener;

use crate::console::{Console, Source};
pub use people::{ReadPass, Submitted};

const OPENAPI: &str = include_str!("../openapi.json");

struct Doors {
    surfaces: Surfaces,
    mcp: Front,
}

type State = axum::extract::State<Arc<Doors>>;

/// Serves every door until `stop` completes and the requests in flight have their answers.
pub async fn serve(
    listener: TcpListener,
    surfaces: Surfaces,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let console =
        Console::new(Source::live(surfaces.enclosure.changes()), listener.local_addr()?.port());
    let router = agent_door()
        .merge(console.routes())
        .route("/v1/runs", post(runs::open))
        .route("/v1/orders/claim", post(adapter::claim))
        .route("/v1/orders/{id}/outcome", post(adapter::outcome))
        .route("/v1/ledger", get(people::identity))
        .route("/v1/openapi.json", get(async || http::json_bytes(StatusCode::OK, OPENAPI.into())))
        .route("/v1/acts", post(people::submit))
        .route("/v1/queries", post(people::query));
    tokio::select! {
        served = listen(listener, router, surfaces.clone(), stop) => served,
        never = surfaces.resume_orders() => match never {},
    }
}

/// Serves the console, and no door.
pub async fn serve_console(listener: TcpListener, console: Arc<Console>) -> io::Result<()> {
    axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), console.routes::<()>())
        .await
}

/// Serves all that a sandbox may reach.
pub async fn serve_agent_door(listener: TcpListener, surfaces: Surfaces) -> io::Result<()> {
    listen(listener, agent_door(), surfaces, std::future::pending()).await
}

fn agent_door() -> Router<Arc<Doors>> {
    Router::new()
        .route("/v1/intents", post(agent::propose))
        .route("/v1/decisions/{id}", get(agent::decision).delete(agent::cancel))
        .route("/v1/state", post(agent::state))
        .route("/mcp", post(mcp::post).get(mcp::get).delete(mcp::delete))
        .route("/v1/tokens", post(runs::open_sub_agent))
        .route("/v1/runs/{id}", delete(runs::end))
        .merge(speech::routes())
}

async fn listen(
    listener: TcpListener,
    router: Router<Arc<Doors>>,
    surfaces: Surfaces,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let mcp = Front::new(surfaces.clone());
    let doors = Doors { mcp: mcp.clone(), surfaces };
    let stop = async move {
        stop.await;
        mcp.close();
    };
    let router = router.fallback(async || http::Failure::no_route()).with_state(doors.into());
    // A reply is one small write, which must not wait for an acknowledgement.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router.into_make_service()).with_graceful_shutdown(stop).await
}
