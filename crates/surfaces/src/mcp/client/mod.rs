//! The gate as an MCP server, to clients of any revision.

mod additions;
mod answer;
mod errand;
mod front;
mod listen;
mod lists;
mod message;
mod owners;
mod questions;
mod session;
mod stdio;
mod tools;

pub use errand::Errand;
pub use front::{Front, Replies};
pub use message::{Message, Reader, Request, Work};
pub use stdio::{serve_stdio, serve_stdio_within};

/// A message for a client.
pub enum Out {
    /// A notification or a question.
    Note(Vec<u8>),
    /// The reply to a request, with its HTTP status.
    Last(u16, Vec<u8>),
}

/// Notifications that a slow client has no room for are dropped. Replies never are.
type Outlet = tokio::sync::mpsc::Sender<Out>;
