//! One canonical form for where a request goes, and the target that this belongs to.

use hyper::header::HOST;
use hyper::http::request::Parts;
use lychgate_core::{Charter, Site};
use url::Url;

/// What the connection itself said of where it leads. The request must agree with all of it.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub tls: bool,
    /// The authority of its CONNECT.
    pub tunnel: Option<String>,
    pub tls_name: Option<String>,
    /// The port that it came to, if it came without a proxy.
    pub port: Option<u16>,
}

pub fn locate(route: &Route, request: &Parts) -> Result<Url, &'static str> {
    let scheme = request.uri.scheme_str().unwrap_or(if route.tls { "https" } else { "http" });
    let mut hosts =
        request.headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let named =
        [request.uri.authority().map(|a| a.as_str()), hosts.next(), route.tunnel.as_deref()];
    let mut authorities = named.into_iter().flatten();
    let first = authorities.next().ok_or("it names no host")?;
    let path = request.uri.path_and_query().map_or("/", |path| path.as_str());
    let url = parse(scheme, first, path)?;
    let same = |other: &str| {
        other == first
            || parse(scheme, other, "/").is_ok_and(|other| other.origin() == url.origin())
    };
    let agree = hosts.next().is_none()
        && authorities.all(same)
        && route
            .tls_name
            .as_deref()
            .is_none_or(|name| Some(name.trim_end_matches('.')) == url.host_str())
        && route.port.is_none_or(|port| Some(port) == url.port_or_known_default())
        && (!route.tls || scheme == "https");
    if agree { Ok(url) } else { Err("its CONNECT host, TLS name and Host header do not agree") }
}

/// The target with the longest base path on that origin; for a host that none names, the catch-all.
pub fn target_of<'a>(charter: &'a Charter, url: &Url) -> Option<&'a str> {
    let host = url.host_str()?;
    let sites = charter.targets.iter().flat_map(|(name, target)| {
        target
            .endpoint
            .http()
            .into_iter()
            .flat_map(|http| &http.sites)
            .map(move |site| (name.as_str(), site))
    });
    let nearest = sites.clone().filter_map(|(_, site)| site.closeness(host)).max()?;
    let serves = |site: &Site| {
        let below = url
            .path()
            .strip_prefix(&site.path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        site.is_catch_all()
            || (site.scheme == url.scheme()
                && Some(site.port) == url.port_or_known_default()
                && below)
    };
    let fitting = sites.filter(|(_, site)| site.closeness(host) == Some(nearest) && serves(site));
    fitting.max_by_key(|(_, site)| site.path.len()).map(|(name, _)| name)
}

/// A target's `url`: an origin with an optional base path, `https://*.example.com`, or `*`.
pub fn parse_site(text: &str) -> Result<Site, &'static str> {
    if text == "*" {
        return Ok(Site { scheme: String::new(), host: "*".into(), port: 0, path: String::new() });
    }
    if text.contains(char::is_control) {
        return Err("it has a control character");
    }
    let (scheme, rest) =
        text.split_once("://").ok_or("it does not start with https:// or http://")?;
    let (star, rest) = rest.strip_prefix("*.").map_or(("", rest), |rest| ("*.", rest));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let url = parse(&scheme.to_lowercase(), authority, if path.is_empty() { "/" } else { path })?;
    // An escape or a look-alike becomes a star only once the host has been read.
    let has_star = url.host_str().is_some_and(|host| host.contains('*'));
    if url.query().is_some() || rest.contains(['*', '#']) || has_star {
        return Err("it has a query, a fragment or a misplaced `*`");
    }
    Ok(Site {
        scheme: url.scheme().into(),
        host: format!("{star}{}", url.host_str().unwrap_or_default()),
        port: url.port_or_known_default().unwrap_or_default(),
        path: url.path().trim_end_matches('/').into(),
    })
}

/// The path as policy sees it: escapes in upper case. It is sent with the case that it came in.
pub fn policy_path(url: &Url) -> String {
    let mut escaped = 0_u8;
    let upper = |c: char| {
        escaped = if c == '%' { 3 } else { escaped.saturating_sub(1) };
        if escaped > 0 { c.to_ascii_uppercase() } else { c }
    };
    url.path().chars().map(upper).collect()
}

fn parse(scheme: &str, authority: &str, path: &str) -> Result<Url, &'static str> {
    if !matches!(scheme, "http" | "https") || !path.starts_with('/') {
        return Err("it is not for an http or https URL");
    }
    // `Url` drops tabs, and with no host left would take the path's first name for one.
    if authority.is_empty() || authority.contains(['@', '/', '\\', '?', '#', '\t']) {
        return Err("its host has a user, a password or a stray character");
    }
    let (path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
    let url = Url::parse(&format!("{scheme}://{authority}{}{query}", plain_path(path)?));
    let mut url = url.map_err(|_| "its URL cannot be read")?;
    if let Some(host) = url
        .host_str()
        .filter(|host| host.ends_with('.'))
        .map(|host| host.trim_end_matches('.').to_owned())
    {
        url.set_host(Some(&host)).map_err(|_| "its host cannot be read")?;
    }
    Ok(url)
}

/// Undoes needless escapes and doubled slashes, and refuses what servers read in different ways.
fn plain_path(path: &str) -> Result<String, &'static str> {
    let (mut plain, mut rest) = (String::with_capacity(path.len()), path);
    while let Some(c) = rest.chars().next() {
        let digits = rest
            .get(1..3)
            .filter(|digits| c == '%' && digits.bytes().all(|b| b.is_ascii_hexdigit()));
        let (c, length) = match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                (char::from(byte), 3)
            }
            Some(0) => return Err("its path has an escaped zero byte"),
            None if matches!(c, '%' | '\\') => {
                return Err("its path has a backslash or a broken escape");
            }
            _ => (c, c.len_utf8()),
        };
        if c != '/' || !plain.ends_with('/') {
            plain.push(c);
        }
        rest = rest.get(length..).unwrap_or_default();
    }
    let hides_dots = |segment: &str| {
        let segment =
            segment.to_lowercase().replace("%2f", ";").replace("%5c", ";").replace("%3b", ";");
        segment.contains(';') && segment.split(';').any(|part| part == "..")
    };
    if plain.contains("..") && plain.split('/').any(hides_dots) {
        return Err("its path hides a `..`");
    }
    Ok(if plain.contains("/..") { without_dots(&plain) } else { plain })
}

/// `Url` does this too, but takes a name like `c:` for a drive, which `..` does not leave.
fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = kept.pop(),
            name => kept.push(name),
        }
    }
    kept.extend(matches!(path.rsplit('/').next(), Some("" | "." | "..")).then_some(""));
    format!("/{}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use lychgate_core::{Endpoint, HttpTarget, Target};

    use super::*;

    fn located(route: &Route, uri: &str, host: &str) -> Result<String, &'static str> {
        let request = hyper::Request::get(uri).header(HOST, host).body(()).unwrap();
        locate(route, &request.into_parts().0).map(String::from)
    }

    fn tunnel(to: &str, name: &str) -> Route {
        Route { tls: true, tunnel: Some(to.into()), tls_name: Some(name.into()), port: None }
    }

    #[test]
    fn spellings_of_one_place_share_one_form() {
        let route = tunnel("a.example:443", "a.example");
        for (path, expected) in [
            ("/x/../%61dmin//./y?q=%2e+b", "https://a.example/admin/y?q=%2e+b"),
            ("/x/%2E%2e/admin", "https://a.example/admin"),
            ("/c:/../admin", "https://a.example/admin"),
            ("/x/c:/..", "https://a.example/x/"),
            ("/../..x/", "https://a.example/..x/"),
            ("/@scope%2fname", "https://a.example/@scope%2fname"),
        ] {
            assert_eq!(located(&route, path, "A.Example.").unwrap(), expected);
        }
        assert_eq!(
            located(&Route::default(), "http://0x7f.1:81/", "127.0.0.1:81").unwrap(),
            "http://127.0.0.1:81/"
        );
        for path in ["/x/..%2Fadmin", "/x/..;/admin", "/x%5c..%5cadmin", "/%%32e", "/a%00"] {
            assert!(located(&route, path, "a.example").is_err(), "{path}");
        }
    }

    #[test]
    fn the_tunnel_the_tls_name_and_the_host_must_agree() {
        for (route, uri, host) in [
            (tunnel("a.example:443", "a.example"), "/", "b.example"),
            (tunnel("a.example:443", "b.example"), "/", "a.example"),
            (tunnel("a.example:444", "a.example"), "/", "a.example"),
            (tunnel("a.example:443", "a.example"), "https://b.example/", "a.example"),
            (Route { port: Some(81), ..Route::default() }, "/", "a.example"),
            (Route::default(), "http://u:p@a.example/", "a.example"),
            (Route::default(), "/a.example", "\t"),
            (Route::default(), "/", "a.exa\tmple"),
        ] {
            assert!(located(&route, uri, host).is_err(), "{route:?} {uri} {host}");
        }
    }

    #[test]
    fn a_site_has_no_star_or_character_that_is_not_plain_to_see() {
        assert_eq!(parse_site("https://*.%61.example/v1").unwrap().host, "*.a.example");
        for rest in ["%2a", "%2Aa.example", "＊.a.example", "a.example/\0", "a.example/\t/v1"] {
            assert!(parse_site(&format!("https://{rest}")).is_err(), "{rest:?}");
        }
    }

    #[test]
    fn a_named_host_never_falls_to_the_catch_all() {
        let targets = [
            ("api", "https://a.example/v1"),
            ("deep", "https://a.example/v1/x"),
            ("cdn", "https://*.a.example"),
            ("web", "*"),
        ];
        let targets = targets.map(|(name, url)| {
            let http =
                HttpTarget { sites: vec![parse_site(url).unwrap()], ..HttpTarget::default() };
            (name.into(), Target { endpoint: Endpoint::Http(http), operations: [].into() })
        });
        let charter = Charter { targets: targets.into(), ..Charter::default() };
        for (url, expected) in [
            ("https://a.example/v1/y", Some("api")),
            ("https://a.example/v1/x/1", Some("deep")),
            ("https://a.example/v10", None),
            ("http://a.example/v1", None),
            ("https://a.example:8443/v1", None),
            ("https://b.a.example/", Some("cdn")),
            ("https://ba.example/", Some("web")),
        ] {
            assert_eq!(target_of(&charter, &url.parse().unwrap()), expected, "{url}");
        }
    }
}
