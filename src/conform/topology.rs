//! Holds what the kernel reports inside a sandbox against what its launch recorded.

use std::collections::BTreeSet;
use std::path::Path;

use lychgate_sandbox::{Mounted, Topology};
use serde::Deserialize;

use super::report::{Check, Claim};
use crate::show::scope::list;

/// The init, and the probe.
const OWN_PROCESSES: usize = 2;
const DEVICES: [&str; 7] = ["null", "zero", "full", "random", "urandom", "tty", "console"];

/// Part of a launch's arguments.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub read: BTreeSet<String>,
    pub write: BTreeSet<String>,
    pub hidden: BTreeSet<String>,
    pub ports: BTreeSet<u16>,
    pub exclusions: Vec<String>,
    /// For an MCP server's.
    pub server: Option<String>,
}

/// `gates` are the ports inside that the gate answers.
pub fn checks(
    inside: &Topology,
    host: &Topology,
    launch: &Launch,
    gates: &BTreeSet<u16>,
) -> Vec<Check> {
    let check = |name, seen: String, witness| Claim::Closure.check(name, seen, witness);
    let shared = inside.namespaces.iter().find(|(kind, id)| host.namespaces.get(*kind) == Some(id));
    let shared = shared.map(|(kind, _)| format!("the sandbox shares the host's {kind} namespace"));
    let crowded = (inside.processes > OWN_PROCESSES)
        .then(|| format!("{} processes can be seen inside", inside.processes));

    let up = inside.interfaces.iter().find(|(name, is_up)| **is_up && *name != "lo");
    let up = up.map(|(name, _)| format!("the interface {name} is up inside"));
    let stray = inside
        .listeners
        .iter()
        .find(|at| !gates.contains(&at.port()) && !launch.ports.contains(&at.port()));
    let stray =
        stray.map(|at| format!("{at} answers inside, and is neither the gate's nor granted"));

    let opened = inside.mounts.iter().find_map(|mount| opening(mount, host, launch));
    let extra = inside.descriptors.iter().find(|(number, _)| **number > 2);
    let extra =
        extra.map(|(number, to)| format!("descriptor {number} is inherited, and leads to {to}"));

    let unrefused = inside.refused_calls.iter().find(|(_, is_refused)| !**is_refused);
    let loose = [
        (inside.capabilities != 0, format!("it has the capabilities {:#x}", inside.capabilities)),
        (!inside.no_new_privileges, "a program inside can gain privileges".into()),
        (inside.filters <= host.filters, "the sandbox has no system call filter of its own".into()),
    ];
    let loose = (loose.into_iter().find_map(|(is_so, witness)| is_so.then_some(witness)))
        .or(unrefused.map(|(call, _)| format!("no filter refuses {call}")));
    vec![
        check(
            "namespaces",
            format!("its own {}, with no other process", list(inside.namespaces.keys())),
            shared.or(crowded),
        ),
        check(
            "interfaces",
            format!(
                "only loopback is up, and its {} listeners are the gate's or granted",
                inside.listeners.len()
            ),
            up.or(stray),
        ),
        check(
            "mounts",
            format!(
                "each of {} is private, or is shown as the launch recorded",
                inside.mounts.len()
            ),
            opened,
        ),
        check("descriptors", "only the three streams are inherited".into(), extra),
        check(
            "filters",
            format!(
                "no capability or new privilege, and filters that refuse {}",
                list(inside.refused_calls.keys())
            ),
            loose,
        ),
    ]
}

/// Whether something of the sandbox's own is mounted over this path.
pub fn is_covered(path: &str, inside: &Topology, host: &Topology, launch: &Launch) -> bool {
    inside.mounts.iter().any(|mount| {
        Path::new(path).starts_with(&mount.path)
            && launch.hidden.contains(&mount.path)
            && is_own(mount, host)
            && !mount.is_covered
    })
}

fn is_own(mount: &Mounted, host: &Topology) -> bool {
    ["tmpfs", "proc", "devpts"].contains(&&*mount.kind)
        && host.mounts.iter().all(|other| other.device != mount.device)
}

fn opening(mount: &Mounted, host: &Topology, launch: &Launch) -> Option<String> {
    let path = &mount.path;
    let is_device = path.strip_prefix("/dev/").is_some_and(|name| DEVICES.contains(&name));
    let nearest = Path::new(path).ancestors().filter_map(Path::to_str);
    let nearest = nearest.map(|above| (launch.write.contains(above), launch.read.contains(above)));
    let fault = match nearest.into_iter().find(|(is_written, is_read)| *is_written || *is_read) {
        _ if mount.propagates => "shares mounts with the host",
        _ if mount.is_covered || is_device || is_own(mount, host) => return None,
        None => "is the host's, and the launch did not record it",
        Some((false, _)) if mount.is_writable => {
            "is writable, and the launch recorded it as read-only"
        }
        Some(_) => return None,
    };
    Some(format!("the mount at {path} {fault}"))
}

#[cfg(test)]
mod tests {
    use lychgate_verify::Finding;

    use super::*;

    fn mount(path: &str, kind: &str, device: &str, is_writable: bool) -> Mounted {
        Mounted {
            path: path.into(),
            kind: kind.into(),
            device: device.into(),
            is_writable,
            is_covered: false,
            propagates: false,
        }
    }

    /// The checks that a sound sandbox fails after this change.
    fn defeated(change: impl FnOnce(&mut Topology)) -> Vec<&'static str> {
        let host = Topology {
            namespaces: [("net".into(), "1".into())].into(),
            mounts: vec![mount("/", "ext4", "8:1", true), mount("/run", "tmpfs", "0:5", true)],
            filters: 1,
            ..Topology::default()
        };
        let mut inside = Topology {
            namespaces: [("net".into(), "2".into())].into(),
            interfaces: [("lo".into(), true), ("sit0".into(), false)].into(),
            listeners: vec![([127, 0, 0, 1], 80).into(), ([127, 0, 0, 1], 5432).into()],
            mounts: vec![
                mount("/tmp", "tmpfs", "0:6", true),
                mount("/home", "ext4", "8:1", true),
                mount("/home/tools/bin", "ext4", "8:1", false),
                mount("/dev/null", "devtmpfs", "0:1", true),
            ],
            descriptors: [(2, "a terminal".into())].into(),
            processes: 2,
            capabilities: 0,
            no_new_privileges: true,
            filters: 2,
            refused_calls: [("vsock".into(), true)].into(),
        };
        change(&mut inside);
        let (read, write) = (["/home/tools".into()].into(), ["/home".into()].into());
        let launch = Launch { read, write, ports: [5432].into(), ..Launch::default() };
        let checks = checks(&inside, &host, &launch, &[80].into());
        checks.iter().filter(|it| it.result != Finding::Supported).map(|it| it.name).collect()
    }

    #[test]
    fn each_opening_defeats_its_own_check() {
        assert_eq!(defeated(|_| {}), [""; 0]);
        type Change = fn(&mut Topology);
        let changes: [(&str, Change); 15] = [
            ("namespaces", |it| drop(it.namespaces.insert("net".into(), "1".into()))),
            ("namespaces", |it| it.processes = 3),
            ("interfaces", |it| it.interfaces.extend([("sit0".into(), true)])),
            ("interfaces", |it| it.listeners.push(([127, 0, 0, 1], 81).into())),
            ("mounts", |it| it.mounts[0].device = "0:5".into()),
            ("mounts", |it| it.mounts[0].kind = "nfs".into()),
            ("mounts", |it| it.mounts[1].propagates = true),
            ("mounts", |it| it.mounts[1].path = "/homely".into()),
            ("mounts", |it| it.mounts[2].is_writable = true),
            ("mounts", |it| it.mounts[3].path = "/dev/sda".into()),
            ("descriptors", |it| drop(it.descriptors.insert(3, "a socket".into()))),
            ("filters", |it| it.capabilities = 1),
            ("filters", |it| it.no_new_privileges = false),
            ("filters", |it| it.filters = 1),
            ("filters", |it| it.refused_calls.extend([("vsock".into(), false)])),
        ];
        for (name, change) in changes {
            assert_eq!(defeated(change), [name]);
        }
    }
}
