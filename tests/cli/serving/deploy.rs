//! What `deploy/` gives the binary is what the binary takes.

use std::collections::BTreeSet;

use super::tls::issue;
use crate::harness::Project;
use crate::harness::serving::{ANY_PORT, Serving};
use crate::{ASK_OVER_100, DESK};

const GATE: &str = include_str!("../../../deploy/kubernetes/2-gate.yaml");
const UNIT: &str = include_str!("../../../deploy/lychgate.service");
const DOCKERFILE: &str = include_str!("../../../deploy/Dockerfile");

#[test]
fn the_deployments_arguments_start_a_gate_that_passes_its_probes() {
    let project = Project::new(DESK, ASK_OVER_100);
    let [_, chain, key] = issue(&project, "ours");
    let authority = project.outside("authority.json");
    project.ok(&["proxy", "authority", &authority]);
    let lines = GATE.lines().map(str::trim).skip_while(|line| *line != "args:").skip(1);
    let mut args = Vec::new();
    for argument in lines.map_while(|line| line.strip_prefix("- ")) {
        match argument.split_once('=') {
            Some((flag, address)) if flag.ends_with("-listen") => {
                let (door, port) = (&flag[2..flag.len() - 7], address.rsplit(':').next().unwrap());
                assert!(GATE.contains(&format!("{{ name: {door}, containerPort: {port} }}")));
                args.extend([flag, ANY_PORT]);
            }
            Some((flag @ "--tls-cert", _)) => args.extend([flag, &chain]),
            Some((flag @ "--tls-key", _)) => args.extend([flag, &key]),
            Some((flag @ "--proxy-authority", _)) => args.extend([flag, &authority]),
            _ => args.push(argument),
        }
    }
    let gate = Serving::start(&project, &mut project.command(&args));
    let probes = GATE.split("httpGet: { path: ").skip(1).map(|rest| {
        let (path, door) = rest.split_once(" }").unwrap().0.split_once(", port: ").unwrap();
        gate.get(door, path).status
    });
    assert_eq!(Vec::from_iter(probes), [200; 3]);
}

#[test]
fn the_units_command_starts_a_gate() {
    let project = Project::new(DESK, ASK_OVER_100);
    let line = UNIT.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let mut command = project.command(&Vec::from_iter(line.split(' ').skip(1)));
    let gate = Serving::start(&project, command.env("LYCHGATE_LISTEN", ANY_PORT));
    assert_eq!(gate.get("first", "/readyz").status, 200);
}

#[test]
fn every_variable_is_one_that_the_binary_names_in_its_help() {
    let project = Project::empty();
    let help = [&["serve"][..], &["pending"], &["key", "new"]]
        .map(|command| project.ok(&[command, &["--help"]].concat()))
        .concat();
    let variables = |text: &str| {
        let words = text.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_');
        BTreeSet::from_iter(words.filter(|word| word.starts_with("LYCHGATE_")).map(String::from))
    };
    let (used, known) = (variables(&[GATE, UNIT, DOCKERFILE].concat()), variables(&help));
    let unknown = used.difference(&known);
    assert_eq!((used.is_empty(), Vec::from_iter(unknown)), (false, Vec::new()));
}
