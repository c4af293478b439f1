//! Looking back through the ledger, for a bounded time, for records that a viewer wants and may see.

use std::time::{Duration, Instant};

use lychgate_core::{Decision, Event, Id, Link, Verdict, airlock};
use lychgate_gate::{Archive, Entry, GateError, Past, Row, Viewer};
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const ROWS_MAX: usize = 50;
const WINDOW_RECORDS: u64 = 128;
/// After this a page says how far it got, and the browser asks for more.
const TIME_MAX: Duration = Duration::from_millis(50);

/// Each is left out by being empty.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Text anywhere in a record or its arguments.
    pub q: String,
    /// A verdict, `runs` or `acts`.
    pub show: String,
    pub agent: String,
    pub target: String,
    pub run: String,
    /// Only what was done in the viewer's own name.
    pub mine: String,
}

pub struct Found {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// Records before this one have not been looked at.
    pub rest: Option<Id>,
    /// It stopped for time, with room for more.
    pub is_short: bool,
}

pub struct Scan {
    pub filter: Filter,
    pub viewer: Viewer,
    pub ratification: Option<Link>,
}

impl Scan {
    pub fn before(
        &self,
        archive: &mut Archive,
        past: &Past,
        mut end: Id,
    ) -> Result<Found, GateError> {
        let (began, mut entries) = (Instant::now(), Vec::new());
        // No record of a run comes before the run.
        let floor = self.filter.run.trim().parse().unwrap_or(0);
        let wanted = self.filter.wanted();
        // INVARIANT: only what a viewer may read is searched, or how far a page got would tell on the rest.
        let (early, marks) = match self.viewer.sees_all() {
            true => (wanted.as_ref(), self.filter.marks()),
            false if self.viewer.has_a_role() => (None, Filter::default().marks()),
            false => return Ok(Found { entries, rest: None, is_short: true }),
        };
        while end > floor && entries.len() < ROWS_MAX && began.elapsed() < TIME_MAX {
            let mut ids = Vec::new();
            let start = end.saturating_sub(WINDOW_RECORDS).max(floor);
            // Most rows can be passed over on their bytes, without being parsed.
            archive.each_row(start..end, |row| {
                let has_text = early.is_none_or(|text| is_in(text, &row));
                ids.extend(
                    (has_text && marks.iter().all(|mark| mark.is_match(&row.record)))
                        .then_some(row.id),
                );
                Ok::<_, GateError>(())
            })?;
            end = start;
            for id in ids.into_iter().rev() {
                let entry = archive.entry(id)?;
                if self.is_shown(archive, past, &entry)?
                    && self.filter.admits(&entry)
                    && wanted.as_ref().is_none_or(|text| self.has(&entry, text))
                {
                    entries.push(entry);
                }
                if entries.len() == ROWS_MAX || began.elapsed() >= TIME_MAX {
                    end = id;
                    break;
                }
            }
        }
        Ok(Found {
            is_short: entries.len() < ROWS_MAX,
            entries,
            rest: (end > floor).then_some(end),
        })
    }

    fn has(&self, entry: &Entry, text: &Regex) -> bool {
        if self.viewer.sees_context(entry) {
            return is_in(text, &entry.row);
        }
        let intent = entry.payload().ok().and_then(|payload| payload.proposal.ok());
        intent.is_some_and(|intent| {
            text.is_match(&airlock::to_bytes(&(intent.target(), intent.operation(), intent.args())))
        })
    }

    fn is_shown(
        &self,
        archive: &mut Archive,
        past: &Past,
        entry: &Entry,
    ) -> Result<bool, GateError> {
        if self.filter.mine.is_empty() && self.viewer.sees_context(entry) {
            return Ok(true);
        }
        let charter = past.charter_at(archive, self.ratification, entry.record.id)?;
        Ok(self.viewer.bears(entry, &charter))
    }
}

fn is_in(text: &Regex, row: &Row) -> bool {
    text.is_match(row.payload.as_deref().unwrap_or_default()) || text.is_match(&row.record)
}

impl Filter {
    fn admits(&self, entry: &Entry) -> bool {
        let fits = |given: &str, own: &dyn ToString| {
            given.trim().is_empty() || given.trim() == own.to_string()
        };
        let is_any = self.agent.trim().is_empty() && self.target.trim().is_empty();
        match &entry.record.event {
            Event::Decision(decision) => {
                let Decision { run, agent, target, ruling, .. } = &**decision;
                fits(&self.show, &ruling.verdict)
                    && fits(&self.agent, agent)
                    && fits(&self.target, target)
                    && fits(&self.run, run)
            }
            Event::Run(_) => {
                is_any && fits(&self.show, &"runs") && fits(&self.run, &entry.record.id)
            }
            Event::Act(_) | Event::Alarm { .. } | Event::Restored(_) => {
                is_any && fits(&self.show, &"acts") && self.run.trim().is_empty()
            }
            _ => false,
        }
    }

    /// The search text, as JSON would spell it, in any case.
    fn wanted(&self) -> Option<Regex> {
        let quoted =
            serde_json::to_string(Some(self.q.trim()).filter(|text| !text.is_empty())?).ok()?;
        RegexBuilder::new(&regex::escape(quoted.get(1..quoted.len() - 1)?))
            .case_insensitive(true)
            .build()
            .ok()
    }

    /// What the bytes of any record that is admitted must have.
    fn marks(&self) -> Vec<Regex> {
        let kinds = match self.show.trim() {
            "runs" => r#""event":\{"run""#.into(),
            "acts" => r#""event":\{"(?:act|alarm|restored)""#.into(),
            verdict if verdict.parse::<Verdict>().is_ok() => format!(r#""verdict":"{verdict}""#),
            _ => r#""event":\{"(?:decision|run|act|alarm|restored)""#.to_owned(),
        };
        let named = [("agent", &self.agent), ("target", &self.target)]
            .into_iter()
            .filter(|(_, value)| !value.trim().is_empty());
        let named = named.map(|(field, value)| {
            regex::escape(&format!("\"{field}\":{}", serde_json::Value::from(value.trim())))
        });
        let run = self.run.trim().parse::<Id>().ok().map(|run| format!(r#""(?:run|id)":{run},"#));
        [kinds]
            .into_iter()
            .chain(named)
            .chain(run)
            .filter_map(|pattern| Regex::new(&pattern).ok())
            .collect()
    }
}
