//! The tools that agents are offered, and which surface each name stands for.

use lychgate_core::{Charter, Intent, state_digest};
use lychgate_gate::{Caller, Gate};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::raw;

/// The gate's own tool, and its argument to any tool that has state.
pub const STATE: &str = "lychgate_state";
pub const EXPECT: &str = "lychgate_expect";

/// The pinned definitions, under the names that agents use.
pub fn tools(charter: &Charter, reaches: impl Fn(&str, &str) -> bool) -> Vec<Value> {
    let reached = charter.surfaces().filter(|(target, _, operation, _)| reaches(target, operation));
    let mut with_state = Vec::new();
    let listed = reached.filter_map(|(name, target, operation, terms)| {
        let name = target.endpoint.tool_name(name, operation)?;
        let mut tool = terms.tool.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
        let schema = tool.entry("inputSchema").or_insert(json!({})).as_object_mut()?;
        schema.entry("type").or_insert("object".into());
        if target.endpoint.command().is_some() {
            crate::command::offer(schema);
        }
        if terms.state.is_some() {
            let about = format!(
                "The `digest` from {STATE}. The call is refused if the state has changed since."
            );
            let properties = schema.entry("properties").or_insert(json!({})).as_object_mut()?;
            properties.insert(EXPECT.into(), json!({ "type": "string", "description": about }));
            with_state.push(name.clone());
        }
        tool.insert("name".into(), name.into());
        Some(tool.into())
    });
    let mut listed = Vec::from_iter(listed);
    listed.extend((!with_state.is_empty()).then(|| json!({
        "name": STATE,
        "description": format!("Read the state that a call would be judged on, with the digest to send as {EXPECT}."),
        "inputSchema": { "type": "object", "required": ["tool"], "properties": { "tool": { "enum": with_state }, "arguments": { "type": "object" } } },
        "annotations": { "readOnlyHint": true },
    })));
    listed
}

pub fn route(charter: &Charter, tool: &str) -> Option<(String, String)> {
    let usual = charter.targets.iter().find_map(|(name, target)| {
        let is_it = |operation: &&String| {
            target.endpoint.tool_name(name, operation).is_some_and(|own| own == tool)
        };
        let plain = tool.strip_prefix(&target.endpoint.tool_name(name, "")?)?;
        let found =
            target.operations.get_key_value(plain).map(|(operation, _)| operation).filter(is_it);
        found.map(|operation| (name.clone(), operation.clone()))
    });
    // The tool's own name had to be changed.
    usual.or_else(|| {
        let mut surfaces = charter.surfaces();
        let found = surfaces.find(|(name, target, operation, _)| {
            target.endpoint.tool_name(name, operation).is_some_and(|own| own == tool)
        });
        found.map(|(name, _, operation, _)| (name.into(), operation.into()))
    })
}

pub async fn read_state(gate: &Gate, caller: &Caller, call: Intent) -> Box<RawValue> {
    let read = async {
        let named = call
            .args()
            .get("tool")
            .and_then(Value::as_str)
            .and_then(|tool| route(&gate.charter(), tool));
        let (target, operation) = named.ok_or("`tool` must name a tool that has state")?;
        let intent = Intent::new(&target, &operation, call.args().get("arguments").cloned(), b"");
        gate.state(caller, &intent.map_err(|malformed| malformed.fault)?).await
    };
    let (text, is_error) = match read.await {
        Ok((decision, view)) => (
            json!({ "digest": state_digest(&view), "state": view, "decision": decision })
                .to_string(),
            false,
        ),
        Err(why) => (format!("The state could not be read: {why}."), true),
    };
    raw(&json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
}
