//! The gate as a client of one authorization server: registering, and getting and revoking tokens.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Request, Response};
use lychgate_core::Millis;
use lychgate_gate::{Clock, SystemClock};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::LoginError;
use super::discovery::{Discovered, lists};
use super::web::Web;

/// A token is renewed this long before it expires, or halfway through a shorter life.
const RENEWAL_LEAD_MS: Millis = 30_000;
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
/// The fields of a form whose values an error must not repeat.
const SECRET_FIELDS: [&str; 4] = ["code", "code_verifier", "refresh_token", "token"];

/// Its endpoints are kept from the login, so later metadata cannot draw a refresh token elsewhere.
#[derive(Serialize, Deserialize)]
pub struct Client {
    pub issuer: String,
    pub id: String,
    pub secret: Option<String>,
    pub resource: String,
    posts_secret: bool,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub renew_at: Option<Millis>,
    pub expires_at: Option<Millis>,
}

impl Client {
    pub fn configured(found: &Discovered, id: String, secret: Option<String>) -> Self {
        let methods = &found.issuer.token_endpoint_auth_methods_supported;
        Self {
            issuer: found.issuer.name.clone(),
            id,
            secret,
            resource: found.resource.clone(),
            posts_secret: lists(methods, POST) && !lists(methods, BASIC),
            token_endpoint: found.issuer.token_endpoint.clone(),
            revocation_endpoint: found.issuer.revocation_endpoint.clone(),
        }
    }

    /// RFC 7591. Each login registers afresh, since its port is new and servers forget clients.
    pub async fn register(
        web: &Web,
        found: &Discovered,
        redirect: &str,
        scope: &str,
    ) -> Result<Self, LoginError> {
        let endpoint = found.issuer.registration_endpoint.as_ref().ok_or(LoginError::NoClient)?;
        let methods = &found.issuer.token_endpoint_auth_methods_supported;
        let asked = ["none", BASIC, POST].into_iter().find(|method| lists(methods, method));
        let mut wanted = json!({
            "client_name": "Lychgate",
            "application_type": "native",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": asked.unwrap_or("none"),
        });
        if let Some(wanted) = wanted.as_object_mut().filter(|_| !scope.is_empty()) {
            wanted.insert("scope".into(), scope.into());
        }
        let request = Request::post("/").header(CONTENT_TYPE, "application/json");
        let reply = web.send(request, endpoint, wanted.to_string()).await?;
        let given = accepted("the registration", &reply, &[])?;
        let id = text(&given, "client_id").ok_or(LoginError::NoClient)?;
        let method = text(&given, "token_endpoint_auth_method");
        let method = method.as_deref().or(asked);
        let secret = text(&given, "client_secret").filter(|_| method != Some("none"));
        Ok(Self { posts_secret: method == Some(POST), ..Self::configured(found, id, secret) })
    }

    /// Trades a code or a refresh token.
    pub async fn tokens(&self, web: &Web, grant: &[(&str, &str)]) -> Result<Tokens, LoginError> {
        let asked_at = SystemClock.wall();
        let form = [grant, &[("resource", &self.resource)]].concat();
        let given = self.post(web, "a token", &self.token_endpoint, &form).await?;
        let is_bearer = text(&given, "token_type").is_none_or(|t| t.eq_ignore_ascii_case("bearer"));
        // Some servers write the number as text.
        let seconds = given.get("expires_in").and_then(Value::as_u64);
        let seconds = seconds.or_else(|| text(&given, "expires_in")?.parse().ok());
        let life = seconds.filter(|seconds| *seconds > 0).map(|s| s.saturating_mul(1_000));
        let after = |length: Millis| asked_at.saturating_add(length);
        Ok(Tokens {
            access: text(&given, "access_token")
                .filter(|_| is_bearer)
                .ok_or(LoginError::NoToken)?,
            refresh: text(&given, "refresh_token"),
            renew_at: life.map(|life| after(life - RENEWAL_LEAD_MS.min(life / 2))),
            expires_at: life.map(after),
        })
    }

    /// RFC 7009. `false` if the server has no endpoint for it.
    pub async fn revoke(&self, web: &Web, tokens: &Tokens) -> Result<bool, LoginError> {
        let Some(endpoint) = &self.revocation_endpoint else { return Ok(false) };
        for token in tokens.refresh.iter().chain([&tokens.access]) {
            self.post(web, "to revoke a token", endpoint, &[("token", token)]).await?;
        }
        Ok(true)
    }

    async fn post(
        &self,
        web: &Web,
        step: &'static str,
        endpoint: &str,
        form: &[(&str, &str)],
    ) -> Result<Value, LoginError> {
        let mut request =
            Request::post("/").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = [form, &[("client_id", &self.id)]].concat();
        match &self.secret {
            Some(secret) if self.posts_secret => form.push(("client_secret", secret)),
            Some(secret) => {
                let pair = [&self.id, secret].map(|part| {
                    String::from_iter(form_urlencoded::byte_serialize(part.as_bytes()))
                });
                let basic = format!("Basic {}", BASE64_STANDARD.encode(pair.join(":")));
                request = request.header(AUTHORIZATION, basic);
            }
            None => {}
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&form).finish();
        let sent = form.iter().filter(|(name, _)| SECRET_FIELDS.contains(name)).map(|pair| pair.1);
        let secrets = Vec::from_iter(sent.chain(self.secret.as_deref()));
        accepted(step, &web.send(request, endpoint, body).await?, &secrets)
    }
}

/// An OAuth error, cut short and without the `secrets` that it may have echoed.
pub fn refusal(
    step: &'static str,
    code: &str,
    detail: Option<&str>,
    secrets: &[&str],
) -> LoginError {
    let said = detail.map_or_else(|| code.into(), |detail| format!("{code} ({detail})"));
    let said = secrets.iter().fold(said, |said: String, secret| said.replace(secret, "***"));
    LoginError::Refused { step, code: code.into(), said: format!("{said:.300}") }
}

/// Some servers report an error with status 200.
fn accepted(
    step: &'static str,
    reply: &Response<Bytes>,
    secrets: &[&str],
) -> Result<Value, LoginError> {
    let body = serde_json::from_slice(reply.body()).unwrap_or_default();
    let status = (!reply.status().is_success()).then(|| format!("status {}", reply.status()));
    match text(&body, "error").or(status) {
        Some(code) => {
            Err(refusal(step, &code, text(&body, "error_description").as_deref(), secrets))
        }
        None => Ok(body),
    }
}

fn text(object: &Value, name: &str) -> Option<String> {
    object.get(name)?.as_str().filter(|text| !text.is_empty()).map(Into::into)
}
