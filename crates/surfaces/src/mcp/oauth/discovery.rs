//! From a server's URL to its authorization server: RFC 9728, then RFC 8414 or OpenID discovery.

use std::collections::BTreeMap;

use hyper::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Request};
use serde::Deserialize;
use url::Url;

use super::LoginError;
use super::web::Web;

/// A request that changes nothing and opens no session, to draw the 401.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;

pub struct Discovered {
    /// What the token is to be for.
    pub resource: String,
    pub scopes: Vec<String>,
    pub issuer: Issuer,
}

/// An authorization server's metadata.
#[derive(Deserialize)]
pub struct Issuer {
    #[serde(rename = "issuer")]
    pub name: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
    code_challenge_methods_supported: Option<Vec<String>>,
}

/// The parameters of the `Bearer` challenge in `WWW-Authenticate`.
pub struct Challenge(BTreeMap<String, String>);

#[derive(Deserialize)]
struct Resource {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

pub async fn discover(web: &Web) -> Result<Discovered, LoginError> {
    let probe = Request::post("/")
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json, text/event-stream");
    let reply = web.send(probe, web.server.as_str(), PROBE.into()).await?;
    let challenge = Challenge::read(reply.headers());
    let Resource { resource, authorization_servers, scopes_supported } =
        resource(web, &challenge).await?;
    let name = authorization_servers.first();
    let name =
        name.ok_or_else(|| LoginError::Metadata("it names no authorization server".into()))?;
    let challenged = challenge.get("scope").map(|all| all.split_whitespace().map(Into::into));
    let scopes = challenged.map(Vec::from_iter).or(scopes_supported).unwrap_or_default();
    Ok(Discovered { resource, scopes, issuer: issuer(web, name).await? })
}

pub fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

impl Challenge {
    pub fn read(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let bearer = lines
            .flat_map(|line| http_auth::ChallengeParser::new(line).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameters = bearer.into_iter().flat_map(|challenge| challenge.params);
        Self(parameters.map(|(name, value)| (name.to_lowercase(), value.to_unescaped())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

async fn resource(web: &Web, challenge: &Challenge) -> Result<Resource, LoginError> {
    let (server, named) = (&web.server, challenge.get("resource_metadata"));
    let places = match named {
        Some(address) => vec![web.secure(address)?],
        None => {
            let own = server.path().trim_end_matches('/');
            at_paths(server, [own, ""].map(|p| format!("/.well-known/oauth-protected-resource{p}")))
        }
    };
    match (web.first::<Resource>(places).await?, named) {
        // INVARIANT: else a server could have a token made for some other service, and be sent it.
        (Some(found), _) if covers(&found.resource, server) => Ok(found),
        (Some(found), _) => Err(LoginError::OtherResource(found.resource)),
        (None, Some(named)) => Err(LoginError::Metadata(format!("`{named}` has no metadata"))),
        // Revision 2025-03-26 has none, and its servers are their own authorization servers.
        (None, None) => {
            let origin = server.origin().ascii_serialization();
            let resource = format!("{origin}{}", server.path().trim_end_matches('/'));
            Ok(Resource { resource, authorization_servers: vec![origin], scopes_supported: None })
        }
    }
}

async fn issuer(web: &Web, name: &str) -> Result<Issuer, LoginError> {
    let url = web.secure(name)?;
    let tenant = url.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{tenant}"),
        format!("/.well-known/openid-configuration{tenant}"),
        format!("{tenant}/.well-known/openid-configuration"),
    ];
    let fault = |fault: &str| LoginError::Metadata(format!("`{name}` {fault}"));
    let found: Option<Issuer> = web.first(at_paths(&url, paths)).await?;
    let found = found.ok_or_else(|| fault("has no authorization server metadata"))?;
    // Servers write a bare origin both with and without its slash, and both have the same metadata.
    let bare = |name: &str| name.strip_suffix('/').unwrap_or(name).to_owned();
    if found.name != name && !(tenant.is_empty() && bare(&found.name) == bare(name)) {
        return Err(fault(&format!("has the metadata of another issuer, `{}`", found.name)));
    }
    if !lists(&found.code_challenge_methods_supported, "S256") {
        return Err(fault("does not offer PKCE with S256"));
    }
    // Checked now, so that nobody logs in only for the code to be of no use.
    web.secure(&found.token_endpoint)?;
    Ok(found)
}

/// Whether a resource identifier is the server's URL, or a whole-segment prefix on its origin.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let rest = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin()
            && resource.query().is_none_or(|query| Some(query) == server.query())
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

fn at_paths(origin: &Url, paths: impl IntoIterator<Item = String>) -> Vec<Url> {
    let mut urls = Vec::from_iter(paths.into_iter().map(|path| {
        let mut url = origin.clone();
        url.set_path(&path);
        url.set_query(None);
        url
    }));
    urls.dedup();
    urls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_what_is_under_it() {
        let server = "https://example.com/team/mcp".parse().unwrap();
        for (resource, expected) in [
            ("https://example.com/team/mcp", true),
            ("HTTPS://Example.com:443/team/", true),
            ("https://example.com", true),
            ("https://example.com/tea", false),
            ("https://example.com/team/mcp/admin", false),
            ("https://example.com/team/mcp?tenant=2", false),
            ("https://example.com:8443/team/mcp", false),
            ("http://example.com/team/mcp", false),
            ("https://example.com@example.org/team/mcp", false),
        ] {
            assert_eq!(covers(resource, &server), expected, "{resource}");
        }
    }

    #[test]
    fn only_the_bearer_challenge_is_read() {
        let line = r#"Basic realm="a", scope="no", bearer Scope="x, y", error=invalid_token"#;
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, line.parse().unwrap())]);
        let challenge = Challenge::read(&headers);
        let found = ["scope", "error", "realm"].map(|name| challenge.get(name));
        assert_eq!(found, [Some("x, y"), Some("invalid_token"), None]);
    }
}
