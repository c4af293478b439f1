//! A host's tunnel, spoken by hand.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use super::Team;
use super::changes::POLICY;
use crate::harness::{Server, eventually, ruling};
use crate::wire::read_until;

pub struct Tunnel(TcpStream);

impl Tunnel {
    /// The status, if it is not opened.
    pub fn open(server: &Server, to: &str, token: &str) -> Result<Self, u16> {
        let mut stream = TcpStream::connect(&server.url["http://".len()..]).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let head = format!(
            "GET /v1/tunnel?to={to} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\nconnection: upgrade\r\nupgrade: lychgate/1\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        match read_until(&mut stream, "\r\n\r\n")[9..12].parse().unwrap() {
            101 => Ok(Self(stream)),
            status => Err(status),
        }
    }

    fn ask(&mut self, message: Value) -> Value {
        let (message, mut length) = (message.to_string(), [0; 4]);
        let start = u32::try_from(message.len()).unwrap().to_be_bytes();
        self.0.write_all(&[&start, message.as_bytes()].concat()).unwrap();
        self.0.read_exact(&mut length).unwrap();
        serde_json::from_reader((&self.0).take(u32::from_be_bytes(length).into())).unwrap()
    }

    fn open_run(&mut self) -> String {
        let run = json!({ "task": "", "attributes": {}, "home": "0".repeat(32) });
        self.ask(json!({ "open": run }))["opened"]["token"].as_str().unwrap().into()
    }

    fn decide(&mut self, token: &str, deed: Value, args: Value) -> Value {
        let action =
            json!({ "token": token, "machine": "m", "deed": deed, "args": { "Ok": args } });
        self.ask(json!({ "decide": action }))
    }
}

#[test]
fn a_host_speaks_only_for_its_own_runs_and_an_agent_for_none() {
    let team = Team::new("[adapter.mail]\noperations.send = {}", POLICY);
    let other = team.gate.ok(&["token", "create", "--application", "other"]);
    let open = |to, token: &str| Tunnel::open(&team.server, to, token);
    let [mut own, mut other] = [&team.token, &other].map(|token| open("host", token).ok().unwrap());
    let run = own.open_run();
    let adapter = team.gate.ok(&["token", "create", "--adapter", "mail"]);
    for (to, token, status) in [
        ("proxy", &*run, None),
        ("host", &run, Some(403)),
        ("host", &adapter, Some(403)),
        ("proxy", &team.token, Some(403)),
        ("mcp", "lg_unknown", Some(401)),
        ("elsewhere", &run, Some(400)),
    ] {
        assert_eq!(open(to, token).err(), status, "{to}");
    }

    let args = json!({ "id": "a", "paths": ["held"], "attested_by": "no one" });
    assert_eq!(other.decide(&run, json!("apply"), args.clone())["failed"]["code"], "bad-token");
    let item = own.decide(&run, json!("apply"), args)["decided"]["pending"].take();
    assert_eq!(team.gate.list(&["pending"])[0]["args"]["attested_by"]["machine"], "m");
    assert_eq!(own.ask(json!({ "resume": item })), "nothing");
    team.gate.ok(&["approve", &item.to_string(), "--yes"]);
    for question in ["standing", "resume", "withdraw"] {
        assert_eq!(other.ask(json!({ question: item })), "nothing");
    }
    assert_eq!(own.ask(json!({ "resume": item })), "offer");
    assert_eq!(own.ask(json!("redeem"))["released"]["subject"], "a");
    assert_eq!(own.ask(json!({ "outcome": "done" }))["decided"]["outcome"], "done");
    assert_eq!(own.ask(json!({ "resume": item })), "nothing");
    assert_eq!(own.ask(json!("redeem"))["failed"]["code"], "bad-request");

    let mail = team.server.propose(&run, "mail", "send", json!({}))["pending"].take();
    assert_eq!(own.ask(json!({ "standing": mail })), "nothing");
    team.gate.ok(&["token", "revoke", &team.token, "--yes"]);
    assert_eq!(own.ask(json!("brief"))["failed"]["code"], "bad-token");
    team.gate.verified(&[]);
}

#[test]
fn a_late_host_gets_no_release_and_a_lost_one_leaves_the_outcome_unknown() {
    let team = Team::new("", POLICY);
    let mut host = Tunnel::open(&team.server, "host", &team.token).ok().unwrap();
    let run = host.open_run();
    let stale = host.decide(&run, json!({ "launch": "0".repeat(64) }), json!({}));
    assert_eq!(ruling(&stale["decided"]), "deny:malformed");

    assert_eq!(host.decide(&run, json!("apply"), json!({ "id": "a" })), "offer");
    std::thread::sleep(Duration::from_millis(5_100));
    assert_eq!(host.ask(json!("redeem"))["decided"]["outcome"], "failed");

    assert_eq!(host.decide(&run, json!("apply"), json!({ "id": "b" })), "offer");
    let path = format!("/v1/decisions/{}", host.ask(json!("redeem"))["released"]["decision"]);
    drop(host);
    eventually(|| {
        (team.server.call("GET", &path, &run, &Value::Null).1["outcome"] == "unknown").then_some(())
    });
    team.gate.verified(&[]);
}

#[test]
fn a_host_is_told_nothing_of_the_policy_or_of_targets_beyond_its_reach() {
    let toml = "[http.near]\nurl = 'https://near.test'\n[http.far]\nurl = 'https://far.test'";
    let team = Team::new(toml, POLICY);
    let token = team.gate.ok(&["token", "create", "--application", "a", "--target", "near"]);
    let told =
        Tunnel::open(&team.server, "host", &token).ok().unwrap().ask(json!("brief")).to_string();
    assert!(
        told.contains("near.test")
            && !["far.test", "risky", "PRIVATE"].iter().any(|it| told.contains(it)),
        "{told}"
    );
}

#[test]
fn a_message_in_any_tunnel_has_the_agent_doors_room_and_time() {
    const LARGE: usize = 15 << 20;
    let team = Team::new("", POLICY);
    let limits = ["--max-buffered-mib", "128", "--read-timeout", "5s"];
    let serve = [&["serve", "--listen", "127.0.0.1:0"][..], &limits].concat();
    let (server, agent) = (Server::start(team.gate.command(&serve)), team.gate.token("bot"));
    let padded = |text: &str| format!("{}{text}", " ".repeat(LARGE - text.len())).into_bytes();
    let head = format!(
        "POST /v1/intents HTTP/1.1\r\nauthorization: Bearer {agent}\r\ncontent-length: {LARGE}\r\n\r\n"
    );
    let length = u32::try_from(LARGE).unwrap().to_be_bytes();
    for (to, token, message, answer) in [
        ("door", &agent, [head.as_bytes(), &padded("{}")].concat(), "\"verdict\""),
        ("mcp", &agent, padded("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\n"), "result"),
        ("host", &team.token, [&length[..], &padded("\"brief\"")].concat(), "root"),
    ] {
        let send = |bytes: &[u8]| {
            let mut stream = Tunnel::open(&server, to, token).ok().unwrap().0;
            let _ = stream.write_all(bytes);
            stream
        };
        let is_answered = |mut stream: TcpStream| {
            let mut heard = [0; 4_096];
            let count = stream.read(&mut heard).unwrap_or_default();
            String::from_utf8_lossy(&heard[..count]).contains(answer)
        };
        let unfinished = [(); 4].map(|()| send(&message[..message.len() - 1]));
        std::thread::sleep(Duration::from_millis(500));
        assert!(!is_answered(send(&message)), "{to}");
        for mut stream in unfinished {
            stream.read_to_end(&mut Vec::new()).unwrap();
        }
        for _ in 0..5 {
            eventually(|| is_answered(send(&message)).then_some(()));
        }
    }
}
