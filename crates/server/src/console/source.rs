//! What the console shows: a running gate, or an export.

use std::sync::Arc;

use lychgate_core::{Governance, Millis};
use lychgate_gate::{Archive, Gate, GateError, Past};
use lychgate_surfaces::files::Changes;
use lychgate_verify::Report;

pub struct Source {
    kind: Kind,
    pub(super) past: Arc<Past>,
}

enum Kind {
    Live(Changes),
    Export(Box<Export>),
}

pub struct Export {
    /// The file's name.
    pub name: String,
    pub archive: parking_lot::Mutex<Archive>,
    pub governance: Governance,
    pub report: Report,
    /// Whether the root came from the auditor, and not from the file itself.
    pub is_root_given: bool,
}

impl Source {
    pub fn live(changes: Changes) -> Self {
        Self { kind: Kind::Live(changes), past: Arc::default() }
    }

    pub fn of_export(export: Export) -> Self {
        Self { kind: Kind::Export(export.into()), past: Arc::default() }
    }

    pub(super) fn changes(&self) -> Option<&Changes> {
        if let Kind::Live(changes) = &self.kind { Some(changes) } else { None }
    }

    pub(super) fn gate(&self) -> Option<&Gate> {
        self.changes()?.judge.gate()
    }

    pub(super) fn export(&self) -> Option<&Export> {
        if let Kind::Export(export) = &self.kind { Some(export) } else { None }
    }

    /// The ratified origin, if it is the one wanted. Another process may just have ratified it.
    pub(super) async fn origin(&self, is_wanted: impl Fn(&String) -> bool) -> Option<String> {
        let gate = self.gate()?;
        let ratified = || gate.charter().settings.console.clone().filter(&is_wanted);
        if ratified().is_none() {
            gate.catch_up().await.ok()?;
        }
        ratified()
    }

    /// An export is read as of its end.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Governance, Millis) -> T + Send + 'static,
    ) -> Result<T, GateError> {
        match &self.kind {
            Kind::Live(_) => self.gate().ok_or(GateError::Stopped)?.read(look).await,
            Kind::Export(export) => Ok(look(&export.governance, export.governance.activity.time)),
        }
    }

    /// On a connection of its own, so that a long search holds up no agent.
    pub(super) async fn look_up<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Archive, &Past) -> Result<T, GateError> + Send + 'static,
    ) -> Result<T, GateError> {
        let (mut archive, past) = (self.archive().await?, self.past.clone());
        tokio::task::spawn_blocking(move || look(&mut archive, &past))
            .await
            .map_err(|_| GateError::Stopped)?
    }

    pub(super) async fn archive(&self) -> Result<Archive, GateError> {
        match &self.kind {
            Kind::Live(_) => {
                self.gate().ok_or(GateError::Stopped)?.look_up(|archive| archive.connect()).await
            }
            Kind::Export(export) => export.archive.lock().connect(),
        }
    }
}
