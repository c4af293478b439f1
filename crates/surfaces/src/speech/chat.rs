//! A request in either API: its question, and the form in which it goes on to a model.

use lychgate_core::{Api, airlock};
use serde_json::{Map, Value, json};

use super::translate;

const OUTPUT_TOKENS_DEFAULT: u64 = 4_096;

pub struct Chat {
    pub api: Api,
    fields: Map<String, Value>,
}

/// The URL of an API's endpoint, from a base URL as its own clients take one.
pub fn path_at(api: Api, base: &str) -> String {
    let base = base.trim_end_matches('/');
    match api {
        Api::OpenAi if base.matches('/').count() > 2 => format!("{base}/chat/completions"),
        Api::OpenAi => format!("{base}/v1/chat/completions"),
        Api::Anthropic => format!("{}/v1/messages", base.trim_end_matches("/v1")),
    }
}

impl Chat {
    pub const ANTHROPIC_VERSION: &str = "2023-06-01";

    pub fn parse(api: Api, body: &[u8]) -> Result<Self, String> {
        let fields = serde_json::from_slice(body)
            .map_err(|error| format!("the body is not a JSON object: {error}"))?;
        let chat = Self { api, fields };
        let is_assistants = |message: &Value| message["role"] == "assistant";
        if chat.messages().last().is_none_or(is_assistants) {
            // The reply would go on from words that were not checked.
            return Err("`messages` must end with a user's message or a tool's result".into());
        }
        if chat.fields.get("n").and_then(Value::as_u64).is_some_and(|choices| choices != 1) {
            return Err("`n` must be 1".into());
        }
        if chat.fields.get("functions").is_some_and(|functions| !functions.is_null()) {
            return Err("use `tools` in place of `functions`".into());
        }
        Ok(chat)
    }

    pub fn of(question: &str) -> Self {
        let messages = json!([{ "role": "user", "content": question }]);
        Self { api: Api::OpenAi, fields: Map::from_iter([("messages".into(), messages)]) }
    }

    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.fields.insert(field.into(), value);
        self
    }

    /// The last thing that the user said.
    pub fn question(&self) -> String {
        let is_a_result =
            |message: &Value| parts(&message["content"]).any(|part| part["type"] == "tool_result");
        let asked = self.messages().iter().rev().filter(|message| message["role"] == "user");
        let mut texts = asked.map(|message| (text_of(&message["content"]), is_a_result(message)));
        texts.find(|(text, is_a_result)| !is_a_result || !text.is_empty()).unwrap_or_default().0
    }

    pub fn streams(&self) -> bool {
        self.fields.get("stream") == Some(&true.into())
    }

    pub fn wants_usage(&self) -> bool {
        self.fields.get("stream_options").is_some_and(|options| options["include_usage"] == true)
    }

    pub fn has_tools(&self) -> bool {
        !self.tool_names().is_empty()
    }

    pub fn tool_names(&self) -> Vec<String> {
        let tools = parts(self.fields.get("tools").unwrap_or_default());
        tools
            .filter_map(|tool| Some(tool.get("function").unwrap_or(tool)["name"].as_str()?.into()))
            .collect()
    }

    /// For a model that speaks `api`, with `prompt` after the application's own, and not streamed.
    pub fn request(self, api: Api, model: &str, prompt: &str) -> Result<Vec<u8>, String> {
        let mut fields = match (self.api, api) {
            (Api::OpenAi, Api::Anthropic) => translate::to_anthropic(&self.fields)?,
            (Api::Anthropic, Api::OpenAi) => translate::to_openai(&self.fields)?,
            (Api::OpenAi, Api::OpenAi) | (Api::Anthropic, Api::Anthropic) => self.fields,
        };
        fields.retain(|name, _| !name.starts_with("stream"));
        fields.insert("model".into(), model.into());
        let add = |own: &mut Value| match own {
            Value::Array(parts) => parts.push(json!({ "type": "text", "text": prompt })),
            Value::String(text) => *text += &format!("\n\n{prompt}"),
            other => *other = prompt.into(),
        };
        if api == Api::Anthropic {
            fields.entry("max_tokens").or_insert(OUTPUT_TOKENS_DEFAULT.into());
            add(fields.entry("system").or_insert(Value::Null));
        } else if let Some(Value::Array(messages)) = fields.get_mut("messages") {
            // Many models take only one system message, which must come first.
            match messages
                .first_mut()
                .filter(|first| is_system(first))
                .and_then(|first| first.get_mut("content"))
            {
                Some(own) => add(own),
                None => messages.insert(0, json!({ "role": "system", "content": prompt })),
            }
        }
        Ok(airlock::to_bytes(&fields))
    }

    fn messages(&self) -> &[Value] {
        self.fields.get("messages").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

pub fn is_system(message: &Value) -> bool {
    message["role"] == "system" || message["role"] == "developer"
}

pub fn parts(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of content that is a string or a list of parts. Reasoning is a part of another type.
pub fn text_of(content: &Value) -> String {
    let texts = parts(content)
        .filter(|part| part["type"] == "text")
        .filter_map(|part| part["text"].as_str());
    Vec::from_iter(content.as_str().into_iter().chain(texts)).join("\n")
}
