//! Calls to a model. Policy sees what they ask of the provider; the conversation stays a digest.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::{Map, Value};

pub const CALL: &str = "call";
/// A call that asks the provider to reach out. That is an effect which skips the gate.
pub const HOSTED_CALL: &str = "call_with_hosted_tools";

const CALL_PATHS: [&str; 7] = [
    "/messages",
    "/messages/count_tokens",
    "/completions",
    "/responses",
    "/responses/compact",
    "/responses/input_tokens",
    "/embeddings",
];
/// Tools that the client runs, or that only search the request's own tools. All others are hosted.
const CLIENT_TOOLS: [&str; 10] = [
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "tool_search",
    "computer",
    "bash_",
    "text_editor_",
    "memory_",
];
const HOSTING_FIELDS: [&str; 6] = [
    "mcp_servers",
    "container",
    "web_search_options",
    "search_parameters",
    "plugins",
    "data_sources",
];
const OUTPUT_TOKENS_DEFAULT: u64 = 4_096;
const BYTES_PER_TOKEN: u64 = 3;

pub fn is_call(path: &str) -> bool {
    // Threads have messages too, which are stored and not answered.
    CALL_PATHS.iter().any(|end| path.ends_with(end)) && !path.contains("/threads/")
}

/// Adds what policy sees of a call, and gives its operation.
pub fn describe(body: &Value, bytes: usize, args: &mut Map<String, Value>) -> &'static str {
    let model = String::from_iter(
        body.get("model").and_then(Value::as_str).unwrap_or_default().chars().take(200),
    );
    let mut hosted = BTreeSet::from_iter(
        HOSTING_FIELDS
            .into_iter()
            .filter(|field| body.get(field).is_some_and(is_set))
            .map(String::from),
    );
    hosted.extend(body.pointer("/prompt/id").map(|_| "stored_prompt".into()));
    hosted.extend(
        ["search", ":online"].iter().any(|mark| model.contains(mark)).then(|| "web_search".into()),
    );
    add_tools(body, &mut hosted);
    add_content(body.get("messages").or(body.get("input")).unwrap_or_default(), &mut hosted);

    let limit = ["max_tokens", "max_output_tokens", "max_completion_tokens"]
        .iter()
        .filter_map(|field| body.get(field)?.as_u64())
        .max();
    let choices = body.get("n").and_then(Value::as_u64).unwrap_or(1).max(1);
    let tokens = limit
        .unwrap_or(OUTPUT_TOKENS_DEFAULT)
        .saturating_mul(choices)
        .saturating_add(bytes as u64 / BYTES_PER_TOKEN);
    let operation = if hosted.is_empty() { CALL } else { HOSTED_CALL };
    args.extend([
        ("model".into(), model.into()),
        ("tokens".into(), tokens.into()),
        ("hosted_tools".into(), Value::from_iter(hosted)),
    ]);
    operation
}

fn add_tools(holder: &Value, hosted: &mut BTreeSet<String>) {
    for tool in holder.get("tools").and_then(Value::as_array).into_iter().flatten() {
        let kind = tool
            .get("type")
            .filter(|kind| !kind.is_null())
            .map_or("custom", |kind| kind.as_str().unwrap_or("unknown"));
        let local_shell = kind == "shell"
            && tool.pointer("/environment/type").is_none_or(|place| place == "local");
        if !local_shell && !CLIENT_TOOLS.iter().any(|known| kind.starts_with(known)) {
            hosted.insert(kind.chars().take(64).collect());
        }
        add_tools(tool, hosted);
    }
}

/// The provider fetches an image or file that is given by URL, and the URL can carry anything.
fn add_content(content: &Value, hosted: &mut BTreeSet<String>) {
    for part in content
        .as_array()
        .map_or(std::slice::from_ref(content), Vec::as_slice)
        .iter()
        .filter(|part| part.is_object())
    {
        let links = [
            "/source/url",
            "/image_url",
            "/image_url/url",
            "/file_url",
            "/video_url/url",
            "/audio_url/url",
            "/file/file_data",
        ];
        let is_remote = |url: &str| !url.starts_with("data:") && url.contains(':');
        if links.iter().filter_map(|place| part.pointer(place)?.as_str()).any(is_remote) {
            hosted.insert("url_fetch".into());
        }
        add_tools(part, hosted);
        ["content", "output", "source"]
            .iter()
            .filter_map(|inner| part.get(inner))
            .for_each(|inner| add_content(inner, hosted));
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
}

/// Reads the provider's count of tokens as a reply streams past.
#[derive(Default)]
pub struct Usage {
    /// Input, output, cache writes and cache reads. The largest figure seen counts, so text that
    /// imitates one can only raise the bill.
    counts: [u64; 4],
    tail: Vec<u8>,
}

impl Usage {
    pub fn push(&mut self, chunk: &[u8]) {
        static COUNT: LazyLock<Option<Regex>> = LazyLock::new(|| {
            let names =
                "(input|prompt)|(output|completion)|(cache_creation_input)|(cache_read_input)";
            Regex::new(&format!(r#"(?-u)"(?:{names})_tokens"\s{{0,8}}:\s{{0,8}}(\d{{1,15}})"#)).ok()
        });
        self.tail.extend_from_slice(chunk);
        for found in COUNT.iter().flat_map(|count| count.captures_iter(&self.tail)) {
            let figure = found
                .get(5)
                .and_then(|digits| std::str::from_utf8(digits.as_bytes()).ok()?.parse().ok());
            for (count, _) in
                self.counts.iter_mut().zip(1..).filter(|(_, group)| found.get(*group).is_some())
            {
                *count = figure.unwrap_or(0).max(*count);
            }
        }
        self.tail.drain(..self.tail.len().saturating_sub(80));
    }

    /// `None` if the reply gave no count.
    pub fn total(&self) -> Option<u64> {
        Some(self.counts.iter().sum()).filter(|total| *total > 0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hosted(body: &Value) -> Value {
        let mut args = Map::new();
        let operation = describe(body, 0, &mut args);
        assert_eq!(operation == CALL, args["hosted_tools"] == json!([]));
        args["hosted_tools"].take()
    }

    #[test]
    fn whatever_makes_the_provider_reach_out_is_hosted() {
        let image = |url: &str| json!([{ "content": [{ "type": "tool_result", "content": [{ "image_url": { "url": url } }] }] }]);
        let local = json!([{ "name": "a" }, { "type": "function" }, { "type": "bash_20250124" }, { "type": "shell" }]);
        assert_eq!(
            hosted(
                &json!({ "tools": local, "messages": image("data:image/png;base64,AA"), "mcp_servers": [] })
            ),
            json!([])
        );
        for (body, expected) in [
            (json!({ "tools": [{ "type": "web_fetch_20250910" }] }), "web_fetch_20250910"),
            (json!({ "tools": [{ "type": "namespace", "tools": [{ "type": "mcp" }] }] }), "mcp"),
            (
                json!({ "tools": [{ "type": "shell", "environment": { "type": "container_auto" } }] }),
                "shell",
            ),
            (json!({ "mcp_servers": [{}] }), "mcp_servers"),
            (json!({ "web_search_options": {} }), "web_search_options"),
            (json!({ "messages": image("https://example.com/?secret") }), "url_fetch"),
        ] {
            assert_eq!(hosted(&body), json!([expected]));
        }
    }

    #[test]
    fn usage_is_read_wherever_the_stream_is_cut() {
        let stream = r#"{"usage":{"input_tokens":120,"cache_read_input_tokens":1000,"output_tokens":1}} "\"output_tokens\":9999" {"output_tokens": 45}"#;
        for size in 1..stream.len() {
            let mut usage = Usage::default();
            stream.as_bytes().chunks(size).for_each(|chunk| usage.push(chunk));
            assert_eq!(usage.total(), Some(1_165));
        }
    }
}
