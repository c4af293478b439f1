//! A model provider on loopback, which answers what a test has put in a file.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::Project;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harness/model_server.py");

pub struct Model {
    pub url: String,
    process: Child,
}

impl Model {
    pub fn start(project: &Project) -> Self {
        let mut process =
            project.command_of("python3", &["-B", SCRIPT]).stdout(Stdio::piped()).spawn().unwrap();
        let mut port = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut port).unwrap();
        Self { url: format!("http://127.0.0.1:{}", port.trim()), process }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Project {
    /// The example assistant in `mode`, with the model `writer` behind it. `more` goes on its table.
    pub fn assistant(api: &str, mode: &str, more: &str) -> (Self, Model) {
        let project = Self::example("assistant");
        let (model, key) = (Model::start(&project), project.outside("key"));
        std::fs::write(&key, "sk-real-key-0123456789").unwrap();
        let secret = format!("{{ file = '{key}', header = 'x-key' }}");
        let table = format!(
            "[speech.assistant.model]\nname = 'writer'\nurl = '{}'\napi = '{api}'\nsecret = {secret}\n",
            model.url
        );
        project.write("lychgate.toml", &format!("approvals.wait = '0s'\n{table}{more}"));
        project.write("claims.toml", &format!("mode = '{mode}'\n{}", project.read("claims.toml")));
        project.ok(&["init", "--yes", "--name", "founder"]);
        (project, model)
    }

    pub fn model_says(&self, model: &str, text: &str) {
        self.write(&format!("{model}.json"), &json!({ "text": text }).to_string());
    }

    /// Each request so far, as `path`, `key` and `body`.
    pub fn model_heard(&self) -> Vec<Value> {
        self.read("model.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
