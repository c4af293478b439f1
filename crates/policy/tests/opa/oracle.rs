//! An OPA server on the loopback interface, and the comparison with it.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use lychgate_policy::{Answer, Input, Policy};
use serde_json::{Value, json};

use crate::common;

/// Asks for the four sets and no other rule, as the gate does.
const PROBE: &str = "package probe
answer.allow := data.lychgate.allow
answer.ask := data.lychgate.ask
answer.deny := data.lychgate.deny
answer.conflict := data.lychgate.conflict";

pub struct Oracle {
    /// Whether a policy may be one that OPA refuses for a type error, and that loads here.
    pub allows_ill_typed: bool,
    server: Child,
    url: String,
    agent: ureq::Agent,
    data: Value,
    library: &'static str,
    source: String,
    ours: Option<Policy>,
    differences: Vec<String>,
}

impl Oracle {
    pub fn start(data: Value, library: &'static str) -> Oracle {
        let program = std::env::var_os("OPA");
        assert!(program.is_some(), "set OPA to the path of the opa program");
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let server = Command::new(program.unwrap())
            .args([
                "run",
                "--server",
                "--skip-version-check",
                "--log-level=error",
                "--addr",
                &address,
            ])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let agent =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let (url, source, differences) = (format!("http://{address}"), String::new(), Vec::new());
        let oracle = Oracle {
            allows_ill_typed: false,
            server,
            url,
            agent,
            data,
            library,
            source,
            ours: None,
            differences,
        };
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(50));
            oracle
                .agent
                .get(format!("{}/health", oracle.url))
                .call()
                .is_ok_and(|r| r.status() == 200)
        };
        assert!((0..600).any(is_up), "opa did not start");
        oracle.put("data", &oracle.data.to_string()).unwrap();
        oracle.put("policies/library", library).unwrap();
        oracle.put("policies/probe", PROBE).unwrap();
        oracle
    }

    /// Gives a policy to both. Returns whether both took it.
    pub fn load(&mut self, rules: &str) -> bool {
        self.source = format!("package lychgate\n{rules}\n");
        let files = [("policy/library.rego", self.library), ("policy/main.rego", &self.source)];
        self.ours = None;
        match (common::load(&files, &self.data), self.put("policies/main", &self.source)) {
            (Ok(policy), Ok(())) => self.ours = Some(policy),
            // OPA's type checker also follows the types of items, which ours does not.
            (Ok(_), Err(error)) if error.contains("rego_type_error") && self.allows_ill_typed => {}
            (Ok(_), Err(error)) => {
                self.differences.push(format!("{}OPA refuses: {error}", self.source))
            }
            (Err(error), Ok(())) => eprintln!("stricter: {error} in {:?}", self.source),
            (Err(_), Err(_)) => {}
        }
        self.ours.is_some()
    }

    /// Returns the answer if this crate gave one, and notes it if OPA's is not the same.
    pub fn compare(&mut self, input: &Input<'_>) -> Option<Answer> {
        let url = format!("{}/v1/data/probe/answer?strict-builtin-errors=true", self.url);
        let reply = self.agent.post(url).send(json!({ "input": input }).to_string());
        let text =
            reply.and_then(|mut reply| reply.body_mut().read_to_string()).unwrap_or_default();
        let reply: Value = serde_json::from_str(&text).unwrap_or_default();
        let theirs = serde_json::from_value::<Answer>(reply["result"].clone()).ok();
        let ours = common::evaluate(self.ours.as_ref().unwrap(), input);
        let case = format!("{} {} {}", input.target, input.operation, input.args);
        match (&ours, theirs) {
            (Ok(ours), theirs) if Some(ours) != theirs.as_ref() => {
                let shown = text.split_whitespace().collect::<Vec<_>>().join(" ");
                self.differences.push(format!(
                    "{}on {case}\nours: {}\nOPA: {shown}",
                    self.source,
                    json!(ours)
                ));
            }
            (Err(fault), Some(theirs)) => {
                eprintln!("stricter: {fault} on {case}; OPA: {}", json!(theirs))
            }
            _ => {}
        }
        ours.ok()
    }

    pub fn note(&mut self, difference: String) {
        self.differences.push(difference);
    }

    pub fn assert_agreed(&self) {
        let count = self.differences.len();
        assert!(count == 0, "{count} differences:\n\n{}", self.differences.join("\n\n"));
    }

    fn put(&self, path: &str, body: &str) -> Result<(), String> {
        let mut reply = self.agent.put(format!("{}/v1/{path}", self.url)).send(body).unwrap();
        let text = reply.body_mut().read_to_string().unwrap();
        let first_error = || serde_json::from_str::<Value>(&text).unwrap()["errors"][0].to_string();
        if reply.status().is_success() { Ok(()) } else { Err(first_error()) }
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}
