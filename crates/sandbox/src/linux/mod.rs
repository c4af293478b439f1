//! The sandbox on Linux.
//!
//! ```text
//! gate ── keeper ─┬─ init ── command
//!   └── channel ──┼───┘
//!           host  │  inside
//! ```
//!
//! The keeper is this program run again with an empty environment, so nothing inside descends from
//! the gate's memory. It makes the user and PID namespaces and forks the init, which applies the
//! other layers and starts the command. The init ends when the channel closes, and the kernel then
//! kills whatever is left inside. Meanwhile the keeper removes layers for the command, if it has any.

mod canaries;
mod channel;
mod disk;
mod doctor;
mod failure;
mod handle;
mod inside;
mod job;
mod kernel;
mod launch;
mod remedy;
mod reservation;
mod sharing;
mod sys;
mod topology;
mod view;

pub use canaries::{Canaries, try_canaries};
pub use disk::{Watch, sync_file_system};
pub use doctor::doctor;
pub use handle::Handle;
pub use launch::{enter_if_child, start};
pub use topology::{topology, try_filters};
pub use view::{guarded_paths, outside_repository, view};
