//! `lychgate adapter github`, between a real gate and a mock of GitHub.

mod changes;
mod faults;
mod worker;

use serde_json::{Value, json};

use crate::harness::github::hub::Hub;
use crate::harness::github::mock::Reply;
use crate::harness::github::{Rig, Worker};
use crate::harness::{eventually, ruling};

const BRANCH: &str = "agent/notes";

fn notes() -> Value {
    json!([{ "path": "NOTES.md", "text": "notes\n" }])
}

fn working(lease: &str) -> (Rig, Worker) {
    let rig = Rig::new(lease);
    let worker = rig.worker();
    (rig, worker)
}

impl Rig {
    fn state(&self, args: &Value) -> (u16, Value) {
        let intent = json!({ "target": "github", "operation": "open_pull_request", "args": args });
        self.server.call("POST", "/v1/state", &self.agent, &intent)
    }

    /// An intent that expects the state as it is now.
    fn intent(&self, branch: &str, changes: Value) -> Value {
        let mut args = json!({ "repo": "acme/app", "base": "main", "branch": branch, "title": "Add notes", "changes": changes });
        let (status, seen) = self.state(&args);
        assert_eq!(status, 200, "{seen}\n{}", self.log());
        args["base_commit"] = seen["state"]["head"].clone();
        json!({ "target": "github", "operation": "open_pull_request", "args": args, "expect": seen["digest"] })
    }

    fn send(&self, intent: &Value, wait: u32) -> Value {
        self.server.call("POST", &format!("/v1/intents?wait={wait}"), &self.agent, intent).1
    }

    fn propose(&self, branch: &str, changes: Value) -> Value {
        self.send(&self.intent(branch, changes), 30)
    }

    fn became(&self, reply: &Value, wait: u32) -> Value {
        let path = format!("/v1/decisions/{}?wait={wait}", reply["decision"]);
        self.server.call("GET", &path, &self.agent, &Value::Null).1
    }

    fn await_log(&self, text: &str) {
        eventually(|| self.log().contains(text).then_some(()));
    }

    #[track_caller]
    fn assert_pull(&self, reply: &Value, outcome: &str, number: u64) {
        let got = (&reply["outcome"], &reply["result"]["number"]);
        assert_eq!(got, (&json!(outcome), &json!(number)), "{reply}\n{}", self.log());
    }

    #[track_caller]
    fn assert_failed(&self, reply: &Value, why: &str) {
        let error = reply["result"]["error"].as_str().unwrap_or_default();
        assert!(reply["outcome"] == "failed" && error.contains(why), "{reply}\n{}", self.log());
    }

    #[track_caller]
    fn assert_untouched(&self) {
        let hub = self.github.hub();
        let refs = hub.git(&["for-each-ref", "--format=%(refname)"], b"").unwrap();
        assert_eq!((refs.as_str(), hub.pulls.len()), ("refs/heads/main", 0));
    }
}
