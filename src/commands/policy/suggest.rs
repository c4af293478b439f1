//! `lychgate policy suggest`.

use lychgate_core::{Governance, Id, Visible};
use lychgate_gate::{Archive, Clock, SystemClock};

use crate::fail::Result;
use crate::project::{CONFIG, Project};
use crate::replay::history::{head, ratified};
use crate::show::{self, Format};
use crate::suggest::calls::{CALLS_MAX, latest_run, of_run};
use crate::suggest::{Draft, Sort, Workbench};

const IDS_SHOWN_MAX: usize = 8;

#[derive(clap::Args)]
pub struct Suggest {
    /// The run, with its sub-agents [default: the latest that had a denial or an approval]
    #[arg(long, value_name = "ID")]
    run: Option<Id>,
    #[command(flatten)]
    format: Format,
}

impl Suggest {
    pub async fn run(self) -> Result {
        let (project, ledger) = (Project::find()?, crate::commands::ledger()?);
        let mut archive = ledger.archive()?;
        let (ratified, mut governance) = (ratified(&mut archive)?, standing(&mut archive)?);
        governance.activity = ledger.gate()?.read(|all, _| all.activity.spending()).await?;
        let bench = Workbench::new(&project, &ratified, &governance)?;
        let Some(run) = self.run.map_or_else(|| latest_run(&mut archive), |run| Ok(Some(run)))?
        else {
            note!("Nothing has been denied or approved.");
            return Ok(());
        };
        let found = of_run(&mut archive, run, governance.authority.ratification)?;
        if found.left_out > 0 {
            note!(
                "note: this covers the latest {CALLS_MAX} calls, and not {} earlier",
                found.left_out
            );
        }
        if found.erased > 0 {
            note!("note: {} more cannot be read, since their payloads are erased", found.erased);
        }
        let drafts = bench.draft(found.calls, SystemClock.wall())?;
        if drafts.is_empty() {
            note!("Run {run} has no denial or approval to draft for.");
        } else if self.format.json {
            drafts.iter().for_each(|draft| out!("{}", show::json(draft)));
        } else {
            print(run, &drafts);
        }
        Ok(())
    }
}

/// The refusals, stases and facts as they are now.
fn standing(archive: &mut Archive) -> Result<Governance> {
    let (head, mut record) = (head(archive)?, archive.entry(0)?.record);
    record.governance = head;
    Ok(archive.governance_at(&record)?)
}

/// Each part can be pasted as it is, since both languages take these comments.
fn print(run: Id, drafts: &[Draft]) {
    out!("# Drafts for run {run}. Nothing has been applied.");
    let mut last = String::new();
    for Draft { kind, decisions, text, replaces } in drafts {
        let heading = match kind {
            Sort::Surface | Sort::Budget => format!("Add to {CONFIG}"),
            Sort::Raise => {
                let old = Visible(replaces.as_deref().unwrap_or_default());
                format!("In {CONFIG}, replace the budget {old}")
            }
            Sort::Rule => "Add to a file in policy/".into(),
            Sort::Note => "Not drafted".into(),
        };
        if heading != last {
            out!("\n# --- {heading} ---");
            last = heading;
        }
        let shown = Vec::from_iter(decisions.iter().take(IDS_SHOWN_MAX).map(Id::to_string));
        let ids = match decisions.len() {
            1 => format!("Decision {}", shown.concat()),
            count if count <= IDS_SHOWN_MAX => format!("Decisions {}", shown.join(", ")),
            count => format!("Decisions {} and {} more", shown.join(", "), count - IDS_SHOWN_MAX),
        };
        if *kind == Sort::Note {
            out!("# {ids}: {}.", Visible(text));
        } else {
            out!("\n# {ids}\n{}", text.trim_end());
        }
    }
}
