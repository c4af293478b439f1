//! What a client can do and wants to hear. It is a closed vocabulary, so it can be told to a server
//! without carrying any text of the agent's.

use serde_json::{Value, json};

use super::wire::Params;

const ABILITIES: [(&str, Option<&str>); 7] = [
    ("roots", None),
    ("elicitation", None),
    ("elicitation", Some("form")),
    ("elicitation", Some("url")),
    ("sampling", None),
    ("sampling", Some("tools")),
    ("sampling", Some("context")),
];
const LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub abilities: Abilities,
    /// The least severe log message that it wants, if it wants any.
    pub level: Option<Level>,
    pub progress: bool,
}

/// A client's capabilities, as one bit for each row of [`ABILITIES`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Abilities(pub u8);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(usize);

impl Abilities {
    pub const ALL: Self = Self(0x7f);

    pub fn of(capabilities: &Value) -> Self {
        let declared = ABILITIES.iter().enumerate().filter(|(_, (group, part))| {
            let group = capabilities.get(group);
            part.map_or(group, |part| group?.get(part)).is_some_and(Value::is_object)
        });
        Self(declared.fold(0, |bits, (row, _)| bits | 1 << row))
    }

    pub fn capabilities(self) -> Params {
        let mut all = Params::new();
        for (group, part) in self.rows() {
            if let (Value::Object(group), Some(part)) =
                (all.entry(group).or_insert(json!({})), part)
            {
                group.insert(part.into(), json!({}));
            }
        }
        all
    }

    /// Roots can widen what a server works on, so they are offered only where that was ratified.
    pub fn toward(self, server: &lychgate_core::McpServer) -> Self {
        if server.roots { self } else { Self(self.0 & !1) }
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn can_answer(self, method: &str) -> bool {
        let needed = match method {
            "roots/list" => "roots",
            "elicitation/create" => "elicitation",
            "sampling/createMessage" => "sampling",
            _ => return false,
        };
        self.rows().any(|(group, _)| group == needed)
    }

    fn rows(self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        let rows = ABILITIES.into_iter().enumerate();
        rows.filter(move |(row, _)| self.0 & 1 << row != 0).map(|(_, row)| row)
    }
}

impl Level {
    pub fn of(word: &Value) -> Option<Self> {
        LEVELS.iter().position(|level| word == level).map(Self)
    }

    pub fn word(self) -> &'static str {
        LEVELS.get(self.0).unwrap_or(&"debug")
    }
}
