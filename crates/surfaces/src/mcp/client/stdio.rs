//! The gate as an MCP server on a pair of streams.

use std::io;
use std::sync::Arc;

use lychgate_core::airlock::PROPOSAL_BYTES_MAX;
use lychgate_gate::Caller;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Out;
use super::message::Reader;
use super::session::{Carrier, Session};
use crate::Surfaces;
use crate::mcp::lines;
use crate::mcp::wishes::Abilities;

/// Past this many unanswered requests, no more are read until one is done.
const REQUESTS_MAX: usize = 256;

/// Ends the session however its input ends.
struct Ending(Arc<Session>);

/// Serves until the input ends and every request has its answer.
pub async fn serve_stdio(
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
        let (mut input, mut requests) = (BufReader::with_capacity(1 << 16, input), JoinSet::new());
        let _standing = JoinSet::from_iter([session.0.stand(outlet.clone())]);
        while let Some(line) = lines::next(&mut input, PROPOSAL_BYTES_MAX).await? {
            let bytes = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let message = Reader { bytes, headers: None, charter: &surfaces.gate.charter() }.read();
            let Some(received) = session.0.receive(message, &outlet) else { continue };
            while requests.try_join_next().is_some() {}
            if requests.len() >= REQUESTS_MAX {
                requests.join_next().await;
            }
            requests.spawn(received.work);
        }
        drop(session);
        requests.join_all().await;
        Ok(())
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
