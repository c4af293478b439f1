//! Runs: an application opens one for each conversation, and an agent narrows its own for a sub-agent.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lychgate_core::{Attributes, Id, Millis, Scope};
use lychgate_gate::{NewRun, Pass, Token};
use serde::Deserialize;
use serde_json::json;

use crate::State;
use crate::http::{self, Failure, Shown};

const LIFE_SECONDS_DEFAULT: u64 = 3_600;
const SCOPE_BYTES_MAX: usize = 16 << 10;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Request {
    task: String,
    attributes: Attributes,
    targets: Option<BTreeSet<String>>,
    operations: Option<BTreeSet<String>>,
    /// In seconds.
    expires_in: Option<u64>,
}

pub async fn open(doors: State, shown: Shown, body: Body) -> Result<Response, Failure> {
    let gate = &doors.surfaces.gate;
    let Pass::Application(delegation) = shown.pass()? else {
        return Err(Failure::wrong_door());
    };
    let (request, token): (Request, _) = (http::parsed(body).await?, Token::generate());
    let run = NewRun {
        scope: request.scope()?,
        life: request.life(),
        memory: None,
        task: request.task,
        attributes: request.attributes,
    };
    let (caller, expires_at) = gate.open_run(delegation, run, Some(&token)).await?;
    Ok(opened(caller.actor().run, &token, expires_at))
}

pub async fn open_sub_agent(doors: State, shown: Shown, body: Body) -> Result<Response, Failure> {
    let gate = &doors.surfaces.gate;
    let parent = shown.agent()?;
    let (request, token): (Request, _) = (http::parsed(body).await?, Token::generate());
    if !request.attributes.is_empty() || !request.task.is_empty() {
        return Err(Failure::bad_request("a sub-agent has its parent's task and attributes"));
    }
    let (caller, expires_at) =
        gate.open_sub_agent(&parent, request.scope()?, request.life(), Some(&token)).await?;
    Ok(opened(caller.actor().run, &token, expires_at))
}

pub async fn end(doors: State, Path(run): Path<Id>, shown: Shown) -> Result<Response, Failure> {
    let gate = &doors.surfaces.gate;
    let opener = match shown.pass()? {
        Pass::Application(delegation) => delegation,
        Pass::Agent(caller) => caller.actor().run,
        Pass::Adapter(_) => return Err(Failure::wrong_door()),
    };
    gate.end_run(opener, run).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

impl Request {
    fn scope(&self) -> Result<Scope, Failure> {
        let lists = [&self.targets, &self.operations];
        // In a scope an empty list means everything, which whoever sends `[]` does not intend.
        if lists.into_iter().flatten().any(BTreeSet::is_empty) {
            return Err(Failure::bad_request(
                "`targets` and `operations` cannot be empty; leave one out to keep it as it is",
            ));
        }
        if lists.into_iter().flatten().flatten().map(|name| name.len() + 4).sum::<usize>()
            > SCOPE_BYTES_MAX
        {
            return Err(Failure::bad_request("`targets` and `operations` may be at most 16 KiB"));
        }
        let [targets, operations] = lists.map(|list| list.clone().unwrap_or_default());
        Ok(Scope { targets, operations, attributes: Attributes::new() })
    }

    fn life(&self) -> Duration {
        Duration::from_secs(self.expires_in.unwrap_or(LIFE_SECONDS_DEFAULT))
    }
}

fn opened(run: Id, token: &Token, expires_at: Millis) -> Response {
    http::json(
        StatusCode::OK,
        &json!({ "run": run, "token": token.reveal(), "expires_at": expires_at }),
    )
}
