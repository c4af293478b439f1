//! What the kernel says that the calling process is connected to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, socket};

use super::sys;
use crate::{Mounted, Topology};

const NAMESPACES: [&str; 6] = ["user", "mnt", "pid", "ipc", "uts", "net"];
const LISTENING: &str = "0A";

pub fn topology() -> io::Result<Topology> {
    let status = text("/proc/self/status")?;
    let namespace = |name: &str| Ok((name.to_owned(), link(&format!("/proc/self/ns/{name}"))?));
    let capabilities = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
        .into_iter()
        .try_fold(0, |all, name| number(&status, name, 16).map(|set| all | set))?;
    Ok(Topology {
        namespaces: NAMESPACES.into_iter().map(namespace).collect::<io::Result<_>>()?,
        interfaces: interfaces()?,
        listeners: listeners()?,
        mounts: mounts(&text("/proc/self/mountinfo")?)?,
        descriptors: inherited()?,
        processes: numbered("/proc")?.len(),
        capabilities,
        no_new_privileges: number(&status, "NoNewPrivs", 10)? == 1,
        filters: number(&status, "Seccomp_filters", 10)?,
        refused_calls: BTreeMap::new(),
    })
}

/// For use inside a sandbox: whether its filters refuse each of some calls.
pub fn try_filters() -> BTreeMap<String, bool> {
    // Landlock is asked before capabilities are, and gives another error.
    let made = mknodat(CWD, "/tmp/device", FileType::CharacterDevice, Mode::empty(), makedev(1, 3));
    let landlock = ("making a device (Landlock)".into(), made == Err(Errno::ACCESS));
    sys::try_filtered_calls().into_iter().chain([landlock]).collect()
}

fn interfaces() -> io::Result<BTreeMap<String, bool>> {
    let (asker, table) =
        (socket(AddressFamily::INET, SocketType::DGRAM, None)?, text("/proc/net/dev")?);
    let names = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    // One of the host's may be removed meanwhile.
    Ok(names.map(|name| (name.into(), sys::is_up(&asker, name).unwrap_or(true))).collect())
}

fn listeners() -> io::Result<Vec<SocketAddr>> {
    // A kernel without IPv6 has no table for it.
    let table = text("/proc/net/tcp")? + &text("/proc/net/tcp6").unwrap_or_default();
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace().take(4)));
    let listening = rows.filter_map(|row| match row[..] {
        [_, local, _, LISTENING] => Some(address(local).ok_or_else(|| unreadable(local))),
        _ => None,
    });
    let mut found = listening.collect::<io::Result<Vec<_>>>()?;
    found.sort();
    Ok(found)
}

/// The address is in words of 32 bits, each in the processor's order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = (<[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from))
        .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(ip.ok()?, u16::from_str_radix(port, 16).ok()?))
}

/// A mount is covered if a later one was put on the way to it, or to any that it is on.
fn mounts(table: &str) -> io::Result<Vec<Mounted>> {
    let rows = table.lines().map(mount).collect::<io::Result<Vec<_>>>()?;
    let places = BTreeSet::from_iter(rows.iter().map(|(_, on, it)| (*on, Path::new(&it.path))));
    let by_id =
        BTreeMap::from_iter(rows.iter().map(|(id, on, it)| (*id, (*on, Path::new(&it.path)))));
    let is_covered = |id| {
        let chain = std::iter::successors(by_id.get(id), |(on, _)| by_id.get(on)).take(rows.len());
        chain
            .into_iter()
            .any(|(on, path)| path.ancestors().skip(1).any(|above| places.contains(&(*on, above))))
    };
    Ok(rows
        .iter()
        .map(|(id, _, it)| Mounted { is_covered: is_covered(id), ..it.clone() })
        .collect())
}

/// With its id, and that of the mount that it is on.
fn mount(line: &str) -> io::Result<(&str, &str, Mounted)> {
    let (own, system) = line.split_once(" - ").ok_or_else(|| unreadable(line))?;
    let [id, on, device, _, path, options, ref peers @ ..] = Vec::from_iter(own.split(' '))[..]
    else {
        return Err(unreadable(line));
    };
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\")];
    Ok((
        id,
        on,
        Mounted {
            is_covered: false,
            path: escapes.iter().fold(path.to_owned(), |path, (from, to)| path.replace(from, to)),
            kind: system.split(' ').next().unwrap_or_default().into(),
            device: device.into(),
            is_writable: options.split(',').any(|option| option == "rw"),
            propagates: peers.iter().any(|peer| peer.contains(':')),
        },
    ))
}

/// Whatever this program opens itself is closed at `exec`, so the rest came from its parent.
fn inherited() -> io::Result<BTreeMap<u32, String>> {
    let describe = |descriptor: u32| {
        let flags =
            number(&text(&format!("/proc/self/fdinfo/{descriptor}")).ok()?, "flags", 8).ok()?;
        let is_inherited = flags & u64::from(libc::O_CLOEXEC.cast_unsigned()) == 0;
        let target = link(&format!("/proc/self/fd/{descriptor}")).unwrap_or_default();
        is_inherited.then_some((descriptor, target))
    };
    Ok(numbered("/proc/self/fd")?.into_iter().filter_map(describe).collect())
}

fn numbered(folder: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

fn number(report: &str, name: &str, base: u32) -> io::Result<u64> {
    let value = report.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.and_then(|it| u64::from_str_radix(it.trim(), base).ok()).ok_or_else(|| unreadable(name))
}

fn text(path: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

fn link(path: &str) -> io::Result<String> {
    Ok(fs::read_link(path)?.to_string_lossy().into_owned())
}

fn unreadable(what: &str) -> io::Error {
    io::Error::other(format!("cannot read `{what}` in /proc"))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_mount_keeps_its_spaces_and_backslashes() {
        let found =
            mount(r"3 2 8:1 /x /a\040b\134040 ro,nosuid master:4 - ext4 /dev/a rw").unwrap().2;
        assert_eq!((&*found.path, &*found.kind, &*found.device), (r"/a b\040", "ext4", "8:1"));
        assert!(!found.is_writable && found.propagates);
        let found = mount("3 2 0:9 / /tmp rw - tmpfs none ro").unwrap().2;
        assert!(found.is_writable && !found.propagates && mount("3 2 - tmpfs").is_err());
    }

    #[test]
    fn only_a_mount_under_a_later_one_is_covered() {
        let places = [
            "1 0 /",
            "2 1 /proc/9",
            "3 2 /proc/9/a",
            "4 1 /proc",
            "5 4 /proc/keys",
            "6 1 /process",
        ];
        let row = |place: &str| place.replace(" /", " 0:1 / /") + " ro - tmpfs\n";
        let found = mounts(&places.map(row).concat()).unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().filter(|it| it.is_covered).map(|it| &it.path)),
            ["/proc/9", "/proc/9/a"]
        );
    }

    #[test]
    fn outside_a_sandbox_it_finds_a_listener_and_no_refusal_of_ours() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let found = topology().unwrap();
        assert!(found.listeners.contains(&listener.local_addr().unwrap()));
        assert!(
            found.interfaces["lo"] && sys::try_filtered_calls().values().any(|refused| !refused)
        );
    }
}
