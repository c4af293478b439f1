//! A gate on another machine, through its people's door.

use std::sync::Arc;
use std::time::Duration;

use lychgate_core::Millis;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::tls::{RootCerts, TlsConfig};

use crate::fail::{Result, fail};

const REPLY_BYTES_MAX: u64 = 1 << 30;

pub struct Remote {
    url: String,
    client: ureq::Agent,
}

impl Remote {
    pub fn new(url: &str) -> Self {
        Self { url: url.trim_end_matches('/').into(), client: client(url) }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.read(self.client.get(format!("{}{path}", self.url)).call())
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        authorization: Option<&str>,
        body: &[u8],
    ) -> Result<T> {
        let request =
            self.client.post(format!("{}{path}", self.url)).content_type("application/json");
        self.read(
            authorization
                .into_iter()
                .fold(request, |request, value| request.header("authorization", value))
                .send(body),
        )
    }

    fn read<T: DeserializeOwned>(
        &self,
        response: std::result::Result<ureq::http::Response<ureq::Body>, ureq::Error>,
    ) -> Result<T> {
        #[derive(Deserialize)]
        struct Failure {
            code: String,
            error: String,
            #[serde(default)]
            help: String,
        }
        let unusable = |why: &dyn std::fmt::Display| {
            fail(
                "server",
                format!("no usable answer from {}: {why}", self.url),
                "check the address, and that `lychgate serve` runs there",
            )
        };
        let mut response = response.map_err(|error| unusable(&error))?;
        let body = response
            .body_mut()
            .with_config()
            .limit(REPLY_BYTES_MAX)
            .read_to_vec()
            .map_err(|error| unusable(&error))?;
        if response.status().is_success() {
            return serde_json::from_slice(&body).map_err(|error| unusable(&error));
        }
        let Failure { code, error, help } =
            serde_json::from_slice(&body).map_err(|_| unusable(&response.status()))?;
        Err(fail(&lychgate_core::Visible(&code).to_string(), error, help))
    }
}

/// A client that follows no redirect, since a credential would go with it. For the same reason,
/// plain HTTP goes through no proxy.
pub fn client(url: &str) -> ureq::Agent {
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto);
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(ureq::Proxy::try_from_env().filter(|_| url.starts_with("https:")))
        .tls_config(tls.build());
    config.timeout_global(Some(Duration::from_secs(60))).build().into()
}

/// When a reply was made, by its server's clock and rounded down to the second.
pub fn date(headers: &ureq::http::HeaderMap) -> Option<Millis> {
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(headers.get("date")?);
    date.ok()?.as_millisecond().try_into().ok()
}
