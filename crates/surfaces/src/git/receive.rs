//! Receives a push into quarantine, proposes it, and reports in git's own terms.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lychgate_core::airlock::Malformed;
use lychgate_core::{Intent, Outcome};
use lychgate_gate::Called;
use serde_json::Value;
use tokio::io::{AsyncReadExt, DuplexStream};

use super::changes::describe;
use super::program::{lend, run};
use super::push::{Push, Pushed, Update};
use super::session::{Part, Session, told};
use super::snapshot::Snapshot;
use super::wire::{FLUSH, NO_ID, Section, in_band, is_id, is_ref, line};
use super::{Fault, PUSH};

/// Push options and certificates are left out, so git itself refuses them.
const CAPABILITIES: &str =
    "report-status delete-refs side-band-64k atomic ofs-delta object-format=sha1";
const UPDATES_MAX: usize = 1_000;
const PACK_OBJECTS_MAX: u32 = 2_000_000;
const PACK_BYTES_MAX: u64 = 1 << 30;

pub(super) async fn serve(session: &Session, mut input: DuplexStream) -> Result<(), Fault> {
    if session.errand.part != Part::Rest {
        let snapshot = session.fetch(&[]).await?;
        session.announce().await;
        session.send(advertisement(&snapshot)).await;
    }
    let request = Section::read(&mut input).await?;
    let (updates, wishes) = commands(&request)?;
    if updates.is_empty() {
        return Ok(());
    }

    let called = propose(session, &updates, wishes.contains("atomic"), &request.bytes, input).await;
    let (message, refusals) = account(called, updates.len());
    let mut report = line("unpack ok\n");
    for (Update { name, .. }, refusal) in updates.iter().zip(refusals) {
        report.extend(line(match refusal {
            Some(why) => format!("ng {name} {}\n", session.printable(&why)),
            None => format!("ok {name}\n"),
        }));
    }
    report.extend(FLUSH);
    if wishes.contains("side-band-64k") {
        let message =
            String::from_iter(session.printable(&message).lines().flat_map(|l| [l, "\n"]));
        report = [&in_band(2, message.as_bytes()), &in_band(1, &report), FLUSH].concat();
    }
    session.send(report).await;
    Ok(())
}

/// The updates, by name, and the capabilities that the client asks for.
pub fn commands(request: &Section) -> Result<(Vec<Update>, BTreeSet<&str>), Fault> {
    // The edge of a shallow clone needs no note: what lies beyond it, the remote must have.
    let commands = request.lines.iter().filter(|line| !line.starts_with("shallow "));
    let wishes = commands.clone().take(1).flat_map(|first| first.split('\0').skip(1));
    let updates: Option<Vec<_>> = commands.map(|command| update(command)).collect();
    let mut updates = updates.ok_or("the request is not a list of ref updates")?;
    updates.sort();
    Ok((updates, wishes.flat_map(|words| words.split(' ')).collect()))
}

/// Refuses updates that are unsound, or that do not start from the remote's `refs`.
pub fn check(
    updates: &[Update],
    refs: &BTreeMap<String, String>,
    reviews: &BTreeSet<String>,
) -> Result<(), Fault> {
    let mut names = BTreeSet::new();
    if updates.len() > UPDATES_MAX {
        return Err("it updates more than 1,000 refs; push them in parts".into());
    }
    for Update { name, old, new } in updates {
        let short = name.splitn(3, '/').nth(2).unwrap_or("HEAD");
        let fault = if !is_ref(name) || name.contains(char::REPLACEMENT_CHARACTER) {
            "is not a ref's name in UTF-8"
        } else if short == "HEAD" || short.starts_with("refs/") {
            "could be taken for another ref"
        } else if !names.insert(name) {
            "is named twice"
        } else if refs.get(name) != old.as_ref() || reviews.contains(name) {
            "is not where the push expects it; fetch first"
        } else if old.is_none() && new.is_none() {
            "does not exist"
        } else {
            continue;
        };
        return Err(Fault(format!("{name} {fault}")));
    }
    Ok(())
}

async fn propose(
    session: &Session,
    updates: &[Update],
    must_be_atomic: bool,
    request: &[u8],
    input: DuplexStream,
) -> Result<Called<Pushed>, Fault> {
    let snapshot = session.snapshot().await?;
    let quarantine = snapshot.git.scratch()?;
    lend(&snapshot.objects, quarantine.path())?;
    let push = Push { snapshot: &snapshot, quarantine: quarantine.path(), updates, must_be_atomic };
    let limit = Duration::from_millis(snapshot.target.timeout_ms);
    let examined = tokio::time::timeout(limit, examine(&push, input)).await;
    let proposal = match examined.unwrap_or(Err("it took too long to arrive and be read".into())) {
        Ok(args) => Intent::new(&snapshot.name, PUSH, Some(args), b""),
        Err(why) => {
            let fault = format!("a push to `{}`: {why}", snapshot.name).replace('\n', "; ");
            Err(Malformed::new(fault, request))
        }
    };
    session.call(&push, proposal).await
}

fn advertisement(snapshot: &Snapshot) -> Vec<u8> {
    let mut refs = snapshot.refs.iter().map(|(name, id)| format!("{id} {name}"));
    let first = refs.next().unwrap_or_else(|| format!("{NO_ID} capabilities^{{}}"));
    let lines = [format!("{first}\0{CAPABILITIES}")].into_iter().chain(refs);
    lines.flat_map(|text| line(text + "\n")).chain(FLUSH.iter().copied()).collect()
}

fn update(command: &str) -> Option<Update> {
    let (old, rest) = command.split('\0').next()?.split_once(' ')?;
    let (new, name) = rest.split_once(' ')?;
    let id = |id: &str| is_id(id).then(|| (id != NO_ID).then(|| id.to_owned()));
    Some(Update { name: name.into(), old: id(old)?, new: id(new)? })
}

/// Checks the updates and their objects, and gives the arguments to judge.
async fn examine(push: &Push<'_>, mut input: DuplexStream) -> Result<Value, Fault> {
    let Push { snapshot, updates, .. } = push;
    check(updates, &snapshot.refs, &snapshot.reviews)?;
    if updates.iter().any(|update| update.new.is_some()) {
        let mut head = [0; 12];
        input.read_exact(&mut head).await.map_err(|_| "its objects did not arrive")?;
        let [.., a, b, c, d] = head;
        if u32::from_be_bytes([a, b, c, d]) > PACK_OBJECTS_MAX {
            return Err("it has more than 2,000,000 objects; push it in parts".into());
        }
        // Strictly, every object must be sound, and all that it names be here or on the remote.
        let mut command = snapshot
            .git
            .inward(push.quarantine, "-c core.fsync=none index-pack --stdin --strict --fix-thin");
        command.arg(format!("--max-input-size={PACK_BYTES_MAX}"));
        // A small delta can describe a huge object.
        command.env("GIT_ALLOC_LIMIT", PACK_BYTES_MAX.to_string());
        let indexed = run(command, head.chain(input), None).await?.checked();
        indexed.map_err(|why| Fault(format!("its objects are refused: {why}")))?;
    }
    describe(push).await
}

/// What to print, and for each update why it was not made.
fn account(called: Result<Called<Pushed>, Fault>, count: usize) -> (String, Vec<Option<String>>) {
    let (message, why) = match called {
        Ok(Called { reply, output: Some(Pushed { mut said, refusals }) }) => {
            if reply.outcome != Some(Outcome::Done) {
                said = format!("{said}\nLychgate: {}", told(&reply)).trim_start().into();
            }
            return (said, refusals);
        }
        Ok(Called { reply, output: None }) => {
            (told(&reply), format!("{}, decision {}", reply.verdict, reply.decision))
        }
        Err(Fault(why)) => (why, "no verdict".into()),
    };
    (format!("Lychgate: {message}"), vec![Some(format!("Lychgate: {why}")); count])
}
