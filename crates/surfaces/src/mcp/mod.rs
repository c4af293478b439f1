//! The Model Context Protocol, on both sides of the gate. Messages are relayed as raw JSON, so that
//! fields we do not know survive.

mod connection;
mod front;
mod launch;
mod lines;
mod servers;
mod stdio;
mod tools;

pub use connection::{McpError, list_tools};
pub use front::{Front, Received};
pub use launch::Launcher;
pub(crate) use servers::Servers;
pub use stdio::serve_stdio;

/// The revisions that both sides speak, newest first.
pub const REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

fn identity() -> serde_json::Value {
    serde_json::json!({ "name": "lychgate", "version": env!("CARGO_PKG_VERSION") })
}
