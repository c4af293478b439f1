//! A request has one form, which names the place that was asked for and that no server reads as another.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hyper::Request;
use lychgate_core::{Charter, Endpoint, HttpTarget, Target};
use lychgate_surfaces::http::parsers::{Route, is_permitted, locate, policy_path};
use lychgate_surfaces::http::{parse_site, target_of};
use percent_encoding::percent_decode_str;
use url::Url;

/// `route` is the CONNECT's authority and the TLS name, if it has them.
pub fn request(uri: &str, host: &str, route: &[&str]) -> bool {
    let [tunnel, tls_name] = [0, 1].map(|at| route.get(at).map(|text| text.to_string()));
    let route = Route { tls: tls_name.is_some(), tunnel, tls_name, port: None };
    let Some(url) = located(&route, uri, host) else { return false };
    let (sent, name) = (uri.parse::<hyper::Uri>().unwrap(), url.host_str().unwrap());

    assert_eq!((url.username(), url.password(), url.fragment()), ("", None, None));
    assert!(!name.ends_with('.') && !name.contains(char::is_uppercase), "{name}");
    assert!(url.scheme() == "https" || (url.scheme() == "http" && !route.tls));
    let named = [Some(host), sent.authority().map(|it| it.as_str()), route.tunnel.as_deref()];
    for authority in named.into_iter().flatten() {
        let other = Url::parse(&format!("{}://{authority}/", url.scheme())).unwrap();
        let bare = url::Host::parse(other.host_str().unwrap().trim_end_matches('.')).unwrap();
        assert_eq!((bare.to_string().as_str(), other.port()), (name, url.port()));
    }

    let names = Vec::from_iter(url.path().split('/').filter(|it| !it.is_empty()).map(decoded));
    assert_eq!(names, followed(sent.path()), "it leads somewhere else");
    assert_eq!(url.query().map(decoded), sent.query().map(decoded));
    assert!(!url.path().contains("//"));
    let plain = decoded(url.path());
    assert!(!plain.contains(&0) && plain.split(|b| b"/\\;".contains(b)).all(|part| part != b".."));
    assert_eq!(decoded(&policy_path(&url)), plain);

    // The gate's own client sends nothing that it cannot parse.
    if let Ok(forwarded) = url.as_str().parse::<hyper::Uri>() {
        assert_eq!((forwarded.path(), forwarded.query()), (url.path(), url.query()));
        let authority = forwarded.authority().unwrap().as_str();
        let again = |uri: &str| located(&Route::default(), uri, authority);
        assert_eq!(again(url.as_str()).as_ref(), Some(&url), "its own form is changed");
        let respelt = again(&format!("{}://{authority}{}", url.scheme(), respelt(url.path())));
        assert_eq!(respelt.as_ref().map(policy_path), Some(policy_path(&url)));
    }
    true
}

/// A target's `url` is shown as what it is, and serves what is below it and nothing beside it.
pub fn site(text: &str) -> bool {
    let Ok(site) = parse_site(text) else { return false };
    assert_eq!(site.is_catch_all(), text == "*");
    assert_eq!(site.host.contains('*'), text.contains('*'), "a star has appeared");
    assert_eq!(parse_site(&site.to_string()).as_ref(), Ok(&site));
    let Ok(base) = Url::parse(&site.to_string().replacen("*.", "any.", 1)) else { return true };
    let http = HttpTarget { sites: vec![site.clone()], ..HttpTarget::default() };
    let target = Target { endpoint: Endpoint::Http(http), operations: [].into() };
    let charter = Charter { targets: [("it".into(), target)].into(), ..Charter::default() };
    let serves = |path: String| target_of(&charter, &base.join(&path).unwrap()).is_some();
    assert!(serves(format!("{}/below", site.path)));
    assert!(site.path.is_empty() || !serves(format!("{}beside", site.path)));
    true
}

/// An address is judged alike in each of its spellings, and no local one is open by default.
pub fn address(text: &str) -> bool {
    let Ok(ip) = text.parse::<IpAddr>() else { return false };
    let at = |ip: IpAddr| SocketAddr::new(ip, 7);
    let is_open = is_permitted(at(ip), &[], &[]);
    let is_local = match ip {
        IpAddr::V4(v4) => {
            let bits = u128::from(v4.to_bits());
            let all = ["0.0.0.0/0", "::/0"].map(|range| range.parse().unwrap());
            for v6 in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80] {
                let other = at(Ipv6Addr::from_bits(v6).into());
                assert_eq!(is_permitted(other, &[], &[]), is_open, "{other}");
                assert!(is_permitted(other, &all, &[]) && !is_permitted(other, &all, &[at(ip)]));
            }
            v4.is_private() || v4.is_link_local() || v4.is_broadcast() || v4.is_documentation()
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    };
    let is_special = ip.is_loopback() || ip.is_unspecified() || ip.is_multicast();
    assert!(!(is_open && (is_local || is_special)));
    true
}

fn located(route: &Route, uri: &str, host: &str) -> Option<Url> {
    let request = Request::get(uri).header("host", host).body(()).ok()?;
    locate(route, &request.into_parts().0).ok()
}

fn decoded(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

/// The names that a path leads through, for a server that merges slashes.
fn followed(path: &str) -> Vec<Vec<u8>> {
    let mut names = Vec::new();
    for name in path.split('/').map(decoded) {
        match &name[..] {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names
}

/// With a detour at each slash, letters escaped, and escapes in lower case.
fn respelt(path: &str) -> String {
    let each = path.char_indices().map(|(at, c)| match c {
        _ if path[at.saturating_sub(2)..at].contains('%') => c.to_ascii_lowercase().into(),
        '/' => "//x/%2E./".into(),
        c if c.is_ascii_alphanumeric() => format!("%{:02x}", u32::from(c)),
        c => String::from(c),
    });
    each.collect()
}
