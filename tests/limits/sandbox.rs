//! What a sandbox is given, and the connections that leave it.

use std::io::Write;
use std::net::TcpListener;

use serde_json::json;

use crate::harness::limits::{Rig, try_limit};
use crate::harness::{Project, without_proxies};
use crate::{ALLOWED, OPEN};

/// Opens silent connections, and then one that is owed an answer.
const CROWD: &str = r#"
import os, resource, select, socket, sys
from urllib.parse import urlsplit
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
to = urlsplit("//127.0.0.1:" + sys.argv[1] if sys.argv[1] else os.environ["HTTP_PROXY"])
*silent, last = [socket.create_connection((to.hostname, to.port)) for _ in range(int(sys.argv[2]))]
last.send(b"?\r\n\r\n")
poll = select.poll()
poll.register(last, select.POLLIN)
print("at once" if poll.poll(5000) else "waited", end=" ")
for connection in silent:
    connection.close()
print(last.recv(4).decode())
"#;

fn inside(project: &Project, command: &[&str]) -> String {
    let command = project.command(&[&["run", "--"], command].concat());
    let output = without_proxies(command).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

fn fill(project: &Project, folder: &str, files: usize) {
    (0..files).for_each(|n| project.write(&format!("{folder}/{n}"), ""));
}

#[test]
fn a_sandboxs_next_connection_waits_for_a_seat() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        let greet = |mut stream: std::net::TcpStream| stream.write_all(b"open").map(|()| stream);
        Vec::from_iter(listener.incoming().flatten().map(greet))
    });
    let project = Project::new(&format!("[sandbox]\nports = [{port}]"), OPEN);
    let crowd = |port, n: usize| inside(&project, &["python3", "-c", CROWD, port, &n.to_string()]);
    // Further over, the kernel's own queue is full and connecting waits too.
    try_limit(&("to a port", (256, "at once open"), (356, "waited open"), &|n| crowd(&port, n)));
    try_limit(&("to the proxy", (1_000, "at once HTTP"), (1_100, "waited HTTP"), &|n| {
        crowd("", n)
    }));
}

#[test]
fn only_the_nearest_entries_of_a_grant_are_searched_for_pipes() {
    try_limit(&("entries", (19_998, "hidden"), (30_000, "a pipe"), &|n| {
        let granted = Project::empty();
        fill(&granted, ".", n);
        let made = granted.command_of("sh", &["-c", "mkdir deep; mkfifo deep/pipe"]).status();
        assert!(made.unwrap().success());
        let folder = granted.folder.display();
        let project = Project::new(&format!("[sandbox]\nread = ['{folder}']"), OPEN);
        let script = format!(
            "cd '{folder}/deep' && if test -p pipe; then echo a pipe; else echo hidden; fi"
        );
        inside(&project, &["sh", "-c", &script])
    }));
}

#[test]
fn a_command_freezes_only_so_many_files() {
    let table =
        "[command.tool]\noperations.look = { run = ['true'], files = ['many'], harm = 'none' }";
    let rig = Rig::new(table, OPEN, &[]);
    let look = |entries: usize| {
        fill(&rig.project, "many", entries - 1);
        rig.post("/v1/intents", &rig.token, json!({ "target": "tool", "operation": "look" }))
    };
    rig.try_limits(256, &[("files", (2_000, ALLOWED), (10_000, "more than 2000"), &look)]);
}
