//! A reply in either API. It is built afresh, so no field of a model's own can carry unchecked text.

#![expect(clippy::indexing_slicing, reason = "reading what a JSON value lacks gives null")]

use lychgate_core::Api;
use serde_json::{Value, json};

use super::Said;
use super::chat::{parts, text_of};

const ID_BYTES_MAX: usize = 128;

#[derive(Default)]
pub struct Completion {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// It reached its limit of tokens.
    pub is_cut: bool,
    /// In and out.
    pub tokens: [u64; 2],
}

pub struct ToolCall {
    id: String,
    pub name: String,
    arguments: String,
}

impl Completion {
    pub fn read(api: Api, body: &[u8]) -> Option<Self> {
        let reply: Value = serde_json::from_slice(body).ok()?;
        let count = |name: &str| reply["usage"][name].as_u64().unwrap_or_default();
        Some(match api {
            Api::OpenAi => {
                let choice = reply.pointer("/choices/0")?;
                let message = choice.get("message")?;
                Self {
                    text: text_of(&message["content"]),
                    calls: parts(&message["tool_calls"]).filter_map(ToolCall::of_openai).collect(),
                    is_cut: choice["finish_reason"] == "length",
                    tokens: ["prompt_tokens", "completion_tokens"].map(count),
                }
            }
            Api::Anthropic => {
                let inputs =
                    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
                        .map(count);
                Self {
                    text: text_of(reply.get("content")?),
                    calls: parts(&reply["content"]).filter_map(ToolCall::of_anthropic).collect(),
                    is_cut: reply["stop_reason"] == "max_tokens",
                    tokens: [
                        inputs.into_iter().fold(0, u64::saturating_add),
                        count("output_tokens"),
                    ],
                }
            }
        })
    }

    /// With each call's arguments as plain JSON, and `mask` over all that could be released. `None`
    /// if a call's are not an object, as when it was cut short.
    pub(super) fn settled(mut self, mask: impl Fn(Vec<u8>) -> Vec<u8>) -> Option<Self> {
        let masked = |text: String| String::from_utf8(mask(text.into())).ok();
        self.text = masked(self.text)?;
        for ToolCall { id, arguments, .. } in &mut self.calls {
            let given = Some(arguments.trim()).filter(|given| !given.is_empty()).unwrap_or("{}");
            *arguments =
                masked(serde_json::from_str(given).ok().filter(Value::is_object)?.to_string())?;
            *id = masked(std::mem::take(id))?;
            if id.len() > ID_BYTES_MAX
                || id.contains(|c: char| !c.is_ascii_alphanumeric() && !"_-.:".contains(c))
            {
                *id = format!("call_{}", lychgate_gate::random::<12>());
            }
        }
        Some(self)
    }

    /// One of these, for a plain end, tool calls and a cut.
    fn ending(&self, [plain, calls, cut]: [&'static str; 3]) -> &'static str {
        match (self.calls.is_empty(), self.is_cut) {
            (_, true) => cut,
            (false, false) => calls,
            (true, false) => plain,
        }
    }
}

impl ToolCall {
    pub fn of_openai(call: &Value) -> Option<Self> {
        let text = |path| Some(call.pointer(path)?.as_str()?.to_owned());
        Some(Self {
            id: text("/id")?,
            name: text("/function/name")?,
            arguments: text("/function/arguments")?,
        })
    }

    pub fn of_anthropic(part: &Value) -> Option<Self> {
        let text = |name: &str| Some(part[name].as_str()?.to_owned());
        let arguments = part.get("input").filter(|_| part["type"] == "tool_use")?.to_string();
        Some(Self { id: text("id")?, name: text("name")?, arguments })
    }

    pub fn for_openai(&self) -> Value {
        json!({ "id": self.id, "type": "function", "function": { "name": self.name, "arguments": self.arguments } })
    }

    pub fn for_anthropic(&self) -> Value {
        let input = serde_json::from_str::<Value>(&self.arguments).ok().filter(Value::is_object);
        json!({ "type": "tool_use", "id": self.id, "name": self.name, "input": input.unwrap_or(json!({})) })
    }
}

impl Said {
    /// `created` is in Unix seconds.
    pub fn body(&self, api: Api, created: u64) -> Value {
        let (completion @ Completion { text, calls, tokens: [input, output], .. }, id) =
            (&self.completion, lychgate_gate::random::<12>());
        let text = Some(text).filter(|text| !text.is_empty());
        match api {
            Api::OpenAi => {
                let mut message = json!({ "role": "assistant", "content": text, "refusal": null });
                if !calls.is_empty() {
                    put(
                        &mut message,
                        "tool_calls",
                        calls.iter().map(ToolCall::for_openai).collect(),
                    );
                }
                let ending = completion.ending(["stop", "tool_calls", "length"]);
                json!({
                    "id": format!("chatcmpl-{id}"), "object": "chat.completion", "created": created, "model": self.model,
                    "choices": [{ "index": 0, "message": message, "logprobs": null, "finish_reason": ending }],
                    "usage": { "prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(*output) },
                    "lychgate": self.account,
                })
            }
            Api::Anthropic => {
                let text = text.map(|text| json!({ "type": "text", "text": text }));
                json!({
                    "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": self.model,
                    "content": Vec::from_iter(text.into_iter().chain(calls.iter().map(ToolCall::for_anthropic))),
                    "stop_reason": completion.ending(["end_turn", "tool_use", "max_tokens"]), "stop_sequence": null,
                    "usage": { "input_tokens": input, "output_tokens": output }, "lychgate": self.account,
                })
            }
        }
    }

    /// The same as server-sent events, all at once. The first has the account.
    pub fn events(&self, api: Api, created: u64, wants_usage: bool) -> String {
        let body = self.body(api, created);
        match api {
            Api::OpenAi => {
                let chunks = chunks(&body, wants_usage)
                    .into_iter()
                    .map(|chunk| format!("data: {chunk}\n\n"));
                chunks.chain(["data: [DONE]\n\n".into()]).collect()
            }
            Api::Anthropic => {
                let named = |event: Value| {
                    format!(
                        "event: {}\ndata: {event}\n\n",
                        event["type"].as_str().unwrap_or_default()
                    )
                };
                steps(body).into_iter().map(named).collect()
            }
        }
    }
}

fn chunks(body: &Value, wants_usage: bool) -> Vec<Value> {
    let chunk = |choices: Value| json!({ "id": body["id"], "object": "chat.completion.chunk", "created": body["created"], "model": body["model"], "choices": choices });
    let choice = &body["choices"][0];
    let mut delta = choice["message"].clone();
    let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    calls.enumerate().for_each(|(index, call)| put(call, "index", index.into()));
    let (mut first, mut usage) =
        (chunk(json!([{ "index": 0, "delta": delta, "finish_reason": null }])), chunk(json!([])));
    put(&mut first, "lychgate", body["lychgate"].clone());
    put(&mut usage, "usage", body["usage"].clone());
    let last =
        chunk(json!([{ "index": 0, "delta": {}, "finish_reason": choice["finish_reason"] }]));
    [first, last].into_iter().chain(wants_usage.then_some(usage)).collect()
}

fn steps(body: Value) -> Vec<Value> {
    let mut message = body.clone();
    put(&mut message, "content", json!([]));
    put(&mut message, "stop_reason", Value::Null);
    let mut steps = vec![json!({ "type": "message_start", "message": message })];
    for (index, block) in parts(&body["content"]).enumerate() {
        let (field, empty, delta) = match block.get("text") {
            Some(text) => ("text", json!(""), json!({ "type": "text_delta", "text": text })),
            None => (
                "input",
                json!({}),
                json!({ "type": "input_json_delta", "partial_json": block["input"].to_string() }),
            ),
        };
        let mut start = block.clone();
        put(&mut start, field, empty);
        steps.extend([
            json!({ "type": "content_block_start", "index": index, "content_block": start }),
            json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            json!({ "type": "content_block_stop", "index": index }),
        ]);
    }
    let delta = json!({ "stop_reason": body["stop_reason"], "stop_sequence": null });
    steps.extend([
        json!({ "type": "message_delta", "delta": delta, "usage": body["usage"] }),
        json!({ "type": "message_stop" }),
    ]);
    steps
}

fn put(object: &mut Value, field: &str, value: Value) {
    object.as_object_mut().map(|fields| fields.insert(field.into(), value));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_whole_json_under_a_plain_id_with_no_secret_in_it() {
        let settled = |id: &str, arguments: &str| {
            let calls =
                vec![ToolCall { id: id.into(), name: "f".into(), arguments: arguments.into() }];
            let mask = |text| String::from_utf8(text).unwrap().replace("secret", "***").into();
            let call = Completion { calls, ..Completion::default() }.settled(mask)?.calls.pop()?;
            Some((call.id == id, call.arguments))
        };
        assert_eq!(
            settled("call_1", r#"{"a": "\u0073ecret"}"#),
            Some((true, r#"{"a":"***"}"#.into()))
        );
        assert_eq!(settled("It is safe", ""), Some((false, "{}".into())));
        assert_eq!([settled("a", r#"{"a":"cut"#), settled("a", "7")], [None, None]);
    }
}
