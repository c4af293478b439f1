//! Decisions on PostgreSQL, which shares the same cores and has its default settings.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use super::desk::{Desk, Example};
use super::load::{CONNECTIONS, Load, Round, Rounds, together};
use super::opa::Opa;
use super::project::Gate;
use super::table::Target::AtLeast;
use super::table::{Row, Table};
use crate::cluster::Cluster;
use crate::relay::relay;
use crate::tools;

const ROUND_TRIP: Duration = Duration::from_millis(1);

pub fn run(bench: &Bench, table: &mut Table) -> Result<()> {
    let cluster = Cluster::start(&tools::postgres()?, "")?;
    let far = relay(cluster.port, ROUND_TRIP / 2, || |_, _: &[u8]| true)?;
    let one = desk(bench, &cluster, "one", cluster.port)?;
    let three = Three::new(bench, desk(bench, &cluster, "three", cluster.port)?)?;
    let one_far = desk(bench, &cluster, "one_far", far)?;
    let three_far = Three::new(bench, desk(bench, &cluster, "three_far", far)?)?;
    let opa = Opa::beside(bench, &one)?;

    let [mut of_opa, mut of_one, mut of_three, mut of_one_far, mut of_three_far]: [Rounds; 5] =
        Default::default();
    let [mut of_one_busy, mut of_three_busy]: [Rounds; 2] = Default::default();
    let mut logged = 0.0;
    for _ in 0..bench.rounds {
        settle(&cluster)?;
        of_opa.add("OPA", opa.round(CONNECTIONS)?);
        let before = cluster.sql("SELECT pg_current_wal_lsn()")?;
        let round = one.round(CONNECTIONS)?;
        let grown = cluster.sql(&format!("SELECT pg_current_wal_lsn() - '{before}'"))?;
        logged = grown.parse::<f64>()? / round.requests as f64;
        of_one.add("one gate", round);
        of_three.add("three gates", three.round(CONNECTIONS)?);
        of_one_busy.add("one gate, 192 connections", one.round(3 * CONNECTIONS)?);
        of_three_busy.add("three gates, 192 connections", three.round(3 * CONNECTIONS)?);
        of_one_far.add("one gate, 1 ms away", one_far.round(CONNECTIONS)?);
        of_three_far.add("three gates, 1 ms away", three_far.round(CONNECTIONS)?);
    }
    let rate = |what: &str, of: &Rounds| Row::new(what, of.rate(), "/s");
    table.add(rate("one gate", &of_one).beside("OPA", of_opa.rate()).target(AtLeast(1.5)));
    table.add(Row::new("its p99", of_one.p99_ms(), "ms").beside("OPA", of_opa.p99_ms()));
    table.add(rate("three gates", &of_three).beside("one", of_one.rate()).target(AtLeast(0.7)));
    table.add(
        rate("three gates, 192 connections", &of_three_busy).beside("one", of_one_busy.rate()),
    );
    table.add(rate("one gate, 1 ms away", &of_one_far).beside("near", of_one.rate()));
    table.add(rate("three gates, 1 ms away", &of_three_far).beside("near", of_three.rate()));
    let sizes = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = 'one'";
    let stored = cluster.sql(sizes)?.parse::<f64>()? / one.position()? as f64;
    table.add(Row::new("stored for each decision", stored, "bytes"));
    table.add(Row::new("written to the server's log for each", logged, "bytes"));

    settle(&cluster)?;
    let crowd = Row::new("one gate, 1 ms away, 256 connections", one_far.round(256)?.rate(), "/s");
    table.add(crowd.beside("near, 64", of_one.rate()));
    let [keyed, keyed_far] =
        [&one, &one_far].map(|desk| desk.keyed_load(bench)?.round(CONNECTIONS));
    let keyed_far = Row::new("one gate, 1 ms away, idempotency keys", keyed_far?.rate(), "/s");
    table.add(keyed_far.beside("near", keyed?.rate()));
    let alone = Row::new("median, one client, 1 ms away", one_far.round(1)?.median_ms, "ms");
    table.add(alone.beside("near", one.round(1)?.median_ms));
    Ok(())
}

/// A desk whose ledger is in a new schema, which it reaches through `port`.
pub fn desk(bench: &Bench, cluster: &Cluster, schema: &str, port: u16) -> Result<Desk> {
    cluster.sql(&format!("CREATE SCHEMA {schema}"))?;
    let mut example = Example::read()?;
    let store =
        format!("postgres://gate@127.0.0.1:{port}/postgres?options=-csearch_path%3D{schema}");
    example.config.insert_str(0, &format!("store = '{store}'\n"));
    Desk::open(bench, example)
}

/// Does the server's housekeeping now, so that it does not fall into a peer's round.
pub fn settle(cluster: &Cluster) -> Result<()> {
    ["VACUUM ANALYZE", "CHECKPOINT"].iter().try_for_each(|sql| Ok(cluster.sql(sql).map(drop)?))
}

/// Three gates on one ledger, which share the connections.
struct Three(Desk, [(Gate, Load); 2]);

impl Three {
    fn new(bench: &Bench, desk: Desk) -> Result<Self> {
        let others = [desk.another_gate(bench)?, desk.another_gate(bench)?];
        Ok(Self(desk, others))
    }

    fn round(&self, connections: u64) -> Result<Round> {
        let Self(desk, [(_, second), (_, third)]) = self;
        let before = desk.position()?;
        let round = together(&[&desk.load, second, third], connections)?;
        let grown = desk.position()? - before - 1;
        let expected = round.requests..=round.requests + connections;
        ensure!(expected.contains(&grown), "{} replies, but {grown} records", round.requests);
        Ok(round)
    }
}
