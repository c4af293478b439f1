//! Which hosts and origins the console answers, and the headers on all that it sends.

use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use super::State;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// The origin that a request came to, which is one of the console's own.
#[derive(Clone)]
pub struct Origin(pub String);

pub async fn guard(console: State, mut request: Request, next: Next) -> Response {
    let [host, from, site, mode] =
        ["host", "origin", "sec-fetch-site", "sec-fetch-mode"].map(|name| {
            request
                .headers()
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
    let host = host.unwrap_or_default();
    let local = console.local_origin();
    let is_it = |origin: &String| {
        origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(&host))
    };
    let is_read = request.method() == Method::GET;
    let origin = match Some(local.clone()).filter(is_it) {
        Some(local) => Some(local),
        None => console.source.origin(is_it).await,
    };
    let mut response = match origin {
        // A passkey needs a name, not an address.
        None if is_read
            && ["127.0.0.1", "[::1]"]
                .iter()
                .any(|own| host == format!("{own}:{}", console.port)) =>
        {
            Redirect::to(&format!(
                "{local}{}",
                request.uri().path_and_query().map_or("/", |path| path.as_str())
            ))
            .into_response()
        }
        None => (
            StatusCode::MISDIRECTED_REQUEST,
            "The console is not served under this name. Set `url` under [console], and ratify.\n",
        )
            .into_response(),
        Some(origin) => {
            // Another page may link here, and nothing more.
            let is_link = is_read && mode.is_none_or(|mode| mode == "navigate");
            let is_own = from.map_or(
                is_link || (is_read && site.is_some_and(|site| site == "same-origin")),
                |from| from == origin,
            );
            if is_own {
                request.extensions_mut().insert(Origin(origin));
                next.run(request).await
            } else {
                (
                    StatusCode::FORBIDDEN,
                    [(header::CONNECTION, "close")],
                    "Pages of other origins may not call the console.\n",
                )
                    .into_response()
            }
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
