//! A request in one API as a request in the other: its text, tools and sampling.

use serde_json::{Map, Value, json};

use super::chat::{is_system, parts, text_of};
use super::reply::ToolCall;

type Fields = Map<String, Value>;

const ONLY_TEXT: &str =
    "only text and function tools can be sent to a model that speaks the other API";
const CHOICES: [(&str, &str); 3] = [("auto", "auto"), ("required", "any"), ("none", "none")];

pub fn to_anthropic(from: &Fields) -> Result<Fields, String> {
    let field = |name| from.get(name).unwrap_or_default();
    let (mut system, mut messages) = (Vec::new(), Vec::new());
    for message in parts(field("messages")) {
        let text = text_only(&message["content"], &[])?;
        let said = (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
        if is_system(message) {
            system.extend(said);
        } else if message["role"] == "tool" {
            let result = json!({ "type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text });
            messages.push(json!({ "role": "user", "content": [result] }));
        } else {
            let calls = parts(&message["tool_calls"])
                .filter_map(ToolCall::of_openai)
                .map(|call| call.for_anthropic());
            messages.push(json!({ "role": message["role"], "content": Vec::from_iter(said.into_iter().chain(calls)) }));
        }
    }
    let tools = parts(field("tools")).map(|tool| {
        let function = tool.get("function").ok_or(ONLY_TEXT)?;
        let schema = function.get("parameters").cloned().unwrap_or(json!({ "type": "object" }));
        Ok(set(json!({ "name": function["name"], "description": function["description"], "input_schema": schema })))
    });
    let choice = match field("tool_choice").pointer("/function/name") {
        Some(name) => Some(json!({ "type": "tool", "name": name })),
        None => CHOICES
            .iter()
            .find(|(word, _)| field("tool_choice") == word)
            .map(|(_, kind)| json!({ "type": kind })),
    };
    Ok(set(json!({
        "system": system, "messages": messages, "tools": tools.collect::<Result<Vec<_>, &str>>()?, "tool_choice": choice,
        "max_tokens": field("max_completion_tokens").as_u64().or(field("max_tokens").as_u64()),
        // Its scale ends at 1, and the other's at 2.
        "temperature": field("temperature").as_f64().map(|degree| degree.min(1.0)), "top_p": field("top_p"),
        "stop_sequences": field("stop").as_str().map_or_else(|| field("stop").clone(), |one| json!([one])),
    })))
}

pub fn to_openai(from: &Fields) -> Result<Fields, String> {
    let field = |name| from.get(name).unwrap_or_default();
    let system = Some(text_of(field("system"))).filter(|text| !text.is_empty());
    let mut messages =
        Vec::from_iter(system.map(|text| json!({ "role": "system", "content": text })));
    for message in parts(field("messages")) {
        let content = &message["content"];
        let text =
            text_only(content, &["tool_use", "tool_result", "thinking", "redacted_thinking"])?;
        for result in parts(content).filter(|part| part["type"] == "tool_result") {
            let text = text_only(&result["content"], &[])?;
            messages.push(
                json!({ "role": "tool", "tool_call_id": result["tool_use_id"], "content": text }),
            );
        }
        let calls = Vec::from_iter(
            parts(content).filter_map(ToolCall::of_anthropic).map(|call| call.for_openai()),
        );
        if !text.is_empty() || !calls.is_empty() {
            messages.push(
                set(json!({ "role": message["role"], "content": text, "tool_calls": calls }))
                    .into(),
            );
        }
    }
    let tools = parts(field("tools")).map(|tool| {
        let schema = tool.get("input_schema").ok_or(ONLY_TEXT)?;
        let function = set(json!({ "name": tool["name"], "description": tool["description"], "parameters": schema }));
        Ok(json!({ "type": "function", "function": function }))
    });
    let choice = match field("tool_choice").get("name") {
        Some(name) => Some(json!({ "type": "function", "function": { "name": name } })),
        None => CHOICES
            .iter()
            .find(|(_, kind)| field("tool_choice")["type"] == *kind)
            .map(|(word, _)| json!(word)),
    };
    Ok(set(json!({
        "messages": messages, "tools": tools.collect::<Result<Vec<_>, &str>>()?, "tool_choice": choice,
        "max_completion_tokens": field("max_tokens"), "temperature": field("temperature"), "top_p": field("top_p"),
        "stop": field("stop_sequences"),
    })))
}

/// The text, unless there are parts of other types than that and these.
fn text_only(content: &Value, others: &[&str]) -> Result<String, &'static str> {
    let is_known =
        |part: &Value| part["type"] == "text" || others.iter().any(|kind| part["type"] == *kind);
    parts(content).all(is_known).then(|| text_of(content)).ok_or(ONLY_TEXT)
}

/// The fields that are neither null nor an empty list.
fn set(object: Value) -> Fields {
    let Value::Object(mut fields) = object else { return Fields::new() };
    fields.retain(|_, value| {
        !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
    });
    fields
}
