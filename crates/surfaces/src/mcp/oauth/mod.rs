//! Logging in to a remote server with OAuth, and keeping its tokens fresh and away from the agent.

mod authorize;
mod client;
mod discovery;
mod error;
mod redirect;
mod renewal;
mod store;
mod web;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use lychgate_core::SecretPlace;
use lychgate_gate::{Clock, SystemClock};
use parking_lot::Mutex;
use url::Url;

pub use self::authorize::{Attempt, Wishes};
pub use self::error::LoginError;
pub use self::renewal::renewals_finished;
use self::store::{Grant, Serial, Store};
use self::web::Web;
use crate::http::{Credential, Upstream, mask};

/// A reply that is still on its way may echo a token that has been replaced since.
const TOKENS_MASKED_MAX: usize = 4;

/// One target's login at one URL. It is read from disk for each request, so that every gate follows
/// a login, a logout or another gate's renewal at once.
pub struct Login {
    target: String,
    web: Web,
    store: Store,
    /// Newest first.
    used: Mutex<VecDeque<Arc<Token>>>,
    /// Keeps parallel calls from each taking a thread to wait for the file's lock.
    turn: tokio::sync::Mutex<()>,
}

/// An access token, with the other secrets of its login. It has no `Debug` or `Display`.
pub(super) struct Token {
    pub access: Credential,
    others: Vec<Credential>,
    serial: Serial,
}

impl Login {
    /// `client` must be the target's own, which reaches no private address that it does not name.
    pub(super) fn new(folder: &Path, target: &str, url: Url, client: Upstream) -> Arc<Self> {
        Arc::new(Self {
            target: target.into(),
            store: Store::new(folder, target, &url),
            web: Web { client, server: url },
            used: Mutex::default(),
            turn: Default::default(),
        })
    }

    /// The token to send, renewed first if it is about to expire. `None` if nobody has logged in.
    pub(super) async fn token(self: &Arc<Self>) -> Result<Option<Arc<Token>>, LoginError> {
        let Some(grant) = self.store.read()? else { return Ok(None) };
        let is_past = |time: Option<u64>| time.is_some_and(|time| time <= SystemClock.wall());
        if !is_past(grant.tokens.renew_at) {
            return self.in_use(&grant).map(Some);
        }
        match self.renew(grant.serial).await {
            Ok(renewed) => self.in_use(&renewed),
            Err(_) if !is_past(grant.tokens.expires_at) => self.in_use(&grant),
            Err(error) => Err(error),
        }
        .map(Some)
    }

    /// The token to try once more with, after the server has answered 401 to `sent`.
    pub(super) async fn replace(self: &Arc<Self>, sent: &Token) -> Result<Arc<Token>, LoginError> {
        self.in_use(&self.renew(sent.serial).await?)
    }

    pub(super) fn missing(&self) -> LoginError {
        self.needed("it needs a login")
    }

    /// For when the server turns down a token that was only just renewed.
    pub(super) fn turned_down(&self) -> LoginError {
        self.needed("it does not accept the login")
    }

    /// For a 403, if its cause is that the login has too few scopes.
    pub(super) fn lacks_scope(&self, headers: &hyper::HeaderMap) -> Option<LoginError> {
        let challenge = discovery::Challenge::read(headers);
        // The agent and a person will both read this as a command, so a server may put little in it.
        let is_plain =
            |scope: &&str| scope.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
        let scopes = challenge.get("scope").unwrap_or_default().split_whitespace().filter(is_plain);
        let options = String::from_iter(scopes.map(|scope| format!(" --scope={scope}")));
        (challenge.get("error") == Some("insufficient_scope")).then(|| LoginError::Needed {
            cause: "its login has too few scopes".into(),
            arguments: format!("{}{options}", self.target),
        })
    }

    /// Hides the secrets that have been in use, wherever the server echoes them.
    pub(super) fn mask(&self, bytes: Vec<u8>) -> Vec<u8> {
        let used = self.used.lock().clone();
        let secrets = used.iter().flat_map(|token| token.others.iter().chain([&token.access]));
        secrets.fold(bytes, |bytes, secret| mask(secret, bytes))
    }

    /// Asks the authorization server to revoke the tokens. `false` if it offers no way to.
    pub async fn revoke(&self) -> Result<bool, LoginError> {
        let _lock = self.store.lock().await?;
        match self.store.read()? {
            Some(grant) => grant.client.revoke(&self.web, &grant.tokens).await,
            None => Ok(false),
        }
    }

    fn in_use(&self, grant: &Grant) -> Result<Arc<Token>, LoginError> {
        let mut used = self.used.lock();
        if let Some(token) = used.iter().find(|token| token.serial == grant.serial) {
            return Ok(token.clone());
        }
        let Grant { tokens, client, serial, .. } = grant;
        let bearer =
            SecretPlace::Header { name: "authorization".into(), format: "Bearer {}".into() };
        let access = Credential::new(&tokens.access, &bearer).ok_or(LoginError::NoToken)?;
        let others = tokens.refresh.iter().chain(&client.secret);
        let others = others.filter_map(|secret| Credential::new(secret, &bearer)).collect();
        let token = Arc::new(Token { access, others, serial: *serial });
        used.push_front(token.clone());
        used.truncate(TOKENS_MASKED_MAX);
        Ok(token)
    }

    fn needed(&self, cause: impl Into<String>) -> LoginError {
        LoginError::Needed { cause: cause.into(), arguments: self.target.clone() }
    }
}

/// Forgets a target's logins, at every URL that it has had. `false` if it had none.
pub async fn forget(folder: &Path, target: &str) -> Result<bool, LoginError> {
    store::remove_all(folder, target).await
}
