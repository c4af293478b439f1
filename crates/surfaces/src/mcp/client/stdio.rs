//! The gate as an MCP server on a pair of streams.

use std::io;
use std::sync::Arc;

use lychgate_core::BULK_BYTES_MAX;
use lychgate_core::airlock::{self, PROPOSAL_BYTES_MAX};
use lychgate_gate::Caller;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Out;
use super::message::Reader;
use super::session::{Carrier, Session};
use crate::Surfaces;
use crate::mcp::lines;
use crate::mcp::wishes::Abilities;
use crate::metered::{Metered, Room};

/// Past this many unanswered requests, no more are read until one is done.
const REQUESTS_MAX: usize = 256;
/// JSON-RPC's code for a fault of the server's own.
const SERVER_ERROR: i32 = -32_000;

/// Ends the session however its input ends.
struct Ending(Arc<Session>);

/// Serves until the input ends and every request has its answer.
pub async fn serve_stdio(
    surfaces: &Surfaces,
    caller: &Caller,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    serve_stdio_within(None, surfaces, caller, input, output).await
}

/// The same, with each message counted against `room` until it has its answer.
pub async fn serve_stdio_within(
    room: Option<Room>,
    surfaces: &Surfaces,
    caller: &Caller,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let session = Ending(Session::new(
        surfaces.clone(),
        caller.clone(),
        Carrier::Stdio,
        Abilities::default(),
    ));
    let (outlet, mut outs) = mpsc::channel(REQUESTS_MAX);
    let read = async move {
        let mut input = BufReader::with_capacity(1 << 16, Metered::new(input, room));
        let mut requests = JoinSet::new();
        let _standing = JoinSet::from_iter([session.0.stand(outlet.clone())]);
        let ended = loop {
            let line = match lines::next(&mut input, PROPOSAL_BYTES_MAX).await {
                Ok(Some(line)) => line,
                ended => break ended.map(drop),
            };
            let charge = match input.get_mut().end_message(&line, BULK_BYTES_MAX) {
                Ok(charge) => charge,
                Err(error) => break Err(error),
            };
            let bytes = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let message = Reader { bytes, headers: None, charter: &surfaces.gate.charter() }.read();
            let Some(received) = session.0.receive(message, &outlet) else { continue };
            while requests.try_join_next().is_some() {}
            if requests.len() >= REQUESTS_MAX {
                requests.join_next().await;
            }
            requests.spawn(async move {
                let _charge = charge;
                received.work.await
            });
        };
        drop((session, input));
        if let Err(error) = &ended {
            let error = json!({ "code": SERVER_ERROR, "message": format!("Lychgate: {error}") });
            let reply = json!({ "jsonrpc": "2.0", "id": null, "error": error });
            let _ = outlet.send(Out::Note(airlock::to_bytes(&reply))).await;
        }
        requests.join_all().await;
        ended
    };
    let write = async move {
        while let Some(Out::Note(mut line) | Out::Last(_, mut line)) = outs.recv().await {
            line.push(b'\n');
            output.write_all(&line).await?;
            output.flush().await?;
        }
        Ok(())
    };
    // A client that stops reading must not cut short calls whose outcomes are still to be recorded.
    let (read, written): (io::Result<()>, io::Result<()>) = tokio::join!(read, write);
    read.and(written)
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
    }
}
