//! The Model Context Protocol, on both sides of the gate. Messages are relayed as raw JSON, so that
//! fields we do not know survive.

mod front;
mod headers;
mod lines;
mod server;
mod servers;
mod stdio;
mod tools;
mod wire;
mod wishes;

pub use front::{Front, Received};
pub use server::{Launcher, McpError, Offer, Tools, read_offer};
pub(crate) use servers::Servers;
pub use stdio::serve_stdio;
