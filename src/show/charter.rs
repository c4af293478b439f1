//! What a ratification would change.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{Bearer, Charter, Endpoint, Operation, Visible};
use similar::TextDiff;

use super::{command_line, json, json_pretty, length};

/// Prints every difference, part by part.
pub fn changes(old: &Charter, new: &Charter) {
    let (before, after) = (parts(old), parts(new));
    for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let [was, is] = [&before, &after].map(|parts| parts.get(name).map_or("", String::as_str));
        if was == is {
            continue;
        }
        out!("{}", Visible(name));
        let diff = TextDiff::from_lines(was, is);
        for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
            for change in hunk.iter_changes() {
                out!(
                    "  {} {}",
                    change.tag(),
                    Visible(&change.value().trim_end_matches('\n').replace('\t', "    "))
                );
            }
        }
    }
}

/// Points out what a ratifier may not have meant.
pub fn warnings(charter: &Charter, is_enrolled: impl Fn(&str) -> bool) {
    let (mut keyless, mut labelled) = (BTreeSet::new(), false);
    for (name, target) in &charter.targets {
        let always = target
            .operations
            .iter()
            .filter(|(op, terms)| charter.is_unbounded(name, op, terms.harm));
        let always = Vec::from_iter(always.map(|(operation, _)| operation.as_str()));
        if !always.is_empty() {
            note!(
                "note: `{name}` will always ask for {}: irreversible, with no budget per hour, day or month",
                Visible(&always.join(", "))
            );
        }
        for terms in target.operations.values() {
            labelled |= !terms.labels.is_empty();
            if let Bearer::Named(bearer) = &terms.bearer
                && !is_enrolled(bearer)
            {
                keyless.insert(bearer);
            }
        }
    }
    for bearer in keyless {
        note!(
            "note: the bearer `{}` has no key, so only a witness can speak for them",
            Visible(bearer)
        );
    }
    if labelled {
        note!(
            "note: labels are ratified but do not attach to runs, so `input.run.labels` is empty"
        );
    }
}

pub fn bearer(bearer: &Bearer) -> String {
    match bearer {
        Bearer::Named(name) => name.clone(),
        Bearer::From(source) => source.to_string(),
    }
}

/// The whole charter as named pieces of text.
fn parts(charter: &Charter) -> BTreeMap<String, String> {
    let mut parts = BTreeMap::from_iter(
        charter.policy.iter().map(|(path, text)| (format!("file {path}"), text.clone())),
    );
    if !charter.data.is_empty() {
        parts.insert("file policy/data.json".into(), json_pretty(&charter.data) + "\n");
    }
    let budgets = charter
        .budgets
        .iter()
        .map(|b| format!("{}: at most {}, then {}\n", b.meter(), b.max, b.over));
    parts.insert("budgets".into(), budgets.collect());
    let s = &charter.settings;
    let [hold, wait, step] = [s.hold_ms, s.wait_ms, s.clock_step_ms].map(length);
    if charter.semantics > 0 {
        let (name, ratifiers, semantics) = (json(&charter.name), s.ratifiers, charter.semantics);
        let text = format!(
            "name {name}, semantics {semantics}, {ratifiers} to ratify\nholds last {hold}, calls wait {wait}, clock step {step}\n"
        );
        parts.insert("settings".into(), text);
    }
    for (name, target) in &charter.targets {
        let mut text = match &target.endpoint {
            Endpoint::Mcp(server) => {
                let (command, env, prefix) =
                    (command_line(&server.command), json(&server.env), json(&server.prefix));
                format!(
                    "runs {command}\nenv {env}, prefix {prefix}, timeout {}\n",
                    length(server.timeout_ms)
                )
            }
            Endpoint::Adapter {} | Endpoint::Memory {} => String::new(),
        };
        text.extend(
            target.operations.iter().map(|(name, terms)| {
                operation(name, terms, target.endpoint != Endpoint::Memory {})
            }),
        );
        parts.insert(format!("target {name} ({})", target.endpoint.kind()), text);
    }
    parts
}

fn operation(name: &str, terms: &Operation, with_tool: bool) -> String {
    let mut text = format!(
        "{}: harm {}, bearer {}",
        Visible(name),
        terms.harm,
        Visible(&bearer(&terms.bearer))
    );
    text.extend(terms.consent.then_some(", needs consent"));
    text.extend((terms.quorum > 1).then(|| format!(", {} approvers", terms.quorum)));
    text.extend((!terms.labels.is_empty()).then(|| format!(", labels {}", json(&terms.labels))));
    text.extend((!terms.key.is_empty()).then(|| format!(", key {}", json(&terms.key))));
    let fields =
        terms.tool.iter().filter(|_| with_tool).filter_map(|tool| tool.as_object()).flatten();
    text.extend(
        fields
            .filter(|(field, _)| *field != "name")
            .map(|(field, value)| format!("\n    {}: {}", Visible(field), json(value))),
    );
    text + "\n"
}
