//! What lets one suite run on both stores. `cargo xtask interop` runs each again with these variables.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

/// The URL of an empty schema, if this run is the one on PostgreSQL.
pub fn fresh() -> Option<String> {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let url = std::env::var("SUITE_STORE").ok()?;
    let name = format!("s{}_{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
    let url = format!("{url}?options=-csearch_path%3D{name}");
    empty(&url);
    Some(url)
}

/// Makes the schema of such a URL anew.
pub fn empty(url: &str) {
    let name = url.rsplit("%3D").next().unwrap();
    let sql = format!("DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}");
    let mut psql = Command::new(format!("{}/psql", std::env::var("POSTGRES").unwrap()));
    let made = psql.args(["-X", "-c", &sql, url]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
}
