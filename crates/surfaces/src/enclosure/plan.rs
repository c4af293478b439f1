//! Exactly what a sandbox will see and reach, worked out before the decision that records it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use lychgate_core::airlock::Malformed;
use lychgate_core::{Charter, Intent, Proposal, SandboxGrants};
use lychgate_sandbox::{Mount, Opening, Sandbox, Spec, Stdio, View, view};
use serde_json::{Value, json};

use super::layout::layout;
use super::{Briefing, Cell, Enclosure, LaunchError, Occupant, Premises, Role};
use crate::git;
use crate::http::Entrance;

/// The gate's folder inside a sandbox.
pub const INSIDE: &str = "/run/lychgate";
/// The gate's address inside. It leaves 127.0.0.1 to the agent's own servers.
const GATE: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 76, 71, 1));
const LOCAL: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const LOCAL_NAMES: &str = "127.0.0.1 localhost lychgate\n";
pub const PROXY: SocketAddr = SocketAddr::new(GATE, 17_449);
pub const DOOR_HTTP: SocketAddr = SocketAddr::new(GATE, 17_450);
/// MCP in the framing of standard input and output, which `lychgate mcp` joins to its own.
pub const DOOR_MCP: SocketAddr = SocketAddr::new(GATE, 17_451);

pub const SECRET_IN_COMMAND: &str =
    "the command holds a secret's real value; let the shell inside expand its variable";

const GRANTED: &str = "a ratified grant";
const KEPT_APART: &str = "no program outside reads it";

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const TRUST_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listener {
    Proxy(Entrance),
    /// A granted port, joined to the same one on the host.
    Port,
    Door,
}

pub struct Plan {
    pub listeners: BTreeMap<SocketAddr, Listener>,
    pub publish: BTreeSet<u16>,
    /// For the operator.
    pub warnings: Vec<String>,
    view: View,
    processes: u64,
}

impl Plan {
    pub async fn new(
        enclosure: &Enclosure,
        occupant: &Occupant,
        charter: &Arc<Charter>,
    ) -> Result<Self, LaunchError> {
        let agents = charter.sandbox();
        let least = SandboxGrants { processes: agents.processes, ..SandboxGrants::default() };
        let grants = match &occupant.role {
            Role::Agent => agents,
            Role::Server { read, .. } => {
                SandboxGrants { read: read.clone(), git_identity: agents.git_identity, ..least }
            }
            Role::Command(Cell { read, ports, .. }) => {
                SandboxGrants { read: read.clone(), ports: ports.clone(), ..least }
            }
        };
        let mut briefing = Briefing::new(&enclosure.proxy, charter, |name| match &occupant.role {
            Role::Agent => true,
            Role::Server { targets, .. } | Role::Command(Cell { targets, .. }) => {
                targets.contains(name)
            }
        });
        // Every name leads to the gate, so that a request beyond the occupant's reach is recorded.
        let lines = enclosure.proxy.lines(charter);
        briefing
            .sites
            .extend(lines.by_target.values().flat_map(|line| super::briefing::sites(line)));
        Self::within(&enclosure.premises(&occupant.role), occupant, &briefing, grants).await
    }

    pub(super) async fn within(
        premises: &Premises,
        occupant: &Occupant,
        briefing: &Briefing,
        grants: SandboxGrants,
    ) -> Result<Self, LaunchError> {
        let identity = git_identity(&premises.workspace, grants.git_identity);
        let view = view(&layout(premises, occupant, &grants, &briefing.bounds)?)?;
        let (listeners, publish) = (BTreeMap::new(), grants.publish.clone());
        let mut plan =
            Self { listeners, publish, warnings: Vec::new(), view, processes: grants.processes };
        if let Role::Command(cell) = &occupant.role {
            plan.add_grants(&grants);
            plan.add_cell(premises, occupant, cell, briefing)?;
            return Ok(plan);
        }
        plan.exclude("the private home keeps what is written to it between runs", KEPT_APART);
        plan.add_grants(&grants);
        let mut settings = identity.await;
        if matches!(occupant.role, Role::Agent) {
            settings.extend(git::reroute(
                &briefing.remotes,
                &premises.workspace,
                &mut plan.view.mounts,
            ));
            plan.view
                .env
                .extend(git::SSH_VARIABLES.map(|(name, value)| (name.into(), value.into())));
        }
        plan.configure_git(settings);
        plan.view.env.extend(occupant.env.clone());
        plan.add_proxy(briefing);
        plan.add_placeholders(briefing, &occupant.role);
        if matches!(occupant.role, Role::Agent) {
            plan.add_door()?;
            let repository =
                premises.workspace.ancestors().find(|folder| folder.join(".git").exists());
            plan.warnings.extend(repository.filter(|top| *top != premises.workspace).map(|top| {
                format!(
                    "git will not see the repository in {}, which is above the workspace",
                    top.display()
                )
            }));
        } else {
            plan.exclude(
                "what the server returns reaches the agent, so it can give away its own `env`",
                "the server needs those values",
            );
        }
        Ok(plan)
    }

    pub fn exclusions(&self) -> Vec<&str> {
        self.view.exclusions.iter().map(|opening| opening.what.as_str()).collect()
    }

    pub(super) fn openings(&self) -> Vec<Opening> {
        self.view.exclusions.clone()
    }

    pub(super) fn exclude(&mut self, what: impl Into<String>, basis: &'static str) {
        self.view.exclusions.push(Opening::new(what, basis));
    }

    pub(super) async fn start(
        &self,
        occupant: &Occupant,
        stdio: Stdio,
    ) -> Result<Sandbox, LaunchError> {
        let spec = Spec {
            command: occupant.command.clone(),
            folder: occupant.folder.clone(),
            env: self.view.env.clone(),
            mounts: self.view.mounts.clone(),
            listen: self.listeners.keys().copied().collect(),
            processes_max: self.processes,
            stdio,
        };
        let started = tokio::task::spawn_blocking(|| lychgate_sandbox::start(spec)).await;
        Ok(started.map_err(std::io::Error::other)??)
    }

    fn add_cell(
        &mut self,
        premises: &Premises,
        occupant: &Occupant,
        cell: &Cell,
        briefing: &Briefing,
    ) -> std::io::Result<()> {
        // Otherwise a frozen file could stand in for a program that the command names.
        let workspace = premises.workspace.canonicalize()?;
        let is_outside = |folder: &&str| {
            Path::new(folder).canonicalize().is_ok_and(|real| !real.starts_with(&workspace))
                && folder.starts_with('/')
        };
        if let Some(path) = self.view.env.get_mut("PATH") {
            *path = Vec::from_iter(path.split(':').filter(is_outside)).join(":");
        }
        self.view.env.extend(occupant.env.clone());
        if let Some(from) = cell.storage.clone() {
            self.view.mounts.push(Mount::Write { from, to: format!("{INSIDE}/storage").into() });
            self.exclude("its storage keeps what is written to it between calls", KEPT_APART);
        }
        // INVARIANT: with no hosts it has no sub-agent, so it must have no proxy either.
        if cell.targets.is_empty() {
            let (to, text) = ("/etc/hosts".into(), LOCAL_NAMES.into());
            self.view.mounts.push(Mount::Text { to, text, executable: false });
        } else {
            self.add_proxy(briefing);
            self.add_placeholders(briefing, &occupant.role);
        }
        Ok(())
    }

    fn add_grants(&mut self, grants: &SandboxGrants) {
        for (name, value) in
            grants.env.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)))
        {
            self.view.env.insert(name.clone(), value);
        }
        for port in &grants.ports {
            self.listeners.insert(SocketAddr::new(LOCAL, *port), Listener::Port);
            self.exclude(format!("the host's port {port} is reached without a decision"), GRANTED);
        }
        for port in &grants.publish {
            self.exclude(format!("port {port} answers the host without a decision"), GRANTED);
        }
    }

    fn configure_git(&mut self, settings: Vec<(String, String)>) {
        self.view.env.extend(
            (!settings.is_empty()).then(|| ("GIT_CONFIG_COUNT".into(), settings.len().to_string())),
        );
        for (n, (key, value)) in settings.into_iter().enumerate() {
            self.view.env.extend([
                (format!("GIT_CONFIG_KEY_{n}"), key),
                (format!("GIT_CONFIG_VALUE_{n}"), value),
            ]);
        }
    }

    /// Most clients follow the proxy variables. For the rest, a target's name leads to the gate.
    fn add_proxy(&mut self, briefing: &Briefing) {
        let direct = Listener::Proxy(Entrance::Direct);
        let mut hosts = format!("{LOCAL_NAMES}{GATE} gate.lychgate\n");
        self.listeners.extend([80, 443].map(|port| (SocketAddr::new(GATE, port), direct)));
        for (host, port) in &briefing.sites {
            let address = match (host.as_str(), host.trim_matches(['[', ']']).parse::<IpAddr>()) {
                ("localhost", _) => LOCAL,
                (_, Ok(address)) if address.is_loopback() => address,
                (_, Ok(_)) => continue,
                (name, Err(_)) => {
                    hosts += &format!("{GATE} {name}\n");
                    GATE
                }
            };
            self.listeners.insert(SocketAddr::new(address, *port), direct);
        }
        self.listeners.insert(PROXY, Listener::Proxy(Entrance::Proxy));
        let [trust, names] = ["ca.pem", "names.js"].map(|name| format!("{INSIDE}/{name}"));
        let options = format!(
            "--require={names} {}",
            self.view.env.get("NODE_OPTIONS").map_or("", String::as_str)
        );
        let env = &mut self.view.env;
        env.extend(PROXY_VARIABLES.map(|name| (name.into(), format!("http://{PROXY}"))));
        env.extend(["NO_PROXY", "no_proxy"].map(|name| {
            (name.into(), format!("localhost,lychgate,127.0.0.1,127.0.0.0/8,0.0.0.0,::1,{GATE}"))
        }));
        env.extend(TRUST_VARIABLES.map(|name| (name.into(), trust.clone())));
        env.insert("NODE_OPTIONS".into(), options.trim_end().into());
        for (to, text) in [
            ("/etc/hosts", &*hosts),
            (&trust, &briefing.certificate),
            (&names, include_str!("names.js")),
        ] {
            self.view.mounts.push(Mount::Text {
                to: to.into(),
                text: text.into(),
                executable: false,
            });
        }
    }

    fn add_placeholders(&mut self, briefing: &Briefing, role: &Role) {
        // Even where a grant names it, a secret's own variable never carries the real value.
        if matches!(role, Role::Agent) {
            self.view.env.retain(|name, _| !briefing.bounds.secret_variables.contains(name));
        }
        self.view.env.extend(briefing.variables.clone());
        for what in &briefing.exclusions {
            self.exclude(what, "the gate has no secret for that target");
        }
        self.warnings.extend(briefing.warnings.iter().cloned());
    }

    fn add_door(&mut self) -> std::io::Result<()> {
        self.listeners.extend([DOOR_HTTP, DOOR_MCP].map(|address| (address, Listener::Door)));
        self.view.mounts.push(Mount::Read {
            from: std::env::current_exe()?,
            to: format!("{INSIDE}/bin/lychgate").into(),
        });
        self.view.env.entry("PATH".into()).or_default().insert_str(0, &format!("{INSIDE}/bin:"));
        self.view.env.insert("LYCHGATE_URL".into(), format!("http://{DOOR_HTTP}"));
        self.exclude(
            "the terminal is read and written without a decision",
            "it is how the person works with the agent",
        );
        Ok(())
    }

    /// `leaks` says whether the arguments hold a secret, which must not reach the ledger.
    pub(super) fn propose(
        &self,
        premises: &Premises,
        occupant: &Occupant,
        leaks: impl Fn(&Value) -> bool,
    ) -> Proposal {
        let (mut read, mut write, mut hidden) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for mount in &self.view.mounts {
            let list = match mount {
                Mount::Read { .. }
                | Mount::Text { .. }
                | Mount::Freeze { .. }
                | Mount::Reserve { .. } => &mut read,
                Mount::Write { .. } | Mount::Overlay(_) => &mut write,
                Mount::Hide { .. } => &mut hidden,
                Mount::Link { .. } | Mount::Pin { .. } => continue,
            };
            list.insert(mount.path().to_string_lossy());
        }
        let ports = self
            .listeners
            .iter()
            .filter(|(_, kind)| **kind == Listener::Port)
            .map(|(address, _)| address.port());
        let mut args = json!({
            "command": occupant.shown, "workspace": premises.workspace.to_string_lossy(), "read": read, "write": write,
            "hidden": hidden, "env": Vec::from_iter(self.view.env.keys()), "ports": Vec::from_iter(ports), "publish": self.publish,
            "processes": self.processes, "exclusions": self.exclusions(),
        });
        if let (Role::Server { name, targets, .. }, Some(args)) =
            (&occupant.role, args.as_object_mut())
        {
            args.extend([("server".into(), json!(name)), ("targets".into(), json!(targets))]);
        }
        if leaks(&args) {
            return Err(Malformed::new(SECRET_IN_COMMAND, b""));
        }
        Intent::new(SandboxGrants::TARGET, SandboxGrants::LAUNCH, Some(args), b"")
    }
}

/// Starts asking git at once, so that it runs while the rest is planned.
fn git_identity(
    workspace: &Path,
    wanted: bool,
) -> impl Future<Output = Vec<(String, String)>> + use<> {
    let asking =
        wanted.then(|| crate::outside_program("git", workspace)).flatten().and_then(|git| {
            let mut command = tokio::process::Command::new(git);
            command
                .args(["config", "--get-regexp", r"^user\.(name|email)$"])
                .current_dir(workspace);
            command
                .stdin(std::process::Stdio::null())
                .stderr(std::process::Stdio::null())
                .stdout(std::process::Stdio::piped())
                .spawn()
                .ok()
        });
    async {
        let Some(git) = asking else { return Vec::new() };
        let found = git.wait_with_output().await.map(|output| output.stdout).unwrap_or_default();
        String::from_utf8_lossy(&found)
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }
}
