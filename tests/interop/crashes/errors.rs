//! Writes and syncs of the ledger's files that fail, by strace's fault injection.

use std::fs;

use super::{SERVE, Site};
use crate::harness::{BINARY, Project, Server, eventually};

const SYNCS: &str = "fsync,fdatasync";

#[test]
fn failing_writes_and_syncs_break_no_promise() {
    let site = Site::new(Project::empty(), 1);
    // What is written but cannot be synced releases nothing, now or when a later gate finds it.
    let gate = serve_failing(&site, SYNCS, "error=EIO");
    for call in 0..3 {
        let (status, reply) = site.call(&gate, call, 0);
        assert_eq!((status, reply["code"].as_str()), (503, Some("ledger-unavailable")), "{reply}");
    }
    site.kill(0, gate);
    let gate = site.serve(0);
    site.kill(0, gate);
    assert_eq!(site.effects(), 0);

    site.under_load(|| {
        for (calls, fault) in [
            (SYNCS, "error=EIO:when=3+4"),
            ("pwrite64", "error=EIO:when=20+37"),
            ("pwrite64", "error=ENOSPC:when=20+41"),
        ] {
            let gate = serve_failing(&site, calls, fault);
            site.load.await_answers(20);
            let trace = || fs::read_to_string(site.project.outside(fault)).unwrap();
            eventually(|| (trace().matches("(INJECTED)").count() >= 5).then_some(()));
            site.kill(0, gate);
        }
        let gate = site.serve(0);
        site.end_any_stasis();
        site.load.await_answers(10);
        site.kill(0, gate);
    });
    site.audit();
}

/// Its trace is named after the fault.
fn serve_failing(site: &Site, calls: &str, fault: &str) -> Server {
    let Site { project, .. } = site;
    // Daemonised, strace leaves the gate as our own child, and ends when the gate does.
    let mut strace = project.command_of("strace", &["--daemonize", "--follow-forks"]);
    strace.args([format!("--trace={calls}"), format!("--inject={calls}:{fault}")]);
    for file in [project.database(), project.database().with_extension("db-wal")] {
        strace.arg("--trace-path").arg(file);
    }
    strace.args(["--output", &project.outside(fault), BINARY]).args(SERVE);
    site.start(0, strace)
}
