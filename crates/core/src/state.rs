//! A target's state, which the gate reads for itself before it decides.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::action::scalar_text;
use crate::{Attributes, Digest, Id, Millis, Source, airlock, is_default};

const VIEW_BYTES_MAX: usize = 1 << 20;

/// The operation that gives another operation's state, and what its answer must be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provider {
    pub target: String,
    pub operation: String,
    /// Text in it may have `{args.NAME}` or `{run.NAME}`. For HTTP it has just `path`.
    pub args: Map<String, Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fields: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    pub timeout_ms: Millis,
    pub max_age_ms: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub require_expect: bool,
}

/// The decision that read a view, and when the read began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reading {
    pub decision: Id,
    pub at: Millis,
}

impl Provider {
    /// The provider's arguments for one action. `escape` is applied to what is put within text.
    pub fn fill(
        &self,
        args: &Value,
        attributes: &Attributes,
        escape: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Value, String> {
        fill(
            &self.args.clone().into(),
            &|source| {
                source
                    .find(args, attributes)
                    .map(|found| found.into_owned())
                    .ok_or_else(|| format!("it needs {source}"))
            },
            &escape,
        )
    }

    /// The part of an answer that is the view. `answer` must come from the airlock.
    pub(crate) fn select(&self, mut answer: Value) -> Result<Value, String> {
        if !self.fields.is_empty() {
            let mut take = |name: &String| {
                let value = answer
                    .get_mut(name)
                    .map(Value::take)
                    .ok_or_else(|| format!("its answer has no `{name}`"))?;
                Ok::<_, String>((name.clone(), value))
            };
            answer = self.fields.iter().map(&mut take).collect::<Result<Map<_, _>, _>>()?.into();
        }
        if answer.is_null() || (self.schema.is_none() && !answer.is_object()) {
            return Err("its answer is not a JSON object".into());
        }
        let fits = airlock::to_bytes(&answer).len() <= VIEW_BYTES_MAX;
        fits.then_some(answer).ok_or_else(|| "its answer is larger than 1 MiB".into())
    }
}

/// What an agent sends as `expect`.
pub fn state_digest(view: &Value) -> Digest {
    Digest::of(&airlock::to_bytes(view))
}

type Find<'a> = &'a dyn Fn(&Source) -> Result<Value, String>;

fn fill(
    template: &Value,
    find: Find<'_>,
    escape: &dyn Fn(&str) -> Result<String, String>,
) -> Result<Value, String> {
    let mut rest = match template {
        Value::String(text) => text.as_str(),
        Value::Array(items) => return items.iter().map(|item| fill(item, find, escape)).collect(),
        Value::Object(fields) => {
            let fields =
                fields.iter().map(|(name, value)| Ok((name.clone(), fill(value, find, escape)?)));
            return fields.collect::<Result<Map<_, _>, _>>().map(Into::into);
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => return Ok(template.clone()),
    };
    let mut text = String::new();
    while let Some((before, source, after)) = placeholder(rest) {
        let value = find(&source)?;
        if text.is_empty()
            && before.is_empty()
            && after.is_empty()
            && template.as_str() == Some(rest)
        {
            return Ok(value);
        }
        let part =
            scalar_text(&value).ok_or_else(|| format!("{source} must be text or a number"))?;
        text += &(before.to_owned() + &escape(&part)?);
        rest = after;
    }
    Ok((text + rest).into())
}

fn placeholder(text: &str) -> Option<(&str, Source, &str)> {
    let start = ["{args.", "{run."].iter().filter_map(|opening| text.find(opening)).min()?;
    let (before, rest) = text.split_at(start);
    let (name, after) = rest.strip_prefix('{')?.split_once('}')?;
    Some((before, name.to_owned().into(), after))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_whole_value_keeps_its_type_and_what_is_filled_in_is_not_read_again() {
        let args = json!({ "id": 7, "note": "{run.customer}", "list": [1] });
        let attributes = Attributes::from([("customer".into(), "c".into())]);
        let find = |source: &Source| {
            source.find(&args, &attributes).map(|found| found.into_owned()).ok_or_else(String::new)
        };
        let filled = |template| fill(&template, &find, &|text| Ok(format!("<{text}>")));
        assert_eq!(
            filled(
                json!({ "a": "{args.id}", "b": ["{args.list}", "{x} {args.id}/{args.note}{run.customer}"], "c": 1 })
            ),
            Ok(json!({ "a": 7, "b": [[1], "{x} <7>/<{run.customer}><c>"], "c": 1 }))
        );
        assert!(filled(json!("x{args.list}")).is_err() && filled(json!("{args.other}")).is_err());
    }
}
