//! The gate as an MCP server on a pair of streams.

use std::io;
use std::time::Duration;

use lychgate_core::airlock::PROPOSAL_BYTES_MAX;
use lychgate_gate::Caller;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::tools::tools;
use super::{Front, lines};
use crate::Surfaces;

/// Past this many unanswered requests, no more are read until one is done.
const REQUESTS_MAX: usize = 256;
const CHARTER_POLL: Duration = Duration::from_secs(1);
const TOOLS_CHANGED: &[u8] = br#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;

/// Serves until the input ends and every request has its answer.
pub async fn serve_stdio(
    surfaces: &Surfaces,
    caller: &Caller,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let front = Front::new(surfaces.clone(), true);
    let (replies, mut outgoing) = mpsc::channel::<Vec<u8>>(REQUESTS_MAX);
    let read = async move {
        let (mut input, mut requests) = (BufReader::with_capacity(1 << 16, input), JoinSet::new());
        let mut watcher = JoinSet::new();
        watcher.spawn(announce_changes(surfaces.clone(), replies.clone()));
        while let Some(line) = lines::next(&mut input, PROPOSAL_BYTES_MAX).await? {
            while requests.try_join_next().is_some() {}
            if requests.len() >= REQUESTS_MAX {
                requests.join_next().await;
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            if let Some(answer) = front.receive(caller, "", line) {
                let replies = replies.clone();
                requests.spawn(async move { drop(replies.send(answer.reply.await).await) });
            }
        }
        requests.join_all().await;
        watcher.shutdown().await;
        Ok(())
    };
    let write = async move {
        while let Some(mut reply) = outgoing.recv().await {
            reply.push(b'\n');
            output.write_all(&reply).await?;
            output.flush().await?;
        }
        Ok(())
    };
    // A client that stops reading must not cut short calls whose outcomes are still to be recorded.
    let (read, written): (io::Result<()>, io::Result<()>) = tokio::join!(read, write);
    read.and(written)
}

async fn announce_changes(surfaces: Surfaces, replies: mpsc::Sender<Vec<u8>>) {
    let mut known = surfaces.gate.charter();
    loop {
        tokio::time::sleep(CHARTER_POLL).await;
        let Ok(charter) =
            surfaces.gate.read(|governance, _| governance.authority.charter.clone()).await
        else {
            continue;
        };
        let old = std::mem::replace(&mut known, charter);
        if !std::sync::Arc::ptr_eq(&old, &known)
            && tools(&old, |_, _| true) != tools(&known, |_, _| true)
        {
            let _ = replies.send(TOOLS_CHANGED.into()).await;
        }
    }
}
