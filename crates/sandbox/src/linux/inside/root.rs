//! The fresh root: what every sandbox has, then the plan's mounts, then the pivot.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstat, openat};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{fchdir, pivot_root};

use super::overlay;
use super::tree::{self, READ_ONLY, Tree, WRITABLE};
use crate::linux::channel::Plan;
use crate::linux::failure::{During, Failure};
use crate::linux::kernel::Kernel;
use crate::linux::sharing::Roots;
use crate::linux::sys::{self, Reach};
use crate::{Layer, Mount};

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/run", "../run"),
];
const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/run", "/dev/shm"];

/// Files in /proc that describe the host's keys, memory or processes.
const HOST_REPORTS: [&str; 9] = [
    "keys",
    "key-users",
    "kpagecgroup",
    "kpagecount",
    "kpageflags",
    "sched_debug",
    "slabinfo",
    "timer_list",
    "vmallocinfo",
];

/// Once ids have wrapped round, the kernel never again uses one below this.
const RESERVED_PIDS: u64 = 300;
const PIDS_MAX: u64 = 1 << 22;

/// Builds the root and moves into it. Returns the places that may be written.
///
/// `layers` comes with the borrowed mounts, and is left with all that were attached.
pub fn enter(
    plan: &Plan,
    streams: &[OwnedFd],
    kernel: Kernel,
    layers: &mut Roots,
) -> Result<Vec<PathBuf>, Failure> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(Layer::Namespaces, "detach from the host's mounts")?;
    let mut mounts = Vec::from_iter(&plan.mounts);
    mounts.sort_by_key(|mount| (mount.path(), rank(mount)));

    // Everything is taken from the host first, since the new root is built on top of the old.
    let mut sources = Vec::new();
    for mount in &mounts {
        sources.push(source(mount, layers).during(layer_of(mount), Step(mount))?);
    }
    let devices = devices(streams).during(Layer::Files, "take the host's devices")?;
    let proc = tree::new_file_system("proc", &[], WRITABLE).during(Layer::Files, "mount /proc")?;
    if kernel.as_root && kernel.has_own_pid_max() {
        limit_pids(&proc, plan.processes_max)
            .during(Layer::Privileges, "limit root's processes")?;
    }

    let mut tree = Tree::new().during(Layer::Files, "make the new root")?;
    furnish(&tree, devices).during(Layer::Files, "make /dev and /tmp")?;
    for (mount, source) in mounts.iter().zip(sources) {
        apply(&mut tree, mount, source, layers).during(layer_of(mount), Step(mount))?;
    }
    attach_proc(&tree, proc, kernel).during(Layer::Files, "mount /proc")?;
    pivot(&tree.into_root()).during(Layer::Files, "move into the new root")?;

    let granted = mounts
        .iter()
        .filter(|mount| matches!(mount, Mount::Write { .. }))
        .map(|mount| mount.path());
    Ok(SCRATCH.iter().map(Path::new).chain(granted).map(Path::to_owned).collect())
}

/// Of two mounts at one path, the stricter goes on top.
fn rank(mount: &Mount) -> u8 {
    match mount {
        Mount::Link { .. } => 0,
        Mount::Write { .. } => 1,
        Mount::Overlay(_) | Mount::Read { .. } => 2,
        Mount::Pin { .. } => 3,
        Mount::Freeze { .. } | Mount::Reserve { .. } => 4,
        Mount::Text { .. } => 5,
        Mount::Hide { .. } => 6,
    }
}

fn layer_of(mount: &Mount) -> Layer {
    if matches!(mount, Mount::Overlay(_)) { Layer::Overlay } else { Layer::Files }
}

fn source(mount: &Mount, borrowed: &mut Roots) -> io::Result<Option<OwnedFd>> {
    match mount {
        Mount::Read { from, .. } => tree::copy_of_host(from, READ_ONLY).map(Some),
        Mount::Write { from, .. } => tree::copy_of_host(from, WRITABLE).map(Some),
        Mount::Overlay(layer) => {
            borrowed.remove(&layer.store).map_or_else(|| overlay::mount(layer), Ok).map(Some)
        }
        _ => Ok(None),
    }
}

fn apply(
    tree: &mut Tree,
    mount: &Mount,
    source: Option<OwnedFd>,
    layers: &mut Roots,
) -> io::Result<()> {
    match mount {
        Mount::Read { to, .. } | Mount::Write { to, .. } => {
            tree.attach(&source.ok_or(io::ErrorKind::NotFound)?, to)
        }
        Mount::Overlay(layer) => {
            let root = source.ok_or(io::ErrorKind::NotFound)?;
            if tree.cover(&root, &layer.real)? {
                layers.insert(layer.store.clone(), root);
            }
            Ok(())
        }
        Mount::Text { to, text, executable } => tree.write(to, text, *executable),
        Mount::Hide { path } => tree.hide(path),
        Mount::Link { to, target } => tree.link(to, target),
        Mount::Pin { path } => tree.pin(path),
        Mount::Freeze { path } | Mount::Reserve { path, .. } => tree.freeze(path),
    }
}

fn devices(streams: &[OwnedFd]) -> io::Result<Vec<(&'static str, OwnedFd)>> {
    let mut devices = Vec::new();
    for path in DEVICES {
        devices.push((path, tree::copy_of_device(Path::new(path))?));
    }
    // The host's /dev/pts is not visible, so this is the name that `ttyname` finds for the terminal.
    let console =
        streams.iter().find(|stream| rustix::termios::isatty(stream)).and_then(|terminal| {
            let path = fs::read_link(format!("/proc/self/fd/{}", terminal.as_raw_fd())).ok()?;
            let copy = tree::copy_of_device(&path).ok()?;
            let identity = |file| fstat(file).ok().map(|found| (found.st_dev, found.st_ino));
            (identity(&copy)? == identity(terminal)?).then_some(copy)
        });
    devices.extend(console.map(|console| ("/dev/console", console)));
    Ok(devices)
}

fn furnish(tree: &Tree, devices: Vec<(&str, OwnedFd)>) -> io::Result<()> {
    for (path, device) in devices {
        tree.attach(&device, Path::new(path))?;
    }
    let options = [("ptmxmode", Some("0666")), ("mode", Some("0620"))];
    let terminals = tree::new_file_system("devpts", &options, libc::MOUNT_ATTR_NOSUID)?;
    tree.attach(&terminals, Path::new("/dev/pts"))?;
    for path in SCRATCH {
        tree.attach(
            &tree::new_file_system("tmpfs", &[("mode", Some("1777"))], WRITABLE)?,
            Path::new(path),
        )?;
    }
    LINKS.iter().try_for_each(|(path, target)| tree.link(Path::new(path), Path::new(target)))
}

/// The kernel exempts root from the usual limit on processes, but not from running out of ids.
fn limit_pids(proc: &OwnedFd, processes_max: u64) -> io::Result<()> {
    let set = |name: &str, value: u64| {
        let setting = openat(proc, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        File::from(setting).write_all(value.to_string().as_bytes())
    };
    set("sys/kernel/pid_max", processes_max.max(1).saturating_add(RESERVED_PIDS).min(PIDS_MAX))?;
    // Starting past the reserved ids makes the limit exact. Without this setting it is that much looser.
    let _ = set("sys/kernel/ns_last_pid", RESERVED_PIDS);
    Ok(())
}

fn attach_proc(tree: &Tree, proc: OwnedFd, kernel: Kernel) -> io::Result<()> {
    // Root owns the machine's settings in /proc, and needs no capability to change them.
    if kernel.as_root {
        sys::restrict_mount(&proc, READ_ONLY, Reach::ThisMount)?;
    }
    tree.attach(&proc, Path::new("/proc"))?;
    HOST_REPORTS.iter().try_for_each(|name| tree.blank(&Path::new("/proc").join(name)))
}

fn pivot(root: &OwnedFd) -> io::Result<()> {
    sys::restrict_mount(root, READ_ONLY, Reach::ThisMount)?;
    fchdir(root)?;
    // The old root ends up stacked on the new one, from where it is cut loose.
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

/// A mount, as the step that an error names.
struct Step<'a>(&'a Mount);

impl fmt::Display for Step<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Mount::Read { from, to } | Mount::Write { from, to } if from != to => {
                write!(formatter, "mount {from:?} at {to:?}")
            }
            Mount::Read { to, .. } | Mount::Write { to, .. } => write!(formatter, "mount {to:?}"),
            Mount::Overlay(layer) => write!(formatter, "mount a layer over {:?}", layer.real),
            Mount::Text { to, .. } | Mount::Link { to, .. } => write!(formatter, "make {to:?}"),
            Mount::Hide { path } => write!(formatter, "hide {path:?}"),
            Mount::Pin { path } | Mount::Freeze { path } | Mount::Reserve { path, .. } => {
                write!(formatter, "protect {path:?}")
            }
        }
    }
}
