//! All that a sandbox's plan needs of the charter. It has no policy and no secret, so it can be
//! sent to another machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lychgate_core::{Charter, Digest, Kind, SandboxGrants, SecretSource, airlock};
use serde::{Deserialize, Serialize};

use crate::git::LocalRemote;
use crate::http::{Line, Proxy};

/// The variable in which OpenAI's clients look for their key.
pub const OPENAI_KEY: &str = "OPENAI_API_KEY";

#[derive(Default, Serialize, Deserialize)]
pub struct Briefing {
    pub bounds: Bounds,
    /// The proxy's authority.
    pub certificate: String,
    /// Each host and port that a target names.
    pub sites: BTreeSet<(String, u16)>,
    /// Placeholders, and whatever else tells clients about the targets.
    pub variables: BTreeMap<String, String>,
    pub remotes: Vec<LocalRemote>,
    pub exclusions: Vec<String>,
    pub warnings: Vec<String>,
    pub has_tools: bool,
    /// For a host: where the gate listens, since that may be on the host's own machine.
    pub door_ports: BTreeSet<u16>,
    /// The model target for which the gate has OpenAI's key.
    pub openai_url: Option<String>,
}

/// What the charter opens and hides on the machine that the agent runs on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bounds {
    pub grants: SandboxGrants,
    pub secret_files: Vec<String>,
    pub secret_variables: Vec<String>,
    /// Files of root certificates, which the agent may not change.
    pub roots: Vec<String>,
}

impl Bounds {
    pub fn of(charter: &Charter) -> Self {
        let (grants, roots) = (charter.sandbox(), charter.settings.roots.clone());
        let mut bounds = Self { grants, roots, ..Self::default() };
        for source in charter.secret_sources() {
            match source {
                SecretSource::Env(name) => bounds.secret_variables.push(name.clone()),
                SecretSource::File(path) => bounds.secret_files.push(path.clone()),
                SecretSource::Command(_) => {}
            }
        }
        bounds
    }

    pub fn secret_paths(&self, project: &Path) -> impl Iterator<Item = PathBuf> {
        self.secret_files.iter().map(move |path| crate::host_path(project, path))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&airlock::to_bytes(self))
    }
}

impl Briefing {
    /// It tells only of the targets that `reaches` is true of.
    pub fn new(proxy: &Proxy, charter: &Arc<Charter>, reaches: impl Fn(&str) -> bool) -> Self {
        let targets = charter.targets.iter().filter(|(name, _)| reaches(name));
        let remotes = targets.filter_map(|(_, target)| target.endpoint.git());
        let mut briefing = Self {
            bounds: Bounds::of(charter),
            certificate: proxy.authority.certificate().into(),
            remotes: remotes.filter_map(|git| LocalRemote::of(git, &proxy.folder)).collect(),
            has_tools: charter.surfaces().any(|(name, target, operation, _)| {
                reaches(name) && target.endpoint.tool_name(name, operation).is_some()
            }),
            ..Self::default()
        };
        for (name, line) in &proxy.lines(charter).by_target {
            if let Some(target) = charter.targets.get(name).filter(|_| reaches(name)) {
                briefing.add(name, line, target.endpoint.kind() == Kind::Model);
            }
        }
        briefing
    }

    fn add(&mut self, name: &str, line: &Line, is_model: bool) {
        self.sites.extend(sites(line));
        self.variables.extend(line.target.env.clone());
        let own_login =
            format!("`{name}` is reached with the agent's own login, which the gate does not hold");
        let Some((secret, placeholder)) = line.target.secret.as_ref().zip(line.placeholder.clone())
        else {
            return self.exclusions.extend(is_model.then_some(own_login));
        };
        let is_missing = line.known().is_none()
            && (line.runs_from_workspace() || !matches!(secret.source, SecretSource::Command(_)));
        if is_missing && secret.own_login {
            return self.exclusions.push(own_login);
        }
        if is_missing {
            self.warnings.push(format!("the secret of `{name}` is not set, or comes by a link or script in the workspace, so its requests go without one"));
        } else if is_model && secret.variable.as_deref() == Some(OPENAI_KEY) {
            let url = line.target.sites.first().map(ToString::to_string);
            self.openai_url = self.openai_url.take().or(url);
        }
        self.variables.extend(secret.variable.clone().map(|variable| (variable, placeholder)));
    }
}

pub(super) fn sites(line: &Line) -> impl Iterator<Item = (String, u16)> {
    let named = line.target.sites.iter().filter(|site| !site.is_catch_all());
    named.map(|site| (site.host.clone(), site.port))
}
