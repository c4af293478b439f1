//! Landlock: a second fence around the files, and the only one around signals and socket files.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat};

use crate::Layer;
use crate::linux::failure::{During, Failure};
use crate::linux::kernel::{Kernel, LANDLOCK_VERSION_MIN};
use crate::linux::sys;

/// Lets the calling thread read what is under the root, change only `writable`, and reopen its streams.
pub fn confine_files(
    kernel: Kernel,
    writable: &[PathBuf],
    streams: &[OwnedFd],
) -> Result<(), Failure> {
    sys::landlock_version().during(Layer::Landlock, "find Landlock")?;
    let version = match kernel.landlock {
        ..LANDLOCK_VERSION_MIN => Err(io::Error::other("this version forbids moving files")),
        2 => Ok(ABI::V2),
        3 | 4 => Ok(ABI::V3),
        5 => Ok(ABI::V5),
        6..=8 => Ok(ABI::V6),
        9.. => Ok(ABI::V9),
    };
    version
        .and_then(|version| enforce(version, writable, streams))
        .during(Layer::Landlock, "enforce the rules")
}

fn enforce(version: ABI, writable: &[PathBuf], streams: &[OwnedFd]) -> io::Result<()> {
    let mut rules = Rules::new(version).map_err(io::Error::other)?;
    let read = AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::Execute;
    let write = AccessFs::WriteFile | AccessFs::Truncate;
    // With no rule for `ResolveUnix`, only sockets made inside can be reached, wherever they lie.
    let never =
        AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev;
    rules.allow_path(Path::new("/"), read)?;
    rules.allow_path(Path::new("/dev"), write | AccessFs::IoctlDev)?;
    rules.allow_path(Path::new("/proc"), write)?;
    for path in writable {
        rules.allow_path(path, AccessFs::from_all(version) & !never)?;
    }
    // /dev/stdout and its like lead to files on the host, which may be opened again only as they are.
    for stream in streams {
        let kind = FileType::from_raw_mode(fstat(stream)?.st_mode);
        let access = match fcntl_getfl(stream)? & OFlags::ACCMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => write,
            _ => write | AccessFs::ReadFile,
        };
        if kind.is_file() || kind.is_char_device() || kind.is_fifo() {
            // A pipe or a file in memory takes no rule and needs none, and a missing rule only denies.
            let _ = rules.allow(stream, access | AccessFs::IoctlDev);
        }
    }
    rules.set.restrict_self().map(drop).map_err(io::Error::other)
}

struct Rules {
    set: RulesetCreated,
    version: ABI,
}

impl Rules {
    fn new(version: ABI) -> Result<Self, landlock::RulesetError> {
        let mut set = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(version))?;
        let scopes = Scope::from_all(version);
        if !scopes.is_empty() {
            set = set.scope(scopes)?;
        }
        Ok(Self { set: set.create()?, version })
    }

    fn allow_path(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        self.allow(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, access)
    }

    fn allow(&mut self, place: impl AsFd, access: BitFlags<AccessFs>) -> io::Result<()> {
        let possible = if FileType::from_raw_mode(fstat(&place)?.st_mode).is_dir() {
            AccessFs::from_all(self.version)
        } else {
            AccessFs::from_file(self.version)
        };
        (&mut self.set)
            .add_rule(PathBeneath::new(place, access & possible))
            .map(drop)
            .map_err(io::Error::other)
    }
}
