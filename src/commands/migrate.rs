//! `lychgate migrate`.

use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use lychgate_gate::{check, random};
use lychgate_store::{Closed, Move, Sqlite, Store, StoreError, copy};

use crate::fail::{Result, at, fail};
use crate::home::{Home, Ledger};
use crate::place::{self, Place, root_of};
use crate::project::{CONFIG, Project};
use crate::signing::confirm;

#[derive(clap::Args)]
pub struct Migrate {
    /// Restore this backup into the ledger's database, which must be empty, instead of moving it
    #[arg(long, value_name = "BACKUP")]
    from: Option<PathBuf>,
    /// With `--from`: the old database cannot be reached, and no gate will ever reach it again
    #[arg(long, requires = "from")]
    old_store_is_gone: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Migrate {
    pub async fn run(self) -> Result {
        let (home, project) = (Home::find()?, Project::find()?);
        let ledger = home.ledger_of(&project.folder)?.ok_or_else(|| {
            let help = "run this where `lychgate init` was run, or join with `lychgate init --ledger ROOT`";
            fail("no-ledger", format!("{} is bound to no ledger", project.folder.display()), help)
        })?;
        let moved = ledger.moved_to(place::configured(&project.folder)?);
        let restored =
            self.from.as_ref().map(|backup| self.restore(backup, &ledger, &moved)).transpose()?;
        match restored {
            Some(_) => {}
            None if project.is_misplaced(&ledger) => self.shift(&ledger, &moved)?,
            None if Move::call_off(&mut *ledger.place().open()?)? => {
                out!(
                    "The move is called off. What was copied still has its payloads, so delete it."
                )
            }
            None => note!("Nothing to move. To name another place, set `store` in {CONFIG}."),
        }
        moved.bind(&project.folder)?;
        if let Some(size) = restored {
            moved.gate()?.note_restore(size).await?;
            note!("It is in stasis; see `lychgate stasis status`.");
        }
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

    /// Gives the backup's size.
    fn restore(&self, backup: &Path, ledger: &Ledger, moved: &Ledger) -> Result<u64> {
        let mut from = Sqlite::open_backup(backup).map_err(at(backup))?;
        if root_of(&mut from)? != ledger.known_root {
            return Err(fail("other-ledger", "that is a backup of another ledger", ""));
        }
        self.require_lost(ledger)?;
        let size = from.size()?;
        note!("From: {}\nTo:   {}\nRecords: {size}", backup.display(), moved.place());
        confirm(self.yes, "Whatever was recorded after the backup is lost. Restore it?")?;
        let attempt = random::<8>().to_string();
        copy(&mut from, &mut *moved.place().create()?, &attempt, progress(), checked).map(|()| size)
    }

    /// INVARIANT: two stores are never open for one ledger.
    fn require_lost(&self, ledger: &Ledger) -> Result {
        let old = ledger.place();
        let mut store = match old.open() {
            Ok(store) => store,
            Err(_)
                if self.old_store_is_gone
                    || matches!(&old, Place::File(path) if !path.exists()) =>
            {
                return Ok(());
            }
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Empty)) => return Ok(()),
            Err(error) => {
                let help = "if no gate will ever reach it again, add `--old-store-is-gone`";
                return Err(fail(
                    "store-in-use",
                    format!("the ledger may still be in {old}: {error}"),
                    help,
                ));
            }
        };
        match Closed::of(&mut *store)? {
            _ if root_of(&mut *store)? != ledger.known_root => Ok(()),
            Some(Closed::Arriving { .. }) => Ok(()),
            Some(closed) => Err(StoreError::from(closed).into()),
            None => {
                let help = "a backup goes only where the ledger is lost: drop its tables first";
                Err(fail("store-in-use", format!("the ledger is in {old}"), help))
            }
        }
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
