//! Giving a host that an agent asked for a target of its own.

use lychgate_core::Site;
use lychgate_surfaces::http::parse_site;

/// The one origin that a URL is at.
pub fn host_of(url: &str) -> Option<Site> {
    let site = parse_site(&Vec::from_iter(url.split('/').take(3)).join("/")).ok();
    site.filter(|site| !site.host.contains('*'))
}

/// Whether naming it would be what lets a private address be reached.
pub fn is_address(site: &Site) -> bool {
    site.host == "localhost"
        || site.host.starts_with('[')
        || site.host.parse::<std::net::IpAddr>().is_ok()
}
