//! What goes to standard error: lines for a person, or one JSON object a line.

use std::fmt;
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static ARE_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(format: LogFormat) {
    ARE_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
    let logs = tracing_subscriber::fmt().with_writer(stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_max_level(Level::WARN).init(),
        LogFormat::Json => {
            let levels =
                Targets::new().with_default(Level::WARN).with_target("lychgate", Level::INFO);
            logs.json().flatten_event(true).finish().with(levels).init();
        }
    }
}

pub fn are_json() -> bool {
    ARE_JSON.load(Ordering::Relaxed)
}

pub fn note(line: fmt::Arguments<'_>) {
    if are_json() {
        tracing::warn!("{line}");
    } else {
        let _ = writeln!(stderr(), "{line}");
    }
}
