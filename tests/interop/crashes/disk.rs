//! A disk that is really full: a small tmpfs, in a mount namespace that only this test has.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Site;
use crate::harness::{Project, eventually, ruling};
use crate::tools::stdout;

const DISK: &str = "SMALL_DISK";
const MIB: usize = 1 << 20;

#[test]
fn agents_cannot_use_the_reserve_however_large_their_calls() {
    let Some((site, _)) = on_small_disk() else { return };
    let gate = site.serve(0);
    site.under_load(|| site.load.await_answers(20));
    let (mut calls, mut allowed) = (0.., 0);
    // The first would fit in SQLite's log, and then fill the disk as it was copied from there.
    for padding in [9 * MIB, MIB, MIB / 16] {
        let (status, reply) = loop {
            match site.call(&gate, calls.next().unwrap(), padding) {
                (200, _) => allowed += 1,
                refused => break refused,
            }
        };
        assert_eq!((status, reply["code"].as_str()), (503, Some("disk-full")), "{reply}");
    }
    assert!(allowed >= 2);
    site.load.refuse(&site.project);
    site.project.ok(&["stasis", "enter"]);
    site.project.ok(&["stasis", "exit", "--yes"]);
    assert!(!site.log().contains("No space"), "{}", site.log());
    site.audit();
}

#[test]
fn a_full_disk_stops_every_effect_and_work_goes_on_once_there_is_space() {
    let Some((site, disk)) = on_small_disk() else { return };
    let (gate, ballast) = (site.serve(0), disk.join("ballast"));
    assert_eq!(ruling(&site.call(&gate, 0, 0).1), "allow:policy");

    // SQLite's log is new, so any commit needs space.
    fill(&ballast);
    let said = site.project.fails(&["refuse", "--target", "tool", "--arg", "account=no", "--yes"]);
    assert!(said.contains("ledger-unavailable") && said.contains("disk is full"), "{said}");
    assert_eq!((site.call(&gate, 1, 0).0, site.effects()), (503, 1));
    fs::remove_file(&ballast).unwrap();

    site.under_load(|| {
        site.load.await_answers(20);
        fill(&ballast);
        eventually(|| (site.call(&gate, 2, 0).0 == 503).then_some(()));
        site.kill(0, gate);
        // Room for people, and none for agents.
        let file = File::options().write(true).open(&ballast).unwrap();
        file.set_len(file.metadata().unwrap().len() - 4 * MIB as u64).unwrap();
        let gate = site.serve(0);
        site.load.refuse(&site.project);
        assert_eq!(site.call(&gate, 3, 0).1["code"], "disk-full");

        file.set_len(0).unwrap();
        site.end_any_stasis();
        site.load.await_answers(20);
        assert_eq!(ruling(&site.call(&gate, 4, 0).1), "allow:policy");
        site.kill(0, gate);
    });
    let log = site.audit();
    assert!(
        log.iter().all(|line| ![1_000_001, 1_000_003].iter().any(|n| line["args"]["call"] == *n))
    );
}

/// Outside the namespace, this runs the calling test again inside it, and gives `None`.
fn on_small_disk() -> Option<(Site, PathBuf)> {
    if let Some(disk) = std::env::var_os(DISK).map(PathBuf::from) {
        let mut project = Project::empty();
        project.home = disk.join("home");
        return Some((Site::new(project, 1), disk));
    }
    let (disk, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
    let script = format!(r#"mount -t tmpfs -o size=16m none "${DISK}" && exec "$@""#);
    let mut inside = Command::new("unshare");
    inside.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    inside.arg(std::env::current_exe().unwrap());
    inside.args(["--exact", "--nocapture", thread.name().unwrap()]).env(DISK, disk.path());
    let said = stdout(&mut inside);
    assert!(said.contains(" 1 passed"), "{said}");
    None
}

/// Takes every free byte.
fn fill(path: &Path) {
    let mut file = File::create(path).unwrap();
    let error = std::iter::repeat_with(|| file.write_all(&[1; 65_536])).find_map(Result::err);
    assert_eq!(error.unwrap().kind(), std::io::ErrorKind::StorageFull);
}
