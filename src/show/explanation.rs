//! The rules behind a policy's answer, with their source lines.

use lychgate_core::{Explanation, Fired, Near};

use super::{brief, json};

const VALUE_CHARACTERS_MAX: usize = 200;

/// Each line under its heading. The text is not yet made visible.
pub fn lines(explanation: &Explanation) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    for Fired { set, reason, file, line } in &explanation.fired {
        lines.push(("source", format!("{file}:{line}: {set} {}", json(reason))));
    }
    for Near { set, reason, file, line, failed_line, condition, read } in &explanation.nearest {
        let reason = reason.as_ref().map(|text| format!(" {}", json(text))).unwrap_or_default();
        lines.push(("nearest", format!("{file}:{line}: {set}{reason}")));
        let condition = Vec::from_iter(condition.lines().map(str::trim)).join(" ");
        lines.push(("", format!("fails at line {failed_line}: {}", condition.replace('\t', " "))));
        for (path, value) in read {
            let value = value.as_ref().map_or_else(|| "absent".into(), json);
            lines.push(("", format!("{path} is {}", brief(&value, VALUE_CHARACTERS_MAX))));
        }
    }
    lines
}
