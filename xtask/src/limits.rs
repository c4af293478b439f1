//! `cargo xtask limits`: the limits that take long to reach, one at a time since each takes memory.

use anyhow::Result;

use crate::process::Run;
use crate::workspace;

pub fn run(filter: &[String]) -> Result<()> {
    workspace::cargo()
        .args(["test", "--workspace", "--test", "limits", "--", "--test-threads=1", "--nocapture"])
        .args(filter)
        .run()
}
