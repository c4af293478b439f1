//! An `[http.NAME]` or `[model.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use lychgate_core::{
    Endpoint, Harm, HttpTarget, Kind, Millis, Operation, Patterns, Secret, SecretPlace,
    SecretSource, Source,
};
use lychgate_surfaces::http::{CALL, HOSTED_CALL, parse_site};
use serde::Deserialize;

use super::{Fault, Length, Names, OperationTable, Tables, bearer};

const READS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const WRITES: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];
/// A model that is not streaming can think for a long time before its first byte.
const REPLY_MS_DEFAULT: Millis = 15 * 60_000;

with_terms!(pub HttpTable {
    preset: Option<String>,
    url: Option<Names>,
    url_variable: Option<String>,
    variables: BTreeMap<String, String>,
    secret: Option<SecretTable>,
    routes: Vec<RouteTable>,
    graphql: Option<Names>,
    addresses: Vec<String>,
    connect: Option<SocketAddr>,
    timeout: Option<Length>,
    operations: Tables<OperationTable>,
});

#[derive(Clone, Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct SecretTable {
    env: Option<String>,
    file: Option<String>,
    command: Option<Vec<String>>,
    header: Option<String>,
    format: Option<String>,
    basic: Option<String>,
    query: Option<String>,
    variable: Option<String>,
    placeholder: Option<String>,
    own_login: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteTable {
    method: Option<String>,
    path: String,
    harm: Harm,
}

impl HttpTable {
    /// The endpoint and its operations, before `operations` and [`Self::add_cases`] refine them.
    pub fn target(
        &self,
        kind: Kind,
        base: impl Fn(Harm) -> Operation,
    ) -> Result<(Endpoint, BTreeMap<String, Operation>), Fault> {
        let preset = self.preset()?;
        let urls = self
            .url
            .as_ref()
            .or(preset.url.as_ref())
            .map(Names::list)
            .filter(|urls| !urls.is_empty());
        let urls =
            urls.ok_or(("the target has no `url`".into(), "add `url = \"https://example.com\"`"))?;
        let site = |url: &&String| {
            let help = "write it like https://example.com/base, with any credential in `secret`";
            parse_site(url).map_err(|why| (format!("a `url` cannot be used: {why}"), help))
        };
        let sites: Vec<_> = urls.iter().map(site).collect::<Result<_, _>>()?;
        let secret = match (&self.secret, &preset.secret) {
            (None, None) => None,
            (own, usual) => Some(
                own.as_ref()
                    .unwrap_or(&SecretTable::default())
                    .secret(usual.as_ref().unwrap_or(&SecretTable::default()))?,
            ),
        };
        if sites.iter().any(|site| site.is_catch_all())
            && (secret.is_some() || self.connect.is_some() || !self.addresses.is_empty())
        {
            return Err((
                "the catch-all cannot have a secret or private addresses".into(),
                "give that host a target of its own",
            ));
        }
        // A preset's own address is the client's default, and naming it can switch off a login.
        let variable =
            self.url_variable.clone().or(preset.url_variable.filter(|_| self.url.is_some()));
        let graphql = match self.graphql.as_ref().or(preset.graphql.as_ref()) {
            Some(paths) => paths.list().into_iter().cloned().collect(),
            // Nothing says that a stranger's `/graphql` is GraphQL.
            None if kind == Kind::Model || self.preset.is_some() => Vec::new(),
            None => sites
                .iter()
                .filter(|site| !site.host.contains('*'))
                .map(|site| format!("{}/graphql", site.path.trim_end_matches("/graphql")))
                .collect(),
        };
        let http = HttpTarget {
            env: variable
                .zip(sites.first().map(ToString::to_string))
                .into_iter()
                .chain(self.variables.clone())
                .collect(),
            graphql,
            addresses: self
                .addresses
                .iter()
                .map(|text| address_range(text))
                .collect::<Result<_, _>>()?,
            connect: self.connect.map(|address| address.to_string()),
            timeout_ms: self.timeout.map_or(REPLY_MS_DEFAULT, |length| length.0),
            sites,
            secret,
        };
        let calls = [(CALL, Harm::None), (HOSTED_CALL, Harm::Irreversible)]
            .into_iter()
            .filter(|_| kind == Kind::Model);
        let methods = READS
            .map(|name| (name, Harm::None))
            .into_iter()
            .chain(WRITES.map(|name| (name, Harm::Irreversible)));
        // Any other method is registered by naming it.
        let others = self
            .operations
            .keys()
            .map(|name| name.get_ref().as_str())
            .filter(|name| name.bytes().all(|b| b.is_ascii_uppercase()));
        let all = others.map(|name| (name, Harm::Irreversible)).chain(methods).chain(calls);
        let mut operations =
            BTreeMap::from_iter(all.map(|(name, harm)| (name.to_owned(), base(harm))));
        operations.values_mut().for_each(|operation| self.apply(operation));
        Ok((
            if kind == Kind::Model { Endpoint::Model(http) } else { Endpoint::Http(http) },
            operations,
        ))
    }

    /// Gives some requests a harm other than their method's.
    pub fn add_cases(
        &self,
        speaks_graphql: bool,
        operations: &mut BTreeMap<String, Operation>,
    ) -> Result<(), Fault> {
        let preset = self.preset()?;
        let routes = Vec::from_iter(self.routes.iter().chain(&preset.routes));
        for route in &routes {
            if !route.path.starts_with(['/', '*'])
                || route.method.as_ref().is_some_and(|method| !operations.contains_key(method))
            {
                return Err((
                    format!("the route for `{}` matches nothing", route.path),
                    "start its `path` with / or *, and write its `method` in capitals",
                ));
            }
        }
        let when = |name: &str, value: &str| {
            Patterns::from([(Source::Argument(name.into()), value.into())])
        };
        let write = operations.get("POST").map_or(Harm::Irreversible, |post| post.harm);
        for (method, operation) in operations.iter_mut().filter(|(name, _)| !name.starts_with(CALL))
        {
            let applies = |route: &&&RouteTable| {
                // Servers answer HEAD by doing what GET does.
                route
                    .method
                    .as_ref()
                    .is_none_or(|only| only == method || (only == "GET" && method == "HEAD"))
            };
            operation.cases.extend(
                routes.iter().filter(applies).map(|route| (when("path", &route.path), route.harm)),
            );
            if method == "POST" && self.harm.is_none() && speaks_graphql {
                operation.cases.push((when("graphql.type", "query"), Harm::None));
            }
            if READS.contains(&method.as_str()) {
                operation.floors.extend(
                    ["mutation", "unknown"].map(|kind| (when("graphql.type", kind), write)),
                );
            }
            // Its frames are not judged, so it is more than a read.
            operation.floors.extend(
                (method == "GET")
                    .then(|| (when("websocket", "true"), self.harm.unwrap_or(Harm::Mitigable))),
            );
        }
        Ok(())
    }

    fn preset(&self) -> Result<Self, Fault> {
        let Some(name) = &self.preset else { return Ok(Self::default()) };
        let help = "the presets are anthropic, anthropic-login, openai, openai-login, github, github-public and packages";
        let mut presets: BTreeMap<String, Self> = toml::from_str(include_str!("presets.toml"))
            .map_err(|error| (error.to_string(), help))?;
        presets.remove(name).ok_or_else(|| (format!("there is no preset `{name}`"), help))
    }
}

pub fn address_range(text: &str) -> Result<String, Fault> {
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range
        .map(|range| range.to_string())
        .map_err(|_| (format!("`{text}` is not an address"), "write it like 10.0.0.0/8"))
}

/// Each source of a secret that a table gives.
pub fn sources(
    env: &Option<String>,
    file: &Option<String>,
    command: &Option<Vec<String>>,
) -> Result<Vec<SecretSource>, Fault> {
    let is_name = |name: &String| {
        !name.starts_with("whsec_") && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if !env.iter().all(is_name) {
        let help =
            "the config goes into the ledger, so put the secret in a variable and name that here";
        return Err(("`env` is not a variable's name".into(), help));
    }
    let command = command.clone().filter(|words| !words.is_empty()).map(SecretSource::Command);
    let (env, file) = (env.clone().map(SecretSource::Env), file.clone().map(SecretSource::File));
    Ok([env, file, command].into_iter().flatten().collect())
}

impl SecretTable {
    /// What is left out comes from `usual`, the preset's.
    pub fn secret(&self, usual: &Self) -> Result<Secret, Fault> {
        let source = match [self.sources()?, usual.sources()?]
            .into_iter()
            .find(|sources| !sources.is_empty())
            .as_deref()
        {
            Some([source]) => source.clone(),
            _ => {
                return Err((
                    "a secret needs one source".into(),
                    "give it one of `env`, `file` and `command`",
                ));
            }
        };
        let place = match [self, usual]
            .map(Self::places)
            .into_iter()
            .find(|places| !places.is_empty())
            .as_deref()
        {
            Some([place]) => place.clone(),
            _ => {
                return Err((
                    "a secret needs one place".into(),
                    "give it one of `header`, `basic` (a user's name) and `query`",
                ));
            }
        };
        let placeholder =
            self.placeholder.as_deref().or(usual.placeholder.as_deref()).unwrap_or("{}");
        let is_sound = match &place {
            SecretPlace::Header { name, format } => {
                format.contains("{}")
                    && !name.is_empty()
                    && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
            }
            SecretPlace::Basic { .. } | SecretPlace::Query { .. } => self.format.is_none(),
        };
        if !is_sound || (!placeholder.contains("{}") && placeholder.len() < 12) {
            let help = "`format` goes with `header` and has {} for the value; a `placeholder` has {} or at least 12 characters";
            return Err(("the secret cannot be put in place".into(), help));
        }
        let variable = [&self.variable, &usual.variable, &usual.env, &self.env]
            .into_iter()
            .find_map(Clone::clone);
        Ok(Secret {
            source,
            place,
            variable,
            placeholder: placeholder.into(),
            own_login: self.own_login.or(usual.own_login) == Some(true),
        })
    }

    fn sources(&self) -> Result<Vec<SecretSource>, Fault> {
        sources(&self.env, &self.file, &self.command)
    }

    fn places(&self) -> Vec<SecretPlace> {
        let format = self.format.clone().unwrap_or_else(|| "{}".into());
        let header = self
            .header
            .as_ref()
            .map(|name| SecretPlace::Header { name: name.to_lowercase(), format });
        let (basic, query) = (
            self.basic.clone().map(|user| SecretPlace::Basic { user }),
            self.query.clone().map(|name| SecretPlace::Query { name }),
        );
        [header, basic, query].into_iter().flatten().collect()
    }
}
