//! `lychgate run --server`: the sandbox and the stage are here, and all else is at the gate.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lychgate_core::{Digest, Hex};
use lychgate_gate::{random, write_private};
use lychgate_surfaces::enclosure::Premises;
use lychgate_surfaces::files::{Changes, Judge, Proposer};
use lychgate_surfaces::remote::{Host, Link};

use super::{Run, attend, conclude, occupant, signals, staging};
use crate::commands::serve::stop_signal;
use crate::commands::{Ending, pairs};
use crate::fail::{self, Result, at, fail, system};
use crate::home::Home;
use crate::project::CONFIG;

/// The current folder, under a gate elsewhere.
pub struct Outpost {
    host: Arc<Host>,
    home: Home,
    workspace: PathBuf,
    /// It has the private home and the stages, for this ledger and workspace alone.
    folder: PathBuf,
    /// What the gate knows that private home by.
    name: Hex<16>,
}

pub async fn run(run: Run, server: &str) -> Result<Ending> {
    let attributes = pairs(&run.attributes)?;
    let outpost = Outpost::connect(server).await?;
    let hosted = outpost.host.open_run(run.task, attributes, outpost.name).await?;
    let attended = async {
        let (briefing, proposer) = (&outpost.host.briefing, Proposer::Remote(hosted.clone()));
        let session =
            staging::stage(outpost.changes(), proposer, briefing.bounds.grants.workspace).await?;
        let premises = Premises {
            workspace: outpost.workspace.clone(),
            home: outpost.folder.join("home"),
            protected: [CONFIG, "policy"].map(|name| outpost.workspace.join(name)).into(),
            secret: outpost.secret(),
            staged: session.as_ref().map(|session| session.staged.clone()),
        };
        let (occupant, (_ignored, passed_on)) =
            (occupant(run.command, briefing, hosted.token())?, signals()?);
        // Until there is an agent to pass a signal on to, it ends the wait for the gate.
        let launched = tokio::select! {
            launched = hosted.launch(&premises, &occupant, outpost.home.doors()) => launched,
            () = stop_signal()? => Err(std::io::Error::other("it was interrupted").into()),
        };
        let status = match launched {
            Ok(running) => staging::during(session.as_ref(), attend(running, passed_on)).await,
            Err(error) => Err(error),
        };
        if let Err(error) = staging::end(session).await {
            fail::report(&error);
        }
        conclude(status)
    };
    let ending = attended.await;
    if let (Err(error), Ok(_)) = (hosted.end().await, &ending) {
        fail::report(&error.into());
    }
    ending
}

/// The token is never an option, since every user of this machine can read a command line.
pub fn link(server: &str, holder: &str) -> Result<Link> {
    let token = std::env::var("LYCHGATE_TOKEN").map_err(|_| {
        let help =
            format!("set LYCHGATE_TOKEN to one from `lychgate token create --{holder} NAME`");
        fail("usage", "a gate on another machine needs a token", help)
    })?;
    Ok(Link::new(server, &token)?)
}

impl Outpost {
    pub async fn connect(server: &str) -> Result<Self> {
        let (home, workspace) = (Home::find()?, std::env::current_dir().map_err(system)?);
        let own_home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if workspace.parent().is_none() || own_home.is_some_and(|own| own.starts_with(&workspace)) {
            let error = format!("the agent would be given all of {}", workspace.display());
            return Err(fail("workspace", error, "run this in the folder that it is to work on"));
        }
        let host = Host::connect(link(server, "application")?).await?;
        let place = Digest::of(&[&host.root.0, workspace.as_os_str().as_bytes()].concat());
        let folder = home.0.join("remote").join(format!("{:.16}", place.to_string()));
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map_err(at(&folder))?;
        Ok(Self { name: name_in(&folder.join("name"))?, host, home, workspace, folder })
    }

    pub fn changes(&self) -> Changes {
        Changes {
            judge: Judge::Remote(self.host.clone(), self.name),
            workspace: self.workspace.clone(),
            folder: self.folder.join("changes"),
            secret: self.secret(),
        }
    }

    fn secret(&self) -> Vec<PathBuf> {
        std::env::var_os("LYCHGATE_KEY")
            .map(Into::into)
            .into_iter()
            .chain([self.home.0.clone()])
            .collect()
    }
}

fn name_in(path: &Path) -> Result<Hex<16>> {
    if !path.exists() {
        // Linked into place whole, so that two first runs agree on one.
        let fresh = path.with_extension(random::<4>().to_string());
        write_private(&fresh, random::<16>().to_string().as_bytes())?;
        let _ = std::fs::hard_link(&fresh, path);
        std::fs::remove_file(&fresh).map_err(at(&fresh))?;
    }
    std::fs::read_to_string(path).map_err(at(path))?.parse().map_err(at(path))
}
