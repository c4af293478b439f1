//! A command's parameter, and the schema that keeps it a plain value.

use lychgate_core::{airlock, meets_schema};
use lychgate_surfaces::command::GUARDS;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use super::Fault;
use crate::show::decision::object;

const VALUE_CHARACTERS_MAX: usize = 4_096;
const EXACT_MAX: i64 = (1 << 53) - 1;

/// What no text may match, and what the agent is told.
const CONTROL: (&str, &str) = (r"[\x00-\x1f\x7f-\x9f]", "a control character");
const FILE: (&str, &str) = ("^@", "a first @, which names a file");
/// One dot counts too, since the word may have another beside it.
const CLIMB: (&str, &str) = (r"(^|/)\.+(/|$)", "a part of a path that is only dots");
const OPTION: (&str, &str) = ("^[-+]", "a first - or +, which makes an option");
const ABSOLUTE: (&str, &str) = ("^/", "an absolute path");

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ParameterTable {
    #[serde(default, rename = "type")]
    kind: Type,
    pattern: Option<String>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    minimum: Option<Number>,
    maximum: Option<Number>,
    pub default: Option<Value>,
    description: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
}

impl ParameterTable {
    /// `leads` says that it begins some word of the command.
    pub fn schema(&self, name: &str, leads: bool) -> Result<Value, Fault> {
        let is_number = matches!(self.kind, Type::Integer | Type::Number);
        if (self.pattern.is_some() && self.kind != Type::String)
            || (!is_number && (self.minimum.is_some() || self.maximum.is_some()))
        {
            let help = "`pattern` is for a string, and `minimum` and `maximum` for `type = \"integer\"` or \"number\"";
            return Err((format!("`{name}` has a limit that does not fit its type"), help));
        }
        let mut schema = object(json!(self));
        schema.retain(|_, value| !value.is_null());
        if let Some(pattern) = &self.pattern {
            // Alone first, since a stray bracket could undo the anchors.
            let alone = json!({ "pattern": pattern });
            meets_schema(name, &alone, &Value::Null)
                .map_err(|cause| (cause, "correct the pattern"))?;
            schema.insert("pattern".into(), format!("^(?:{pattern})$").into());
        }
        let guards = self.guards(leads);
        schema.extend((!guards.is_empty()).then(|| (GUARDS.into(), guards.into())));
        let schema = airlock::parse(&airlock::to_bytes(&schema))
            .map_err(|malformed| (malformed.to_string(), "correct the parameter"))?;
        for value in self.default.iter().chain(self.choices.iter().flatten()) {
            meets_schema(&format!("`{name}` cannot be {value}"), &schema, value).map_err(
                |cause| (cause, "correct its `default`, `enum` or `type`; an option goes in `run`"),
            )?;
        }
        Ok(schema)
    }

    pub fn is_free_text(&self) -> bool {
        self.kind == Type::String && self.pattern.is_none() && self.choices.is_none()
    }

    fn guards(&self, leads: bool) -> Vec<Value> {
        match self.kind {
            Type::Boolean => Vec::new(),
            Type::Integer | Type::Number => {
                // A larger one would be written with an exponent.
                let least = if leads { 0 } else { -EXACT_MAX };
                vec![json!({ "minimum": least, "maximum": EXACT_MAX })]
            }
            Type::String => {
                let never = [CONTROL, FILE, CLIMB]
                    .into_iter()
                    .chain(leads.then_some(OPTION))
                    .chain(self.is_free_text().then_some(ABSOLUTE));
                // With an empty value, whatever follows it would begin the word.
                let length = json!({ "minLength": 1, "maxLength": VALUE_CHARACTERS_MAX });
                let never = never.map(|(pattern, title)| json!({ "not": { "type": "string", "pattern": pattern, "title": title } }));
                [length].into_iter().chain(never).collect()
            }
        }
    }
}
