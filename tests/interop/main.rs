//! The real binary against outside programs. `cargo xtask interop` installs them and runs this.

#![cfg(test)]

#[expect(dead_code, reason = "the command-line tests use the rest of it")]
#[path = "../harness/mod.rs"]
mod harness;

mod conformance;
mod durability;
mod examples;
mod git;
mod import;
mod mcp;
mod opa;
mod questions;
mod sandbox;
mod sdk;
mod servers;
mod ssh;
mod tools;
