//! The gate as a client of one server, whichever revision it speaks and whatever carries it.

mod access;
mod connection;
mod events;
mod hub;
mod launch;
mod parties;
mod pipe;
mod remote;
mod tools;

use lychgate_core::Visible;

pub use connection::{Call, Connection, Watch};
pub use events::Events;
pub use launch::Launcher;
pub use parties::{Ending, Lost, News, Patron, Tenancy};
pub use tools::{Offer, Tools, read_offer};

const REPLY_BYTES_MAX: usize = 256 << 20;

#[derive(Clone, Debug, thiserror::Error, miette::Diagnostic)]
pub enum McpError {
    #[error("it cannot be started: {0}")]
    Start(String),
    #[error("the variable `{0}` is not set")]
    Unset(String),
    #[error("it asks for a credential, or turned down the one that it was sent")]
    Unauthorized,
    #[error("{}", Visible(.0))]
    NoLogin(String),
    #[error("{}", Visible(.0))]
    Lost(String),
    #[error("it has forgotten the gate's session")]
    Forgotten,
    #[error("it did not answer in time")]
    Silent,
    #[error("it does not speak MCP as expected: {}", Visible(.0))]
    Protocol(String),
}

impl From<Lost> for McpError {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::Unauthorized => Self::Unauthorized,
            Lost::Forgotten => Self::Forgotten,
            Lost::NoLogin(why) => Self::NoLogin(why),
            Lost::Unsent(why) | Lost::Unanswered(why) => Self::Lost(why),
        }
    }
}
