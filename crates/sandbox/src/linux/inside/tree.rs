//! The new root while it is being built.
//!
//! INVARIANT: every place is reached by descriptor and through no symbolic link. The workspace and the
//! private home hold whatever earlier runs put there, and another run may be changing them now.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat, Timespec, Timestamps, fchmod, fstat,
    futimens, mkdirat, mknodat, openat, openat2, readlinkat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use crate::linux::sys::{self, Reach};

pub const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
pub const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
/// A device can be written through a read-only mount, but its owner and mode cannot be changed.
const DEVICE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY;

const STAND_IN_BYTES_MAX: usize = 1 << 20;

pub struct Tree {
    root: OwnedFd,
    device: u64,
    /// A folder for things that must be in the namespace but out of reach. /proc is mounted over it.
    backstage: OwnedFd,
    names_used: u32,
}

impl Tree {
    pub fn new() -> io::Result<Self> {
        let root = new_file_system("tmpfs", &[("mode", Some("0755"))], WRITABLE)?;
        move_mount(&root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        let backstage = entry(&root, "proc".as_ref(), FileType::Directory)?;
        entry(&backstage, "blank".as_ref(), FileType::RegularFile)?;
        Ok(Self { device: fstat(&root)?.st_dev, root, backstage, names_used: 0 })
    }

    pub fn into_root(self) -> OwnedFd {
        self.root
    }

    /// Mounts at a path, which is made if it is missing.
    pub fn attach(&self, mount: &OwnedFd, path: &Path) -> io::Result<()> {
        let kind =
            if is_folder(&fstat(mount)?) { FileType::Directory } else { FileType::RegularFile };
        let (folder, name) = self.make_parent(path)?;
        mount_on(mount, &entry(&folder, name, kind)?)
    }

    /// Mounts on a folder, unless that has gone. Returns whether it did.
    pub fn cover(&self, mount: &OwnedFd, path: &Path) -> io::Result<bool> {
        self.existing(path)?.map_or(Ok(false), |place| mount_on(mount, &place).map(|()| true))
    }

    pub fn write(&mut self, path: &Path, text: &str, executable: bool) -> io::Result<()> {
        let mode = Mode::from(if executable { 0o555 } else { 0o444 });
        let (folder, name) = self.make_parent(path)?;
        // The root itself becomes read-only, so a file made there needs no mount.
        if fstat(&folder)?.st_dev == self.device && find(&folder, name).is_err() {
            return create(&folder, name, text.as_bytes(), mode).map(drop);
        }
        let name_backstage = self.fresh_name();
        let file = create(&self.backstage, name_backstage.as_ref(), text.as_bytes(), mode)?;
        mount_on(&copy(file, READ_ONLY)?, &entry(&folder, name, FileType::RegularFile)?)
    }

    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (folder, name) = self.make_parent(path)?;
        // The private home keeps the links of earlier runs, and the host's may have changed since.
        if readlinkat(&folder, name, Vec::new())
            .is_ok_and(|old| old.as_bytes() != target.as_os_str().as_encoded_bytes())
        {
            unlinkat(&folder, name, AtFlags::empty())?;
        }
        match symlinkat(target, &folder, name) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn freeze(&self, path: &Path) -> io::Result<()> {
        let place = find(&self.root, relative(path)?)?;
        mount_on(&copy(&place, READ_ONLY)?, &place)
    }

    /// The kernel refuses to rename or remove what has a mount on it anywhere in the namespace. So
    /// the mount goes on a second view of the parent, backstage: in the real view it would be a
    /// boundary, across which files could not be renamed.
    pub fn pin(&mut self, path: &Path) -> io::Result<()> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let second_view = copy(find(&self.root, relative(folder)?)?, READ_ONLY)?;
        mount_on(&second_view, &self.spare_folder()?)?;
        let place = find(&second_view, name)?;
        mount_on(&copy(&place, READ_ONLY)?, &place)
    }

    /// A file's stand-in is blank lines with the same size, time and mode, which git takes as unchanged.
    pub fn hide(&mut self, path: &Path) -> io::Result<()> {
        let Some(place) = self.existing(path)? else { return Ok(()) };
        let real = fstat(&place)?;
        if is_folder(&real) {
            return mount_on(&copy(self.spare_folder()?, READ_ONLY)?, &place);
        }
        let length = usize::try_from(real.st_size).unwrap_or(0).min(STAND_IN_BYTES_MAX);
        let name = self.fresh_name();
        let mode = Mode::from(real.st_mode & 0o777 | 0o400);
        let file = create(&self.backstage, name.as_ref(), &b"\n".repeat(length), mode)?;
        let time =
            Timespec { tv_sec: real.st_mtime, tv_nsec: real.st_mtime_nsec.try_into().unwrap_or(0) };
        futimens(&file, &Timestamps { last_access: time, last_modification: time })?;
        mount_on(&copy(file, READ_ONLY)?, &place)
    }

    /// Covers a file, if it exists, with an empty one.
    pub fn blank(&self, path: &Path) -> io::Result<()> {
        let Some(place) = self.existing(path)? else { return Ok(()) };
        mount_on(&copy(find(&self.backstage, "blank")?, READ_ONLY)?, &place)
    }

    fn existing(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        match find(&self.root, relative(path)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    fn make_parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        relative(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let folder = match self.existing(parent)? {
            Some(folder) => folder,
            None => {
                let (above, name) = self.make_parent(parent)?;
                entry(&above, name, FileType::Directory)?
            }
        };
        if FileType::from_raw_mode(fstat(&folder)?.st_mode).is_symlink() {
            return Err(link_in_the_way());
        }
        Ok((folder, name))
    }

    fn spare_folder(&mut self) -> io::Result<OwnedFd> {
        let name = self.fresh_name();
        entry(&self.backstage, name.as_ref(), FileType::Directory)
    }

    fn fresh_name(&mut self) -> String {
        self.names_used += 1;
        self.names_used.to_string()
    }
}

/// A mount, not yet attached, of a host path and all that is mounted under it.
pub fn copy_of_host(path: &Path, attributes: u64) -> io::Result<OwnedFd> {
    copy(open_on_host(path)?, attributes)
}

/// The same for a device, whose name the host may have made a link.
pub fn copy_of_device(path: &Path) -> io::Result<OwnedFd> {
    copy(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, DEVICE)
}

/// The path had no link in it when the view was judged, so one that is there now was planted.
pub fn open_on_host(path: &Path) -> io::Result<OwnedFd> {
    open_without_links(CWD, path, OFlags::empty())
}

pub fn new_file_system(
    kind: &str,
    options: &[(&str, Option<&str>)],
    attributes: u64,
) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", kind)?;
    for (key, value) in options {
        match value {
            Some(value) => fsconfig_set_string(&context, *key, *value)?,
            None => fsconfig_set_flag(&context, *key)?,
        }
    }
    fsconfig_create(&context)?;
    let attributes =
        MountAttrFlags::from_bits_retain(attributes.try_into().map_err(io::Error::other)?);
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

fn copy(place: impl AsFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = open_tree(place, "", flags)?;
    sys::restrict_mount(&mount, attributes, Reach::WholeTree)?;
    Ok(mount)
}

fn mount_on(mount: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", place, "", flags)?)
}

/// A link at the end of the path is itself what is found.
fn find(folder: &OwnedFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    open_without_links(folder, path.as_ref(), OFlags::NOFOLLOW)
}

fn open_without_links(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    openat2(
        folder,
        path,
        flags | OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
    .map_err(|error| if error == Errno::LOOP { link_in_the_way() } else { error.into() })
}

/// Something to mount on, made if it is missing.
fn entry(folder: &OwnedFd, name: &OsStr, kind: FileType) -> io::Result<OwnedFd> {
    let made = if kind.is_dir() {
        mkdirat(folder, name, Mode::from(0o755))
    } else {
        mknodat(folder, name, kind, Mode::from(0o644), 0)
    };
    let found = find(folder, name).map_err(|error| made.err().map_or(error, io::Error::from))?;
    if made.is_err() && is_folder(&fstat(&found)?) != kind.is_dir() {
        return Err(io::Error::other("something of another kind is already there"));
    }
    Ok(found)
}

fn create(folder: &OwnedFd, name: &OsStr, content: &[u8], mode: Mode) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(folder, name, flags, mode)?);
    fchmod(&file, mode)?;
    file.write_all(content)?;
    Ok(file)
}

fn relative(path: &Path) -> io::Result<&Path> {
    match path.strip_prefix("/") {
        Ok(rest) if rest.as_os_str().is_empty() => Ok(Path::new(".")),
        Ok(rest) if rest.components().all(|part| matches!(part, Component::Normal(_))) => Ok(rest),
        Ok(_) | Err(_) => Err(io::Error::other("the path must be absolute, with no `..`")),
    }
}

fn is_folder(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode).is_dir()
}

fn link_in_the_way() -> io::Error {
    io::Error::other("a symbolic link is in the way")
}
