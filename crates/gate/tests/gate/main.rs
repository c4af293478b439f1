//! The real sequencer and store, under a clock and a disk that the test controls.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[path = "../../../../tests/postgres/schema.rs"]
mod schema;

mod faults;
mod fleet;
mod forgery;
mod properties;
mod restores;
mod rig;
mod time;
