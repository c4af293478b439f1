//! The real binary against outside programs. `cargo xtask interop` installs them and runs this.

#![cfg(test)]

#[expect(dead_code, reason = "the command-line tests use the rest of it")]
#[path = "../harness/mod.rs"]
mod harness;

mod conform;
mod conformance;
mod console;
mod crashes;
mod durability;
mod examples;
mod fidelity;
mod fleet;
mod git;
mod import;
mod leftovers;
mod load;
mod login;
mod mcp;
mod opa;
mod questions;
mod raw;
mod sandbox;
mod sdk;
mod second;
mod servers;
mod serving;
mod speech;
mod ssh;
mod tools;
