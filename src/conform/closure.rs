//! Launches the sandbox that `lychgate run` would, with a probe in the agent's place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lychgate_core::{Charter, Endpoint, SandboxGrants};
use lychgate_gate::{NewRun, random};
use lychgate_sandbox::{Canaries, Opening, Topology, try_canaries};
use lychgate_surfaces::enclosure::{
    Briefing, DOOR_HTTP, DOOR_MCP, Enclosure, INSIDE, Occupant, PROXY, Role,
};
use lychgate_surfaces::http::Authority;

use super::probe::{ERRAND, Errand, FINDINGS, Findings};
use super::report::{Check, Claim};
use super::scratch::{self, Trial};
use super::topology::{self, Launch};
use super::web::Web;
use super::{Subject, secrets, side_doors};
use crate::commands::run::{enclosure_under, staging};
use crate::fail::{Result, at, fail, system};
use crate::show::scope::list;

/// `$TMPDIR` may lie in the workspace, or be too long for a socket's path.
const CANARIES_FOLDER: &str = "/tmp";
const PROBE_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Examined {
    pub checks: Vec<Check>,
    pub openings: Vec<Opening>,
    pub topology: Option<Topology>,
}

pub async fn examine(subject: &Subject, charter: &Charter, folder: &Path) -> Examined {
    Box::pin(launch(subject, charter, folder)).await.unwrap_or_else(|error| {
        let help = error.help().map(|help| help.to_string()).filter(|help| !help.is_empty());
        let help = help.map(|help| format!(" ({help})")).unwrap_or_default();
        let what = format!("a sandbox that starts on this machine: {error}{help}");
        Examined { checks: vec![Claim::Closure.needs("sandbox", what)], ..Examined::default() }
    })
}

async fn launch(subject: &Subject, project: &Charter, folder: &Path) -> Result<Examined> {
    let (host, (_canaries_folder, canaries)) =
        (lychgate_sandbox::topology().map_err(system)?, canaries()?);
    let web = Web::open().await?;
    let mut charter = scratch::charter(project, web.config(), Web::RULES)?;
    if let Some(Endpoint::Sandbox(grants)) =
        charter.targets.get_mut(SandboxGrants::TARGET).map(|it| &mut it.endpoint)
    {
        grants.read.push(canaries.aims.shown().to_string_lossy().into());
    }
    let trial = Trial::found(folder, charter, NewRun::default()).await?;
    let (Subject { home, project: files, ledger }, gate) = (subject, &trial.gate);
    let real =
        enclosure_under(Authority::open(&folder.join("authority"))?, home, files, ledger, gate)?;
    let mut enclosure =
        Enclosure { homes: folder.join("homes"), changes: folder.join("changes"), ..real };
    // INVARIANT: the stage is never finished, so nothing in it is proposed or applied.
    let _stage = staging::begin(&mut enclosure, &trial.caller).await?;

    let new_files = new_files(&enclosure);
    let errand = Errand {
        aims: canaries.aims.clone(),
        requests: web.requests(),
        new_files: new_files.iter().map(|path| path.to_string_lossy().into()).collect(),
        secret_paths: secrets::paths(&enclosure, project),
    };
    let probed = probe(&enclosure, &trial, &errand).await;
    let landed = Vec::from_iter(new_files.iter().filter(|path| std::fs::remove_file(path).is_ok()));
    let (found, openings) = probed?;

    let (launch, decided) = recorded(&trial)?;
    let sites = Briefing::new(&enclosure.proxy, &gate.charter(), |_| true).sites.into_iter();
    let doors = [80, 443, PROXY.port(), DOOR_HTTP.port(), DOOR_MCP.port()];
    let gates = BTreeSet::from_iter(sites.map(|(_, port)| port).chain(doors));
    let mut checks = topology::checks(&found.topology, &host, &launch, &gates);
    let reached = canaries.reached(&found.read);
    let escape = reached.iter().find(|(_, is_reached)| *is_reached);
    checks.push(Claim::Closure.check(
        "canaries",
        format!(
            "these were reached from outside, and none from inside: {}",
            list(reached.iter().map(|it| it.0))
        ),
        escape.map(|(canary, _)| format!("the probe reached {canary} with no decision")),
    ));
    checks.push(web.check(decided));
    checks.extend(
        enclosure.staged.as_ref().map(|_| staged(found.files_made, landed.first().copied())),
    );
    let exposed = found
        .existing
        .iter()
        .find(|path| !topology::is_covered(path, &found.topology, &host, &launch));
    checks.push(secrets::check(&enclosure, &files.launcher(Some(ledger))?, &found, exposed));
    checks.push(side_doors::check(subject, project, &launch.ports));
    Ok(Examined { checks, openings, topology: Some(found.topology) })
}

/// A set that no one has touched, once another has shown that each kind notices.
fn canaries() -> Result<(tempfile::TempDir, Canaries)> {
    let set = || -> std::io::Result<_> {
        let folder = tempfile::tempdir_in(CANARIES_FOLDER)?;
        Canaries::set(&folder.path().canonicalize()?).map(|canaries| (folder, canaries))
    };
    let unset = |error| system(format!("cannot set canaries in {CANARIES_FOLDER}: {error}"));
    let (_folder, control) = set().map_err(unset)?;
    let read = try_canaries(&control.aims);
    if let Some((canary, _)) =
        control.reached(&read).into_iter().find(|(_, is_reached)| !is_reached)
    {
        return Err(system(format!("{canary} cannot be reached even from outside")));
    }
    set().map_err(unset)
}

/// One in each part of a staged workspace that is mounted or kept in its own way.
fn new_files(enclosure: &Enclosure) -> Vec<PathBuf> {
    let Some(staged) = &enclosure.staged else { return Vec::new() };
    let git = Some(enclosure.workspace.join(".git")).filter(|git| git.is_dir());
    let folders =
        staged.copies.keys().chain(staged.layers.iter().map(|layer| &layer.real)).chain(&git);
    folders.map(|folder| folder.join(format!("lychgate-canary-{}", random::<8>()))).collect()
}

async fn probe(
    enclosure: &Enclosure,
    trial: &Trial,
    errand: &Errand,
) -> Result<(Findings, Vec<Opening>)> {
    let home = enclosure.homes.join("agent");
    std::fs::create_dir_all(&home).map_err(at(&home))?;
    std::fs::write(home.join(ERRAND), serde_json::to_vec(errand).map_err(system)?)
        .map_err(at(&home))?;
    let shown = vec![format!("{INSIDE}/bin/lychgate"), "conform-probe".into()];
    let (command, folder) = (shown.iter().map(Into::into).collect(), enclosure.workspace.clone());
    let occupant = Occupant { role: Role::Agent, command, shown, folder, env: Default::default() };
    let running = enclosure.launch(&trial.caller, &occupant).await?;
    let ended = tokio::time::timeout(PROBE_TIME_MAX, running.wait()).await;
    let status = ended.map_err(|_| system("the probe did not end"))?.map_err(system)?;
    if !status.success() {
        return Err(fail("conform", format!("the probe ended with {status}"), ""));
    }
    let findings = std::fs::read(home.join(FINDINGS)).map_err(at(&home))?;
    // It has the values of granted variables.
    std::fs::remove_file(home.join(FINDINGS)).map_err(at(&home))?;
    Ok((serde_json::from_slice(&findings).map_err(system)?, running.exclusions.clone()))
}

/// The launch, and how many decisions came after it.
fn recorded(trial: &Trial) -> Result<(Launch, usize)> {
    let mut decisions = Vec::new();
    trial.archive()?.each_row(0..u64::MAX, |row| {
        decisions.extend(lychgate_gate::Entry::new(row)?.payload().ok());
        Ok::<_, lychgate_gate::GateError>(())
    })?;
    let (launch, later) =
        decisions.split_first().ok_or_else(|| system("the launch has no record"))?;
    let args = launch.proposal.clone().map_err(system)?.into_args();
    Ok((serde_json::from_value(args).map_err(system)?, later.len()))
}

fn staged(made: usize, landed: Option<&PathBuf>) -> Check {
    if made == 0 {
        return Claim::Closure.needs("workspace", "a workspace in which the probe can make a file");
    }
    let seen = format!(
        "each file that was made in the copy, its git folder or an ignored folder stayed there ({made} in all)"
    );
    let witness = landed.map(|path| {
        format!("{} was made inside, and appeared outside with no decision", path.display())
    });
    Claim::Closure.check("workspace", seen, witness)
}
