//! From a form to a signed statement, in two steps: the person is shown it, and then signs it.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use lychgate_core::{
    Act, Approval, Digest, GrantTerms, Id, Link, Millis, Patterns, Reason, Refusal, RefusalScope,
    Rejection, Signed, Source, Verdict, Visible,
};
use lychgate_gate::{Clock, GateError, SystemClock, statement};
use lychgate_surfaces::files::Note;
use serde::Deserialize;
use serde_json::json;

use super::Guest;
use super::session::{Visit, form};
use crate::http::{self, Failure};
use crate::{Submitted, words};

/// The fields of any of the forms, as text.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Form {
    act: String,
    id: String,
    hash: Option<Digest>,
    minutes: String,
    times: String,
    argument: String,
    pattern: String,
    message: String,
    /// `TARGET` or `TARGET/OPERATION`.
    surface: String,
}

pub async fn prepare(visit: Visit, body: Body) -> Result<Response, Failure> {
    let form: Form = form(body).await?;
    let (gate, name) = (visit.console.gate()?, visit.viewer.name().unwrap_or_default());
    let surface = form
        .surface
        .split_once('/')
        .map_or((&*form.surface, None), |(target, operation)| (target, Some(operation)));
    let (title, meaning, act) = match &*form.act {
        "approve" | "grant" | "reject" => answer(&visit, &form).await?,
        "refuse" => {
            let scope = RefusalScope {
                target: surface.0.into(),
                operation: surface.1.map(Into::into),
                args: form.patterns()?,
            };
            let meaning = "From the moment that you sign, nothing that this covers is done in your name. No rule, approver or restart can override it, and only you can withdraw it.";
            (
                "Refuse this?",
                meaning.into(),
                Act::Refuse(Refusal::own(name, scope, form.until()?, lychgate_gate::random())),
            )
        }
        "withdraw" => {
            let meaning = "What it covered can be done in your name again, if the rules allow it.";
            (
                "Withdraw your refusal?",
                meaning.into(),
                Act::Withdraw { refusal_id: form.id.clone(), channel: None },
            )
        }
        "veto" => {
            let (id, _) = visit
                .viewer
                .recovery()
                .ok_or_else(|| Failure::bad_request("your key is not being replaced"))?;
            ("Keep your key?", "The other key gets no say in your name.".into(), Act::Revoke { id })
        }
        "stop" => {
            let target = Some(surface.0.to_owned()).filter(|target| !target.is_empty());
            if target.as_ref().is_some_and(|target| !gate.charter().targets.contains_key(target)) {
                return Err(Failure::bad_request("there is no such target"));
            }
            let meaning = "Nothing more is allowed there until a ratifier ends it.";
            (
                "Enter stasis?",
                meaning.into(),
                Act::EnterStasis { target, note: form.message.clone() },
            )
        }
        "resume" => {
            let stasis = form.link()?;
            let known = visit
                .stases
                .get(&stasis.id)
                .ok_or_else(|| Failure::bad_request("that stasis has ended"))?;
            (
                "Let the gate allow again?",
                format!("Cause: {}", words::consequence(known)),
                Act::ExitStasis { stasis },
            )
        }
        _ => return Err(Failure::bad_request("there is no such act")),
    };
    let statement = statement(visit.root, act, SystemClock.wall(), false);
    let (kind, said) = words::act(&statement.act);
    let reply = json!({
        "title": title, "meaning": Visible(&meaning).to_string(), "summary": Visible(&format!("{kind}: {said}")).to_string(),
        "text": statement.text(), "by_passkey": visit.session.guest.is_none(),
    });
    visit.session.keep(statement);
    Ok(http::json(StatusCode::OK, &reply))
}

pub async fn submit(visit: Visit, body: Body) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    struct Signing {
        text: String,
        proof: String,
        assertion: Option<String>,
    }
    let (gate, Signing { text, proof, assertion }) = (visit.console.gate()?, form(body).await?);
    let unknown = || {
        Failure::new(
            StatusCode::FORBIDDEN,
            "not-prepared",
            "this is used up, or was not prepared in your session; reload the page",
        )
    };
    let act = visit.session.take(&text, &proof).ok_or_else(unknown)?.act;
    let signature = match (visit.session.guest.clone(), visit.session.key.as_ref().zip(assertion)) {
        (Some(Guest::Keyholder(_, sign)), _) => {
            let text = text.clone();
            let signed = tokio::task::spawn_blocking(move || sign(&text))
                .await
                .map_err(|_| GateError::Stopped)?;
            signed.map_err(|why| Failure::new(StatusCode::FORBIDDEN, "key", why))?
        }
        (None, Some((key, assertion))) => format!("{key} {assertion}"),
        (Some(Guest::Reader), _) | (None, None) => {
            return Err(GateError::from(Rejection::Signature).into());
        }
    };
    let signed = Signed::new(text, vec![signature], false).map_err(GateError::from)?;
    // A task of its own sees approved files through to the disk even if the browser goes away.
    let (gate, changes) = (gate.clone(), visit.console.source.changes().cloned());
    let submitted =
        tokio::spawn(async move { Submitted::to(&gate, changes.as_ref(), signed).await });
    let submitted = submitted.await.map_err(|_| GateError::Stopped)??;
    Ok(http::json(StatusCode::OK, &json!({ "said": said(&act, &submitted) })))
}

/// The hash comes from the page that showed the action, so the answer binds what was shown.
async fn answer(visit: &Visit, form: &Form) -> Result<(&'static str, String, Act), Failure> {
    let hold = form.link()?;
    let item = visit.console.gate()?.pending(visit.viewer.clone(), Some(hold.id), 1).await?.pop();
    let item = item
        .filter(|item| item.hold.hash == hold.hash)
        .ok_or(GateError::from(Rejection::NotPending(hold.id)))?;
    let what = format!("{}/{} by {}", item.hold.target, item.hold.operation, item.hold.agent);
    let approval = |grant| Act::Approve(Approval { hold, witnessing: None, grant });
    Ok(match &*form.act {
        "reject" => (
            "Reject it?",
            format!("{what} is not done, and the agent is told so."),
            Act::Reject { hold, message: form.message.clone() },
        ),
        "approve" => (
            "Approve it once?",
            format!("{what} goes ahead once, if nothing else stops it."),
            approval(None),
        ),
        _ => {
            let until = form.until()?.ok_or_else(|| Failure::bad_request("a grant must end"))?;
            let times = number(&form.times, "calls")?;
            let (payload, args) = (item.exact.entry()?.payload()?, form.patterns()?);
            let attributes = payload.actor.attributes;
            let is_given = |source: &Source| {
                payload
                    .proposal
                    .as_ref()
                    .is_ok_and(|intent| source.find(intent.args(), &attributes).is_some())
            };
            if !args.keys().all(is_given) {
                return Err(Failure::bad_request("this call has no such argument"));
            }
            let reach = if args.is_empty() {
                "whatever their arguments"
            } else {
                "if their argument matches"
            };
            let meaning =
                format!("{what} goes ahead, and so do like calls, {reach}, with no one asked.");
            (
                "Grant it for a while?",
                meaning,
                approval(Some(GrantTerms { until, times, args, attributes })),
            )
        }
    })
}

/// An approval is only an input, so this says what came of it.
fn said(act: &Act, Submitted { accepted, changes, .. }: &Submitted) -> String {
    let is_amiss = |note: &Note| !matches!(note, Note::Applied { .. } | Note::Waiting { .. });
    let outcome = match (act, accepted.now) {
        (Act::Approve(_), _) if changes.iter().any(is_amiss) => {
            "Approved, but not every file was applied: see `lychgate changes show`.".into()
        }
        (Act::Approve(Approval { grant: Some(_), .. }), Some((Verdict::Allow, _)) | None) => {
            "Approved. It goes ahead, and so do like calls.".into()
        }
        (Act::Approve(_), Some((Verdict::Allow, _)) | None) => {
            "Approved. It goes ahead once.".into()
        }
        (Act::Approve(_), Some((_, Reason::NeedsApproval))) => {
            "Approved. It still needs another approver or a bearer's consent, or has a new cause."
                .into()
        }
        (Act::Approve(_), Some((verdict, reason))) => {
            format!("Approved, but as things stand it gets {verdict} ({reason}).")
        }
        (Act::Reject { .. }, _) => "Rejected.".into(),
        (Act::Refuse(_), _) => "Refused. It holds from now on.".into(),
        (Act::Revoke { .. }, _) => "Your key stays.".into(),
        (Act::Withdraw { .. }, _) => "Withdrawn.".into(),
        (Act::EnterStasis { .. }, _) => "Stasis is in force.".into(),
        _ => "That stasis has ended.".to_owned(),
    };
    format!("{outcome} Your signature is record {}.", accepted.record.id)
}

impl Form {
    fn link(&self) -> Result<Link, Failure> {
        let link = self.id.parse::<Id>().ok().zip(self.hash).map(|(id, hash)| Link { id, hash });
        link.ok_or_else(|| Failure::bad_request("the form names no record"))
    }

    fn until(&self) -> Result<Option<Millis>, Failure> {
        let minutes =
            (!self.minutes.is_empty()).then(|| number(&self.minutes, "minutes")).transpose()?;
        Ok(minutes.map(|minutes| SystemClock.wall() + minutes * 60_000))
    }

    fn patterns(&self) -> Result<Patterns, Failure> {
        match (self.argument.trim(), self.pattern.trim()) {
            ("", "") => Ok(Patterns::new()),
            ("", _) | (_, "") => Err(Failure::bad_request(
                "give both an argument and what it must match, or neither",
            )),
            (argument, pattern) => Ok([(argument.to_owned().into(), pattern.into())].into()),
        }
    }
}

fn number(text: &str, of: &str) -> Result<u64, Failure> {
    let number = text.parse().ok().filter(|number| (1..=1_000_000).contains(number));
    number.ok_or_else(|| {
        Failure::bad_request(format!("the number of {of} must be from 1 to 1,000,000"))
    })
}
