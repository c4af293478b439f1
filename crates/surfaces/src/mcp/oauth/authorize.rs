//! One login by a person: the authorization code flow with PKCE.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use lychgate_core::Digest;
use lychgate_gate::random;
use url::{Url, form_urlencoded};

use super::client::{Client, refusal};
use super::discovery::{discover, lists};
use super::redirect::Listener;
use super::store::Grant;
use super::{Login, LoginError};

/// The scope with which OpenID providers give a refresh token.
const OFFLINE: &str = "offline_access";

/// What the person has set, in place of what the server would choose.
#[derive(Default)]
pub struct Wishes {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Option<Vec<String>>,
    /// Added to those, and to the scopes of the login that this one replaces.
    pub more_scopes: Vec<String>,
    /// Of the redirect. Zero picks a free one.
    pub port: u16,
}

/// A login that waits for its redirect.
pub struct Attempt {
    /// The page for the person to open.
    pub url: Url,
    pub scopes: BTreeSet<String>,
    login: Arc<Login>,
    client: Client,
    listener: Listener,
    state: String,
    verifier: String,
    names_issuer: bool,
}

/// The parameters of a redirect that has this attempt's `state`.
pub struct Redirect(BTreeMap<String, String>);

impl Attempt {
    pub async fn begin(login: Arc<Login>, wishes: Wishes) -> Result<Self, LoginError> {
        let found = discover(&login.web).await?;
        let mut url = login.web.secure(&found.issuer.authorization_endpoint)?;
        let before = login.store.read()?;

        let mut scopes = BTreeSet::from_iter(wishes.scopes.clone().unwrap_or(found.scopes.clone()));
        if !wishes.more_scopes.is_empty() {
            scopes.extend(before.iter().flat_map(|grant| grant.scopes.clone()));
            scopes.extend(wishes.more_scopes);
        }
        // Alone, it would replace the scopes that the server gives by default.
        if wishes.scopes.is_none()
            && !scopes.is_empty()
            && lists(&found.issuer.scopes_supported, OFFLINE)
        {
            scopes.insert(OFFLINE.into());
        }
        let scope = Vec::from_iter(scopes.iter().cloned()).join(" ");

        let listener = Listener::bind(wishes.port).await?;
        let client = match (wishes.client_id, before.map(|grant| grant.client)) {
            // INVARIANT: a client's secret goes only to the server that issued it.
            (Some(id), Some(old)) if old.id == id && old.issuer != found.issuer.name => {
                return Err(LoginError::IssuerChanged(old.issuer, found.issuer.name));
            }
            (Some(id), old) => {
                let kept = old.filter(|old| old.id == id).and_then(|old| old.secret);
                Client::configured(&found, id, wishes.client_secret.or(kept))
            }
            (None, _) => Client::register(&login.web, &found, &listener.url, &scope).await?,
        };

        let (state, verifier) = (random::<16>().to_string(), random::<32>().to_string());
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Digest::of(verifier.as_bytes()).0);
        let parameters = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &listener.url),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &client.resource),
            ("scope", &scope),
        ];
        url.query_pairs_mut().extend_pairs(parameters.iter().filter(|pair| !pair.1.is_empty()));
        let names_issuer =
            found.issuer.authorization_response_iss_parameter_supported == Some(true);
        Ok(Self { url, scopes, login, client, listener, state, verifier, names_issuer })
    }

    /// What the token will be for.
    pub fn resource(&self) -> &str {
        &self.client.resource
    }

    pub fn issuer(&self) -> &str {
        &self.client.issuer
    }

    /// Waits for a browser on this machine to come back.
    pub async fn redirected(&self) -> Redirect {
        let state = self.state.clone();
        self.listener.first(move |address| Redirect::read(address, &state)).await
    }

    /// The address that a browser elsewhere ended at. `None` if it is not this attempt's.
    pub fn pasted(&self, address: &str) -> Option<Redirect> {
        Redirect::read(address.trim(), &self.state)
    }

    /// Trades the code for tokens, and keeps them.
    pub async fn finish(self, Redirect(given): Redirect) -> Result<(), LoginError> {
        let Self { login, client, scopes, listener, verifier, .. } = self;
        let get = |name| given.get(name).map(String::as_str);
        // RFC 9207. Before anything else is believed, even an error.
        if get("iss").map_or(self.names_issuer, |issuer| issuer != client.issuer) {
            return Err(LoginError::OtherIssuer(client.issuer));
        }
        let (Some(code), None) = (get("code").filter(|code| !code.is_empty()), get("error")) else {
            let error = get("error").unwrap_or("it gave no code");
            return Err(refusal("the login", error, get("error_description"), &[]));
        };
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &verifier),
            ("redirect_uri", &listener.url),
        ];
        let tokens = client.tokens(&login.web, &form).await?;
        let grant = Grant { serial: random(), client, scopes, tokens, failure: None };
        login.in_use(&grant)?;
        login.store.lock().await?.reserve()?.save(&grant)
    }
}

impl Redirect {
    fn read(address: &str, state: &str) -> Option<Self> {
        let query = address.split('#').next()?.split_once('?')?.1;
        let pairs = Vec::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        let given = BTreeMap::from_iter(pairs.iter().cloned());
        // A repeated name could be read in two ways. Digests take equally long to compare.
        let is_ours = Digest::of(given.get("state")?.as_bytes()) == Digest::of(state.as_bytes());
        (is_ours && given.len() == pairs.len()).then_some(Self(given))
    }
}
