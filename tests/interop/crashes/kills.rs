//! `kill -9`, at any moment of a gate's life. `cargo xtask crash` does it many more times.

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{SERVE, Site};
use crate::harness::Project;
use crate::tools::Running;

const QUICK_KILLS: usize = 8;
/// After so many, the ledger is audited and another is begun.
const KILLS_PER_LEDGER: usize = 50;

#[test]
fn killing_gates_under_load_breaks_no_promise() {
    let kills = std::env::var("CRASH_KILLS").map_or(QUICK_KILLS, |kills| kills.parse().unwrap());
    let (mut dice, mut totals) = (Rng::with_seed(11), [0; 4]);
    for (number, done) in (0..kills).step_by(KILLS_PER_LEDGER).enumerate() {
        // A lone gate's successor recovers SQLite's log. One of two may die holding the lock.
        let gates = 2 - number % 2;
        let (site, more) = (Site::new(Project::empty(), gates), KILLS_PER_LEDGER.min(kills - done));
        site.under_load(|| kill(&site, gates, more, &mut dice));
        let log = site.audit();
        let allows = log.iter().filter(|line| line["verdict"] == "allow").count();
        let counts = [log.len(), site.load.answered(), allows, site.effects()];
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        let [records, replies, allows, effects] = totals;
        eprintln!(
            "{} kills: {records} records, {replies} replies, {allows} allows, {effects} effects",
            done + more
        );
    }
}

fn kill(site: &Site, gates: usize, mut kills: usize, dice: &mut Rng) {
    let began = Instant::now();
    let mut running = Vec::from_iter((0..gates).map(|gate| Some(site.serve(gate))));
    let start_up = began.elapsed() / u32::try_from(gates).unwrap();
    site.load.await_answers(20);
    while kills > 0 {
        site.load.await_answers(dice.usize(1..8));
        sleep(Duration::from_micros(dice.u64(..10_000)));
        let victims = match dice.usize(..=gates) {
            gate if gate < gates => gate..gate + 1,
            _ => 0..gates.min(kills),
        };
        for gate in victims.clone() {
            site.kill(gate, running[gate].take().unwrap());
            kills -= 1;
        }
        if kills > 0 && dice.u8(..8) == 0 {
            let mut command = site.logged(site.project.command(&SERVE));
            let starting = Running(command.stdout(Stdio::null()).spawn().unwrap());
            sleep(start_up.mul_f64(dice.f64()));
            drop(starting);
            kills -= 1;
        }
        victims.for_each(|gate| running[gate] = Some(site.serve(gate)));
        match kills % 25 {
            4 | 5 => site.load.refuse(&site.project),
            // This brings a snapshot, for later gates to start from.
            2 | 20 => drop(site.project.ok(&["key", "rotate", "--gate", "--yes"])),
            _ => {}
        }
    }
    site.load.await_answers(20);
    (0..gates).for_each(|gate| site.kill(gate, running[gate].take().unwrap()));
}
