//! The kernel's view, through strace: a decision is on disk before its reply and before its effect.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use crate::harness::{BINARY, Project, Server, eventually, ruling};
use crate::servers::{Repository, table};

const WRITES: [&str; 6] = ["write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg"];
const SYNCS: [&str; 2] = ["fsync", "fdatasync"];
/// How strace ends the name of the file that SQLite commits to.
const LEDGER: &str = "ledger.db-wal>";

/// A gate whose threads and children are traced.
struct Traced {
    server: Server,
    trace: String,
}

/// One system call, with the lines of the trace at which it began and returned.
struct Call {
    text: String,
    began: usize,
    returned: usize,
}

#[test]
fn each_verdict_is_synced_before_its_reply() {
    let project = Project::support_desk();
    let (token, gate) = (project.token("desk"), Traced::serve(&project));
    for (cents, expected) in
        [(1, "allow:policy"), (6_000, "hold:needs_approval"), (9_000, "deny:policy")]
    {
        let mark = format!("traced-{cents}");
        let args = json!({ "order": mark, "amount_cents": cents });
        let reply = gate.server.propose(&token, "billing", "create_refund", args);
        assert_eq!(ruling(&reply), expected);
        let id = format!(r#"\"decision\":{},"#, reply["decision"]);
        gate.assert_synced_before(&mark, |call| {
            call.is(&WRITES, "<socket:") && call.text.contains(&id)
        });
    }
}

#[test]
fn an_allow_is_synced_before_the_call_reaches_the_mcp_server() {
    let repository = Repository::new();
    let files = table("files", &repository.files_server());
    let config = format!("name = \"traced\"\n{files}harm = \"restorable\"\n");
    let project =
        Project::new(&config, r#"allow contains "a file" if input.action.target == "files""#);
    let (token, gate) = (project.token("desk"), Traced::serve(&project));
    // The first call waits for the server to start, which could hide a late sync.
    for mark in ["traced-cold", "traced-warm"] {
        let arguments = json!({ "path": repository.path("out.txt"), "content": mark });
        let params = json!({ "name": "write_file", "arguments": arguments });
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        gate.server.call("POST", "/mcp", &token, &request);
        assert_eq!(repository.read("out.txt"), mark);
        gate.assert_synced_before(mark, |call| {
            call.is(&WRITES, "<pipe:")
                && call.text.contains("tools/call")
                && call.text.contains(mark)
        });
    }
}

impl Traced {
    fn serve(project: &Project) -> Self {
        let trace = project.outside("trace");
        let calls = format!("--trace={}", [&WRITES[..], &SYNCS].concat().join(","));
        // Daemonised, strace leaves the gate as our own child, and ends when the gate does.
        let mut strace = project.command_of("strace", &["--daemonize", "--follow-forks", &calls]);
        // Each sync is held up, so that anything which does not wait for it gets ahead of it.
        strace.arg(format!("--inject={}:delay_enter=100ms", SYNCS.join(",")));
        strace.args(["--decode-fds=path", "--string-limit=65536", "--output", &trace]);
        strace.args([BINARY, "serve", "--listen", "127.0.0.1:0"]);
        Self { server: Server::start(strace), trace }
    }

    /// The record holding `mark` is written, then a sync of it succeeds, and only then does the
    /// first call that `releases` begin.
    #[track_caller]
    fn assert_synced_before(&self, mark: &str, releases: impl Fn(&Call) -> bool) {
        let (calls, release) = eventually(|| {
            let calls = parse(&fs::read_to_string(&self.trace).unwrap());
            let release =
                calls.iter().filter(|call| releases(call)).map(|call| call.began).min()?;
            Some((calls, release))
        });
        let earlier = Vec::from_iter(calls.iter().filter(|call| call.returned < release));
        let mut writes = earlier.iter().filter(|call| call.is(&WRITES, LEDGER));
        let recorded = writes.find(|call| call.text.contains(mark));
        let recorded =
            recorded.unwrap_or_else(|| panic!("{mark} was released before it was written"));
        let synced = earlier.iter().any(|call| {
            call.is(&SYNCS, LEDGER) && call.began > recorded.returned && call.text.contains(" = 0")
        });
        assert!(synced, "{mark} was released before it was synced");
    }
}

impl Call {
    /// Whether it is one of `names`, on a file descriptor whose description contains `file`.
    fn is(&self, names: &[&str], file: &str) -> bool {
        let Some((name, arguments)) = self.text.split_once('(') else { return false };
        names.contains(&name) && arguments.split(',').next().is_some_and(|fd| fd.contains(file))
    }
}

/// The calls that have returned. strace splits one in two when another thread's comes between.
fn parse(trace: &str) -> Vec<Call> {
    let (mut calls, mut unfinished) = (Vec::new(), BTreeMap::new());
    for (at, line) in trace.lines().enumerate() {
        let Some((thread, text)) = line.split_once(' ') else { continue };
        let text = text.trim_start();
        if let Some(start) = text.strip_suffix("<unfinished ...>") {
            unfinished.insert(thread, (at, start));
        } else {
            let (began, start) = unfinished.remove(thread).unwrap_or((at, ""));
            calls.push(Call { text: format!("{start}{text}"), began, returned: at });
        }
    }
    calls
}
