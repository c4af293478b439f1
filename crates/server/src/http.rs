//! What the doors share: credentials, bounded bodies, and errors in one shape.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use lychgate_core::{Rejection, airlock};
use lychgate_gate::{Caller, Gate, GateError, Pass};
use miette::Diagnostic;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::listen::Unread;

/// The code of every refusal for load.
const BUSY: &str = "busy";
const WAIT_SECONDS_MAX: f64 = 3_600.0;
/// How much of a body that is too large is read and dropped, so that its sender sees the reply.
const DISCARD_BYTES_MAX: usize = 256 << 20;

#[derive(Serialize)]
pub struct Failure {
    #[serde(skip)]
    status: StatusCode,
    pub code: String,
    pub error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<String>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &str, error: impl ToString) -> Self {
        Self { status, code: code.into(), error: error.to_string(), help: None }
    }

    pub fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", error)
    }

    pub fn wrong_door() -> Self {
        Self::new(StatusCode::FORBIDDEN, "wrong-door", "this token is for another door")
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not-found", "there is no such path")
    }

    pub fn busy() -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, BUSY, Unread::NoRoom)
    }

    /// For people, who unlike agents are given the remedy.
    pub fn with_help(error: GateError) -> Self {
        let help = error.help().map(|help| help.to_string());
        Self { help, ..error.into() }
    }
}

impl From<GateError> for Failure {
    fn from(error: GateError) -> Self {
        let status = match &error {
            GateError::BadToken => StatusCode::UNAUTHORIZED,
            GateError::NotFound(..) | GateError::Erased(_) => StatusCode::NOT_FOUND,
            GateError::KeyReused(_) | GateError::WrongHashes(_) | GateError::InertRefusal(_) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            GateError::Busy => StatusCode::TOO_MANY_REQUESTS,
            GateError::Rejected(rejection) => match **rejection {
                Rejection::NotPending(_)
                | Rejection::NoLease(_)
                | Rejection::Replayed
                | Rejection::Stasis(_) => StatusCode::CONFLICT,
                Rejection::Quota(_) => StatusCode::TOO_MANY_REQUESTS,
                Rejection::Invalid(_) | Rejection::Name(_) | Rejection::Charter(_) => {
                    StatusCode::BAD_REQUEST
                }
                _ => StatusCode::FORBIDDEN,
            },
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(
            status,
            &error.code().map(|code| code.to_string()).unwrap_or_default(),
            error.told(),
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.with_body(&self)
    }
}

impl Failure {
    pub fn with_body(&self, body: &impl Serialize) -> Response {
        let mut response = json(self.status, body);
        if matches!(
            self.status,
            StatusCode::UNAUTHORIZED
                | StatusCode::FORBIDDEN
                | StatusCode::NOT_FOUND
                | StatusCode::REQUEST_TIMEOUT
        ) {
            // The request's body may be unread, and then the connection cannot be used again.
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if self.code == BUSY {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    json_bytes(status, airlock::to_bytes(value))
}

pub fn json_bytes(status: StatusCode, bytes: Vec<u8>) -> Response {
    let mut response = Response::new(bytes.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// What follows `scheme` in the `Authorization` header.
pub fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| value.trim())
}

pub async fn pass(gate: &Gate, headers: &HeaderMap) -> Result<Pass, Failure> {
    Ok(gate
        .authenticate(credential(headers, "Bearer").ok_or(GateError::BadToken)?.as_bytes())
        .await?)
}

pub async fn agent(gate: &Gate, headers: &HeaderMap) -> Result<Caller, Failure> {
    match pass(gate, headers).await? {
        Pass::Agent(caller) => Ok(caller),
        Pass::Application(_) | Pass::Adapter(_) => Err(Failure::wrong_door()),
    }
}

/// The body, cut to one byte over `limit` if it is longer.
pub async fn bytes(mut body: Body, limit: usize) -> Result<Vec<u8>, Failure> {
    let (mut kept, mut seen) = (Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        let data = match frame {
            Ok(frame) => frame.into_data().unwrap_or_default(),
            Err(error) => {
                drop(kept);
                return Err(Box::pin(unread(error, body)).await);
            }
        };
        kept.extend_from_slice(data.get(..limit + 1 - kept.len()).unwrap_or(&data));
        seen += data.len();
        if seen > limit + DISCARD_BYTES_MAX {
            break;
        }
    }
    Ok(kept)
}

/// Reads a body and keeps none of it. A sender that is cut off may never see the reply.
pub async fn discard(mut body: Body) {
    let mut seen = 0;
    while seen <= DISCARD_BYTES_MAX
        && let Some(Ok(frame)) = body.frame().await
    {
        seen += frame.data_ref().map_or(0, |data| data.len());
    }
}

async fn unread(error: axum::Error, rest: Body) -> Failure {
    match error.into_inner().downcast::<Unread>().map(|cause| *cause) {
        Ok(Unread::NoRoom) => {
            discard(rest).await;
            Failure::busy()
        }
        Ok(late @ Unread::Late) => Failure::new(StatusCode::REQUEST_TIMEOUT, "too-slow", late),
        Ok(Unread::Broken(error)) => Failure::bad_request(error),
        Err(error) => Failure::bad_request(error),
    }
}

/// A small JSON body, through the airlock. An empty one stands for `{}`.
pub async fn parsed<T: DeserializeOwned>(body: Body) -> Result<T, Failure> {
    let bytes = bytes(body, airlock::PROPOSAL_BYTES_MAX).await?;
    let value = airlock::parse(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(Failure::bad_request)?;
    serde_json::from_value(value).map_err(Failure::bad_request)
}

/// The `wait` of the query, or else of the body.
pub fn wait(uri: &Uri, in_body: Option<f64>) -> Result<Duration, Failure> {
    #[derive(Deserialize)]
    struct Params {
        wait: Option<f64>,
    }
    let in_query = uri.query().map(|_| axum::extract::Query::<Params>::try_from_uri(uri));
    let in_query = in_query.transpose().map_err(Failure::bad_request)?.and_then(|query| query.wait);
    let seconds = in_query.or(in_body).unwrap_or_default().clamp(0.0, WAIT_SECONDS_MAX);
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| Failure::bad_request("`wait` must be a number of seconds"))
}
