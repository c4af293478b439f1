//! A ledger of ten million records, beside a new one. Each store needs about 12 GB of disk.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::desk::{Desk, Example};
use super::load::{CONNECTIONS, Rounds};
use super::table::Target::{AtLeast, AtMost};
use super::table::{Row, Table};
use super::{Bench, median, milliseconds, postgres};
use crate::cluster::Cluster;
use crate::tools;

const RECORDS: u64 = 10_000_000;
const STARTS: usize = 5;

pub fn on_sqlite(bench: &Bench, table: &mut Table) -> Result<()> {
    run(bench, table, |_| Desk::open(bench, Example::read()?), || Ok(()))
}

pub fn on_postgres(bench: &Bench, table: &mut Table) -> Result<()> {
    let cluster = Cluster::start(&tools::postgres()?, "")?;
    let open = |name: &str| postgres::desk(bench, &cluster, name, cluster.port);
    run(bench, table, open, || postgres::settle(&cluster))
}

fn run(
    bench: &Bench,
    table: &mut Table,
    open: impl Fn(&str) -> Result<Desk>,
    settle: impl Fn() -> Result<()>,
) -> Result<()> {
    let (long, started) = (open("long")?, Instant::now());
    let filling = || {
        while long.position()? < RECORDS {
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    };
    let ((), sustained) = long.load.during(filling)?;
    eprintln!("  {RECORDS} records in {:.0?}", started.elapsed());
    table.add(Row::new("decisions, on the way there", sustained.rate(), "/s"));
    table.add(Row::new("their p99", sustained.p99_ms, "ms"));
    settle()?;

    let [mut of_long, mut of_new]: [Rounds; 2] = Default::default();
    for round in 0..bench.rounds {
        of_new.add("new ledger", open(&format!("new_{round}"))?.round(CONNECTIONS)?);
        of_long.add("long ledger", long.round(CONNECTIONS)?);
    }
    let rate =
        Row::new(format!("decisions, at {} records", long.position()?), of_long.rate(), "/s");
    table.add(rate.beside("a new ledger", of_new.rate()).target(AtLeast(0.8)));
    let peak = long.gate.process.peak_mib()?;
    table.add(Row::new("peak memory, all the way", peak, "MiB").target(AtMost(100.0)));
    let closed = long.close()?;
    let starts: Result<Vec<_>> = (0..STARTS).map(|_| closed.time_to_decide()).collect();
    let start = median(starts?.into_iter().map(milliseconds));
    table.add(Row::new("start to first decision", start, "ms").target(AtMost(1_000.0)));
    Ok(())
}
