//! `lychgate export` and `root`.

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use lychgate_core::Id;
use lychgate_gate::{Archive, Condition};

use crate::desk::Reach;
use crate::fail::{Result, at};

#[derive(clap::Args)]
pub struct Export {
    /// Only this decision, with what it needs
    #[arg(conflicts_with_all = ["from", "to", "conditions"])]
    id: Option<Id>,
    /// The file to write; `-` for standard output
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Choosing records")]
pub struct Selection {
    /// From this id
    #[arg(long, value_name = "ID")]
    pub from: Option<Id>,
    /// Up to and including this id
    #[arg(long, value_name = "ID")]
    pub to: Option<Id>,
    /// FIELD is agent, target, operation, verdict, reason, run, args.NAME or run.NAME. All must hold
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    pub conditions: Vec<Condition>,
}

#[derive(clap::Args)]
pub struct Root {
    /// Ask the gate at this address
    #[arg(long, env = "LYCHGATE_SERVER", value_name = "URL")]
    server: Option<String>,
    /// Print the gate keys in force instead, for checking a receipt
    #[arg(long)]
    gate_keys: bool,
}

impl Export {
    pub fn run(self) -> Result {
        let mut archive = super::ledger()?.archive()?;
        if self.out == Path::new("-") {
            return self.write(&mut archive, std::io::stdout().lock()).map(drop);
        }
        // Written beside its place and then moved, so that a failure leaves no half of a file.
        let folder = self
            .out
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let file = tempfile::NamedTempFile::new_in(folder).map_err(at(&self.out))?;
        let records = self.write(&mut archive, file.as_file())?;
        file.persist(&self.out).map_err(at(&self.out))?;
        note!(
            "Wrote {records} records. Check them with\n  lychgate verify {} --root {}",
            self.out.display(),
            archive.entry(0)?.hash
        );
        Ok(())
    }

    fn write(&self, archive: &mut Archive, out: impl Write) -> Result<u64> {
        let (mut out, Selection { from, to, conditions }) =
            (BufWriter::with_capacity(1 << 18, out), &self.selection);
        let records = match self.id {
            Some(id) => archive.export_decision(id, &mut out)?,
            None => archive.export((*from, *to), conditions, &mut out)?,
        };
        out.flush().map_err(at(&self.out))?;
        Ok(records)
    }
}

impl Selection {
    pub fn ids(&self) -> Range<Id> {
        self.from.unwrap_or(0)..self.to.map_or(Id::MAX, |to| to.saturating_add(1))
    }
}

impl Root {
    pub async fn run(self) -> Result {
        if self.server.as_ref().is_none_or(String::is_empty) && !self.gate_keys {
            out!("{}", super::ledger()?.root()?);
            return Ok(());
        }
        let identity = Reach { server: self.server, ..Reach::default() }.desk().await?.identity;
        let shown = if self.gate_keys { identity.gate_keys } else { [identity.root].into() };
        shown.iter().for_each(|digest| out!("{digest}"));
        Ok(())
    }
}
