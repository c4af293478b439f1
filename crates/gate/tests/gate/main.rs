//! The real sequencer and store, under a clock and a disk that the test controls.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod faults;
mod forgery;
mod properties;
mod rig;
mod time;
