//! The parts of one decision, as the inbox and its own page both show them.

use lychgate_core::{Cause, Decision, Kind, Origin, Payload, Traced};
use maud::{Markup, html};
use serde_json::Value;

use super::layout::{count, lines, record_link, text};
use crate::words;

const GIST_CHARACTERS: usize = 200;

pub fn title(decision: &Decision) -> Markup {
    html! { @if decision.tags.is_some() { (text(&decision.target)) span.quiet { " / " } (text(&decision.operation)) } @else { "A malformed proposal" } }
}

/// Every argument, uncut.
pub fn arguments(decision: &Decision, payload: Option<&Payload>) -> Markup {
    let args = match payload.map(|payload| &payload.proposal) {
        None => return html! { p.quiet { "Its arguments are erased or withheld." } },
        Some(Err(malformed)) => return html! { p { (text(&malformed.fault)) } },
        Some(Ok(intent)) => intent.args(),
    };
    let is_files = decision.kind == Some(Kind::Files);
    let is_noise = |name: &str, value: &Value| is_files && (name == "paths" || is_blank(value));
    let fields = Vec::from_iter(
        args.as_object().into_iter().flatten().filter(|(name, value)| !is_noise(name, value)),
    );
    html! {
        @if fields.is_empty() { p.quiet { "It has no arguments." } } @else {
            dl.fields.arguments { @for (name, given) in fields { @match (decision.kind, name.as_str(), given) {
                (Some(Kind::Files), "diff", Value::String(patch)) => { dt.wide { "diff" } dd.wide { (diff(patch)) } },
                (Some(Kind::Files), "counts", Value::Object(counts)) => { dt { "counts" } dd { @for (name, number) in counts.iter().filter(|(_, number)| **number != 0) { span.tag { (text(name.replace('_', " "))) ": " (text(number)) } " " } } },
                (Some(Kind::Command), "files", Value::Object(files)) => @for (path, file) in files { dt.wide { "file " (text(path)) } dd.wide { (frozen(file)) } },
                _ => { dt { (text(name)) } dd { (value(given)) } },
            } } }
        }
    }
}

pub fn state(decision: &Decision, payload: Option<&Payload>) -> Option<Markup> {
    let (reading, view) = decision.evidence.state.zip(payload?.observed.view())?;
    Some(html! {
        @match view.as_object() {
            Some(fields) => dl.fields { @for (name, given) in fields { dt { (text(name)) } dd { (value(given)) } } },
            None => (value(view)),
        }
        p.quiet { "The gate read this itself, in " (record_link(reading.decision, format!("decision {}", reading.decision))) "." }
    })
}

pub fn origins(payload: Option<&Payload>) -> Option<Markup> {
    let traces = Vec::from_iter(
        payload?.observed.origins.iter().filter(|traced| traced.origin != Origin::Absent),
    );
    let meaning = |origin| match origin {
        Origin::Absent | Origin::Task => ("allow", "is in the task"),
        Origin::Config => ("allow", "is in the ratified config"),
        Origin::Trusted => ("allow", "is from a trusted result"),
        Origin::Untrusted => ("deny", "is only in untrusted text"),
        Origin::Unseen => ("hold", "is from nowhere that the gate saw"),
        Origin::Unknown => ("hold", "could not be traced"),
    };
    (!traces.is_empty()).then(|| html! {
        ul.plain { @for Traced { argument, value, origin, decision } in traces { li {
            span class={ "pill " (meaning(*origin).0) } { (origin) } " " (text(argument)) " " code { (text(value)) } " " (meaning(*origin).1)
            @if let Some(id) = decision { ", of " (record_link(*id, format!("decision {id}"))) }
        } } }
    })
}

/// A rule's reason can quote the state, and a budget's total is other people's too.
pub fn causes(decision: &Decision, payload: Option<&Payload>, sees_context: bool) -> Markup {
    let is_shown = |(cause, _): &(&Cause, String)| sees_context || **cause == Cause::Consent;
    let shown = Vec::from_iter(
        decision.ruling.causes.iter().zip(words::causes(decision, payload)).filter(is_shown),
    );
    html! { @if !shown.is_empty() { ul.causes { @for (_, said) in shown { li { (text(said)) } } } } }
}

pub fn charges(decision: &Decision) -> Option<Markup> {
    let charges = &decision.ruling.charges;
    (!charges.is_empty()).then(|| html! {
        ul.plain { @for charge in charges { li { code { (text(&charge.meter)) } ": this is " (count(charge.amount)) ", after " (count(charge.spent)) } } }
    })
}

/// Who proposed it, and in what kind of run.
pub fn byline(decision: &Decision, payload: Option<&Payload>, sees_context: bool) -> Markup {
    html! {
        "by " b { (text(&decision.agent)) } " in " a href={ "/console/timeline?run=" (decision.run) } { "run " (decision.run) }
        @if let Some(harm) = decision.harm { " · harm: " (harm) }
        @if sees_context {
            @for (name, value) in payload.iter().flat_map(|payload| &payload.actor.attributes) { " " span.tag { (text(name)) ": " (text(value)) } }
            @for label in &decision.labels { " " span.tag { "label: " (text(label)) } }
        }
    }
}

/// The telling arguments on one line, which may be cut short.
pub fn gist(decision: &Decision, args: &Value) -> String {
    let is_telling = |name: &str| match decision.kind {
        Some(Kind::Files) => ["added", "modified", "deleted", "moved"].contains(&name),
        Some(Kind::Speech) if args.get("text").is_some() => ["question", "text"].contains(&name),
        _ => true,
    };
    let fields = args
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| is_telling(name) && !is_blank(value));
    words::brief(
        &Vec::from_iter(fields.map(|(name, value)| format!("{name}: {value}"))).join("  "),
        GIST_CHARACTERS,
    )
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    }
}

/// Text that could be taken for a number or the like keeps its quotes.
fn value(value: &Value) -> Markup {
    let is_plain = |text: &str| {
        !text.is_empty()
            && text.trim() == text
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err()
    };
    let shown = match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) if !items.iter().any(|item| item.is_array() || item.is_object()) => {
            format!("[{}]", Vec::from_iter(items.iter().map(Value::to_string)).join(", "))
        }
        _ => format!("{value:#}"),
    };
    html! { pre dir="ltr" { (lines(&shown)) } }
}

fn diff(patch: &str) -> Markup {
    let class = |line: &str| match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'@', ..] => "place",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "same",
    };
    html! { pre.block dir="ltr" { @for line in patch.split_inclusive('\n') { span class=(class(line)) { (lines(line)) } } } }
}

fn frozen(file: &Value) -> Markup {
    html! {
        @match file.get("text").and_then(Value::as_str) {
            Some(text) => pre.block dir="ltr" { (lines(text)) },
            None => { p.banner.deny { "Not shown: it is too large or not text, and runs all the same." } (value(file)) },
        }
    }
}
