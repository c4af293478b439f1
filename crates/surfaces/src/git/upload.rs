//! Serves a fetch from a snapshot, with git's own `upload-pack`.

use tokio::io::{AsyncRead, AsyncReadExt, DuplexStream};

use super::Fault;
use super::program::run;
use super::session::{Part, Session};
use super::snapshot::Snapshot;
use super::wire::{REQUEST_BYTES_MAX, Section};
use crate::http::decoded;

const STATELESS: &str = "upload-pack --stateless-rpc .";

pub(super) async fn serve(session: &Session, mut input: DuplexStream) -> Result<(), Fault> {
    if session.errand.part == Part::Rest {
        let mut body = Vec::new();
        input.take(REQUEST_BYTES_MAX as u64).read_to_end(&mut body).await?;
        return answer(session, &decoded(&session.headers, &body.into()).map_err(Fault)?).await;
    }
    let snapshot = session.fetch(&[]).await?;
    if !is_version_2(session) {
        if session.errand.part == Part::Whole {
            return upload_pack(session, &snapshot, "upload-pack .", input).await;
        }
        session.announce().await;
    }
    let opening = "upload-pack --stateless-rpc --advertise-refs .";
    upload_pack(session, &snapshot, opening, tokio::io::empty()).await?;
    loop {
        match Section::read(&mut input).await? {
            request if request.lines.is_empty() => return Ok(()),
            request => answer(session, &request.bytes).await?,
        }
    }
}

async fn answer(session: &Session, request: &[u8]) -> Result<(), Fault> {
    let (mut snapshot, first) = (session.snapshot().await?, Section::read(&mut &*request).await?);
    let reviews = snapshot
        .reviews_under(first.lines.iter().filter_map(|line| line.strip_prefix("ref-prefix ")));
    if !reviews.is_empty() {
        snapshot = session.fetch(&reviews).await?;
    }
    upload_pack(session, &snapshot, STATELESS, request).await
}

async fn upload_pack(
    session: &Session,
    snapshot: &Snapshot,
    words: &str,
    input: impl AsyncRead + Unpin,
) -> Result<(), Fault> {
    let mut command = snapshot.git.inward(snapshot.repository.path(), words);
    command.envs(is_version_2(session).then_some(("GIT_PROTOCOL", "version=2")));
    run(command, input, Some(&session.output)).await?.checked().map(drop)
}

fn is_version_2(session: &Session) -> bool {
    session.headers.get("git-protocol").is_some_and(|version| version == "version=2")
}
