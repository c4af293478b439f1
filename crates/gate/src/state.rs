//! Reading a target's state. The read is an action of its own, which takes the usual path.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lychgate_core::{Id, Intent, Millis, Provider, Reading, Rulebook};
use serde_json::Value;

use crate::{Caller, Gate};

/// The read's decision and its answer, out of the airlock; or why there is none, for the agent.
pub type Read = Result<(Id, Value), String>;

/// Whatever can perform a provider's operation.
pub trait Providers: Send + Sync {
    /// The project's folder, which a task's paths are relative to.
    fn folder(&self) -> &std::path::Path;

    fn read<'a>(
        &'a self,
        caller: &'a Caller,
        provider: &'a Provider,
        args: &'a Value,
    ) -> Pin<Box<dyn Future<Output = Read> + Send + 'a>>;
}

impl Gate {
    /// Without this, whatever needs state is denied.
    pub fn read_state_from(&self, providers: Weak<dyn Providers>) {
        *self.0.providers.write() = Some(providers);
    }

    /// The view that `intent` would be judged on now, and the decision that read it.
    pub async fn state(&self, caller: &Caller, intent: &Intent) -> Read {
        let reach = self.reach(caller).await.map_err(|error| error.to_string())?;
        reach
            .reaches(intent.target(), intent.operation())
            .then_some(())
            .ok_or("your token does not reach that operation")?;
        let rulebook = self.0.shared.rulebook.read().clone();
        self.observe_state(caller, intent, &rulebook, 0)
            .await
            .map(|(reading, view)| (reading.decision, view))
    }

    pub(crate) async fn observe_state(
        &self,
        caller: &Caller,
        intent: &Intent,
        rulebook: &Arc<Rulebook>,
        at: Millis,
    ) -> Result<(Reading, Value), String> {
        let surface = rulebook.surface(intent).ok_or("there is no such operation")?;
        let provider = surface.provider.as_ref().ok_or("that operation has no state")?;
        let providers = self
            .0
            .providers
            .read()
            .as_ref()
            .and_then(Weak::upgrade)
            .ok_or("this process reads no state")?;
        let read = tokio::time::timeout(
            Duration::from_millis(provider.timeout_ms),
            providers.read(caller, provider, intent.args()),
        )
        .await;
        let viewed = read
            .unwrap_or_else(|_| Err("it did not answer in time".into()))
            .and_then(|(decision, answer)| Ok((Reading { decision, at }, surface.view(answer)?)));
        viewed.map_err(|why| format!("{}/{}: {why}", provider.target, provider.operation))
    }
}
