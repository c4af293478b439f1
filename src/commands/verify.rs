//! `lychgate verify`.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish};
use lychgate_core::{Digest, Id, Visible};
use lychgate_ledger::GateKey;
use lychgate_verify::export::Covers;
use lychgate_verify::{Finding, Report, Request, verify};

use crate::fail::{Result, at};
use crate::show::decision::field;
use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct Verify {
    /// An export, or a refusal's receipt
    file: PathBuf,
    /// The ledger's root, from someone or somewhere that you trust
    #[arg(long)]
    root: Digest,
    /// Require every decision from this id, whatever the export says that it covers
    #[arg(long, value_name = "ID")]
    from: Option<Id>,
    /// Require every decision up to this id
    #[arg(long, value_name = "ID")]
    to: Option<Id>,
    /// For a receipt signed after the gate's key was rotated: the newer key
    #[arg(long, value_name = "KEY")]
    gate_key: Option<GateKey>,
    #[command(flatten)]
    format: Format,
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        let file = File::open(&self.file).map_err(at(&self.file))?;
        let bar = ProgressBar::new(file.metadata().map_err(at(&self.file))?.len())
            .with_finish(ProgressFinish::AndClear);
        let asked = self.from.or(self.to).map(|_| Covers::Range {
            from: self.from.unwrap_or(0),
            to: self.to.unwrap_or(Id::MAX),
            conditions: vec![],
        });
        let request = Request { root: self.root, covers: asked, gate_key: self.gate_key };
        let report = verify(BufReader::with_capacity(1 << 18, bar.wrap_read(file)), &request)
            .map_err(at(&self.file))?;
        drop(bar);
        if self.format.json {
            out!("{}", show::json(&report))
        } else {
            print(&report)
        }
        Ok(ExitCode::from(match report.result {
            Finding::Supported => 0,
            Finding::Defeated => 1,
            Finding::NotEstablished => 3,
        }))
    }
}

pub fn print(report: &Report) {
    match (report.result, report.receipt) {
        (Finding::Defeated, _) => {
            return out!("defeated: {}", Visible(report.witness.as_deref().unwrap_or_default()));
        }
        (Finding::NotEstablished, _) => out!(
            "not established: it needs {}",
            Visible(report.missing.as_deref().unwrap_or_default())
        ),
        (Finding::Supported, Some(id)) => {
            return out!(
                "supported: the gate signed for record {id} at {}",
                show::time(report.ends_at)
            );
        }
        (Finding::Supported, None) => out!("supported: every decision that it covers recomputes"),
    }
    match &report.covers {
        None => return,
        Some(Covers::All) => field("covers", "the whole ledger"),
        Some(Covers::Decision(id)) => field("covers", format!("decision {id} alone")),
        Some(Covers::Range { from, to, conditions }) => {
            let conditions = String::from_iter(
                conditions.iter().map(|condition| format!(", where {condition}")),
            );
            field(
                "covers",
                format!("records {from} to {}{conditions}", to.min(&report.size.saturating_sub(1))),
            );
        }
    }
    field(
        "ends",
        format!(
            "at record {}; the last one read is from {}",
            report.size.saturating_sub(1),
            show::time(report.ends_at)
        ),
    );
    field(
        "decisions",
        format!(
            "{} recomputed, {} withheld, {} erased",
            report.decisions, report.withheld, report.erased
        ),
    );
    field("acts", format!("{} checked against their signers' keys and authority", report.acts));
    field("attested", report.attested.join(", "));
}
