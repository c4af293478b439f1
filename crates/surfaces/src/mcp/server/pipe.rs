//! A server on standard input and output.

use std::sync::Arc;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::sync::oneshot::error::TryRecvError;

use super::REPLY_BYTES_MAX;
use super::hub::Hub;
use super::parties::{Lost, Outgoing, Posted};
use crate::EXPIRED;
use crate::mcp::lines;

pub async fn write(hub: Arc<Hub>, mut input: pipe::Sender, mut outgoing: mpsc::Receiver<Outgoing>) {
    while let Some(message) = outgoing.recv().await {
        let mut bytes = match message {
            Outgoing::Close => return,
            Outgoing::Message(bytes) | Outgoing::Ready(bytes) => bytes,
            Outgoing::Request(posted) => {
                let Posted { id, bytes, permit, mut settled, .. } = *posted;
                if settled.try_recv() != Err(TryRecvError::Empty) {
                    continue;
                }
                if permit.is_some_and(|permit| permit.redeem().is_none()) {
                    hub.end(id, Err(Lost::Unsent(EXPIRED.into())));
                    continue;
                }
                bytes
            }
        };
        bytes.push(b'\n');
        if input.write_all(&bytes).await.is_err() {
            return hub.close();
        }
    }
}

pub async fn read(hub: Arc<Hub>, output: pipe::Receiver) {
    let mut output = BufReader::with_capacity(1 << 16, output);
    while let Ok(Some(bytes)) = lines::next(&mut output, REPLY_BYTES_MAX).await {
        hub.receive(bytes, None);
    }
    hub.close();
}
