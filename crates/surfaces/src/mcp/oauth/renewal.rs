//! One refresh for every call, in every process, that found the same token stale.

use std::sync::Arc;

use lychgate_gate::random;
use tokio::sync::RwLock;

use super::store::{Grant, Serial};
use super::{Login, LoginError};

/// The errors after which a refresh token will never work again.
const FINAL: [&str; 3] = ["invalid_grant", "invalid_client", "unauthorized_client"];

/// Read-locked by each refresh that is under way in this process.
static UNDER_WAY: RwLock<()> = RwLock::const_new(());

/// To await before exiting: a refresh that is cut short loses the only token that still works.
pub async fn renewals_finished() {
    drop(UNDER_WAY.write().await);
}

impl Login {
    /// The grant that follows the `stale` one, whoever fetched it.
    pub(super) async fn renew(self: &Arc<Self>, stale: Serial) -> Result<Grant, LoginError> {
        // In a task of its own, so that it is saved even if the call is cancelled.
        let login = self.clone();
        let renewed = tokio::spawn(async move { login.renew_in_turn(stale).await }).await;
        let grant = renewed.map_err(|_| LoginError::Renewal("the gate is stopping".into()))??;
        match (&grant.failure, &grant.tokens.refresh) {
            (None, _) => Ok(grant),
            (Some(cause), Some(_)) => Err(LoginError::Renewal(cause.clone())),
            (Some(cause), None) => Err(self.needed(format!("its login has ended, since {cause}"))),
        }
    }

    async fn renew_in_turn(&self, stale: Serial) -> Result<Grant, LoginError> {
        let _turn = self.turn.lock().await;
        let lock = self.store.lock().await?;
        let mut grant = self.store.read()?.ok_or_else(|| self.missing())?;
        if grant.serial != stale {
            return Ok(grant);
        }
        let Some(refresh) = grant.tokens.refresh.clone() else {
            grant.failure.get_or_insert_with(|| "it came with no refresh token".into());
            return Ok(grant);
        };
        let _under_way = UNDER_WAY.read().await;
        // INVARIANT: the old token is spent only once there is room on disk for the new one.
        let room = lock.reserve()?;
        let form = [("grant_type", "refresh_token"), ("refresh_token", &refresh)];
        match grant.client.tokens(&self.web, &form).await {
            Ok(mut tokens) => {
                tokens.refresh.get_or_insert(refresh);
                (grant.tokens, grant.failure) = (tokens, None);
            }
            // A failure is saved too, so that those who are waiting share it and do not each retry.
            Err(error) => {
                if matches!(&error, LoginError::Refused { code, .. } if FINAL.contains(&&**code)) {
                    grant.tokens.refresh = None;
                }
                grant.failure = Some(error.to_string());
            }
        }
        grant.serial = random();
        room.save(&grant).map(|()| grant)
    }
}
