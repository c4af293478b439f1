//! The peer: OPA, serving a desk's policy with its console decision log written to a file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Bench;
use super::desk::{Case, Desk};
use super::http::Endpoint;
use super::load::{Load, Round};
use crate::process::{Run, Running};
use crate::tools;

const START_TIME_MAX: Duration = Duration::from_secs(30);
/// Where, in the desk's project, `explain --opa` writes.
const FOLDER: &str = "for-opa";

pub struct Opa {
    pub process: Running,
    load: Load,
    log: PathBuf,
}

impl Opa {
    /// Its policy, data and inputs are the ones that the gate says it used.
    pub fn beside(bench: &Bench, desk: &Desk) -> Result<Self> {
        let bodies = bodies(desk)?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let log = desk.project.folder().join("opa.log");
        let mut process = Command::new(tools::opa()?)
            .args(["run", "--server", "--skip-version-check", "--addr", &address])
            // At the default level it would also log each request twice more.
            .args(["--log-level", "error", "--set", "decision_logs.console=true"])
            .args(["policy", "data.json"])
            .current_dir(desk.project.folder().join(FOLDER))
            .stderr(File::options().create(true).append(true).open(&log)?)
            .start()?;

        let health = Endpoint::new(format!("http://{address}/health"), None);
        let deadline = Instant::now() + START_TIME_MAX;
        while health.get::<Value>().is_err() {
            ensure!(!process.has_exited()? && Instant::now() < deadline, "OPA did not start");
            sleep(Duration::from_millis(20));
        }
        let endpoint = Endpoint::new(format!("http://{address}/v1/data/lychgate"), None);
        for (Case { expect, .. }, body) in desk.cases.iter().zip(&bodies) {
            let found = verdict(&endpoint.post(body)?);
            ensure!(found == expect, "OPA gave {found}, not {expect}, for {body}");
        }
        let opa = Self { process, load: Load::new(bench, &endpoint, &bodies)?, log };
        opa.drain_log()?;
        Ok(opa)
    }

    /// A round of load, checked to have logged each decision.
    pub fn round(&self, connections: u64) -> Result<Round> {
        let round = self.load.round(connections)?;
        let logged = self.drain_log()?;
        ensure!(logged >= round.requests, "OPA logged {logged} of {} decisions", round.requests);
        Ok(round)
    }

    /// Counts the decisions in the log and empties it, or its write-back would slow the next round.
    fn drain_log(&self) -> Result<u64> {
        let mut logged = 0;
        for line in BufReader::new(File::open(&self.log)?).lines() {
            logged += u64::from(line?.contains(r#""decision_id""#));
        }
        fs::write(&self.log, "")?;
        Ok(logged)
    }
}

/// One request for each case. Inputs for one operation differ only in their arguments.
fn bodies(desk: &Desk) -> Result<Vec<Value>> {
    let (mut inputs, mut bodies) = (BTreeMap::new(), Vec::new());
    for case in &desk.cases {
        let field = |name| case.intent.get(name).with_context(|| format!("a case lacks `{name}`"));
        let surface = format!("{} {}", field("target")?, field("operation")?);
        let mut input: Value = match inputs.remove(&surface) {
            Some(input) => input,
            None => {
                let id = desk.decide(case)?.to_string();
                let folder = desk.project.folder().join(FOLDER);
                if folder.exists() {
                    fs::remove_dir_all(&folder)?;
                }
                desk.project.command(&["explain", &id, "--opa", FOLDER]).read()?;
                serde_json::from_slice(&fs::read(folder.join("input.json"))?)?
            }
        };
        input.pointer_mut("/action/args").context("no arguments")?.clone_from(field("args")?);
        bodies.push(json!({ "input": input }));
        inputs.insert(surface, input);
    }
    Ok(bodies)
}

fn verdict(reply: &Value) -> &'static str {
    let fired = |set: &str| reply.pointer(&format!("/result/{set}/0")).is_some();
    let verdicts =
        [("deny", "deny:policy"), ("ask", "hold:needs_approval"), ("allow", "allow:policy")];
    verdicts.into_iter().find(|(set, _)| fired(set)).map_or("deny:no_rule", |(_, verdict)| verdict)
}
