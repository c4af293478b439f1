//! A request that the gate makes for itself, to read state. It is judged like an agent's.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, USER_AGENT};
use lychgate_core::airlock::{Malformed, PROPOSAL_BYTES_MAX};
use lychgate_gate::{Called, Caller, Reply, Wait};

use super::exchange::Exchange;
use super::location::Route;
use super::proxy::Proxy;

impl Proxy {
    /// The reply, with the body if the GET was allowed and succeeded.
    pub(crate) async fn get(
        &self,
        caller: &Caller,
        url: &str,
    ) -> Result<(Reply, Option<Vec<u8>>), String> {
        let request = Request::get(url)
            .header(ACCEPT, "application/json")
            .header(ACCEPT_ENCODING, "identity")
            .header(USER_AGENT, "lychgate");
        let (head, ()) = request.body(()).map_err(|_| "its URL cannot be sent")?.into_parts();
        let exchange = Exchange {
            proxy: self,
            route: &Route::default(),
            head,
            body: Ok(Default::default()),
            ready: Default::default(),
        };
        let called = self.gate.call(
            &exchange,
            caller,
            Err(Malformed::unread()),
            Wait::For(Duration::ZERO),
            std::future::pending(),
        );
        let Called { reply, output } = called.await.map_err(|error| error.told())?;
        let Some(answered) = output.and_then(Result::ok) else { return Ok((reply, None)) };
        if answered.response.status() != hyper::StatusCode::OK {
            return Err(format!(
                "it answered {}, as decision {}",
                answered.response.status(),
                reply.decision
            ));
        }
        let body = Limited::new(answered.response.into_body(), PROPOSAL_BYTES_MAX).collect().await;
        let body =
            body.map_err(|_| "its answer was cut short, or is larger than 16 MiB")?.to_bytes();
        Ok((reply, Some(self.lines(&answered.action.charter).mask(body.into()))))
    }
}
