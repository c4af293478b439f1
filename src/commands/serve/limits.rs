//! What each door may hold, within what this process may open.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use lychgate_server::Limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Three doors, a lobby at each, and two for what a request opens in its turn.
const FILES_PER_CONNECTION: usize = 8;
/// For the ledger, MCP servers and the monitor.
const FILES_RESERVED: usize = 512;
const CONNECTIONS_MIN: usize = 16;
/// One agent gets half.
const CONNECTIONS_AMPLE: usize = 512;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits, for each door. One token gets half at most")]
pub struct Bounds {
    /// Open connections
    #[arg(long, env = "LYCHGATE_MAX_CONNECTIONS", value_name = "N", value_parser = from(1), default_value_t = Limits::default().connections)]
    max_connections: usize,
    /// Requests in flight, with those that wait
    #[arg(long, env = "LYCHGATE_MAX_REQUESTS", value_name = "N", value_parser = from(1), default_value_t = Limits::default().requests)]
    max_requests: usize,
    /// Their bodies together, in MiB. At least 64, which is the largest statement
    #[arg(long, env = "LYCHGATE_MAX_BUFFERED_MIB", value_name = "N", value_parser = from(64), default_value_t = Limits::default().body_bytes >> 20)]
    max_buffered_mib: usize,
    /// For a first request's head, each body, and a reply that is not read. An idle connection gets four times this
    #[arg(long, env = "LYCHGATE_READ_TIMEOUT", value_name = "DURATION", value_parser = read_timeout, default_value_t = Limits::default().read_timeout.into())]
    read_timeout: humantime::Duration,
}

impl Bounds {
    /// A door that used up the process's files would close the others too.
    pub fn fitted(&self) -> Limits {
        let wanted = self.max_connections * FILES_PER_CONNECTION + FILES_RESERVED;
        let files = raise_file_limit(wanted);
        let room = files.saturating_sub(FILES_RESERVED) / FILES_PER_CONNECTION;
        let connections = self.max_connections.min(room.max(CONNECTIONS_MIN));
        // No one need hear that the default shrank a little.
        let is_chosen = self.max_connections != Limits::default().connections;
        if connections < self.max_connections && (is_chosen || connections < CONNECTIONS_AMPLE) {
            note!(
                "note: each door takes {connections} connections, since only {files} files may be open; \
                 {} need `ulimit -n {wanted}`",
                self.max_connections
            );
        }
        Limits {
            connections,
            requests: self.max_requests,
            body_bytes: self.max_buffered_mib << 20,
            read_timeout: self.read_timeout.into(),
        }
    }
}

/// How many files may be open, having asked for `wanted`.
fn raise_file_limit(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, most) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(u64::MAX));
    // macOS has a ceiling below the hard limit that it reports.
    let tries = std::iter::successors(Some(most.min(wanted as u64)), |files| Some(files / 2));
    let raised = tries.take_while(|files| *files > current).find(|files| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(*files), maximum }).is_ok()
    });
    raised.unwrap_or(current).try_into().unwrap_or(usize::MAX)
}

fn from(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=1_000_000)
}

fn read_timeout(text: &str) -> Result<humantime::Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_sane = (Duration::from_millis(100)..=Duration::from_secs(3_600)).contains(&timeout);
    is_sane.then(|| timeout.into()).ok_or_else(|| "expected from 100ms to 1h".into())
}
