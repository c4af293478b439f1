//! Starting a program in a sandbox whose only way out is the gate. The launch is itself a decision.

mod briefing;
mod hosted;
mod layout;
mod plan;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{Charter, Drift, Outcome, Proposal, Scope, Visible};
use lychgate_gate::{Called, Caller, Gate, GateError, Permit, Released, Reply, Surface, Wait};
use lychgate_sandbox::{Sandbox, SandboxError, Staged, Stdio};
use parking_lot::Mutex;

pub use self::briefing::{Bounds, Briefing, OPENAI_KEY};
use self::plan::Listener;
pub use self::plan::{DOOR_HTTP, DOOR_MCP, INSIDE, PROXY};
pub(crate) use self::plan::{Plan, SECRET_IN_COMMAND};
pub use self::wiring::Running;
use crate::files::{Changes, Judge};
use crate::http::Proxy;
use crate::remote::RemoteError;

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

/// The places on this machine that one sandbox is made from. See [`Enclosure`] for each.
pub struct Premises {
    pub workspace: PathBuf,
    /// The occupant's private home.
    pub home: PathBuf,
    pub protected: Vec<PathBuf>,
    pub secret: Vec<PathBuf>,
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
    /// One call of a command, which has only what its table declares, and nothing of the workspace.
    Command(Cell),
}

/// What one call of a command is given. Each path is on the host and has no link in it.
pub struct Cell {
    pub read: Vec<String>,
    pub targets: BTreeSet<String>,
    pub ports: BTreeSet<u16>,
    /// Seen in place of the workspace.
    pub files: PathBuf,
    pub home: PathBuf,
    pub storage: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum LaunchError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Remote(#[from] RemoteError),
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
                Ok(self.connect(caller, sandbox, plan)?)
            }
            (None, Some(Err(error))) => Err(error),
            (None, _) => Err(LaunchError::NotAllowed(reply.into())),
        }
    }

    /// Starts a command, whose own decision has the scope in place of a launch's.
    pub(crate) async fn start(
        &self,
        _allowed: &Released,
        caller: &Caller,
        plan: Plan,
        occupant: &Occupant,
        stderr: std::fs::File,
    ) -> Result<Running, LaunchError> {
        let sandbox = plan.start(occupant, Stdio::Piped { stderr }).await?;
        Ok(self.connect(caller, sandbox, plan)?)
    }

    /// A part of `run` that reaches `own`, and those of `hosts` that the run does.
    pub(crate) async fn narrow(
        &self,
        run: &Caller,
        own: &str,
        hosts: &BTreeSet<String>,
        life: Duration,
    ) -> Result<Caller, GateError> {
        let reach = self.gate.reach(run).await?;
        let reached = hosts.iter().filter(|target| reach.reaches_target(target)).cloned();
        // INVARIANT: never empty, which would leave the scope open.
        let scope = Scope { targets: reached.chain([own.into()]).collect(), ..Scope::default() };
        Ok(self.gate.open_sub_agent(run, scope, life, None).await?.0)
    }

    pub fn changes(&self) -> Changes {
        Changes {
            judge: Judge::Here(self.gate.clone(), Some(self.proxy.clone())),
            workspace: self.workspace.clone(),
            folder: self.changes.clone(),
            secret: self.secret.clone(),
        }
    }

    fn connect(&self, caller: &Caller, sandbox: Sandbox, plan: Plan) -> std::io::Result<Running> {
        wiring::connect(sandbox, plan, &self.proxy.doors, |listener, _, kind| match kind {
            Listener::Proxy(entrance) => {
                Ok(self.proxy.clone().serve(listener, entrance, caller.clone()))
            }
            Listener::Door | Listener::Port => Err(listener),
        })
    }

    fn premises(&self, role: &Role) -> Premises {
        Premises {
            workspace: self.workspace.clone(),
            home: match role {
                Role::Agent => self.homes.join("agent"),
                Role::Server { name, .. } => self.homes.join(format!("server-{name}")),
                Role::Command(cell) => cell.home.clone(),
            },
            protected: self.protected.clone(),
            secret: self.secret.clone(),
            staged: self.staged.clone(),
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
        let Self { enclosure, occupant, .. } = self;
        let (plan, lines) =
            (Plan::new(enclosure, occupant, charter).await, enclosure.proxy.lines(charter));
        let leaks = |args: &_| lines.leaks(&airlock::to_bytes(args));
        let proposal = plan
            .as_ref()
            .map_err(|error| Malformed::new(error, b""))
            .and_then(|plan| plan.propose(&enclosure.premises(&occupant.role), occupant, leaks));
        *self.plan.lock() = Some(plan);
        (proposal, None)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, Self::Output) {
        let start = async {
            let plan = self.plan.lock().take().filter(|_| permit.redeem().is_some());
            let plan = plan.ok_or_else(|| std::io::Error::other(crate::EXPIRED))??;
            let stdio = match &self.occupant.role {
                Role::Agent => Stdio::Inherit,
                Role::Command(_) => {
                    Err(std::io::Error::other("a command has no launch of its own"))?
                }
                Role::Server { name, .. } => {
                    Stdio::Piped { stderr: std::fs::File::create(self.enclosure.log_of(name))? }
                }
            };
            Ok((plan.start(self.occupant, stdio).await?, plan))
        };
        let started = start.await;
        (if started.is_ok() { Outcome::Done } else { Outcome::Failed }, started)
    }
}

fn remedy(reply: &Reply) -> String {
    match reply.reason {
        lychgate_core::Reason::NoRule => r#"add `allow contains "launch" if input.action.kind == "sandbox"` to the policy, and ratify"#.into(),
        lychgate_core::Reason::NoAuthority => "its token or delegation must be in force, and reach the target `sandbox`".into(),
        _ => Visible(&reply.next).to_string(),
    }
}
