//! What a result tells the agent, for tracing the origins of its later arguments.

use lychgate_core::Outcome;
use lychgate_gate::{Called, Caller, Gate};
use serde_json::Value;

use crate::Output;

pub fn remember(gate: &Gate, caller: &Caller, surface: (&str, &str), called: &Called<Output>) {
    let Some(Output::Result(raw) | Output::Error(raw)) = &called.output else { return };
    let whole: Value = serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().into());
    let is_sound = called.reply.outcome == Some(Outcome::Done);
    gate.remember(caller, called.reply.decision, surface, &whole, || {
        if is_sound { parts(&whole) } else { Vec::new() }
    });
}

/// What the paths of trusted parts start from.
fn parts(result: &Value) -> Vec<Value> {
    if let Some(structured) =
        result.get("structuredContent").filter(|structured| !structured.is_null())
    {
        return vec![structured.clone()];
    }
    let items = ["content", "contents"]
        .into_iter()
        .filter_map(|name| result.get(name)?.as_array())
        .flatten();
    let texts = Vec::from_iter(items.filter_map(|item| item.get("text")?.as_str()));
    match texts[..] {
        [text] => vec![serde_json::from_str(text).unwrap_or_else(|_| text.into())],
        // Of several, one may be an outsider's own words, made to look like JSON.
        _ => texts.into_iter().map(Value::from).collect(),
    }
}
