//! Notes that an agent keeps between runs. Policy never sees them.

use lychgate_core::{Harm, Outcome};
use lychgate_gate::{Gate, Permit};
use serde_json::{Value, json};

use crate::{EXPIRED, Output, not_sent, raw};

/// Each operation, with its default harm and its definition as a tool.
pub fn operations() -> [(&'static str, Harm, Value); 4] {
    let name = json!({ "type": "string", "minLength": 1, "maxLength": 128, "description": "The note's name." });
    let content = json!({ "description": "Text, or any JSON value." });
    let tool = |description: &str, properties: Value| {
        let required =
            Vec::from_iter(properties.as_object().into_iter().flat_map(|p| p.keys().cloned()));
        let schema = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        json!({ "description": description, "inputSchema": schema })
    };
    [
        (
            "write",
            Harm::Restorable,
            tool(
                "Keep a note for later runs, in place of any of that name.",
                json!({ "name": name, "content": content }),
            ),
        ),
        ("read", Harm::None, tool("Read one of your notes.", json!({ "name": name }))),
        ("list", Harm::None, tool("List the names of your notes.", json!({}))),
        ("forget", Harm::Restorable, tool("Remove one of your notes.", json!({ "name": name }))),
    ]
}

pub(crate) async fn perform(gate: &Gate, permit: Permit) -> (Outcome, Output) {
    let Some(action) = permit.redeem() else { return not_sent(EXPIRED) };
    let name = action.intent.args().get("name").and_then(Value::as_str);
    let text = match action.intent.operation() {
        // The allow's own record is the note, so there is nothing left to do.
        "write" => Ok(format!("Kept as note {}.", action.decision)),
        "forget" => Ok("Forgotten.".into()),
        _ => match (gate.notes(&action, name).await, name) {
            (Err(error), _) => Err(error.to_string()),
            (Ok(notes), None) => {
                Ok(Value::from_iter(notes.into_iter().map(|note| note.name)).to_string())
            }
            (Ok(mut notes), Some(_)) => match notes.pop().map(|note| note.content) {
                Some(Value::String(text)) => Ok(text),
                Some(other) => Ok(other.to_string()),
                None => Err("There is no note of that name.".into()),
            },
        },
    };
    match text {
        Ok(text) => (
            Outcome::Done,
            Output::Result(raw(&json!({ "content": [{ "type": "text", "text": text }] }))),
        ),
        Err(why) => (Outcome::Failed, Output::Failure(why)),
    }
}
