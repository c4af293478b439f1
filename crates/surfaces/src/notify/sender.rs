//! One attempt at one message: signed as Standard Webhooks says, and sent under the address rules.

use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use hyper::{Request, Response};
use lychgate_core::{
    Charter, DAY_MS, Digest, HttpTarget, MessageFormat, Millis, Outcome, Receiver, ReceiverUrl,
    SecretSource, Site, airlock,
};
use lychgate_gate::{Clock, SystemClock};
use url::Url;

use super::message::Message;
use super::{Notifier, slack};
use crate::http::{Doors, Line, Lines, parse_site, unanswered};

const REPLY_TIME_MAX: Duration = Duration::from_secs(15);
const WAIT_MS_MAX: Millis = DAY_MS / 24;
const KEY_BYTES_MIN: usize = 24;

pub struct Sender {
    pub name: String,
    pub receiver: Receiver,
    lines: Arc<Lines>,
    project: PathBuf,
    doors: Doors,
    consoles: [Doors; 2],
    /// The connections to where its URL last led.
    line: Option<Line>,
}

pub struct Failure {
    pub fault: Fault,
    /// It never has a secret, the URL's path, or anything that the receiver wrote.
    pub why: String,
    /// How long the receiver asked to be left alone.
    pub wait_ms: Millis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// This process lacks what it takes to send. Another may have it.
    Unready,
    Unreached,
    /// The receiver takes nothing just now.
    Busy,
    /// The receiver had the message and did not accept it.
    Rejected,
}

/// Where a receiver's URL leads. It may have a query.
pub fn site_of(url: &str) -> Result<Site, &'static str> {
    let site = parse_site(url.split('?').next().unwrap_or_default())?;
    if site.host.contains('*') { Err("it has a `*`") } else { Ok(site) }
}

impl Sender {
    pub fn new(notifier: &Notifier, charter: &Arc<Charter>, name: &str) -> Option<Self> {
        Some(Self {
            name: name.into(),
            receiver: charter.notify.get(name)?.clone(),
            lines: notifier.proxy.lines(charter),
            project: notifier.proxy.folder.clone(),
            doors: notifier.proxy.doors.clone(),
            consoles: [super::Host::Console, super::Host::Serve]
                .map(|host| notifier.consoles(host)),
            line: None,
        })
    }

    pub async fn send(&mut self, message: &Message) -> Result<(), Failure> {
        let sent = self.attempt(message).await;
        if sent.is_err() {
            // A secret that was missing or wrong may have been put right by the next attempt.
            let lines = self.receiver.secrets().filter_map(|(key, _)| self.line_of(key));
            lines.for_each(Line::doubt_credential);
        }
        sent
    }

    async fn attempt(&mut self, message: &Message) -> Result<(), Failure> {
        let url = match &self.receiver.url {
            ReceiverUrl::Plain(url) => url.clone(),
            ReceiverUrl::Secret(source) => self.secret("url", source).await?,
        };
        let unusable =
            |why| Failure::new(Fault::Unready, format!("its `url` cannot be used: {why}"));
        let site = site_of(&url).map_err(unusable)?;
        let url = Url::parse(&url).map_err(|_| unusable("it cannot be read"))?;

        let (body, seconds) = (self.body(message), SystemClock.wall() / 1_000);
        let id = Digest::of_parts(&[&message.key.0, self.name.as_bytes()]).to_string();
        let id = format!("msg_{id:.32}");
        let mut request = Request::post(url.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, "lychgate")
            .header("webhook-id", &id)
            .header("webhook-timestamp", seconds);
        if let Some(source) = &self.receiver.secret {
            let secret = self.secret("secret", source).await?;
            request = request.header("webhook-signature", signature(&secret, &id, seconds, &body)?);
        }
        let request = request.body(body.into()).map_err(|_| unusable("it cannot be sent"))?;

        let client =
            self.line_to(site).client().map_err(|why| Failure::new(Fault::Unready, why))?;
        match tokio::time::timeout(REPLY_TIME_MAX, client.request(request)).await {
            Ok(Ok(response)) => judge(&response),
            Ok(Err(error)) => Err(match unanswered(&error) {
                (Outcome::Failed, why) => {
                    Failure::new(Fault::Unreached, format!("it cannot be reached: {why}"))
                }
                (_, why) => Failure::new(Fault::Busy, format!("it did not answer: {why}")),
            }),
            Err(_) => Err(Failure::new(Fault::Busy, "it did not answer in 15 seconds")),
        }
    }

    fn body(&self, message: &Message) -> Vec<u8> {
        let charter = &self.lines.charter;
        let console = charter.settings.console.clone().or_else(|| {
            let is_localhost = |at: &SocketAddr| {
                at.ip().is_unspecified()
                    || at.ip() == Ipv4Addr::LOCALHOST
                    || at.ip() == Ipv6Addr::LOCALHOST
            };
            let port = |doors: &Doors| {
                doors
                    .open(|_| true)
                    .ok()?
                    .into_iter()
                    .filter(is_localhost)
                    .map(|at| at.port())
                    .min()
            };
            Some(format!("http://localhost:{}", self.consoles.iter().find_map(port)?))
        });
        let link = console.map(|console| match message.page() {
            Some(id) => format!("{console}/console/records/{id}"),
            None => format!("{console}/console"),
        });
        airlock::to_bytes(&match self.receiver.format {
            MessageFormat::Json => message.json(&charter.name, link.as_deref()),
            MessageFormat::Slack => slack::body(message, &charter.name, link.as_deref()),
        })
    }

    fn line_of(&self, key: &str) -> Option<&Line> {
        self.lines.of_receiver(&self.name, key)
    }

    async fn secret(&self, key: &str, source: &SecretSource) -> Result<String, Failure> {
        if let Some(line) = self.line_of(key)
            && let Some(credential) = line.credential().await
        {
            return Ok(credential.reveal().into());
        }
        let why = match source {
            SecretSource::Env(name) => format!("the variable {name} is not set"),
            SecretSource::File(path) => {
                format!("{path} is missing or empty, or comes by a link in the workspace")
            }
            SecretSource::Command(_) => {
                "its command failed, printed nothing or names something in the workspace".into()
            }
        };
        Err(Failure::new(Fault::Unready, format!("its `{key}` cannot be read: {why}")))
    }

    fn line_to(&mut self, site: Site) -> &Line {
        let addresses = self.receiver.addresses.clone();
        let target = HttpTarget { sites: vec![site], addresses, ..HttpTarget::default() };
        self.line.take_if(|line| line.target != target);
        self.line.get_or_insert_with(|| {
            let roots = &self.lines.charter.settings.roots;
            Line::alone(target, &self.project, &Default::default(), self.doors.clone(), roots)
        })
    }
}

impl Failure {
    pub fn new(fault: Fault, why: impl Display) -> Self {
        Self { fault, why: why.to_string(), wait_ms: 0 }
    }
}

fn signature(secret: &str, id: &str, seconds: u64, body: &[u8]) -> Result<String, Failure> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
    let key = key.filter(|key| key.len() >= KEY_BYTES_MIN).ok_or_else(|| {
        Failure::new(Fault::Unready, "its `secret` is not whsec_ and 24 or more bytes in Base64")
    })?;
    let signed = [format!("{id}.{seconds}.").as_bytes(), body].concat();
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &signed);
    Ok(format!("v1,{}", BASE64_STANDARD.encode(tag)))
}

/// A redirect is a rejection: only the ratified URL is ever sent to.
fn judge<B>(response: &Response<B>) -> Result<(), Failure> {
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let asked = asked.and_then(|seconds| seconds.parse::<Millis>().ok());
    let asked = asked.map_or(0, |seconds| seconds.saturating_mul(1_000).min(WAIT_MS_MAX));
    let (fault, wait_ms) = match response.status().as_u16() {
        200..300 => return Ok(()),
        // It wants no more. Only a ratifier can remove it, so it is all but left alone.
        410 => (Fault::Unreached, WAIT_MS_MAX),
        408 | 429 | 502..=504 => (Fault::Busy, asked),
        _ => (Fault::Rejected, asked),
    };
    Err(Failure { fault, why: format!("it answered {}", response.status()), wait_ms })
}
