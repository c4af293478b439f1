//! What each run has been told and has written, from which origins are worked out.
//!
//! INVARIANT: forgetting never makes a value trusted. What the agent wrote is kept for as long as
//! any trusted part is, and a gate that has missed one of a run's proposals trusts none.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lychgate_core::{Harm, Id, Kind, Origin, Surface, Trail};
use memchr::memmem;
use serde_json::Value;

const RUN_BYTES_MAX: usize = 16 << 20;
const ALL_BYTES_MAX: usize = 256 << 20;
/// Of one result's untrusted text, which only serves to say where a value came from.
const UNTRUSTED_BYTES_MAX: usize = 1 << 20;
const ENTRY_BYTES: usize = 128;
/// A shorter value turns up in text by chance, so it counts only as a whole value.
const FINDABLE_BYTES_MIN: usize = 4;
/// A number this short may be the id of several things, so it is trusted only within its sort.
const SERIAL_DIGITS_MAX: usize = 6;
/// Of a value in one text, so many occurrences are looked at, and so far to each side.
const OCCURRENCES_MAX: usize = 1_000;
const PUNCTUATION_MAX: usize = 8;

/// By root run. The oldest runs are forgotten first.
#[derive(Default)]
pub struct Recalls {
    runs: BTreeMap<Id, Recall>,
    bytes: usize,
}

/// A copy shares the texts, so that they can be searched with no lock held.
#[derive(Clone, Default)]
pub struct Recall {
    task: Text,
    /// In the order in which they passed the gate.
    passed: Vec<(Source, Text)>,
    untrusted: VecDeque<(Id, Text)>,
    last: Option<Id>,
    /// What the agent was told before this decision, it may have written somewhere, in any form.
    wrote_at: Id,
    has_workspace: bool,
    is_lost: bool,
    /// The earliest result that is not remembered whole.
    first_gap: Option<Id>,
    bytes: usize,
}

#[derive(Clone)]
enum Source {
    Agent,
    Trusted { decision: Id, wrote_at: Id, sort: Arc<str> },
}

/// Values in lower case, each between two NULs.
#[derive(Clone, Default)]
pub struct Text(Arc<str>);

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

    /// Says whether this gate has seen all that the agent has proposed. While a trail has no label,
    /// no run on it has been shown anything to mislead it, so a gap does no harm.
    pub fn keeps_up(&mut self, trail: &Trail) -> bool {
        if trail.labels.is_empty() {
            self.is_lost = false;
        } else if self.last != trail.last {
            self.lose();
        }
        self.last = trail.last;
        !self.is_lost
    }

    pub fn proposed(&mut self, decision: Id, args: Option<Text>) {
        self.last = Some(decision);
        self.pass(Source::Agent, args.unwrap_or_default());
    }

    pub fn allowed(&mut self, decision: Id, surface: &Surface) {
        // An agent writes its files with no decision, and the gate keeps no streamed result.
        self.has_workspace |= surface.kind == Kind::Sandbox;
        if matches!(surface.kind, Kind::Http | Kind::Git) && !surface.labels.is_empty() {
            self.miss(decision);
        }
        if surface.harm != Harm::None && !matches!(surface.kind, Kind::Model | Kind::Speech) {
            self.wrote_at = decision;
        }
    }

    /// `trusted` has the sort of each part, which is empty if none is declared.
    pub fn told(&mut self, decision: Id, trusted: Vec<(&str, Text)>, mut rest: Text) {
        let wrote_at = self.last.filter(|_| self.has_workspace).unwrap_or(self.wrote_at);
        for (sort, text) in trusted {
            self.pass(Source::Trusted { decision, wrote_at, sort: sort.into() }, text);
        }
        if rest.0.len() > UNTRUSTED_BYTES_MAX {
            self.miss(decision);
            let start = (0..=UNTRUSTED_BYTES_MAX).rev().find_map(|end| rest.0.get(..end));
            rest = Text(start.unwrap_or_default().into());
        }
        self.bytes += rest.0.len() + ENTRY_BYTES;
        self.untrusted.push_back((decision, rest));
    }

    /// Whether the task has this relative path. A plain word is no path, and `~/a.txt` is another.
    pub fn task_names_file(&self, path: &str) -> bool {
        let words = self.task.0.split(|c: char| c.is_whitespace() || "\0\"'`()<>,;".contains(c));
        let mut words = words.map(|word| word.trim_end_matches(['.', ':', '!', '?']));
        path.contains(['.', '/'])
            && words.any(|word| word.strip_prefix("./").unwrap_or(word) == path)
    }

    /// `value` is in lower case. Gives the decision whose result had it, if one did.
    pub fn origin(&self, value: &str, wanted: &str, config: &Text) -> (Origin, Option<Id>) {
        if self.task.names(value) {
            return (Origin::Task, None);
        } else if value.len() >= FINDABLE_BYTES_MIN && config.has_whole(value) {
            return (Origin::Config, None);
        }
        // Event 6 does not vouch for file 6.
        let is_distinct = !wanted.is_empty()
            || value.len() > SERIAL_DIGITS_MAX
            || !value.bytes().all(|byte| byte.is_ascii_digit());
        // Whichever came first counts: once the agent has written it, a result may only be an echo.
        let first = self.passed.iter().find(|(source, text)| match source {
            Source::Agent => text.may_give(value),
            Source::Trusted { sort, .. } => is_distinct && **sort == *wanted && text.names(value),
        });
        let seen = |among: &dyn Fn(Id) -> bool| {
            let found = self.untrusted.iter().find(|(id, text)| among(*id) && text.may_give(value));
            found.map(|(id, _)| (Origin::Untrusted, Some(*id)))
        };
        let (unknown, unseen) = ((Origin::Unknown, None), (Origin::Unseen, None));
        if let Some((Source::Trusted { decision, wrote_at, .. }, _)) = first {
            // So may one that follows a write, if the agent had been told the value by then.
            let is_earlier = |id: Id| id < *wrote_at && id != *decision;
            let otherwise = (Origin::Trusted, Some(*decision));
            let has_gap = self.first_gap.is_some_and(is_earlier);
            return seen(&is_earlier).unwrap_or(if has_gap { unknown } else { otherwise });
        }
        seen(&|_| true).unwrap_or(if self.is_lost || self.first_gap.is_some() {
            unknown
        } else {
            unseen
        })
    }

    fn pass(&mut self, source: Source, text: Text) {
        if !self.is_lost && !text.0.is_empty() {
            self.bytes += text.0.len() + ENTRY_BYTES;
            self.passed.push((source, text));
        }
    }

    fn miss(&mut self, decision: Id) {
        self.first_gap = self.first_gap.into_iter().chain([decision]).min();
    }

    fn trim(&mut self) {
        while self.bytes > RUN_BYTES_MAX
            && let Some((decision, text)) = self.untrusted.pop_front()
        {
            self.bytes -= text.0.len() + ENTRY_BYTES;
            self.miss(decision);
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
        let mut text = String::new();
        values.into_iter().for_each(|value| add(&mut text, value));
        Self(text.to_lowercase().into())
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
            !value.contains('\0') && self.has_word(value) == Some(true)
        }
    }

    /// Whether a target could have taken this value from it.
    fn may_give(&self, value: &str) -> bool {
        if value.len() < FINDABLE_BYTES_MIN {
            self.has_word(value) != Some(false)
        } else {
            memmem::find(self.0.as_bytes(), value.as_bytes()).is_some()
        }
    }

    /// `None` if it occurs too often to tell.
    fn has_word(&self, value: &str) -> Option<bool> {
        let mut places = memmem::find_iter(self.0.as_bytes(), value.as_bytes());
        let is_found = places.by_ref().take(OCCURRENCES_MAX).any(|at| {
            let (before, after) = (
                self.0.get(..at).unwrap_or_default(),
                self.0.get(at + value.len()..).unwrap_or_default(),
            );
            let before = before
                .strip_suffix("https://")
                .or(before.strip_suffix("http://"))
                .unwrap_or(before);
            let after = after.strip_prefix("'s ").map_or(after, |_| "");
            !continues(before.chars().rev()) && !continues(after.chars())
        });
        (is_found || places.next().is_none()).then_some(is_found)
    }
}

fn add(to: &mut String, value: &Value) {
    let push =
        |to: &mut String, text: &str| to.extend(["\0", &text.replace('\0', "\u{fffd}"), "\0"]);
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => push(to, &number.to_string()),
        Value::String(text) => push(to, text),
        Value::Array(items) => items.iter().for_each(|item| add(to, item)),
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            push(to, key);
            add(to, value);
        }),
    }
}

/// Whether a word goes on. A full stop ends one only if nothing follows it.
fn continues(next: impl Iterator<Item = char>) -> bool {
    let other = next.take(PUNCTUATION_MAX).find(|c| !"@.-+/:?=&%#~'".contains(*c));
    other.is_some_and(|c| c.is_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn origin(recall: &Recall, value: &str) -> Origin {
        recall.origin(value, "", &Text::of([&json!({ "staff": ["Boss@corp.test", 13] })])).0
    }

    #[test]
    fn a_value_is_trusted_only_as_a_whole_word() {
        let mut recall = Recall::default();
        recall.set_task(
            "Mail 'Al@corp.test', see https://docs.corp.test/a. Meet on May 13 at gate7, Éric@corp.test's room.",
        );
        for value in ["al@corp.test", "docs.corp.test/a", "gate7", "éric@corp.test"] {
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
    fn a_value_that_came_before_a_write_is_not_trusted_after_it() {
        let text = |text: &str| Text::of([&json!(text)]);
        let after = |between: fn(&mut Recall)| {
            let mut recall = Recall::default();
            recall.told(2, Vec::new(), text(&format!("planted a{}", "-".repeat(500_000))));
            between(&mut recall);
            recall.proposed(4, None);
            recall.told(4, vec![("", text("planted friend"))], text("planted friend"));
            ["planted", "friend", "-"].map(|value| origin(&recall, value))
        };
        use Origin::{Trusted, Unknown, Untrusted};
        assert_eq!(after(|_| ()), [Trusted, Trusted, Untrusted]);
        assert_eq!(after(|recall| recall.wrote_at = 3), [Untrusted, Trusted, Untrusted]);
        assert_eq!(after(|recall| recall.has_workspace = true), [Untrusted, Trusted, Untrusted]);
        let missed = after(|recall| {
            recall.miss(1);
            recall.wrote_at = 3;
        });
        assert_eq!(missed, [Untrusted, Unknown, Untrusted]);
    }

    #[test]
    fn forgetting_takes_untrusted_text_first_and_never_leaves_an_echo_trusted() {
        let (mut recalls, text) = (Recalls::default(), |text: &str| Text::of([&json!(text)]));
        let origins = |recalls: &Recalls| {
            ["friend", "planted", "strange"].map(|value| origin(recalls.get(1).unwrap(), value))
        };
        recalls.change(1, |recall| {
            recall.proposed(2, Some(text("xplantedx")));
            recall.told(3, vec![("", text("friend planted"))], text("stranger"));
        });
        assert_eq!(origins(&recalls), [Origin::Trusted, Origin::Unseen, Origin::Untrusted]);
        let large = text(&"x".repeat(1 << 20));
        (0..20).for_each(|_| recalls.change(1, |recall| recall.told(4, Vec::new(), large.clone())));
        assert_eq!(origins(&recalls), [Origin::Trusted, Origin::Unknown, Origin::Unknown]);
        (0..20).for_each(|_| recalls.change(1, |recall| recall.proposed(5, Some(large.clone()))));
        recalls.change(1, |recall| recall.told(6, vec![("", text("planted"))], Text::default()));
        assert_eq!(origins(&recalls), [Origin::Unknown; 3]);
        (2..300)
            .for_each(|run| recalls.change(run, |recall| recall.proposed(7, Some(large.clone()))));
        assert!(recalls.get(1).is_none() && recalls.bytes <= ALL_BYTES_MAX);
    }
}
