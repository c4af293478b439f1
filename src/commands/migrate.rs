//! `lychgate migrate`.

use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use lychgate_gate::{check, random};
use lychgate_store::{Closed, Move, Sqlite, Store, copy};

use crate::fail::{Result, at, fail, system};
use crate::home::{Home, Ledger};
use crate::place::{self, root_of};
use crate::project::{CONFIG, Project};
use crate::signing::confirm;

#[derive(clap::Args)]
pub struct Migrate {
    /// Restore this backup into the ledger's database, which must be empty, instead of moving it
    #[arg(long, value_name = "BACKUP")]
    from: Option<PathBuf>,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Migrate {
    pub fn run(self) -> Result {
        let (home, project) = (Home::find()?, Project::find()?);
        let ledger = home.ledger_of(&project.folder)?.ok_or_else(|| {
            let help = "run this where `lychgate init` was run, or join with `lychgate init --ledger ROOT`";
            fail("no-ledger", format!("{} is bound to no ledger", project.folder.display()), help)
        })?;
        let moved = ledger.moved_to(place::configured(&project.folder)?);
        match &self.from {
            Some(backup) => self.restore(backup, &ledger, &moved)?,
            None if project.is_misplaced(&ledger) => self.shift(&ledger, &moved)?,
            None if Move::call_off(&mut *ledger.place().open()?)? => {
                out!("The move is called off.")
            }
            None => note!("Nothing to move. To name another place, set `store` in {CONFIG}."),
        }
        moved.bind(&project.folder)?;
        out!("The ledger is in {}. Its root is {}", moved.place(), moved.root()?);
        Ok(())
    }

    fn shift(&self, ledger: &Ledger, moved: &Ledger) -> Result {
        let (old, new) = (ledger.place(), moved.place());
        let mut from = old.open()?;
        ledger.require_in(&mut *from)?;
        if !matches!(Closed::of(&mut *from)?, Some(Closed::Left { .. })) {
            note!("From: {old}\nTo:   {new}\nRecords: {}", from.size()?);
            confirm(self.yes, "Gates decide nothing from now until they are restarted. Move it?")?;
        }
        let (name, attempt) = (new.to_string(), random::<8>().to_string());
        let attempt =
            Move { from: &mut *from, to: &mut *new.create()?, name: &name, attempt: &attempt };
        attempt.run(progress(), checked)?;
        note!(
            "The copy in {old} is closed, and erasure will not reach it: delete it once every gate has moved."
        );
        Ok(())
    }

    fn restore(&self, backup: &Path, ledger: &Ledger, moved: &Ledger) -> Result {
        // Opening a file as a store writes beside it, and a backup may be on a read-only disk.
        let scratch = tempfile::tempdir_in(ledger.folder()).map_err(system)?;
        let path = scratch.path().join("ledger.db");
        std::fs::copy(backup, &path).map_err(at(backup))?;
        let mut from = Sqlite::open(&path)?;
        if moved.last_root().is_some_and(|root| root_of(&mut from).ok() != Some(Some(root))) {
            return Err(fail("other-ledger", "that is a backup of another ledger", ""));
        }
        // INVARIANT: two stores are never open for one ledger, as far as this machine can tell.
        if ledger.store().is_ok() {
            let help = "a backup goes only where the ledger is lost: drop its tables first";
            return Err(fail("store-in-use", format!("the ledger is in {}", ledger.place()), help));
        }
        note!("From: {}\nTo:   {}\nRecords: {}", backup.display(), moved.place(), from.size()?);
        confirm(self.yes, "Whatever was recorded after the backup is lost. Restore it?")?;
        let attempt = random::<8>().to_string();
        copy(&mut from, &mut *moved.place().create()?, &attempt, progress(), checked)
    }
}

fn progress() -> impl FnMut(u64, u64) {
    let bar = ProgressBar::no_length();
    move |done, all| {
        bar.set_length(all);
        bar.set_position(done);
    }
}

fn checked(copy: &mut dyn Store) -> Result {
    Ok(check(copy).map(drop)?)
}
