//! Telling the person what was stopped, while the agent has the terminal and after it.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lychgate_core::{Id, Kind, Reason, Verdict, Visible};
use lychgate_gate::Gate;
use lychgate_surfaces::outside_program;
use tokio::sync::broadcast::error::RecvError;

use crate::project::Project;

const BETWEEN_NOTIFICATIONS_MIN: Duration = Duration::from_secs(2);

/// For each verdict and reason: how many there were, and the first decision.
type Tally = BTreeMap<(Verdict, Reason), (usize, Id)>;

pub struct Notices(Arc<Mutex<Tally>>);

impl Notices {
    pub fn watch(gate: &Gate, project: &Project) -> Self {
        let (tally, mut stops, folder) =
            (Arc::<Mutex<Tally>>::default(), gate.stops(), project.folder.clone());
        let notices = Self(tally.clone());
        tokio::spawn(async move {
            let mut last: Option<Instant> = None;
            loop {
                let (reply, decision) = match stops.recv().await {
                    Ok(stop) => stop,
                    Err(RecvError::Lagged(_)) => continue,
                    Err(RecvError::Closed) => return,
                };
                // The stage knows which changes are still waiting at the end.
                if decision.kind != Some(Kind::Files) {
                    let mut tally = tally.lock().unwrap_or_else(PoisonError::into_inner);
                    tally.entry((reply.verdict, reply.reason)).or_insert((0, reply.decision)).0 +=
                        1;
                }
                let is_new = reply.pending == Some(reply.decision)
                    && last.is_none_or(|at| at.elapsed() >= BETWEEN_NOTIFICATIONS_MIN);
                if let Some(program) =
                    is_new.then(|| outside_program("notify-send", &folder)).flatten()
                {
                    last = Some(Instant::now());
                    // Only ratified names and a number: a notification's text is markup.
                    let operation = decision.operation.replace(['<', '>', '&'], "");
                    let text = format!(
                        "{}/{} is waiting. Run: lychgate approve {}",
                        decision.target,
                        Visible(&operation),
                        reply.decision
                    );
                    let mut command = tokio::process::Command::new(program);
                    command.args([
                        "--app-name=Lychgate",
                        "--",
                        "An action needs your approval",
                        &text,
                    ]);
                    // With no desktop there is no one to tell, and the reply says where to approve.
                    let _ = command
                        .stdin(Stdio::null())
                        .stdout(Stdio::null())
                        .stderr(Stdio::null())
                        .spawn();
                }
            }
        });
        notices
    }

    pub fn sum_up(&self) {
        for ((verdict, reason), (count, first)) in
            self.0.lock().unwrap_or_else(PoisonError::into_inner).iter()
        {
            let look = if *reason == Reason::NeedsApproval {
                "pending".into()
            } else {
                format!("explain {first}")
            };
            note!("lychgate: {count} × {verdict} ({reason}); see `lychgate {look}`");
        }
    }
}
