//! Everything that one call will run, fixed before the decision that records it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::{Charter, CommandTarget, Intent, Invocation, airlock};
use serde_json::{Map, Value, json};

use super::freeze::Source;
use super::scratch::{Scratch, sweep};
use super::secrets::Secrets;
use super::{COMMAND, FILES, SANDBOX, template};
use crate::enclosure::{Cell, Enclosure, Occupant, Plan, Role};
use crate::{Parts, host_path};

pub struct Prepared {
    /// With the arguments that the gate adds.
    pub intent: Intent,
    pub occupant: Occupant,
    pub plan: Plan,
    pub secrets: Arc<Secrets>,
    pub scratch: Scratch,
}

/// The arguments of `intent` must have met their schema.
pub async fn prepare(
    parts: &Parts,
    charter: &Arc<Charter>,
    (target, invocation): (&CommandTarget, &Invocation),
    intent: Intent,
    secrets: Secrets,
) -> Result<Prepared, String> {
    let (enclosure, mut args) =
        (&parts.enclosure, intent.args().as_object().cloned().unwrap_or_default());
    let expand =
        |text: &str| parts.commands.launcher.expand(text).map_err(|error| error.to_string());
    let command = fill(&invocation.run, &args, expand)?;
    let env = target.env.iter().map(|(name, value)| Ok((name.clone(), expand(value)?)));
    let env = env.collect::<Result<BTreeMap<_, _>, String>>()?;
    let shown = fill(&invocation.run, &args, |text| Ok(text.into()))?;
    let (secrets, lines) = (Arc::new(secrets), enclosure.proxy.lines(charter));

    let declared = fill(&invocation.files, &args, |text| Ok(text.into()))?;
    let source = Source::new(enclosure, charter).map_err(|error| error.to_string())?;
    let (within, masking) = (parts.commands.scratch.clone(), secrets.clone());
    let frozen = tokio::task::spawn_blocking(move || {
        // If another gate is busy there, a later call sweeps.
        let _ = sweep(&within);
        let scratch =
            Scratch::new(&within).map_err(|error| format!("it has no private folder: {error}"))?;
        let files = source.freeze(&declared, &scratch.files(), |bytes| {
            let text = String::from_utf8(masking.mask(bytes)).ok()?;
            (!text.contains('\0') && !lines.leaks(text.as_bytes())).then_some(text)
        })?;
        Ok::<_, String>((scratch, files))
    });
    let (scratch, files) = frozen.await.map_err(|error| error.to_string())??;

    let cell =
        cell(enclosure, intent.target(), target, &scratch).map_err(|error| error.to_string())?;
    let (command, folder) =
        (command.into_iter().map(Into::into).collect(), enclosure.workspace.clone());
    let occupant = Occupant { role: Role::Command(cell), command, shown, folder, env };
    let plan = Plan::new(enclosure, &occupant, charter).await.map_err(|error| error.to_string())?;
    let sandbox = json!({
        "read": target.read, "env": Vec::from_iter(target.env.keys()), "hosts": target.targets,
        "ports": target.ports, "exclusions": plan.exclusions(),
    });
    args.extend([
        (COMMAND.into(), json!(occupant.shown)),
        (FILES.into(), files.into()),
        (SANDBOX.into(), sandbox),
    ]);
    let args = airlock::parse(&airlock::to_bytes(&args)).map_err(|malformed| malformed.fault)?;
    Ok(Prepared { intent: intent.with_args(args), occupant, plan, secrets, scratch })
}

fn fill(
    words: &[String],
    args: &Map<String, Value>,
    expand: impl Fn(&str) -> Result<String, String>,
) -> Result<Vec<String>, String> {
    words.iter().map(|word| template::fill(word, args, &expand)).collect()
}

fn cell(
    enclosure: &Enclosure,
    name: &str,
    target: &CommandTarget,
    scratch: &Scratch,
) -> std::io::Result<Cell> {
    let workspace = enclosure.workspace.canonicalize()?;
    let is_inside = |path: &&String| {
        host_path(&workspace, path).canonicalize().is_ok_and(|real| real.starts_with(&workspace))
    };
    if let Some(path) = target.read.iter().find(is_inside) {
        let cause = format!(
            "`{path}` is in the workspace, so the operator must list it in `files`, not `read`"
        );
        return Err(std::io::Error::other(cause));
    }
    let storage = target.storage.then(|| {
        let folder = enclosure.homes.join(format!("storage-{name}"));
        std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize())
    });
    Ok(Cell {
        read: target.read.clone(),
        targets: target.targets.clone(),
        ports: target.ports.clone(),
        files: scratch.files(),
        home: scratch.home(),
        storage: storage.transpose()?,
    })
}
