//! What a long record of refusals and delegations costs, and how soon a person can say no.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lychgate_core::{
    Act, Digest, Holder, Position, Provenance, Refusal, RefusalScope, Role, Scope, Terms,
};
use lychgate_gate::random;

use super::acts::Signer;
use super::desk::{Desk, Example};
use super::load::{CONNECTIONS, Rounds};
use super::table::Target::{AtLeast, AtMost};
use super::table::{Row, Table};
use super::{Bench, median, milliseconds};
use crate::process::Run;

const REFUSALS: usize = 10_000;
const DELEGATIONS: usize = 10_000;
const TRIES: usize = 9;
const COMMAND_MS_MAX: f64 = 100.0;
/// Lets the load build up again between commands.
const PAUSE: Duration = Duration::from_millis(300);

/// Each of the example's operations, with an argument and a pattern that none of its cases match.
/// `#` stands for a number.
const REFUSED: [(&str, &str, &str, &str); 8] = [
    ("billing", "create_refund", "order", "disputed-#"),
    ("docs", "fetch_page", "host", "*.site-#.example"),
    ("files", "read_file", "path", "/workspace/private-#/*"),
    ("files", "write_file", "path", "/workspace/frozen-#/*"),
    ("mail", "send_email", "to", "*@firm-#.example"),
    ("repo", "update_branch", "ref", "refs/heads/release-#/*"),
    ("tickets", "get_ticket", "id", "1000#"),
    ("tickets", "update_ticket", "id", "1000#"),
];

pub fn run(bench: &Bench, table: &mut Table) -> Result<()> {
    let example = with_recipients_as_bearers(Example::read()?)?;
    let bare = Desk::open(bench, example.clone())?;
    let laden = Desk::open(bench, example)?;
    fill(&laden)?;
    laden.check_verdicts()?;

    let [mut of_bare, mut of_laden]: [Rounds; 2] = Default::default();
    for _ in 0..bench.rounds {
        of_bare.add("gate", bare.round(CONNECTIONS)?);
        of_laden.add("gate with refusals and delegations", laden.round(CONNECTIONS)?);
    }
    let rate = Row::new("decisions, 10,000 refusals and 10,000 delegations", of_laden.rate(), "/s");
    table.add(rate.beside("without", of_bare.rate()).target(AtLeast(0.9)));
    drop(bare);

    time_under_load(&laden, table, "refuse", |n| {
        let pattern = format!("order=withheld-{n}");
        time(&laden, &["refuse", "--target", "billing", "--arg", &pattern, "--yes"])
    })?;
    time_under_load(&laden, table, "stasis enter", |_| {
        let entering = time(&laden, &["stasis", "enter"])?;
        laden.project.command(&["stasis", "exit", "--yes"]).read()?;
        Ok(entering)
    })
}

/// Only a bearer can refuse, so for others to do so they must bear something.
fn with_recipients_as_bearers(mut example: Example) -> Result<Example> {
    const MAIL: &str = "[adapter.mail]\n";
    ensure!(example.config.contains(MAIL), "the example has no mail target");
    example.config = example.config.replace(MAIL, &format!("{MAIL}bearer = \"args.to\"\n"));
    Ok(example)
}

fn fill(desk: &Desk) -> Result<()> {
    eprintln!("  recording {REFUSALS} refusals and {DELEGATIONS} delegations");
    let founder = Signer::founder(&desk.project, &desk.gate)?;
    let witness = founder.enrol("bench-witness", Role::Witness)?;
    founder.submit_each(REFUSALS / 2, |n| {
        let refused = REFUSED.into_iter().cycle().nth(n).unwrap_or_default();
        let (target, operation, argument, pattern) = refused;
        let args = [(argument.to_owned().into(), pattern.replace('#', &n.to_string()))].into();
        let scope = RefusalScope { target: target.into(), operation: Some(operation.into()), args };
        refusal(format!("own-{n}"), founder.name.clone(), scope, &founder)
    })?;
    witness.submit_each(REFUSALS / 2, |n| {
        let scope = RefusalScope { target: "mail".into(), operation: None, args: [].into() };
        refusal(format!("witnessed-{n}"), format!("customer-{n}@example.org"), scope, &witness)
    })?;
    founder.submit_each(DELEGATIONS, |n| {
        Act::Delegate(Terms {
            holder: Holder::Agent,
            name: format!("helpdesk-{n}"),
            parent: None,
            scope: Scope { targets: ["tickets".into()].into(), ..Scope::default() },
            expires_at: None,
            token: Some(Digest::of(&random::<32>().0)),
        })
    })
}

fn refusal(refusal_id: String, bearer_id: String, scope: RefusalScope, by: &Signer) -> Act {
    Act::Refuse(Refusal {
        refusal_id,
        bearer_id,
        scope,
        position: Position::No,
        expires_at: None,
        provenance: Provenance { channel: "benchmark".into(), verified_by: by.name.clone() },
    })
}

fn time_under_load(
    desk: &Desk,
    table: &mut Table,
    name: &str,
    attempt: impl Fn(usize) -> Result<f64>,
) -> Result<()> {
    let paused = |n| {
        sleep(PAUSE);
        attempt(n)
    };
    let (times, load): (Vec<f64>, _) = desk.load.during(|| (0..TRIES).map(paused).collect())?;
    let worst = times.iter().copied().fold(0.0, f64::max);
    for (which, time) in [("median", median(times)), ("worst", worst)] {
        let what = format!("`{name}` under load, {which} of {TRIES}");
        table.add(Row::new(what, time, "ms").target(AtMost(COMMAND_MS_MAX)));
    }
    table.add(Row::new("decisions meanwhile", load.rate(), "/s"));
    Ok(())
}

/// From the start of a command's process to its exit, in milliseconds.
fn time(desk: &Desk, args: &[&str]) -> Result<f64> {
    let started = Instant::now();
    desk.project.command(args).read()?;
    Ok(milliseconds(started.elapsed()))
}
