//! A message for Slack's incoming webhooks, and for servers that take the same form.
//!
//! INVARIANT: free text goes only in `plain_text`, which is not parsed. The headline is markup, so
//! it has only our own words, numbers, the link, and ratified names cut down to harmless letters.

use lychgate_core::{Outcome, Visible};
use serde_json::{Value, json};

use super::message::{Action, Arguments, Message, Stasis, Subject};

/// Slack rejects a section of more than 3,000 characters.
const TEXT_BYTES_MAX: usize = 2_900;
const NAME_CHARACTERS_MAX: usize = 128;

pub fn body(message: &Message, project: &str, link: Option<&str>) -> Value {
    let (mut headline, details) = match &message.subject {
        Subject::Hold { action, reason, .. } => {
            (format!("{} is held ({reason})", named(action)), particulars(action))
        }
        Subject::Outcome { action, result } => {
            let result = match result {
                Outcome::Done => "was done",
                Outcome::NoEffect => "had no effect",
                Outcome::Failed => "failed",
                Outcome::Unknown => "has an unknown outcome",
            };
            (format!("{} {result}", named(action)), particulars(action))
        }
        Subject::Entered(stasis) => (
            format!("{} has begun ({})", scope(stasis), stasis.cause),
            Vec::from_iter((!stasis.note.is_empty()).then(|| format!("Note: {}", stasis.note))),
        ),
        Subject::Exited(stasis) => (format!("{} has ended", scope(stasis)), Vec::new()),
        Subject::Test {} => ("This is a test of Lychgate's notifications".into(), Vec::new()),
    };
    if !project.is_empty() {
        headline = format!("{}: {headline}", code(project));
    }
    headline.extend(link.map(|link| format!(" <{}|Open>", escaped(link).replace('|', "%7C"))));
    let marked = json!({ "type": "mrkdwn", "text": headline, "verbatim": true });
    let plain = details.iter().map(|text| {
        json!({ "type": "plain_text", "text": escaped(&Visible(text).to_string()), "emoji": false })
    });
    let blocks =
        [marked].into_iter().chain(plain).map(|text| json!({ "type": "section", "text": text }));
    json!({
        "text": headline, "blocks": Vec::from_iter(blocks),
        "unfurl_links": false, "unfurl_media": false,
    })
}

fn named(Action { decision, target, operation, .. }: &Action) -> String {
    format!("Decision {decision}, {} {},", code(target), code(operation))
}

fn particulars(Action { agent, run, arguments, .. }: &Action) -> Vec<String> {
    let arguments = arguments.as_ref().map(|arguments| match arguments {
        Arguments::Given(arguments) => format!("Arguments: {arguments}"),
        Arguments::Omitted(why) => format!("The arguments are left out: {why}"),
    });
    [format!("Agent {agent}, run {run}")].into_iter().chain(arguments).collect()
}

fn scope(Stasis { stasis, target, .. }: &Stasis) -> String {
    format!("Stasis {stasis} of {}", target.as_deref().map_or_else(|| "everything".into(), code))
}

/// A name as a span of code that it cannot close, with nothing that makes a link or a mention.
fn code(name: &str) -> String {
    let harmless = |c: char| match c {
        '.' => '․',
        _ if c.is_alphanumeric() || "-_/ ".contains(c) => c,
        _ => '?',
    };
    format!("`{}`", String::from_iter(name.chars().take(NAME_CHARACTERS_MAX).map(harmless)))
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            _ if escaped.len() >= TEXT_BYTES_MAX => return escaped + "… (cut short)",
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            _ => escaped.push(c),
        }
    }
    escaped
}
