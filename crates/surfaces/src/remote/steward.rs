//! The gate's side of a host's tunnel. To the pipeline it is a surface, whose effect is far away.

use std::sync::Arc;
use std::time::Duration;

use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{Charter, Digest, Drift, Id, Intent, Kind, Outcome, Proposal, SandboxGrants};
use lychgate_gate::{
    Abandoned, Called, Caller, GateError, Memory, NewRun, Pass, Permit, Story, Surface, Token, Wait,
};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadHalf, WriteHalf};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::RemoteError;
use super::redaction::without_secrets;
use super::wire::{Action, Answer, Ask, Deed, Standing, receive_bytes, send, subject};
use crate::enclosure::{Bounds, Briefing};
use crate::http::Proxy;
use crate::metered::{Metered, Room};
use crate::share::Held;

/// For the next question to arrive whole.
const ASK_TIME_MAX: Duration = Duration::from_secs(120);
const MACHINE_CHARS_MAX: usize = 64;

struct Steward<'a, S> {
    proxy: &'a Proxy,
    /// The host's delegation.
    host: Id,
    input: Mutex<Metered<ReadHalf<S>>>,
    output: Mutex<WriteHalf<S>>,
}

/// One action on its way through the pipeline.
struct Errand<'a, S> {
    steward: &'a Steward<'a, S>,
    /// For a launch: the bounds that it was planned within.
    bounds: Option<Digest>,
}

/// Answers a host, which has shown the token of the application `host`, until it leaves.
pub async fn serve_host(
    proxy: &Proxy,
    host: Id,
    room: Room,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
) -> Option<()> {
    let (input, output) = tokio::io::split(stream);
    let input = Metered::new(input, Some(room)).into();
    let steward = Steward { proxy, host, input, output: output.into() };
    loop {
        let (ask, _charge) = tokio::select! {
            ask = timeout(ASK_TIME_MAX, steward.hear()) => ask.ok()??,
            () = proxy.guests.closing() => return None,
        };
        let answer = steward.answer(ask).await.unwrap_or_else(|error| Answer::Failed(error.into()));
        steward.say(&answer).await?;
        // An exchange that was given up may have left half of a message behind.
        if matches!(answer, Answer::Decided(reply) if reply.outcome == Some(Outcome::Unknown)) {
            return None;
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Steward<'_, S> {
    async fn answer(&self, ask: Ask) -> Result<Answer, GateError> {
        let gate = &self.proxy.gate;
        let reach = gate.reach_of_application(self.host).await?;
        let decided = |called: Called<()>| Answer::Decided(called.reply.into());
        Ok(match ask {
            Ask::Brief => {
                let reaches = |target: &str| reach.reaches_target(target);
                let Ok(doors) = self.proxy.doors.open(|_| true) else {
                    let error = "the gate cannot list its own doors";
                    return Ok(Answer::Failed(RemoteError::new("server", error, "")));
                };
                let mut briefing = Briefing::new(self.proxy, &gate.charter(), reaches);
                briefing.door_ports.extend(doors.iter().map(std::net::SocketAddr::port));
                Answer::Brief { root: gate.identity().await?.root, briefing: briefing.into() }
            }
            Ask::Open { task, attributes, home } => {
                let (token, memory) = (Token::generate(), Some(Memory::RemoteHome(home)));
                let run =
                    NewRun { task, attributes, memory, life: Duration::MAX, ..NewRun::default() };
                let actor = gate.open_run(self.host, run, Some(&token)).await?.0.actor().clone();
                let (run, token) = (actor.run, token.reveal().into());
                Answer::Opened { run, agent: actor.agent, attributes: actor.attributes, token }
            }
            Ask::End(run) => gate.end_run(self.host, run).await.map(|()| Answer::Nothing)?,
            Ask::Decide(action) => {
                let (caller, proposal) = (self.own_run(&action).await?, self.proposal(&action));
                let (bounds, wait) = match action.deed {
                    Deed::Launch(bounds) => (Some(bounds), Wait::AsProxied),
                    Deed::Apply | Deed::ApplyIgnored => (None, Wait::For(Duration::ZERO)),
                };
                // A host that waits says nothing, so anything that is read means that it has gone.
                let gone = async {
                    let _ = self.input.lock().await.read_u8().await;
                    Abandoned::Left
                };
                let errand = Errand { steward: self, bounds };
                decided(gate.call(&errand, &caller, proposal, wait, gone).await?)
            }
            Ask::Foresee(action) => {
                let (caller, lines) =
                    (self.own_run(&action).await?, self.proxy.lines(&gate.charter()));
                let leaks = |bytes: &[u8]| lines.leaks(bytes);
                match self.proposal(&action).and_then(|intent| without_secrets(intent, leaks)) {
                    Ok(intent) => {
                        let (verdict, reason, rules) = gate.foresee(&caller, intent).await?;
                        Answer::Forecast(verdict, reason, rules)
                    }
                    Err(_) => Answer::Nothing,
                }
            }
            Ask::Standing(id) => self
                .own_changes(id)
                .await?
                .map_or(Answer::Nothing, |story| Answer::Standing(Standing::of(&story))),
            Ask::Resume(id) | Ask::Withdraw(id) | Ask::CutShort(id)
                if self.own_changes(id).await?.is_none() =>
            {
                Answer::Nothing
            }
            Ask::Resume(item) => {
                let errand = Errand { steward: self, bounds: None };
                gate.resume(&errand, item).await?.map_or(Answer::Nothing, decided)
            }
            Ask::Withdraw(item) => {
                gate.end_item(item, SandboxGrants::CHANGES).await.map(|()| Answer::Nothing)?
            }
            Ask::CutShort(id) => {
                gate.report(id, Outcome::Failed).await.map(|()| Answer::Nothing)?
            }
            Ask::Redeem | Ask::Outcome(_) => {
                Answer::Failed(RemoteError::new("bad-request", "nothing is on offer", ""))
            }
        })
    }

    /// INVARIANT: a host speaks only for the runs that it has opened.
    async fn own_run(&self, action: &Action) -> Result<Caller, GateError> {
        let gate = &self.proxy.gate;
        match gate.authenticate(action.token.as_bytes()).await? {
            Pass::Agent(caller) if gate.is_opener(self.host, caller.actor().run).await? => {
                Ok(caller)
            }
            Pass::Agent(_) | Pass::Application(_) | Pass::Adapter(_) => Err(GateError::BadToken),
        }
    }

    /// INVARIANT: and it reads, resumes and reports on nothing but those runs' changes to files.
    async fn own_changes(&self, id: Id) -> Result<Option<Story>, GateError> {
        let story = match self.proxy.gate.story(id).await {
            Err(GateError::NotFound(..)) => return Ok(None),
            story => story?,
        };
        // A malformed proposal has no kind.
        let is_own = story.decision.kind.is_none_or(|kind| kind == Kind::Files)
            && self.proxy.gate.is_opener(self.host, story.decision.run).await?;
        Ok(is_own.then_some(story))
    }

    /// The gate itself names the surface, and says on whose word the arguments stand.
    fn proposal(&self, action: &Action) -> Proposal {
        let (target, operation) = match action.deed {
            Deed::Launch(_) => (SandboxGrants::TARGET, SandboxGrants::LAUNCH),
            Deed::Apply => (SandboxGrants::CHANGES, SandboxGrants::APPLY),
            Deed::ApplyIgnored => (SandboxGrants::CHANGES, SandboxGrants::APPLY_IGNORED),
        };
        let unread = |malformed: &Malformed| Malformed {
            fault: "its host could not put it in canonical form".into(),
            digest: malformed.digest,
        };
        let bytes = action.args.as_ref().map_err(unread)?.get().as_bytes();
        let mut args = airlock::parse(bytes).map_err(|malformed| unread(&malformed))?;
        let machine = String::from_iter(action.machine.chars().take(MACHINE_CHARS_MAX));
        if let Some(args) = args.as_object_mut() {
            let witness = json!({ "machine": machine, "delegation": self.host });
            args.insert(SandboxGrants::ATTESTED_BY.into(), witness);
        }
        Intent::new(target, operation, Some(args), bytes)
    }

    async fn hear(&self) -> Option<(Ask, Option<Held>)> {
        let input = &mut *self.input.lock().await;
        let bytes = receive_bytes(input).await.ok()?;
        let held = input.end_message(&bytes, Ask::BULK_BYTES_MAX).ok()?;
        Some((Ask::parse(&bytes)?, held))
    }

    async fn say(&self, answer: &Answer) -> Option<()> {
        send(&mut *self.output.lock().await, answer).await.ok()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Surface for Errand<'_, S> {
    type Output = ();

    async fn observe(
        &self,
        charter: &Arc<Charter>,
        proposal: Proposal,
    ) -> (Proposal, Option<Drift>) {
        if self.bounds.is_some_and(|planned| planned != Bounds::of(charter).digest()) {
            let fault = "the sandbox's grants have changed since it was planned; run it again";
            return (Err(Malformed::new(fault, b"")), None);
        }
        let lines = self.steward.proxy.lines(charter);
        (proposal.and_then(|intent| without_secrets(intent, |bytes| lines.leaks(bytes))), None)
    }

    async fn perform(&self, permit: Permit) -> (Outcome, ()) {
        let offer = async { self.steward.say(&Answer::Offer).await.and(self.steward.hear().await) };
        let is_wanted = matches!(timeout(ASK_TIME_MAX, offer).await, Ok(Some((Ask::Redeem, _))));
        let Some(action) = permit.redeem().filter(|_| is_wanted) else {
            return (Outcome::Failed, ());
        };
        let released =
            Answer::Released { decision: action.decision, subject: subject(&action.intent) };
        match self.steward.say(&released).await.and(self.steward.hear().await) {
            Some((Ask::Outcome(outcome), _)) => (outcome, ()),
            _ => (Outcome::Unknown, ()),
        }
    }
}
