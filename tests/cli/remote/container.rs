//! The proxy at an address of its own, and TLS to the gate.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use super::{Team, api, said, without_proxies};
use crate::harness::{Project, eventually, ruling};
use crate::proxy::OPEN;
use crate::wire::{SECRET, mock, read_until};

struct Replica {
    child: Child,
    door: String,
    proxy: String,
}

impl Replica {
    fn start(project: &Project, more: &[&str]) -> Self {
        let listen = ["serve", "--listen", "127.0.0.1:0", "--proxy-listen", "127.0.0.1:0"];
        let mut command = without_proxies(project.command(&[&listen, more].concat()));
        let mut child = command.env("TOKEN", SECRET).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let [door, proxy] = ["listening on ", "proxy on "]
            .map(|start| lines.next().unwrap().unwrap().strip_prefix(start).unwrap().into());
        Self { child, door, proxy }
    }

    /// `$DOOR` and `$PROXY` are its addresses, and `$LOGIN` is the proxy's with the token in it.
    #[track_caller]
    fn shell(&self, project: &Project, token: &str, script: &str) -> String {
        let mut command = without_proxies(project.command_of("bash", &["-ec", script]));
        let login = self.proxy.replace("://", &format!("://agent:{token}@"));
        command.envs([
            ("DOOR", &*self.door),
            ("PROXY", &self.proxy),
            ("LOGIN", &login),
            ("KEY", token),
        ]);
        said(command.output().unwrap(), true)
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.proxy["http://".len()..]).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The status of the reply, whose head alone is read.
fn send(stream: &mut TcpStream, request: &str, token: &str) -> String {
    let head = format!(
        "{request} HTTP/1.1\r\nhost: api.test\r\nproxy-authorization: Bearer {token}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).unwrap();
    read_until(stream, "\r\n\r\n")[9..12].into()
}

#[test]
fn only_an_agents_token_opens_the_proxy_and_it_goes_no_further() {
    let (address, seen) = mock();
    let project =
        Project::new(&format!("{}[adapter.mail]\noperations.send = {{}}", api(&address)), OPEN);
    let (replica, token) = (Replica::start(&project, &[]), project.token("bot"));
    let printed = replica.shell(&project, &token,
        r#"eval "$(curl -sf $DOOR/v1/proxy/env -H "authorization: Bearer $KEY")"; echo "$TOKEN"
        curl -sf -x $LOGIN http://api.test/basic -H "authorization: Bearer $TOKEN"
        curl -sf -x $LOGIN --proxy-anyauth --proxytunnel http://api.test/tunnelled
        curl -sf -x $PROXY --proxy-header "proxy-authorization: Bearer $KEY" http://api.test/bearer"#,
    );
    assert!(printed.starts_with("lychgate") && !printed.contains(SECRET), "{printed}");
    let others = [["--application", "a"], ["--adapter", "mail"]]
        .map(|holder| project.ok(&[&["token", "create"], &holder[..]].concat()));
    for wrong in [&others[0], &others[1], "lg_unknown", ""] {
        let script = "for proxy in $LOGIN $PROXY; do curl -so /dev/null -w '%{http_code} ' -x $proxy http://api.test/ -d x; done
            curl -so /dev/null -w '%{http_connect}' -x $LOGIN https://api.test/ || true";
        assert_eq!(replica.shell(&project, wrong, script), "407 407 407");
    }
    let seen = seen.lock().unwrap().clone();
    assert!(
        seen.len() == 3 && seen.iter().all(|it| it.contains(SECRET) && !it.contains("proxy-")),
        "{seen:?}"
    );
    let log = project.list(&["log", "--where", "target=api"]);
    assert!(log.len() == 3 && log.iter().all(|line| line["agent"] == "bot"));
    assert!(!project.ok(&["export", "-o", "-"]).contains(&token));

    project.write("lychgate.toml", &format!("[http.own]\nurl = '{}'", replica.proxy));
    project.ok(&["ratify", "--yes"]);
    assert!(replica.shell(&project, &token, "curl -s -x $LOGIN $PROXY").contains("own door"));
    project.verified(&[]);
}

#[test]
fn a_connection_is_one_agents_for_as_long_as_its_token_lasts() {
    let project = Project::new(&api(&mock().0), OPEN);
    let (replica, [token, other]) =
        (Replica::start(&project, &[]), ["a", "b"].map(|it| project.token(it)));
    let (mut silent, mut shared) = (replica.connect(), replica.connect());
    assert_eq!(
        [&token, &token, &other].map(|it| send(&mut shared, "HEAD http://api.test/", it)),
        ["200", "200", "407"]
    );
    drop(shared);

    let mut streaming = replica.connect();
    assert_eq!(send(&mut streaming, "GET http://api.test/events", &token), "200");
    let tunnel = |token| {
        let mut stream = replica.connect();
        let status = send(&mut stream, "CONNECT api.test:80", token);
        (status, stream)
    };
    let crowd =
        Vec::from_iter(std::iter::repeat_with(|| tunnel(&token)).take_while(|it| it.0 == "200"));
    assert!((250..256).contains(&crowd.len()), "{}", crowd.len());
    let (status, mut kept) = tunnel(&other);
    assert_eq!(status, "200");

    project.ok(&["token", "revoke", &token, "--yes"]);
    for mut stream in crowd.into_iter().map(|it| it.1).chain([streaming]) {
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    eventually(|| (tunnel(&token).0 == "407").then_some(()));
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!(send(&mut kept, "HEAD /", ""), "200");
}

#[test]
fn replicas_share_an_authority_that_they_only_read() {
    let project = Project::new("", OPEN);
    let (file, token) = (project.outside("authority.json"), project.token("bot"));
    let start = |file: &str| {
        project.fails(&["serve", "--listen", "127.0.0.1:0", "--proxy-authority", file])
    };
    assert!(start(&file).contains("authority.json"));
    assert!(project.fails(&["proxy", "authority", "inside.json"]).contains("outside the project"));
    let certificate = project.ok(&["proxy", "authority", &file]);
    assert_eq!(project.ok(&["proxy", "authority", &file]), certificate);
    assert!(start("lychgate.toml").contains("is not an authority"));

    project.write("ca.pem", &certificate);
    for _ in 0..2 {
        let printed = Replica::start(&project, &["--proxy-authority", &file]).shell(
            &project,
            &token,
            r#"curl -sf $DOOR/v1/proxy/ca.pem -H "authorization: Bearer $KEY"
            curl -s --cacert ca.pem -x $LOGIN https://api.test/"#,
        );
        assert!(printed.starts_with(&certificate) && printed.contains("unregistered"), "{printed}");
    }
    assert!(!project.database().with_file_name("authority.json").exists());
}

#[test]
fn under_tls_each_client_checks_the_gates_certificate() {
    let mut team = Team::new(&api(&mock().0), OPEN);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let [certificate, key] = ["gate.pem", "gate.key"].map(|name| team.gate.outside(name));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let tls = ["--tls-cert", &certificate, "--tls-key", &key];
    let (replica, token) = (Replica::start(&team.gate, &tls), team.gate.token("bot"));
    team.server.url = replica.door.clone();

    let script = "curl -sf http://api.test/ > fetched";
    assert!(said(team.agent(script).output().unwrap(), false).contains("SSL_CERT_FILE"));
    said(team.agent(script).env("SSL_CERT_FILE", &certificate).output().unwrap(), true);
    assert!(team.laptop.read("fetched").starts_with("GET / "));
    let mut mcp = team.command(&["mcp"]);
    said(
        mcp.env("SSL_CERT_FILE", &certificate).env("LYCHGATE_TOKEN", &token).output().unwrap(),
        true,
    );

    let curl = format!("curl -sf --proxy-cacert '{certificate}' -x $LOGIN http://api.test/");
    let plain = Replica::start(&team.gate, &[&tls[..], &["--proxy-network-is-private"]].concat());
    for (replica, scheme) in [(replica, "https:"), (plain, "http:")] {
        assert!(replica.proxy.starts_with(scheme) && replica.door.starts_with("https:"));
        replica.shell(&team.gate, &token, &curl);
    }
    let log = team.gate.list(&["log", "--where", "target=api"]);
    assert_eq!(Vec::from_iter(log.iter().map(ruling)), ["allow:policy"; 3]);
}

#[test]
fn a_gate_that_is_told_to_stop_finishes_requests_and_waits_for_no_idle_connection() {
    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new(&api(&target.local_addr().unwrap().to_string()), OPEN);
    let (mut replica, token) =
        (Replica::start(&project, &["--drain-timeout", "1h"]), project.token("bot"));
    let (mut idle, mut busy) = (replica.connect(), replica.connect());
    assert_eq!(send(&mut idle, "CONNECT api.test:80", &token), "200");
    let mut mcp = project.command(&["mcp", "--server", &replica.door]);
    mcp.env("LYCHGATE_TOKEN", &token).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut mcp = mcp.stderr(Stdio::null()).spawn().unwrap();
    writeln!(mcp.stdin.as_mut().unwrap(), r#"{{"jsonrpc":"2.0","id":1,"method":"ping"}}"#).unwrap();
    mcp.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    let asking = std::thread::spawn(move || send(&mut busy, "GET http://api.test/", &token));
    let mut slow = target.accept().unwrap().0;
    read_until(&mut slow, "\r\n\r\n");
    let gate = rustix::process::Pid::from_child(&replica.child);
    rustix::process::kill_process(gate, rustix::process::Signal::TERM).unwrap();
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    slow.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert_eq!(asking.join().unwrap(), "204");
    assert!(eventually(|| replica.child.try_wait().unwrap()).success());
    mcp.wait().unwrap();
}
