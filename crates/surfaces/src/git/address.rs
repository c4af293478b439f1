//! A remote's URL, and which spellings name the same repository.

use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lychgate_core::Site;
use percent_encoding::percent_decode_str;

use super::reach::has_hooks_in;
use crate::http::parse_site;

const SSH_PORT: u16 = 22;
const TOKEN_BYTES_MIN: usize = 20;

pub enum Address {
    Web(Site),
    Ssh { host: String, port: Option<u16>, path: String },
    Local(String),
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        if url.is_empty() || url.starts_with('-') || url.contains(char::is_control) {
            return Err("it is empty, starts with a dash or has a control character");
        }
        match url.split_once("://") {
            Some(("https" | "http", _)) if !url.contains('*') => parse_site(url).map(Self::Web),
            Some(("ssh" | "git+ssh" | "ssh+git", rest)) => {
                let (authority, path) = rest.split_once('/').ok_or("it has no path")?;
                Self::ssh(authority, &decoded(path))
            }
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Local(decoded(path))),
            Some(_) => Err("it is not an HTTPS or SSH URL, or a path"),
            None => {
                // As git reads it: a colon before any slash, and outside brackets, ends a host.
                let end = url.find("]:").map(|at| at + 1).or_else(|| url.find(':'));
                match end.and_then(|end| url.get(..end).zip(url.get(end + 1..))) {
                    Some((host, _)) if host.contains('/') => Ok(Self::Local(url.into())),
                    Some((_, path)) if path.starts_with(':') => Err("it needs a remote helper"),
                    Some((host, path)) => Self::ssh(host, path),
                    None => Ok(Self::Local(url.into())),
                }
            }
        }
    }

    fn ssh(authority: &str, path: &str) -> Result<Self, &'static str> {
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| "its port is not one")?)),
            None => (host, None),
        };
        if user.contains(':') || host.is_empty() || host.starts_with('-') {
            return Err("it has a password, or no host");
        }
        Ok(Self::Ssh { host: host.into(), port, path: path.into() })
    }

    /// The same for every URL of one repository, over HTTPS or SSH and with or without `.git`.
    pub fn place(&self) -> String {
        let (host, port, path) = match self {
            Self::Web(Site { scheme, host, port, path }) => {
                let usual = if scheme == "https" { 443 } else { 80 };
                (host, Some(*port).filter(|port| *port != usual), decoded(path))
            }
            Self::Ssh { host, port, path } => {
                (host, port.filter(|port| *port != SSH_PORT), path.clone())
            }
            Self::Local(path) => return stem(path).into(),
        };
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let host = host.trim_matches(['[', ']']).to_lowercase();
        format!("{host}{port}/{}", stem(path.trim_start_matches('/')))
    }

    /// As [`Self::place`], with a path made absolute.
    pub fn place_from(&self, workspace: &Path) -> String {
        self.path(workspace)
            .map_or_else(|| self.place(), |path| stem(&path.to_string_lossy()).into())
    }

    /// Where a local remote is, with no `..` left.
    pub fn path(&self, workspace: &Path) -> Option<PathBuf> {
        let Self::Local(path) = self else { return None };
        let mut plain = PathBuf::new();
        for part in crate::host_path(workspace, path).components() {
            match part {
                Component::ParentDir => _ = plain.pop(),
                _ => plain.push(part),
            }
        }
        Some(plain)
    }

    /// Whether it is a folder whose hooks the agent could write, or is reached by a link there.
    pub fn is_in(&self, workspace: &Path) -> bool {
        self.path(workspace).is_some_and(|path| has_hooks_in(&path, workspace))
    }
}

/// A web URL without its login, and that as Basic credentials if it may be a secret.
pub fn split_login(url: &str) -> (String, Option<String>) {
    let parts = url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http"));
    let parts = parts.and_then(|(scheme, rest)| {
        let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
        Some((format!("{scheme}://{}", rest.get(login.len() + 1..)?), decoded(login)))
    });
    let Some((plain, login)) = parts else { return (url.into(), None) };
    // A lone name is a token if it is long. A short one leaves the password to a credential helper.
    let pair = match login.contains(':') {
        true => Some(login),
        false => (login.len() >= TOKEN_BYTES_MIN).then(|| login + ":"),
    };
    (plain, pair.map(|pair| BASE64_STANDARD.encode(pair)))
}

/// A path without the endings that git adds or ignores.
pub fn stem(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/')
}

pub fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(url: &str) -> Result<String, &'static str> {
        Address::parse(url).map(|address| address.place_from(Path::new("/work/app")))
    }

    #[test]
    fn spellings_of_one_repository_share_a_place() {
        for url in [
            "https://Forge.example/team/app.git",
            "https://forge.example:443/team/%61pp/",
            "git@forge.example:team/app.git",
            "ssh://git@forge.example:22/team/app",
        ] {
            assert_eq!(place(url).unwrap(), "forge.example/team/app", "{url}");
        }
        for url in ["../a b.git", "/work/a b/.git", "file:///work/a%20b.git/", "./../a b"] {
            assert_eq!(place(url).unwrap(), "/work/a b", "{url}");
        }
        assert_eq!(place("ssh://[::1]:2222/app").unwrap(), "::1:2222/app");
        assert_eq!(place("git@[::1]:app").unwrap(), "::1/app");
        assert_eq!(place("../a:b").unwrap(), "/work/a:b");
    }

    #[test]
    fn a_login_an_option_or_a_program_is_no_address() {
        for url in [
            "https://me:secret@forge.example/app",
            "ssh://me:secret@forge.example/app",
            "--upload-pack=x",
            "ssh://-oProxyCommand=x/app",
            "ext::sh -c x",
            "git://forge.example/app",
            "https://*.example/app",
            "",
        ] {
            assert!(place(url).is_err(), "{url}");
        }
    }
}
