//! How the gate proves itself to a remote server. The agent sees none of this.

use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use lychgate_core::{HttpTarget, McpRemote};

use super::{Launcher, Lost, McpError};
use crate::http::{Credential, Line, parse_site};
use crate::mcp::oauth::{Login, LoginError, Token};

pub struct Access {
    /// Its connections, and the `secret` of its table.
    pub line: Line,
    /// `None` if its table gives it a credential.
    login: Option<Arc<Login>>,
}

/// What a request carries.
pub enum Proof {
    None,
    Secret(Arc<Credential>),
    Token(Arc<Token>),
}

impl Launcher {
    /// A remote server's login, whether or not anyone has logged in. `None` if it needs none.
    pub fn login(&self, target: &str, remote: &McpRemote) -> Result<Option<Arc<Login>>, McpError> {
        Ok(Access::new(self, target, remote)?.login)
    }
}

impl Access {
    pub fn new(launcher: &Launcher, target: &str, remote: &McpRemote) -> Result<Self, McpError> {
        let unusable = |why: &str| McpError::Start(format!("its `url` cannot be used: {why}"));
        let url = launcher.expand(&remote.url)?;
        let site = parse_site(url.split('?').next().unwrap_or_default()).map_err(unusable)?;
        let (secret, addresses) = (remote.secret.clone(), remote.addresses.clone());
        let http = HttpTarget { sites: vec![site], secret, addresses, ..HttpTarget::default() };
        let Launcher { folder, variables, doors, logins, .. } = launcher;
        let line = Line::alone(http, folder, variables, doors.clone(), &remote.certificates);
        let has_header = remote.headers.keys().any(|name| AUTHORIZATION == name.as_str());
        if remote.secret.is_some() || has_header {
            return Ok(Self { line, login: None });
        }
        let url = url.parse().map_err(|_| unusable("it cannot be read"))?;
        let client = line.client().map_err(McpError::Start)?.clone();
        Ok(Self { line, login: Some(Login::new(logins, target, url, client)) })
    }

    pub async fn proof(&self) -> Result<Proof, Lost> {
        match &self.login {
            Some(login) => Ok(login.token().await?.map_or(Proof::None, Proof::Token)),
            None if self.line.source().is_none() => Ok(Proof::None),
            None => {
                let missing = || Lost::Unsent("the gate has no value for its `secret`".into());
                self.line.credential().await.map(Proof::Secret).ok_or_else(missing)
            }
        }
    }

    /// After a 401: a different proof to try once.
    pub async fn renew(&self, refused: &Proof) -> Result<Proof, Lost> {
        match (refused, &self.login) {
            (Proof::Token(token), Some(login)) => Ok(Proof::Token(login.replace(token).await?)),
            (Proof::Secret(old), _) => {
                self.line.doubt_credential();
                let new = self.line.credential().await.filter(|new| new.spellings != old.spellings);
                new.map(Proof::Secret).ok_or(Lost::Unauthorized)
            }
            _ => Err(self.turned_down(refused)),
        }
    }

    /// After a 401 that is not tried again.
    pub fn turned_down(&self, proof: &Proof) -> Lost {
        match (&self.login, proof) {
            (None, _) => Lost::Unauthorized,
            (Some(login), Proof::None) => login.missing().into(),
            (Some(login), _) => login.turned_down().into(),
        }
    }

    /// After a 403, if a wider login would help.
    pub fn lacks_scope(&self, challenge: &HeaderMap) -> Option<Lost> {
        Some(self.login.as_ref()?.lacks_scope(challenge)?.into())
    }

    /// Hides the credential wherever the server echoes it.
    pub fn mask(&self, message: Vec<u8>) -> Vec<u8> {
        match &self.login {
            Some(login) => login.mask(message),
            None => self.line.mask(message),
        }
    }
}

impl Proof {
    pub fn add_to(&self, url: &mut String, headers: &mut HeaderMap) {
        match self {
            Self::None => {}
            Self::Secret(credential) => credential.add_to(url, headers),
            Self::Token(token) => token.access.add_to(url, headers),
        }
    }
}

impl From<LoginError> for Lost {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Needed { .. } => Self::NoLogin(error.to_string()),
            _ => Self::Unsent(error.to_string()),
        }
    }
}
