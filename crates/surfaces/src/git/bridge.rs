//! What git runs in place of `ssh` inside a sandbox. It carries the conversation to the gate.

use std::io;
use std::os::fd::AsFd;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;

use super::wire::{CHUNK_BYTES, Chunks, line};
use super::{Address, GATE_HOST, RECEIVE_PACK, UPLOAD_PACK};
use crate::enclosure::PROXY;

/// `words` are those that git gives to OpenSSH.
pub async fn bridge(words: &[String]) -> io::Result<()> {
    let (service, place) = errand(words)
        .ok_or_else(|| io::Error::other("over SSH, only git's fetch and push reach a remote"))?;
    let mut input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let to_git = || pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?);
    let (mut output, watched) = (to_git()?, to_git()?);

    let stream = TcpStream::connect(PROXY).await?;
    stream.set_nodelay(true)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut gate, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let (sender, body) = Chunks::new();
    tokio::spawn(async move {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            input.read_buf(&mut chunk).await.ok().filter(|count| *count > 0)?;
            if sender.send(chunk.into()).await.is_err() {
                return Some(());
            }
        }
    });
    let request =
        Request::post(format!("/{service}?{}", utf8_percent_encode(&place, NON_ALPHANUMERIC)))
            .header("host", GATE_HOST)
            .header("git-protocol", std::env::var("GIT_PROTOCOL").unwrap_or_default())
            .body(body)
            .map_err(io::Error::other)?;
    let relay = async {
        let mut reply = gate.send_request(request).await.map_err(io::Error::other)?;
        if !reply.status().is_success() {
            return output.write_all(&refusal(reply).await).await;
        }
        while let Some(frame) = reply.frame().await {
            let data = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            if output.write_all(&data).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    tokio::select! {
        relayed = relay => relayed,
        // Once git has gone, so must this, or an approval would release a push that was given up.
        _ = watched.ready(Interest::ERROR) => Ok(()),
    }
}

/// What the proxy or the host said, in the form in which git shows it.
async fn refusal(reply: Response<Incoming>) -> Vec<u8> {
    let status = format!("Lychgate: the gate answered {}", reply.status());
    let body = Limited::new(reply.into_body(), CHUNK_BYTES).collect().await.unwrap_or_default();
    let body: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    line(format!("ERR {}", body.get("message").and_then(Value::as_str).unwrap_or(&status)))
}

fn errand(words: &[String]) -> Option<(&str, String)> {
    let [options @ .., login, command] = words else { return None };
    let (service, quoted) = command.split_once(' ')?;
    let path = quoted.strip_prefix('\'')?.strip_suffix('\'')?;
    let path = path.replace(r"'\''", "'").replace(r"'\!'", "!");
    let port = options.iter().skip_while(|word| *word != "-p").nth(1).and_then(|p| p.parse().ok());
    let address = match login.rsplit('@').next()? {
        GATE_HOST => Address::Local(path),
        host => Address::Ssh { host: host.into(), port, path },
    };
    [UPLOAD_PACK, RECEIVE_PACK].contains(&service).then(|| (service, address.place()))
}
