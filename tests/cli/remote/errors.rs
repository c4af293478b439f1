//! What a person is told when the address is nearly right.

use super::{Team, said};
use crate::harness::serving::{ANY_PORT, Serving};
use crate::serving::tls::issue;

#[test]
fn an_address_of_another_door_is_called_that() {
    let team = Team::new("", "");
    let serve = [
        "serve",
        "--agent-listen",
        ANY_PORT,
        "--adapter-listen",
        ANY_PORT,
        "--people-listen",
        ANY_PORT,
    ];
    let gate = Serving::start(&team.gate, &mut team.gate.command(&serve));
    for door in ["agent", "adapter", "people"] {
        let output = team.gate.run(&["pending", "--server", &gate.urls[door]]);
        let is_right = door == "people";
        assert_eq!(said(output, is_right).contains("not the people's door"), !is_right);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_wrong_scheme_or_name_gets_its_own_remedy() {
    let team = Team::new("", "");
    let [authority, chain, key] = issue(&team.gate, "ours");
    let serve = ["serve", "--listen", "127.0.0.2:0", "--tls-cert", &chain, "--tls-key", &key];
    let gate = Serving::start(&team.gate, &mut team.gate.command(&serve));
    for (url, remedy) in [
        (team.server.url.replace("http:", "https:"), "write http://"),
        (gate.urls["first"].replace("https:", "http:"), "write https://"),
        (gate.urls["first"].clone(), "a name that is in the gate's certificate"),
    ] {
        for command in ["mcp", "pending"] {
            let mut command = team.command(&[command, "--server", &url]);
            let error = said(command.env("SSL_CERT_FILE", &authority).output().unwrap(), false);
            assert!(error.contains(remedy), "{error}");
        }
    }
}
