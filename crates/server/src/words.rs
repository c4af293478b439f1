//! Acts and other records in words, the same at a terminal and in the console.

use lychgate_core::{
    Act, Cause, Decision, Event, Fate, Millis, Patterns, Payload, Refusal, Role, Scope, Stasis,
    StasisCause, Terms,
};
use lychgate_gate::{Clock, SystemClock};

/// The kind of record and what it says. The caller makes hidden characters visible.
pub fn event(event: &Event) -> (&'static str, String) {
    match event {
        Event::Act(signed) => act(signed.act()),
        Event::Decision(d) => {
            ("decision", format!("{} {}/{} by {}", d.ruling.reason, d.target, d.operation, d.agent))
        }
        Event::Claim(claim) => match claim.fate {
            Fate::Leased(lease) => (
                "claim",
                format!("decision {} is leased to worker {}", claim.order.id, lease.worker),
            ),
            Fate::Withheld(why) => {
                ("claim", format!("decision {} is withheld: {why}", claim.order.id))
            }
            Fate::Lost => (
                "claim",
                format!("decision {} may have been leased before the restore", claim.order.id),
            ),
        },
        Event::Outcome { decision, result, .. } => {
            ("outcome", format!("decision {decision}: {result}"))
        }
        Event::Run(terms) if terms.sub_agent => {
            ("run", format!("a sub-agent of run {}", terms.under))
        }
        Event::Run(terms) => ("run", format!("opened under delegation {}", terms.under)),
        Event::Usage { decision, tokens } => {
            ("usage", format!("decision {decision}: {tokens} tokens"))
        }
        Event::Labelled { run, labels } => {
            ("labelled", format!("run {run} gains {}", json(labels)))
        }
        Event::RunEnded { run } => ("run_ended", format!("run {run}")),
        Event::Cancelled { hold } => ("cancelled", format!("held action {hold}")),
        Event::Alarm { cause } => ("stasis", format!("entered by the gate: {cause}")),
        Event::Restored(signed) => ("restored", act(signed.act()).1),
    }
}

/// Everything that the act does, for whoever is about to sign it. A charter is shown apart.
pub fn act(act: &Act) -> (&'static str, String) {
    match act {
        Act::Found { founder, key, .. } => {
            ("found", format!("by {founder} with key {}", key.fingerprint()))
        }
        Act::Ratify { charter, .. } => {
            let (operations, files) = (charter.surfaces().count(), charter.policy.len());
            let name = if charter.name.is_empty() { "the project" } else { &charter.name };
            ("ratify", format!("{name}, with operations: {operations}, policy files: {files}"))
        }
        Act::Enrol { name, key, roles, approves } => (
            "enrol",
            format!("{name}, key {}, as {}", key.fingerprint(), standing(roles, approves)),
        ),
        Act::Invite { name, roles, approves, expires_at, .. } => (
            "invite",
            format!(
                "{name} may enrol a passkey, as {}{}",
                standing(roles, approves),
                until(Some(*expires_at))
            ),
        ),
        Act::Pair { expires_at, .. } => (
            "pair",
            format!(
                "whoever holds its link may make a passkey that signs as the signer{}",
                until(Some(*expires_at))
            ),
        ),
        Act::Join { passkey } => ("join", passkey.fingerprint()),
        Act::Rekey { name, key } => ("rekey", format!("{name} now has key {}", key.fingerprint())),
        Act::Recover { name, key } => {
            ("recover", format!("{name} may take key {} in seven days", key.fingerprint()))
        }
        Act::GateKeys { keys } => {
            ("gate_keys", Vec::from_iter(keys.iter().map(ToString::to_string)).join(", "))
        }
        Act::Delegate(Terms { holder, name, parent, scope: reach, expires_at, .. }) => {
            let under = parent.map(|id| format!(", under delegation {id}")).unwrap_or_default();
            (
                "delegate",
                format!("{} to {holder} {name}{under}{}", scope(reach), until(*expires_at)),
            )
        }
        Act::Revoke { id } => ("revoke", format!("record {id}")),
        Act::Approve(approval) => {
            let witnessed = approval
                .witnessing
                .as_ref()
                .map(|w| format!(", as witness of {} over {}", w.bearer, w.channel));
            let grant = approval.grant.as_ref().map(|terms| {
                let runs = if terms.attributes.is_empty() {
                    String::new()
                } else {
                    format!(" in runs with {}", json(&terms.attributes))
                };
                format!(
                    " and like calls{}{runs}, {} in all{}",
                    patterns(&terms.args),
                    terms.times,
                    until(Some(terms.until))
                )
            });
            (
                "approve",
                format!(
                    "held action {}{}{}",
                    approval.hold.id,
                    witnessed.unwrap_or_default(),
                    grant.unwrap_or_default()
                ),
            )
        }
        Act::Reject { hold, message } => (
            "reject",
            format!("held action {}: {message}", hold.id).trim_end_matches([':', ' ']).into(),
        ),
        Act::Refuse(refused) => ("refuse", refusal(refused)),
        Act::Withdraw { refusal_id, channel } => (
            "withdraw",
            format!(
                "refusal {refusal_id}{}",
                channel.as_ref().map(|how| format!(", asked over {how}")).unwrap_or_default()
            ),
        ),
        Act::EnterStasis { target, note } => (
            "stasis",
            format!("of {} {note}", target.as_deref().unwrap_or("everything")).trim_end().into(),
        ),
        Act::ExitStasis { stasis } => ("stasis_exit", format!("stasis {}", stasis.id)),
        Act::Resolve { decision, result } => {
            ("resolve", format!("decision {}: {result}", decision.id))
        }
        Act::Promote { name, content, note } => {
            ("promote", format!("note {} as data.facts.{name} = {}", note.id, json(content)))
        }
        Act::Clear { holders } => ("clear", format!("the labels of {}", json(holders))),
        Act::Erase { records, old } => {
            let listed = (!records.is_empty()).then(|| json(records));
            let aged = old.as_ref().map(|old| match old.except.is_empty() {
                true => format!("every record before {}", old.before),
                false => format!("every record before {} except {}", old.before, json(&old.except)),
            });
            let all = Vec::from_iter(listed.into_iter().chain(aged));
            ("erase", format!("the payloads of {}", all.join(", and of ")))
        }
    }
}

pub fn scope(scope: &Scope) -> String {
    let list = |names: &std::collections::BTreeSet<String>, all: &str| {
        if names.is_empty() {
            all.into()
        } else {
            Vec::from_iter(names.iter().map(String::as_str)).join(",")
        }
    };
    let attributes = String::from_iter(
        scope.attributes.iter().map(|(name, value)| format!(" run.{name}={value}")),
    );
    format!("{}/{}{attributes}", list(&scope.targets, "*"), list(&scope.operations, "*"))
}

pub fn patterns(patterns: &Patterns) -> String {
    patterns.iter().map(|(source, pattern)| format!(" {source}={pattern}")).collect()
}

pub fn standing(roles: &std::collections::BTreeSet<Role>, approves: &Scope) -> String {
    let roles = Vec::from_iter(roles.iter().map(|role| role.word())).join(", ");
    let limit = (*approves != Scope::default()).then(|| format!("; approves {}", scope(approves)));
    format!("{}{}", if roles.is_empty() { "no role" } else { &roles }, limit.unwrap_or_default())
}

/// Each cause for asking, in words.
pub fn causes(decision: &Decision, payload: Option<&Payload>) -> Vec<String> {
    // Causes list the `ask` rules first, in the order of their reasons.
    let mut asks =
        payload.and_then(|payload| payload.rules.as_ref()).into_iter().flat_map(|rules| &rules.ask);
    let words = decision.ruling.causes.iter().map(|cause| match cause {
        Cause::Ask(_) => asks
            .next()
            .map_or_else(|| "a rule asks".into(), |reason| format!("rule {}", json(reason))),
        Cause::Budget(meter) => format!("it passes the budget {meter}"),
        Cause::Consent => "the bearer must consent".into(),
        Cause::Unknown(id) => format!("the same action in decision {id} has an unknown outcome"),
        Cause::Irreversible => "it is irreversible, with no budget over time".into(),
    });
    words.collect()
}

/// Why it began, and what ending it does.
pub fn consequence(stasis: &Stasis) -> String {
    match stasis.cause {
        StasisCause::Person => format!("entered by {}. {}", stasis.by.as_deref().unwrap_or_default(), stasis.note),
        StasisCause::Integrity => "the ledger failed an integrity check. Export and verify it first.".into(),
        StasisCause::WriteFailure => "the ledger could not be written for a while.".into(),
        StasisCause::Clock => format!("the clock jumped. This accepts the gate's clock; yours reads {}.", time(SystemClock.wall())),
        StasisCause::Restored => "the ledger is older than one that the gate had signed. Refusals are back. This voids approvals and \
            grants and makes open outcomes unknown. All else since the backup is lost, and its ids will be used again: first redo any \
            ratification, revocation, change of people or keys, stasis and erasure."
            .into(),
    }
}

pub fn time(ms: Millis) -> String {
    let moment =
        i64::try_from(ms / 1_000).ok().and_then(|second| jiff::Timestamp::from_second(second).ok());
    moment.map_or_else(|| "never".into(), |moment| moment.to_string())
}

/// The start of some text, for a listing that is not the place to judge it.
pub fn brief(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", text.get(..end).unwrap_or_default()),
        None => text.into(),
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn refusal(
    Refusal { refusal_id, bearer_id, scope, expires_at, provenance, .. }: &Refusal,
) -> String {
    let witnessed = match &provenance.verified_by {
        by if by == bearer_id => String::new(),
        by => format!(", witnessed by {by} over {}", provenance.channel),
    };
    let operation = scope.operation.as_deref().unwrap_or("*");
    format!(
        "{bearer_id} says no to {}/{operation}{}{}{witnessed} ({refusal_id})",
        scope.target,
        patterns(&scope.args),
        until(*expires_at)
    )
}

fn until(end: Option<u64>) -> String {
    end.map(|end| format!(", until {}", time(end))).unwrap_or_default()
}
