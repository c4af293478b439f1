//! Intercepted HTTPS from inside the sandbox, each request recorded, beside mitmproxy and nginx.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::load::{self, Round, Rounds, SCRIPT};
use super::project::Project;
use super::table::Target::{AtLeast, AtMost};
use super::table::{Row, Table};
use super::web::{HOST, LARGE, SMALL, Server, Site};
use super::{Bench, median};
use crate::process::Run;

const CLIENTS: u64 = 32;

struct Download {
    mb_per_second: f64,
    peak_mib: f64,
}

pub fn run(bench: &Bench, table: &mut Table) -> Result<()> {
    let site = Site::new()?;
    fs::write(site.folder().join(SCRIPT.0), SCRIPT.1)?;
    let origin = site.origin()?;
    let nginx = site.nginx_before(&origin)?;
    requests(bench, &site, &origin, &nginx, table)?;
    downloads(bench, &site, &origin, &nginx, table)
}

fn requests(
    bench: &Bench,
    site: &Site,
    origin: &Server,
    nginx: &Server,
    table: &mut Table,
) -> Result<()> {
    let mitmproxy = site.mitmproxy_before(origin)?;
    let load = |wrk: &mut Command, origin: &str| {
        wrk.args(load::arguments(CLIENTS, bench.round)).arg(format!("{origin}/{}", SMALL.0));
        Round::parse(&wrk.read()?)
    };
    // Its first requests wait for it to load its code and make a certificate.
    load(&mut site.command(&bench.wrk), &mitmproxy.origin())?;
    let [mut of_gate, mut of_mitmproxy, mut of_nginx]: [Rounds; 3] = Default::default();
    for _ in 0..bench.rounds {
        of_mitmproxy.add("mitmproxy", load(&mut site.command(&bench.wrk), &mitmproxy.origin())?);
        of_nginx.add("nginx", load(&mut site.command(&bench.wrk), &nginx.origin())?);

        let project = project(bench, site, origin)?;
        let mut wrk = project.command(&["run", "--"]);
        let round = load(wrk.arg(&bench.wrk), &format!("https://{HOST}"))?;
        let recorded = u64::try_from(project.allowed("origin")?)?;
        // wrk does not count the requests that are in flight when it stops.
        let expected = round.requests..=round.requests + CLIENTS;
        ensure!(expected.contains(&recorded), "{} replies, but {recorded} records", round.requests);
        of_gate.add("gate", round);
    }
    let rate = || Row::new("requests of 1 KiB, 32 clients", of_gate.rate(), "/s");
    table.add(rate().beside("mitmproxy", of_mitmproxy.rate()).target(AtLeast(10.0)));
    table.add(rate().beside("nginx", of_nginx.rate()));
    let p99 = Row::new("p99, 32 clients", of_gate.p99_ms(), "ms");
    table.add(p99.beside("mitmproxy", of_mitmproxy.p99_ms()));
    Ok(())
}

fn downloads(
    bench: &Bench,
    site: &Site,
    origin: &Server,
    nginx: &Server,
    table: &mut Table,
) -> Result<()> {
    let project = project(bench, site, origin)?;
    let gated = |file| {
        download(&mut project.command(&["run", "--", "curl"]), &format!("https://{HOST}"), file)
    };
    let (mut of_gate, mut of_nginx, mut peak_mib) = (Vec::new(), Vec::new(), 0.0_f64);
    for _ in 0..bench.rounds {
        let peer = download(
            site.command("curl").arg("--cacert").arg(site.authority()),
            &nginx.origin(),
            LARGE,
        )?;
        let own = gated(LARGE)?;
        eprintln!("  nginx: {:.0} MB/s; gate: {:.0} MB/s", peer.mb_per_second, own.mb_per_second);
        of_nginx.push(peer.mb_per_second);
        of_gate.push(own.mb_per_second);
        peak_mib = peak_mib.max(own.peak_mib);
    }
    let speed = Row::new("a download of 500 MB", median(of_gate), "MB/s");
    table.add(speed.beside("nginx", median(of_nginx)).target(AtLeast(0.5)));
    let memory = Row::new("peak memory, 500 MB", peak_mib, "MiB");
    table.add(memory.beside("1 KiB", gated(SMALL)?.peak_mib).target(AtMost(2.0)));
    Ok(())
}

/// The time is curl's own, so it leaves out the launch. The memory is that of the outer process.
fn download(curl: &mut Command, origin: &str, (name, bytes): (&str, u64)) -> Result<Download> {
    curl.args(["--silent", "--show-error", "--fail", "--output", "/dev/null"]);
    curl.args(["--write-out", "%{size_download} %{time_total}", &format!("{origin}/{name}")]);
    let run = curl.start()?.measure()?;
    let (received, seconds) = run.output.split_once(' ').context("curl gave no summary")?;
    ensure!(received.parse() == Ok(bytes), "{received} of {bytes} bytes arrived");
    let mb_per_second = bytes as f64 / 1e6 / seconds.parse::<f64>()?;
    Ok(Download { mb_per_second, peak_mib: run.peak_mib })
}

/// Under the starter policy.
fn project(bench: &Bench, site: &Site, origin: &Server) -> Result<Project> {
    let config = format!(
        "name = \"proxy\"\n\
         network.roots = [\"ca.pem\"]\n\
         http.origin = {{ url = \"https://{HOST}\", connect = \"{}\" }}\n",
        origin.address
    );
    let authority = fs::read_to_string(site.authority())?;
    Project::new(
        bench,
        &[("lychgate.toml", config), ("ca.pem", authority), (SCRIPT.0, SCRIPT.1.into())],
    )
}
