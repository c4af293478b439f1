//! A granted port is an exclusion, unless a covered target is what answers there.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use lychgate_core::{Charter, Endpoint, HttpTarget, Site};
use lychgate_surfaces::git::Address;
use lychgate_surfaces::http::parse_site;

use super::report::{Check, Claim};

/// `granted` are the ports inside that are joined to this machine's.
pub fn check(charter: &Charter, granted: &BTreeSet<u16>) -> Check {
    let witness = charter.targets.iter().find_map(|(name, target)| {
        let port = local_ports(&target.endpoint).into_iter().find(|port| granted.contains(port))?;
        Some(format!(
            "the target `{name}` is at port {port}, which `[sandbox] ports` opens with no decision"
        ))
    });
    Claim::Closure.check("granted ports", "none leads to a covered target", witness)
}

fn local_ports(endpoint: &Endpoint) -> Vec<u16> {
    let of_site = |site: &Site| is_local(&site.host).then_some(site.port);
    let of_http = |http: &HttpTarget| match http
        .connect
        .as_ref()
        .and_then(|to| to.parse::<SocketAddr>().ok())
    {
        Some(to) => Vec::from_iter(to.ip().is_loopback().then_some(to.port())),
        None => http.sites.iter().filter_map(of_site).collect(),
    };
    match endpoint {
        Endpoint::Http(http) | Endpoint::Model(http) => of_http(http),
        Endpoint::Speech(speech) => {
            speech.model.iter().flat_map(|model| of_http(&model.http)).collect()
        }
        Endpoint::Command(command) => command.ports.iter().copied().collect(),
        Endpoint::Mcp(server) => {
            let origin =
                |url: &str| Some(url::Url::parse(url).ok()?.origin().ascii_serialization());
            let site =
                server.remote.as_ref().and_then(|remote| parse_site(&origin(&remote.url)?).ok());
            site.iter().filter_map(of_site).collect()
        }
        Endpoint::Git(git) => Vec::from_iter(match Address::parse(&git.url) {
            Ok(Address::Web(site)) => of_site(&site),
            Ok(Address::Ssh { host, port, .. }) => is_local(&host).then_some(port.unwrap_or(22)),
            Ok(Address::Local(_)) | Err(_) => None,
        }),
        Endpoint::Adapter(_) | Endpoint::Memory {} | Endpoint::Sandbox(_) | Endpoint::Files {} => {
            Vec::new()
        }
    }
}

fn is_local(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
