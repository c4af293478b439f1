//! Real git in a sandbox, against remotes that the tests make.

mod judging;
mod transports;

use crate::harness::forge::Forge;

fn local() -> Forge {
    let forge = Forge::new();
    forge.register(&forge.path);
    forge
}

/// The outcome of the latest push.
fn outcome(forge: &Forge) -> String {
    let (id, log) = (forge.last()["id"].take(), forge.project.list(&["log"]));
    let line = log.iter().find(|line| line["type"] == "outcome" && line["about"] == id);
    line.unwrap()["outcome"].as_str().unwrap().into()
}
