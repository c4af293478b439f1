//! Signing in, by a passkey, an invitation or a one-time link, and who is then looking.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use lychgate_core::{
    Act, Digest, Hex, Id, Link, Millis, PersonKey, Rejection, Stasis, Statement, airlock,
};
use lychgate_gate::{Clock, Gate, GateError, KeyFile, SystemClock, Viewer, random, statement};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::guard::Origin;
use super::layout::{self, Trouble};
use super::{Console, Guest, State};
use crate::http::{self, Failure};

/// Keeps a signature that signs someone in from counting as an act.
const SIGN_IN: &str = "lychgate-console";
const SESSION_MS: Millis = 12 * 3_600_000;
const LINK_MS: Millis = 15 * 60_000;
const CHALLENGE_MS: Millis = 5 * 60_000;
const SESSIONS_PER_KEY_MAX: usize = 16;
const PREPARED_MAX: usize = 8;
const FORM_BYTES_MAX: usize = 64 << 10;

pub struct Sessions {
    /// Marks the challenges that this process gave out, so that it need not keep them.
    secret: Hex<32>,
    /// By the digest of each one's cookie.
    open: Mutex<BTreeMap<Digest, Arc<Session>>>,
    link: Mutex<Option<(Digest, Millis, Guest)>>,
    /// Challenges that have been answered, with when each was made.
    used: Mutex<BTreeMap<String, Millis>>,
}

pub struct Session {
    /// `None` for a reader.
    pub key: Option<PersonKey>,
    pub guest: Option<Guest>,
    ends_at: Millis,
    /// The digest of a second secret, without which nothing is signed. A cookie goes to every port
    /// of its host, while this stays with the origin.
    proof: Digest,
    prepared: Mutex<VecDeque<Statement>>,
}

/// A request by someone who is signed in, with what every page needs.
pub struct Visit {
    pub console: Arc<Console>,
    pub session: Arc<Session>,
    pub viewer: Viewer,
    pub project: String,
    pub root: Digest,
    pub ratification: Option<Link>,
    pub stases: BTreeMap<Id, Stasis>,
    pub now: Millis,
    /// How many records there are.
    pub size: u64,
}

impl Sessions {
    pub fn new() -> Self {
        let (open, link, used) = Default::default();
        Self { secret: random(), open, link, used }
    }

    pub fn admit_once(&self, guest: Guest) -> String {
        let token = random::<32>().to_string();
        *self.link.lock() =
            Some((Digest::of(token.as_bytes()), SystemClock.wall() + LINK_MS, guest));
        token
    }

    fn challenge(&self, at: Millis, nonce: &str) -> String {
        format!(
            "sign in {at} {nonce} {}",
            Digest::of(&airlock::to_bytes(&(self.secret, at, nonce)))
        )
    }

    /// Whether this is a challenge of ours that is recent, and has not been answered before.
    fn spend(&self, challenge: &str) -> Option<()> {
        let (mut words, now) = (challenge.split(' ').skip(2), SystemClock.wall());
        let (at, nonce): (Millis, _) = (words.next()?.parse().ok()?, words.next()?);
        let is_ours =
            Digest::of(self.challenge(at, nonce).as_bytes()) == Digest::of(challenge.as_bytes());
        let mut used = self.used.lock();
        used.retain(|_, at| now.abs_diff(*at) <= CHALLENGE_MS);
        (is_ours && now.abs_diff(at) <= CHALLENGE_MS && used.insert(nonce.into(), at).is_none())
            .then_some(())
    }
}

impl Session {
    pub fn keep(&self, statement: Statement) {
        let mut prepared = self.prepared.lock();
        prepared.truncate(PREPARED_MAX - 1);
        prepared.push_front(statement);
    }

    /// INVARIANT: a session signs only what the console has prepared and shown to it, once.
    pub fn take(&self, text: &str, proof: &str) -> Option<Statement> {
        let mut prepared = self.prepared.lock();
        let at = prepared.iter().position(|statement| statement.text() == text);
        prepared.remove(at.filter(|_| Digest::of(proof.as_bytes()) == self.proof)?)
    }
}

impl Console {
    fn open_session(
        &self,
        origin: &Origin,
        key: Option<PersonKey>,
        guest: Option<Guest>,
    ) -> Response {
        let ([cookie, proof], now) =
            ([(); 2].map(|()| random::<32>().to_string()), SystemClock.wall());
        let mut open = self.sessions.open.lock();
        open.retain(|_, session| now < session.ends_at);
        let own = Vec::from_iter(
            open.iter()
                .filter(|(_, session)| session.key == key)
                .map(|(id, session)| (session.ends_at, *id)),
        );
        own.iter()
            .min()
            .filter(|_| own.len() >= SESSIONS_PER_KEY_MAX)
            .map(|(_, oldest)| open.remove(oldest));
        let session = Session {
            key,
            guest,
            ends_at: now + SESSION_MS,
            proof: Digest::of(proof.as_bytes()),
            prepared: Mutex::default(),
        };
        open.insert(Digest::of(cookie.as_bytes()), session.into());
        let secure = if origin.0.starts_with("https:") { "; Secure" } else { "" };
        let cookie = format!(
            "{}={cookie}; Path=/console; HttpOnly; SameSite=Lax; Max-Age={}{secure}",
            cookie_name(origin),
            SESSION_MS / 1_000
        );
        ([(header::SET_COOKIE, cookie)], http::json(StatusCode::OK, &json!({ "proof": proof })))
            .into_response()
    }

    pub(super) fn gate(&self) -> Result<&Gate, Failure> {
        self.source.gate().ok_or_else(|| {
            Failure::new(StatusCode::FORBIDDEN, "read-only", "an export cannot be changed")
        })
    }
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Response;

    /// Roles are read afresh each time, so that taking one away holds at once.
    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Response> {
        let signed_out = || match parts.method {
            axum::http::Method::GET => layout::sign_in(console.source.gate().is_some()),
            _ => Failure::new(
                StatusCode::UNAUTHORIZED,
                "signed-out",
                "you are signed out; reload the page",
            )
            .into_response(),
        };
        let cookie = parts.extensions.get().and_then(|origin| cookie(&parts.headers, origin));
        let session = cookie.and_then(|cookie| console.sessions.open.lock().get(&cookie).cloned());
        let session = session
            .filter(|session| SystemClock.wall() < session.ends_at)
            .ok_or_else(signed_out)?;
        let own = console.clone();
        let visit = console.source.read(move |governance, now| {
            let authority = &governance.authority;
            Some(Self {
                viewer: Viewer::new(&authority.people, session.key.as_ref()).ok()?,
                project: authority.charter.name.clone(),
                root: authority.root.unwrap_or(Digest::ZERO),
                ratification: authority.ratification,
                stases: authority.stases.clone(),
                size: governance.activity.size,
                console: own,
                session,
                now,
            })
        });
        visit.await.map_err(|error| Trouble::from(error).into_response())?.ok_or_else(signed_out)
    }
}

#[derive(Deserialize)]
struct Secret {
    secret: String,
    /// A new passkey's public key.
    #[serde(default)]
    public: String,
}

pub async fn enter(
    console: State,
    Extension(origin): Extension<Origin>,
    body: Body,
) -> Result<Response, Failure> {
    let digest = Digest::of(form::<Secret>(body).await?.secret.as_bytes());
    let link = console
        .sessions
        .link
        .lock()
        .take_if(|(own, until, _)| *own == digest && SystemClock.wall() < *until);
    let (.., guest) = link.ok_or_else(|| refused("this link is used or has expired; press Enter where `lychgate console` runs for another"))?;
    let key = if let Guest::Keyholder(key, _) = &guest { Some(key.clone()) } else { None };
    Ok(console.open_session(&origin, key, Some(guest)))
}

/// What its holder is invited to, and what the browser needs to make a passkey.
pub async fn invitation(console: State, body: Body) -> Result<Response, Failure> {
    let key = invited(&form(body).await?)?.public().clone();
    let found = console.gate()?.read(move |governance, now| {
        let authority = &governance.authority;
        let (id, invitation) = authority.invitation(&key, now)?;
        let roles = invitation.standing.as_ref().map(|(roles, approves)| crate::words::standing(roles, approves));
        let handle = format!("{:.16}-{id}", authority.root.unwrap_or(Digest::ZERO).to_string());
        Ok::<_, Rejection>(json!({ "name": invitation.name, "roles": roles, "project": authority.charter.name, "handle": handle }))
    });
    Ok(http::json(StatusCode::OK, &found.await?.map_err(GateError::from)?))
}

pub async fn join(
    console: State,
    Extension(origin): Extension<Origin>,
    body: Body,
) -> Result<Response, Failure> {
    let (gate, given): (_, Secret) = (console.gate()?, form(body).await?);
    let passkey = PersonKey::passkey(&origin.0, &given.public)
        .map_err(|_| Failure::bad_request("the gate cannot use that kind of passkey"))?;
    let joining = statement(
        gate.identity().await?.root,
        Act::Join { passkey: passkey.clone() },
        SystemClock.wall(),
        false,
    );
    let text = joining.text();
    let signature = invited(&given)?.signature(lychgate_core::NAMESPACE, &text)?;
    gate.act(lychgate_core::Signed::new(text, vec![signature], false).map_err(GateError::from)?)
        .await?;
    Ok(console.open_session(&origin, Some(passkey), None))
}

pub async fn challenge(console: State) -> Response {
    let text = console.sessions.challenge(SystemClock.wall(), &random::<16>().to_string());
    http::json(StatusCode::OK, &json!({ "text": text }))
}

pub async fn sign_in(
    console: State,
    Extension(origin): Extension<Origin>,
    body: Body,
) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    struct Answer {
        text: String,
        handle: String,
        assertion: String,
    }
    let Answer { text, handle, assertion } = form(body).await?;
    let invitation = handle.rsplit('-').next().and_then(|id| id.parse().ok());
    let key = console.gate()?.read(move |governance, _| {
        Some(governance.authority.people.passkey(invitation?)?.1.clone())
    });
    let signs = |key: &PersonKey| {
        key.origin() == Some(&origin.0)
            && PersonKey::of_signer(SIGN_IN, &text, &format!("{key} {assertion}")).as_ref()
                == Some(key)
    };
    let key =
        key.await?.filter(signs).ok_or_else(|| refused("that passkey is not enrolled here"))?;
    console.sessions.spend(&text).ok_or_else(|| refused("that took too long; try again"))?;
    Ok(console.open_session(&origin, Some(key), None))
}

pub async fn sign_out(
    console: State,
    Extension(origin): Extension<Origin>,
    headers: HeaderMap,
) -> Response {
    cookie(&headers, &origin).map(|cookie| console.sessions.open.lock().remove(&cookie));
    http::json(StatusCode::OK, &json!({}))
}

pub async fn form<T: serde::de::DeserializeOwned>(body: Body) -> Result<T, Failure> {
    let bytes = http::bytes(body, FORM_BYTES_MAX).await?;
    if bytes.len() > FORM_BYTES_MAX {
        return Err(Failure::bad_request("a form may be at most 64 KiB"));
    }
    serde_json::from_slice(&bytes).map_err(Failure::bad_request)
}

fn invited(given: &Secret) -> Result<KeyFile, Failure> {
    let seed: Hex<32> =
        given.secret.parse().map_err(|_| refused("this link is not whole; copy all of it"))?;
    Ok(KeyFile::from_seed(&seed)?)
}

fn refused(why: &str) -> Failure {
    Failure::new(StatusCode::FORBIDDEN, "sign-in", why)
}

/// Consoles on two ports of one host share their cookies, so each has its own name.
fn cookie_name(origin: &Origin) -> String {
    format!("lychgate-{:.8}", Digest::of(origin.0.as_bytes()).to_string())
}

fn cookie(headers: &HeaderMap, origin: &Origin) -> Option<Digest> {
    let name = cookie_name(origin);
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut pairs =
        lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(own, _)| *own == name).map(|(_, value)| Digest::of(value.as_bytes()))
}
