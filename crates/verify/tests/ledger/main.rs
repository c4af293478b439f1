//! The decision, the fold and `verify`, over a ledger that is written in memory.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod approvals;
mod budgets;
mod chain;
mod charters;
mod delegations;
mod exports;
mod forgery;
mod forgetting;
mod labels;
mod one_decision;
mod orders;
mod outcomes;
mod people;
mod refusals;
mod rig;
mod runs;
mod speech;
mod stasis;
mod state;
mod table;
