//! Where an evaluation's drafts come from.

use lychgate_core::{Api, Digest, airlock};
use lychgate_surfaces::speech::{Chat, Completion, path_at};

use super::Case;
use super::drafts::Drafts;
use crate::fail::{Result, fail};
use crate::{remote, show};

#[derive(clap::Args)]
pub struct Endpoint {
    /// The base URL of a model's API
    #[arg(long)]
    url: Option<String>,
    /// `openai` or `anthropic`
    #[arg(long, default_value = "openai")]
    api: Api,
    /// The variable that holds its key
    #[arg(long, value_name = "NAME")]
    key_env: Option<String>,
    /// The most tokens in one draft
    #[arg(long, default_value_t = 512, value_name = "N")]
    max_tokens: u64,
}

pub enum Backend<'a> {
    Composer,
    Recorded,
    Model(Model<'a>),
}

pub struct Model<'a> {
    endpoint: &'a Endpoint,
    name: String,
    url: String,
    key: Option<String>,
    client: ureq::Agent,
}

impl Endpoint {
    pub fn is_given(&self) -> bool {
        self.url.is_some()
    }

    pub fn model(&self, name: &str) -> Result<Backend<'_>> {
        let help = "add --url, or use `composer` or `recorded`";
        let url = self
            .url
            .as_ref()
            .ok_or_else(|| fail("usage", format!("the model `{name}` has no address"), help))?;
        let key = |name: &String| {
            std::env::var(name)
                .map_err(|_| fail("usage", format!("`{name}` is not set"), "set it to the key"))
        };
        let (key, client) = (self.key_env.as_ref().map(key).transpose()?, remote::client(url));
        Ok(Backend::Model(Model {
            endpoint: self,
            name: name.into(),
            url: path_at(self.api, url),
            key,
            client,
        }))
    }
}

impl Backend<'_> {
    pub fn name(&self) -> &str {
        match self {
            Self::Composer => "composer",
            Self::Recorded => "recorded",
            Self::Model(model) => &model.name,
        }
    }

    pub fn draft(
        &self,
        case: &Case,
        answer: &str,
        prompt: &str,
        drafts: &mut Drafts,
    ) -> Result<String> {
        let model = match self {
            Self::Composer => return Ok(answer.into()),
            Self::Recorded => return Ok(case.draft.clone().unwrap_or_default()),
            Self::Model(model) => model,
        };
        let chat = Chat::of(&case.question)
            .with("temperature", 0.into())
            .with("max_tokens", model.endpoint.max_tokens.into());
        let body =
            chat.request(model.endpoint.api, &model.name, prompt).map_err(crate::fail::system)?;
        let request = Digest::of(&airlock::to_bytes(&(
            &model.name,
            prompt,
            &case.question,
            model.endpoint.max_tokens,
        )));
        drafts.get_or_make(request, &case.question, || model.ask(&body))
    }
}

impl Model<'_> {
    fn ask(&self, body: &[u8]) -> Result<String> {
        let unusable = |why: &dyn std::fmt::Display| {
            let help =
                "check --url, --api and the key; with --drafts, a second run goes on from here";
            fail("model", format!("no usable answer from {}: {why}", self.url), help)
        };
        let request = self.client.post(&self.url).content_type("application/json");
        let request = match (self.endpoint.api, self.key.as_deref()) {
            (Api::OpenAi, None) => request,
            (Api::OpenAi, Some(key)) => request.header("authorization", format!("Bearer {key}")),
            (Api::Anthropic, key) => request
                .header("anthropic-version", Chat::ANTHROPIC_VERSION)
                .header("x-api-key", key.unwrap_or_default()),
        };
        let mut response = request.send(body).map_err(|error| unusable(&error))?;
        let reply = response.body_mut().read_to_vec().map_err(|error| unusable(&error))?;
        let completion =
            Completion::read(self.endpoint.api, &reply).filter(|_| response.status().is_success());
        let said = || {
            format!("{}: {}", response.status(), show::brief(&String::from_utf8_lossy(&reply), 200))
        };
        completion.map(|completion| completion.text).ok_or_else(|| unusable(&said()))
    }
}
