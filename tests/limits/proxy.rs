//! The proxy's bodies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::OPEN;
use crate::harness::eventually;
use crate::harness::limits::{MIB, Rig, objects, text};
use crate::harness::serving::head_of;

/// A gate, and the start of a request to a target that takes anything.
fn start() -> (Rig, impl Fn(&str) -> String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let length =
                head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
            std::io::copy(&mut stream.by_ref().take(length.unwrap_or(0)), &mut std::io::sink())
                .unwrap();
            let reply = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 5\r\n\r\ntaken";
            stream.get_mut().write_all(reply).unwrap();
        }
    });
    let rig = Rig::new(&format!("[http.api]\nurl = 'http://{address}'\nharm = 'none'"), OPEN, &[]);
    (rig, move |token: &str| {
        format!("POST http://{address}/\nhost: {address}\nproxy-authorization: Bearer {token}")
    })
}

#[test]
fn a_body_has_a_limit_as_it_is_sent_unpacked_and_parsed() {
    let (rig, request) = start();
    let send =
        |headers: &str, body: &[u8]| rig.send("proxy", &(request(&rig.token) + headers), body);
    rig.try_limits(
        1_024,
        &[
            ("a body", (128 * MIB, "taken"), (1_024 * MIB, "128 MiB"), &|n| {
                send("", text(n).as_bytes())
            }),
            ("JSON", (16 * MIB - 4, "taken"), (120 * MIB, "16 MiB"), &|n| {
                send("", format!(r#"["{}"]"#, text(n)).as_bytes())
            }),
            ("its values", (99_000, "taken"), (15_000_000, "64 MiB once parsed"), &|n| {
                send("", objects(n).as_bytes())
            }),
            ("unpacking", (MIB, "taken"), (1_024 * MIB, "decompressed"), &|n| {
                let script = format!("head -c {n} /dev/zero | gzip");
                send(
                    "\ncontent-encoding: gzip",
                    &rig.project.command_of("sh", &["-c", &script]).output().unwrap().stdout,
                )
            }),
        ],
    );
}

#[test]
fn stalled_uploads_hold_only_their_own_runs_share() {
    let (rig, request) = start();
    let (head, most) = (head_of(&request(&rig.token), 128 * MIB), text(128 * MIB - 1));
    let stalled =
        [(); 2].map(|()| rig.connect("proxy").write(head.as_bytes()).write(most.as_bytes()));
    let send = |token: &str, bytes| rig.send("proxy", &request(token), text(bytes).as_bytes());
    assert!(send(&rig.token, 64 * MIB).contains("its share of the proxy's 512 MiB"));
    assert!(send(&rig.project.token("other"), 64 * MIB).contains("taken"));
    drop(stalled);
    eventually(|| send(&rig.token, MIB).contains("taken").then_some(()));
}

#[test]
fn requests_whose_clients_have_left_still_count_and_strangers_give_way() {
    // Nothing is sent there, since no push gets as far as its first line.
    let forge = TcpListener::bind("127.0.0.1:0").unwrap();
    let forge = forge.local_addr().unwrap();
    let rig = Rig::new(&format!("[git.app]\nurl = 'http://{forge}/app.git'"), OPEN, &[]);
    let push = |token: &str, body: &str| {
        let request = format!(
            "POST http://{forge}/app.git/git-receive-pack\nhost: {forge}\nproxy-authorization: Bearer {token}"
        );
        eventually(|| {
            let mut line = rig.connect("proxy").write((head_of(&request, 4) + body).as_bytes());
            let answer = line.answer();
            (!answer.body.contains("too many connections")).then_some((answer, line))
        })
    };
    let _seated = [(); 8].map(|()| push(&rig.token, ""));
    assert!((8..2_048).all(|_| push(&rig.token, "0000").0.status == 200));
    assert!(push(&rig.token, "0000").0.body.contains("its share of the proxy's 4,096 requests"));

    let mut silent = Vec::from_iter((0..900).map(|_| rig.connect("proxy")));
    assert_eq!(push(&rig.project.token("other"), "0000").0.status, 200);
    assert_eq!(silent.remove(0).rest(), "");
    assert!(rig.gate.peak_mib() < 512);
}
