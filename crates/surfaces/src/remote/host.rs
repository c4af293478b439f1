//! The machine that an agent runs on. It plans and performs, and the gate decides.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lychgate_core::{
    Attributes, Digest, Hex, Id, Millis, Outcome, Proposal, Reason, SandboxGrants, Verdict,
};
use lychgate_gate::{Clock, Reply, SystemClock};
use parking_lot::Mutex;

use super::RemoteError;
use super::link::{Link, To, Tunnel};
use super::register::Register;
use super::wire::{Action, Answer, Ask, Deed, Standing, receive, send, subject};
use crate::enclosure::Briefing;

/// How long after asking for it a release can be used.
const RELEASE_LIFE_MS: Millis = 5_000;
const ANSWER_TIME_MAX: Duration = Duration::from_secs(120);
/// A tunnel is used again only this soon, since a question lost on a dead one is not asked twice.
const IDLE_TIME_MAX: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, RemoteError>;

pub struct Host {
    /// The ledger's.
    pub root: Digest,
    /// As it was when this host connected.
    pub briefing: Briefing,
    pub(crate) link: Link,
    register: Register,
    idle: Mutex<Option<(Instant, Tunnel)>>,
}

/// A run that a host has opened.
#[derive(Clone)]
pub struct HostedRun {
    pub id: Id,
    pub agent: String,
    pub attributes: Attributes,
    pub host: Arc<Host>,
    /// With the run's own token, which is all that its agent gets.
    pub(crate) link: Link,
    _entry: Arc<File>,
}

/// What stands for a permit away from the gate: its word that it has redeemed one.
///
/// INVARIANT: it is made in one place, cannot be cloned, soon expires and names what was judged.
#[must_use]
pub(crate) struct Release {
    decision: Id,
    subject: Option<String>,
    expires: Millis,
}

/// What came of a decision.
pub(crate) enum Ruled<T> {
    Performed(Id, T),
    Stopped(Box<Reply>),
}

impl Release {
    /// Call this just before the effect. Gives the decision, and the subject that it was about.
    pub fn redeem(self) -> Option<(Id, String)> {
        Some((self.decision, self.subject?)).filter(|_| SystemClock.elapsed().1 < self.expires)
    }

    /// As [`Self::redeem`], if it is for just this proposal.
    pub fn redeem_for(self, proposal: &Proposal) -> Option<Id> {
        let (decision, judged) = self.redeem()?;
        (subject(proposal.as_ref().ok()?)? == judged).then_some(decision)
    }
}

impl Host {
    /// `link` has an application's token. `runs` is where hosts on this machine note their open
    /// runs, and any that one of them could not end is ended now.
    pub async fn connect(link: Link, runs: &Path) -> Result<Arc<Self>> {
        let (briefing, register, idle) = Default::default();
        let host = Self { root: Digest::ZERO, briefing, link, register, idle };
        let Answer::Brief { root, briefing } = host.ask(&Ask::Brief).await? else {
            return Err(host.confused());
        };
        let opener = Digest::of(&[&root.0, host.link.token().as_bytes()].concat());
        let register = Register(runs.join(format!("{:.16}", opener.to_string())));
        let host = Self { root, briefing: *briefing, register, ..host };
        for run in host.register.abandoned() {
            host.end_run(run).await?;
        }
        Ok(host.into())
    }

    /// Runs with the same `home` share their labels.
    pub async fn open_run(
        self: &Arc<Self>,
        task: String,
        attributes: Attributes,
        home: Hex<16>,
    ) -> Result<HostedRun> {
        let Answer::Opened { run, agent, attributes, token } =
            self.ask(&Ask::Open { task, attributes, home }).await?
        else {
            return Err(self.confused());
        };
        let entry = match self.register.enter(run) {
            Ok(entry) => entry,
            Err(error) => {
                self.end_run(run).await?;
                let error = format!("{}: {error}", self.register.0.display());
                return Err(RemoteError::new("file", error, ""));
            }
        };
        Ok(HostedRun {
            id: run,
            agent,
            attributes,
            host: self.clone(),
            link: self.link.with_token(token),
            _entry: entry.into(),
        })
    }

    /// Has held changes decided again, and performs them, if their approvals now cover them.
    pub(crate) async fn resume<T>(
        &self,
        item: Id,
        perform: impl AsyncFnOnce(Release) -> (Outcome, T),
    ) -> Result<Option<Ruled<T>>> {
        self.rule(&Ask::Resume(item), ANSWER_TIME_MAX, perform).await
    }

    pub(crate) async fn standing(&self, decision: Id) -> Result<Option<Standing>> {
        match self.ask(&Ask::Standing(decision)).await? {
            Answer::Standing(standing) => Ok(Some(standing)),
            Answer::Nothing => Ok(None),
            _ => Err(self.confused()),
        }
    }

    pub(crate) async fn withdraw(&self, item: Id) -> Result<()> {
        self.ask(&Ask::Withdraw(item)).await.map(drop)
    }

    pub(crate) async fn report_cut_short(&self, decision: Id) -> Result<()> {
        self.ask(&Ask::CutShort(decision)).await.map(drop)
    }

    /// Whether these bytes hold its own token, which neither its agent nor the ledger may have.
    pub(crate) fn leaks(&self, bytes: &[u8]) -> bool {
        memchr::memmem::find(bytes, self.link.token().as_bytes()).is_some()
    }

    async fn end_run(&self, run: Id) -> Result<()> {
        match self.ask(&Ask::End(run)).await {
            // A run that the gate does not find has ended already.
            Err(error) if error.code != "not-found" => return Err(error),
            _ => self.register.strike(run),
        }
        Ok(())
    }

    async fn rule<T>(
        &self,
        ask: &Ask,
        patience: Duration,
        perform: impl AsyncFnOnce(Release) -> (Outcome, T),
    ) -> Result<Option<Ruled<T>>> {
        let mut tunnel = self.tunnel().await?;
        let mut answer = self.exchange(&mut tunnel, ask, patience).await?;
        let (is_offered, asked) = (matches!(answer, Answer::Offer), SystemClock.elapsed().1);
        if is_offered {
            answer = self.exchange(&mut tunnel, &Ask::Redeem, ANSWER_TIME_MAX).await?;
        }
        let ruled = match answer {
            Answer::Released { decision, subject } if is_offered => {
                let release = Release { decision, subject, expires: asked + RELEASE_LIFE_MS };
                let (outcome, output) = perform(release).await;
                // It has happened whether or not the gate hears of it. If not, its outcome is unknown.
                let _ = self.exchange(&mut tunnel, &Ask::Outcome(outcome), ANSWER_TIME_MAX).await;
                return Ok(Some(Ruled::Performed(decision, output)));
            }
            Answer::Decided(reply) => Some(Ruled::Stopped(reply)),
            Answer::Nothing => None,
            _ => return Err(self.confused()),
        };
        *self.idle.lock() = (!is_offered).then(|| (Instant::now(), tunnel));
        Ok(ruled)
    }

    async fn ask(&self, ask: &Ask) -> Result<Answer> {
        let mut tunnel = self.tunnel().await?;
        let answer = self.exchange(&mut tunnel, ask, ANSWER_TIME_MAX).await?;
        *self.idle.lock() = Some((Instant::now(), tunnel));
        Ok(answer)
    }

    async fn tunnel(&self) -> Result<Tunnel> {
        let idle = self.idle.lock().take();
        match idle.filter(|(since, _)| since.elapsed() < IDLE_TIME_MAX) {
            Some((_, tunnel)) => Ok(tunnel),
            None => self.link.open(To::Host).await,
        }
    }

    async fn exchange(&self, tunnel: &mut Tunnel, ask: &Ask, patience: Duration) -> Result<Answer> {
        let exchange = async {
            send(tunnel, ask).await?;
            receive(tunnel).await
        };
        match tokio::time::timeout(patience, exchange).await {
            Ok(Ok(Answer::Failed(error))) => Err(error),
            Ok(answer) => answer.map_err(|error| self.link.lost(error)),
            Err(_) => Err(self.link.lost("it did not answer in time")),
        }
    }

    fn confused(&self) -> RemoteError {
        self.link.lost("its answer does not fit the question")
    }
}

impl HostedRun {
    pub fn token(&self) -> &str {
        self.link.token()
    }

    pub async fn end(&self) -> Result<()> {
        self.host.end_run(self.id).await
    }

    /// Puts a launch or a set of changes to the gate, and performs it if that is allowed.
    pub(crate) async fn decide<T>(
        &self,
        operation: &str,
        proposal: &Proposal,
        perform: impl AsyncFnOnce(Release) -> (Outcome, T),
    ) -> Result<Ruled<T>> {
        // A launch may wait for a person, for as long as the charter says.
        let patience =
            if operation == SandboxGrants::LAUNCH { Duration::MAX } else { ANSWER_TIME_MAX };
        let ruled = self
            .host
            .rule(&Ask::Decide(self.action(operation, proposal)), patience, perform)
            .await?;
        ruled.ok_or_else(|| self.host.confused())
    }

    pub(crate) async fn foresee(
        &self,
        operation: &str,
        proposal: &Proposal,
    ) -> Result<(Verdict, Reason, Vec<String>)> {
        match self.host.ask(&Ask::Foresee(self.action(operation, proposal))).await? {
            Answer::Forecast(verdict, reason, rules) => Ok((verdict, reason, rules)),
            Answer::Nothing => Ok((Verdict::Deny, Reason::Malformed, Vec::new())),
            _ => Err(self.host.confused()),
        }
    }

    fn action(&self, operation: &str, proposal: &Proposal) -> Action {
        let deed = match operation {
            SandboxGrants::LAUNCH => Deed::Launch(self.host.briefing.bounds.digest()),
            SandboxGrants::APPLY_IGNORED => Deed::ApplyIgnored,
            _ => Deed::Apply,
        };
        let machine = rustix::system::uname().nodename().to_string_lossy().into();
        let args = proposal.as_ref().map(|intent| crate::raw(intent.args())).map_err(Clone::clone);
        Action { token: self.token().into(), machine, deed, args }
    }
}

#[cfg(test)]
mod tests {
    use lychgate_core::Intent;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_is_for_what_was_judged_and_not_for_long() {
        let launch =
            |args| Intent::new(SandboxGrants::TARGET, SandboxGrants::LAUNCH, Some(args), b"");
        let judged = launch(json!({ "command": ["a"], "attested_by": {} })).unwrap();
        let release = |life| Release {
            decision: 7,
            subject: subject(&judged),
            expires: SystemClock.elapsed().1 + life,
        };
        let [same, other] = ["a", "b"].map(|word| launch(json!({ "command": [word] })));
        assert_eq!(release(RELEASE_LIFE_MS).redeem_for(&same), Some(7));
        assert_eq!(release(RELEASE_LIFE_MS).redeem_for(&other), None);
        assert_eq!(release(0).redeem_for(&same), None);
    }
}
