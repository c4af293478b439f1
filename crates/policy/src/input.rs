//! The document that a policy sees as `input`.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::error::Outcome;
use crate::value;

/// What a policy is asked about. It serialises to exactly the document that the policy sees.
#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    pub kind: &'a str,
    pub target: &'a str,
    pub operation: &'a str,
    pub args: &'a serde_json::Value,
    pub harm: &'a str,
    pub for_state: bool,
    pub actor: &'a str,
    pub labels: &'a BTreeSet<String>,
    pub attributes: &'a BTreeMap<String, String>,
    /// Seen as `{}` when absent.
    pub state: Option<&'a serde_json::Value>,
    /// Seen as `{}` when absent.
    pub origins: Option<&'a serde_json::Value>,
    /// Unix seconds.
    pub time: u64,
}

/// The fields directly under `path`, or `None` where the sender chooses them.
pub(crate) fn fields_under(path: &[&str]) -> Option<&'static [&'static str]> {
    match path {
        [] => Some(&["action", "actor", "origins", "run", "state", "time"]),
        ["action"] => Some(&["args", "for_state", "harm", "kind", "operation", "target"]),
        ["actor"] => Some(&["id"]),
        ["run"] => Some(&["attributes", "labels"]),
        ["action", "args", ..] | ["run", "attributes"] | ["state" | "origins", ..] => None,
        _ => Some(&[]),
    }
}

impl Input<'_> {
    /// Converts only the part of the document that is at `path`.
    pub(crate) fn read(&self, path: &[String]) -> Outcome<Value> {
        let name = |index: usize| path.get(index).map(String::as_str);
        let after = |count: usize| path.get(count..).unwrap_or_default();
        match (name(0), name(1), name(2)) {
            (Some("action"), Some("args"), _) => descend(self.args, after(2)),
            (Some("action"), Some("harm"), None) => Ok(self.harm.into()),
            (Some("action"), Some("for_state"), None) => Ok(self.for_state.into()),
            (Some("actor"), Some("id"), None) => Ok(self.actor.into()),
            (Some("run"), Some("labels"), None) => Ok(value::strings(self.labels)),
            (Some("run"), Some("attributes"), Some(key)) if path.len() == 3 => {
                Ok(self.attributes.get(key).map_or(Value::Undefined, |text| text.as_str().into()))
            }
            (Some("run"), Some("attributes"), None) => value::from_json(&json!(self.attributes)),
            (Some("state"), ..) => descend(self.state.unwrap_or(&json!({})), after(1)),
            (Some("origins"), ..) => descend(self.origins.unwrap_or(&json!({})), after(1)),
            (Some("time"), None, _) => Ok(self.time.into()),
            _ => descend(&self.document(), path),
        }
    }

    pub(crate) fn document(&self) -> serde_json::Value {
        let empty = json!({});
        json!({
            "action": {
                "args": self.args,
                "for_state": self.for_state,
                "harm": self.harm,
                "kind": self.kind,
                "operation": self.operation,
                "target": self.target,
            },
            "actor": { "id": self.actor },
            "origins": self.origins.unwrap_or(&empty),
            "run": { "attributes": self.attributes, "labels": self.labels },
            "state": self.state.unwrap_or(&empty),
            "time": self.time,
        })
    }
}

impl Serialize for Input<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.document().serialize(serializer)
    }
}

fn descend(json: &serde_json::Value, path: &[String]) -> Outcome<Value> {
    let found = path.iter().try_fold(json, |json, key| json.get(key));
    found.map_or(Ok(Value::Undefined), value::from_json)
}
