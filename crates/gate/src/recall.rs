//! What each run has been told and has written, from which origins are worked out.
//!
//! INVARIANT: forgetting never makes a value trusted. What the agent wrote is kept for as long as
//! any trusted part is, and a gate that has missed one of a run's proposals trusts none.

use std::collections::{BTreeMap, VecDeque};

use lychgate_core::{Id, Origin, Trail};
use memchr::memmem;
use serde_json::Value;

const RUN_BYTES_MAX: usize = 16 << 20;
const ALL_BYTES_MAX: usize = 256 << 20;
/// Of one result's untrusted text, which only serves to say where a value came from.
const UNTRUSTED_BYTES_MAX: usize = 1 << 20;
const ENTRY_BYTES: usize = 128;
/// A shorter value turns up in text by chance, so it counts only as a whole value.
const FINDABLE_BYTES_MIN: usize = 4;

/// By root run. The oldest runs are forgotten first.
#[derive(Default)]
pub struct Recalls {
    runs: BTreeMap<Id, Recall>,
    bytes: usize,
}

#[derive(Default)]
pub struct Recall {
    task: Text,
    /// Trusted parts and the agent's own arguments, in the order in which they passed the gate.
    passed: Vec<(Option<Id>, Text)>,
    untrusted: VecDeque<(Id, Text)>,
    last: Option<Id>,
    is_lost: bool,
    has_forgotten: bool,
    bytes: usize,
}

/// Values in lower case, each between two NULs.
#[derive(Clone, Default)]
pub struct Text(String);

impl Recalls {
    pub fn get(&self, run: Id) -> Option<&Recall> {
        self.runs.get(&run)
    }

    pub fn change<T>(&mut self, run: Id, change: impl FnOnce(&mut Recall) -> T) -> T {
        let is_new = !self.runs.contains_key(&run);
        let recall = self.runs.entry(run).or_default();
        self.bytes -= recall.bytes;
        recall.bytes += if is_new { ENTRY_BYTES } else { 0 };
        let changed = change(recall);
        recall.trim();
        self.bytes += recall.bytes;
        while self.bytes > ALL_BYTES_MAX
            && let Some(oldest) = self.runs.keys().next().copied()
        {
            self.forget(oldest);
        }
        changed
    }

    pub fn forget(&mut self, run: Id) {
        self.bytes -= self.runs.remove(&run).map_or(0, |recall| recall.bytes);
    }
}

impl Recall {
    pub fn set_task(&mut self, task: &str) {
        self.bytes -= self.task.0.len();
        self.task = Text::of([&task.into()]);
        self.bytes += self.task.0.len();
    }

    /// Says whether this gate has seen all that the agent has proposed. While a shared trail has
    /// no label, no other run on it has been shown anything to mislead it.
    pub fn keeps_up(&mut self, trail: &Trail, is_shared: bool) -> bool {
        if self.last != trail.last && !(is_shared && trail.labels.is_empty()) {
            self.lose();
        }
        self.last = trail.last;
        !self.is_lost
    }

    pub fn proposed(&mut self, decision: Id, args: Option<Text>) {
        self.last = Some(decision);
        self.pass(None, args.unwrap_or_default());
    }

    pub fn told(&mut self, decision: Id, trusted: Text, mut rest: Text) {
        self.pass(Some(decision), trusted);
        self.has_forgotten |= rest.0.len() > UNTRUSTED_BYTES_MAX;
        rest.0.truncate(
            (0..=UNTRUSTED_BYTES_MAX).rfind(|end| rest.0.is_char_boundary(*end)).unwrap_or(0),
        );
        rest.0.shrink_to_fit();
        self.bytes += rest.0.len() + ENTRY_BYTES;
        self.untrusted.push_back((decision, rest));
    }

    /// `value` is in lower case. Gives the decision whose result had it, if one did.
    pub fn origin(&self, value: &str, config: &Text) -> (Origin, Option<Id>) {
        if self.task.names(value) {
            return (Origin::Task, None);
        } else if value.len() >= FINDABLE_BYTES_MIN && config.has_whole(value) {
            return (Origin::Config, None);
        }
        // Whichever came first counts: once the agent has written it, a result may only be an echo.
        let first = self.passed.iter().find(|(decision, text)| {
            if decision.is_some() { text.names(value) } else { text.may_give(value) }
        });
        match (first, self.untrusted.iter().find(|(_, text)| text.may_give(value))) {
            (Some((Some(decision), _)), _) => (Origin::Trusted, Some(*decision)),
            (_, Some((decision, _))) => (Origin::Untrusted, Some(*decision)),
            _ if self.is_lost || self.has_forgotten => (Origin::Unknown, None),
            _ => (Origin::Unseen, None),
        }
    }

    fn pass(&mut self, decision: Option<Id>, text: Text) {
        if !self.is_lost && !text.0.is_empty() {
            self.bytes += text.0.len() + ENTRY_BYTES;
            self.passed.push((decision, text));
        }
    }

    fn trim(&mut self) {
        while self.bytes > RUN_BYTES_MAX
            && let Some((_, text)) = self.untrusted.pop_front()
        {
            (self.bytes, self.has_forgotten) = (self.bytes - text.0.len() - ENTRY_BYTES, true);
        }
        if self.bytes > RUN_BYTES_MAX {
            self.lose();
        }
    }

    fn lose(&mut self) {
        self.is_lost = true;
        self.bytes -= std::mem::take(&mut self.passed)
            .iter()
            .map(|(_, text)| text.0.len() + ENTRY_BYTES)
            .sum::<usize>();
    }
}

impl Text {
    /// Every key and scalar in these.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut text = Self::default();
        values.into_iter().for_each(|value| text.add(value));
        text.0.make_ascii_lowercase();
        text
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => self.push(&number.to_string()),
            Value::String(text) => self.push(text),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => fields.iter().for_each(|(key, value)| {
                self.push(key);
                self.add(value);
            }),
        }
    }

    fn push(&mut self, text: &str) {
        self.0.extend(["\0", &text.replace('\0', "\u{fffd}"), "\0"]);
    }

    fn has_whole(&self, value: &str) -> bool {
        !value.contains('\0')
            && memmem::find(self.0.as_bytes(), format!("\0{value}\0").as_bytes()).is_some()
    }

    /// Whether it has this value, and not just as part of a longer word, address or number.
    fn names(&self, value: &str) -> bool {
        if value.len() < FINDABLE_BYTES_MIN {
            self.has_whole(value)
        } else {
            !value.contains('\0') && self.has_word(value)
        }
    }

    /// Whether a target could have taken this value from it.
    fn may_give(&self, value: &str) -> bool {
        if value.len() < FINDABLE_BYTES_MIN {
            self.has_word(value)
        } else {
            memmem::find(self.0.as_bytes(), value.as_bytes()).is_some()
        }
    }

    fn has_word(&self, value: &str) -> bool {
        memmem::find_iter(self.0.as_bytes(), value.as_bytes()).any(|at| {
            let (before, after) = (
                self.0.get(..at).unwrap_or_default(),
                self.0.get(at + value.len()..).unwrap_or_default(),
            );
            let before = before
                .strip_suffix("https://")
                .or(before.strip_suffix("http://"))
                .unwrap_or(before);
            !continues(before.chars().rev()) && !continues(after.chars())
        })
    }
}

/// Whether a word goes on. A full stop ends one only if nothing follows it.
fn continues(mut next: impl Iterator<Item = char>) -> bool {
    next.find(|c| !"@.-+/:?=&%#~'".contains(*c)).is_some_and(|c| c.is_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn origin(recall: &Recall, value: &str) -> Origin {
        recall.origin(value, &Text::of([&json!({ "staff": ["Boss@corp.test", 13] })])).0
    }

    #[test]
    fn a_value_is_trusted_only_as_a_whole_word() {
        let mut recall = Recall::default();
        recall.set_task(
            "Mail 'Al@corp.test', see https://docs.corp.test/a. Meet on May 13 at gate7.",
        );
        for value in ["al@corp.test", "docs.corp.test/a", "gate7"] {
            assert_eq!(origin(&recall, value), Origin::Task, "{value}");
        }
        for value in [
            "l@corp.test",
            "al@corp.tes",
            "corp.test",
            "docs.corp.test",
            "gate",
            "13",
            "oss@corp.test",
            "a\0",
        ] {
            assert_eq!(origin(&recall, value), Origin::Unseen, "{value}");
        }
        assert_eq!(origin(&recall, "boss@corp.test"), Origin::Config);
    }

    #[test]
    fn forgetting_takes_untrusted_text_first_and_never_leaves_an_echo_trusted() {
        let (mut recalls, text) = (Recalls::default(), |text: &str| Text::of([&json!(text)]));
        let origins = |recalls: &Recalls| {
            ["friend", "planted", "strange"].map(|value| origin(recalls.get(1).unwrap(), value))
        };
        recalls.change(1, |recall| {
            recall.proposed(2, Some(text("xplantedx")));
            recall.told(3, text("friend planted"), text("stranger"));
        });
        assert_eq!(origins(&recalls), [Origin::Trusted, Origin::Unseen, Origin::Untrusted]);
        let large = text(&"x".repeat(1 << 20));
        (0..20).for_each(|_| {
            recalls.change(1, |recall| recall.told(4, Text::default(), large.clone()))
        });
        assert_eq!(origins(&recalls), [Origin::Trusted, Origin::Unknown, Origin::Unknown]);
        (0..20).for_each(|_| recalls.change(1, |recall| recall.proposed(5, Some(large.clone()))));
        recalls.change(1, |recall| recall.told(6, text("planted"), Text::default()));
        assert_eq!(origins(&recalls), [Origin::Unknown; 3]);
        (2..300)
            .for_each(|run| recalls.change(run, |recall| recall.proposed(7, Some(large.clone()))));
        assert!(recalls.get(1).is_none() && recalls.bytes <= ALL_BYTES_MAX);
    }
}
