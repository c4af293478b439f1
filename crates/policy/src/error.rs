//! The two ways in which a policy gives no answer.

const MESSAGE_CHARS_MAX: usize = 300;

/// An evaluation that gave no answer. The gate denies with `policy_error`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// One line, as in `policy/main.rego:12: cause`.
    pub message: String,
}

/// A policy that is refused, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}:{column}: {message}")]
pub struct LoadError {
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1, in characters.
    pub column: u32,
    pub message: String,
    pub help: String,
}

/// Why a built-in gave no value. It never quotes the input, which the agent controls.
#[derive(Debug, Clone)]
pub(crate) struct Cause(pub String);

pub(crate) type Outcome<T> = Result<T, Cause>;

/// A position in one of the policy's files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Site {
    pub file: usize,
    pub line: u32,
    pub column: u32,
}

/// A [`LoadError`] whose file is still a number.
#[derive(Debug)]
pub(crate) struct Refusal {
    site: Site,
    message: String,
    help: String,
}

impl Site {
    pub fn refuse(self, message: impl Into<String>, help: impl Into<String>) -> Refusal {
        Refusal { site: self, message: message.into(), help: help.into() }
    }

    pub fn fault(self, files: &[String], cause: &str) -> Fault {
        let file = files.get(self.file).map_or("policy", String::as_str);
        Fault { message: one_line(&format!("{file}:{}: {cause}", self.line)) }
    }
}

impl Refusal {
    pub fn in_files(self, files: &[String]) -> LoadError {
        LoadError {
            file: files.get(self.site.file).cloned().unwrap_or_default(),
            line: self.site.line.max(1),
            column: self.site.column.max(1),
            message: one_line(&self.message),
            help: one_line(&self.help),
        }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        Cause(text.to_owned())
    }
}

impl From<String> for Cause {
    fn from(text: String) -> Self {
        Cause(text)
    }
}

/// Splits one of regorus's multi-line errors into line, column and message.
pub(crate) fn dissect(error: &anyhow::Error) -> (u32, u32, String) {
    let text = error.to_string();
    let first = text.trim_start().lines().next().unwrap_or_default();
    let (place, inline) = first.split_once(" error: ").unwrap_or((first, first));
    let mut numbers = place.rsplit(':').map(|number| number.parse().unwrap_or(0));
    let (column, line) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let message = text.split_once("\nerror: ").map_or(inline, |(_, rest)| rest);
    (line, column, message.lines().next().unwrap_or_default().to_owned())
}

fn one_line(text: &str) -> String {
    let mut line = String::new();
    for c in text.chars().take(MESSAGE_CHARS_MAX) {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}
