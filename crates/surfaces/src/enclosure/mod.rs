//! Starting a program in a sandbox whose only way out is the gate. The launch is itself a decision.

mod plan;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use lychgate_core::airlock::Malformed;
use lychgate_core::{Charter, Drift, Outcome, Proposal, Visible};
use lychgate_gate::{Called, Caller, Gate, GateError, Permit, Reply, Surface, Wait};
use lychgate_sandbox::{Sandbox, SandboxError, Staged, Stdio};
use parking_lot::Mutex;

use self::plan::Plan;
pub use self::plan::{DOOR_HTTP, DOOR_MCP, INSIDE, PROXY};
pub use self::wiring::Running;
use crate::files::Changes;
use crate::http::Proxy;

/// What every sandbox of one project shares.
pub struct Enclosure {
    pub gate: Gate,
    pub proxy: Arc<Proxy>,
    pub workspace: PathBuf,
    /// Where the private homes are kept.
    pub homes: PathBuf,
    /// Where the stages and their sets of changes are kept.
    pub changes: PathBuf,
    /// In the workspace, and not to be changed from inside.
    pub protected: Vec<PathBuf>,
    /// Never to be seen from inside.
    pub secret: Vec<PathBuf>,
    /// What stands in for the workspace, unless that is live.
    pub staged: Option<Staged>,
}

pub struct Occupant {
    pub role: Role,
    pub command: Vec<OsString>,
    /// The command as it is recorded, before any secret was filled in.
    pub shown: Vec<String>,
    pub folder: PathBuf,
    pub env: BTreeMap<String, String>,
}

pub enum Role {
    /// It has the terminal, the agent door and the charter's `[sandbox]` grants.
    Agent,
    /// An MCP server, which has pipes and only what its own table declares.
    Server { name: String, read: Vec<String>, targets: BTreeSet<String> },
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum LaunchError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("the launch got {} ({}), as decision {}", .0.verdict, .0.reason, .0.decision)]
    #[diagnostic(code("launch-not-allowed"), help("{}", remedy(_0)))]
    NotAllowed(Box<Reply>),
    #[error("cannot prepare the sandbox: {0}")]
    #[diagnostic(code(sandbox))]
    System(#[from] std::io::Error),
}

struct Launch<'a> {
    enclosure: &'a Enclosure,
    occupant: &'a Occupant,
    plan: Mutex<Option<Result<Plan, LaunchError>>>,
}

impl Enclosure {
    /// Whatever the occupant sends to the proxy is proposed as `caller`.
    pub async fn launch(
        &self,
        caller: &Caller,
        occupant: &Occupant,
    ) -> Result<Running, LaunchError> {
        let launch = Launch { enclosure: self, occupant, plan: Mutex::default() };
        let called = self.gate.call(
            &launch,
            caller,
            Err(Malformed::unread()),
            Wait::AsProxied,
            std::future::pending(),
        );
        let Called { reply, output } = called.await?;
        match (output, launch.plan.into_inner()) {
            (Some(started), _) => {
                let (sandbox, plan) = started?;
                Ok(wiring::connect(self, caller, sandbox, plan)?)
            }
            (None, Some(Err(error))) => Err(error),
            (None, _) => Err(LaunchError::NotAllowed(reply.into())),
        }
    }

    pub fn changes(&self) -> Changes {
        let (gate, workspace, secret) =
            (self.gate.clone(), self.workspace.clone(), self.secret.clone());
        Changes {
            gate,
            workspace,
            folder: self.changes.clone(),
            secret,
            proxy: Some(self.proxy.clone()),
        }
    }

    fn home(&self, role: &Role) -> PathBuf {
        match role {
            Role::Agent => self.homes.join("agent"),
            Role::Server { name, .. } => self.homes.join(format!("server-{name}")),
        }
    }

    /// Where a server's standard error goes, since the agent has the terminal.
    pub fn log_of(&self, server: &str) -> PathBuf {
        self.homes.join(format!("server-{server}.log"))
    }
}

impl Surface for Launch<'_> {
    type Output = Result<(Sandbox, Plan), LaunchError>;

    /// The scope comes from the charter, so the proposal is made here.
    async fn observe(&self, charter: &Arc<Charter>, _: Proposal) -> (Proposal, Option<Drift>) {
        let plan = Plan::new(self.enclosure, self.occupant, charter).await;
        let proposal = plan
            .as_ref()
            .map_err(|error| Malformed::new(error, b""))
            .and_then(|plan| plan.proposal.clone());
        *self.plan.lock() = Some(plan);
        (proposal, None)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, Self::Output) {
        let start = async {
            let plan = self.plan.lock().take().filter(|_| permit.redeem().is_some());
            let plan = plan.ok_or_else(|| std::io::Error::other(crate::EXPIRED))??;
            let stdio = match &self.occupant.role {
                Role::Agent => Stdio::Inherit,
                Role::Server { name, .. } => {
                    Stdio::Piped { stderr: std::fs::File::create(self.enclosure.log_of(name))? }
                }
            };
            let spec = plan.spec(self.occupant, stdio);
            let started = tokio::task::spawn_blocking(|| lychgate_sandbox::start(spec)).await;
            Ok((started.map_err(std::io::Error::other)??, plan))
        };
        let started = start.await;
        (if started.is_ok() { Outcome::Done } else { Outcome::Failed }, started)
    }
}

fn remedy(reply: &Reply) -> String {
    match reply.reason {
        lychgate_core::Reason::NoRule => r#"add `allow contains "launch" if input.action.kind == "sandbox"` to the policy, and ratify"#.into(),
        _ => Visible(&reply.next).to_string(),
    }
}
