//! Single JSON requests to a server that a benchmark started.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::{Agent, Body};

const REPLY_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub token: Option<String>,
    agent: Agent,
}

impl Endpoint {
    pub fn new(url: String, token: Option<String>) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        Self { url, token, agent: config.timeout_global(Some(REPLY_TIME_MAX)).build().into() }
    }

    pub fn get<T: DeserializeOwned>(&self) -> Result<T> {
        self.parse(self.agent.get(&self.url).call()?)
    }

    pub fn post<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<T> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        self.parse(request.send(serde_json::to_vec(body)?)?)
    }

    fn parse<T: DeserializeOwned>(&self, mut response: Response<Body>) -> Result<T> {
        let (status, text) = (response.status(), response.body_mut().read_to_string()?);
        ensure!(status.is_success(), "{} answered {status}: {text}", self.url);
        Ok(serde_json::from_str(&text)?)
    }
}
