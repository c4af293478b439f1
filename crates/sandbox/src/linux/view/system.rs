//! The operating system's part of the view.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::process::{getegid, geteuid};

use super::draft::Draft;
use super::trace::entries;

#[rustfmt::skip]
const FOLDERS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
    "/nix/store", "/gnu/store", "/run/current-system/sw",
    // Runtimes size their thread pools and heaps by these.
    "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm/transparent_hugepage",
];

/// What is shown of /etc, where `*` ends a prefix. The rest may hold credentials even when anyone can
/// read it, as `pip.conf`, `npmrc`, `gitconfig`, `environment` and `profile.d` often do.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    // Finding programs and libraries.
    "alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*", "shells",
    // Which system this is.
    "os-release", "lsb-release", "debian_version", "alpine-release", "arch-release", "fedora-release",
    "redhat-release", "system-release",
    // Time, language and terminal.
    "localtime", "timezone", "locale.alias", "locale.conf", "terminfo", "inputrc", "nanorc", "vim",
    "vimrc", "fonts", "groff", "man_db.conf", "manpath.config", "papersize",
    // Names and types.
    "protocols", "services", "gai.conf", "mime.types", "magic", "xml", "sgml",
    // Trust and cryptography.
    "ssl", "pki", "ca-certificates", "crypto-policies", "gnutls",
    // Languages and tools that keep part of themselves here.
    "java*", ".java", "python*", "perl", "php*", "R", "texmf", "mono", "dotnet", "clang", "gdb",
    "ImageMagick-*",
];

/// Folders under those that hold private keys, whatever their modes say.
const KEY_FOLDERS: [&str; 4] = ["private", "entitlement", "consumer", "nssdb"];

const TERMINAL_VARIABLES: [&str; 12] = [
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "NO_COLOR",
    "FORCE_COLOR",
    "COLUMNS",
    "LINES",
    "LANG",
    "LANGUAGE",
    "LOCALE_ARCHIVE",
    "TZ",
];

pub struct Account {
    pub name: String,
    pub home: Option<PathBuf>,
}

impl Account {
    /// From /etc/passwd alone, since asking a directory service can take seconds.
    pub fn current() -> Self {
        let listed = listed("/etc/passwd", geteuid().as_raw());
        let plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
        let name = listed.first().cloned().or_else(|| env::var("USER").ok()).filter(plain);
        Self {
            name: name.unwrap_or_else(|| "user".to_owned()),
            home: listed.get(5).map(PathBuf::from),
        }
    }
}

pub fn add_folders(draft: &mut Draft) {
    for folder in FOLDERS {
        draft.read(Path::new(folder));
    }
}

pub fn add_settings(draft: &mut Draft, account: &Account) {
    for entry in entries(Path::new("/etc")) {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let is_wanted = SETTINGS.iter().any(|wanted| {
            wanted.strip_suffix('*').map_or(*wanted == name, |prefix| name.starts_with(prefix))
        });
        if is_wanted
            && entry.path().metadata().is_ok_and(|found| is_public(&found))
            && let Some(real) = draft.read(&entry.path())
            // Hundreds of links, and nothing else.
            && name != "alternatives"
            && real.is_dir()
        {
            hide_private(draft, &real);
        }
    }
    add_identity(draft, account);
    for (name, value) in env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && (TERMINAL_VARIABLES.contains(&name) || is_locale(name))
        {
            draft.env.insert(name.to_owned(), value.to_owned());
        }
    }
}

/// SSH passes any `LC_` variable on, so people put other things in them too.
fn is_locale(variable: &str) -> bool {
    ["ALL", "COLLATE", "CTYPE", "MESSAGES", "MONETARY", "NUMERIC", "TIME"]
        .iter()
        .any(|category| variable.strip_prefix("LC_") == Some(category))
}

/// The user may own more than the public does, above all when the user is root.
fn hide_private(draft: &mut Draft, folder: &Path) {
    for entry in
        entries(folder).filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()))
    {
        let Ok(found) = entry.metadata() else { continue };
        let name = entry.file_name();
        let holds_keys = KEY_FOLDERS.iter().any(|keys| name == *keys)
            || name.as_encoded_bytes().ends_with(b".key");
        if holds_keys || !is_public(&found) {
            draft.hide(&entry.path());
        } else if found.is_dir() {
            hide_private(draft, &entry.path());
        }
    }
}

fn is_public(found: &fs::Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.mode() & needed == needed
}

/// One user, found in files, whatever the host uses.
fn add_identity(draft: &mut Draft, account: &Account) {
    let (user, group, name) = (geteuid().as_raw(), getegid().as_raw(), &account.name);
    let group_name = listed("/etc/group", group).into_iter().next().unwrap_or_else(|| name.clone());
    let shell = env::var("SHELL")
        .ok()
        .filter(|shell| fs::canonicalize(shell).is_ok_and(|real| draft.is_visible(&real)))
        .unwrap_or_else(|| "/bin/sh".to_owned());
    let home = draft.home.clone();
    let mut users = format!("{name}:x:{user}:{group}:{name}:{}:{shell}\n", home.display());
    let mut groups = format!("{group_name}:x:{group}:\n");
    // Every other owner shows as 65534.
    for (id, other) in [(0, "root"), (65_534, "nobody")] {
        users.extend((id != user).then(|| format!("{other}:x:{id}:{id}:{other}:/:/bin/false\n")));
        groups.extend((id != group).then(|| format!("{other}:x:{id}:\n")));
    }
    draft.add_text("/etc/passwd", users);
    draft.add_text("/etc/group", groups);
    draft.add_text("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
    draft.add_text("/etc/host.conf", "multi on\n");
    draft.add_text("/etc/resolv.conf", "");
    draft.add_text("/etc/hostname", format!("{}\n", crate::HOST_NAME));
    draft.add(crate::Mount::Link { to: "/etc/mtab".into(), target: "/proc/self/mounts".into() });
    draft.set_path("HOME", &home);
    for (variable, value) in [("USER", name), ("LOGNAME", name), ("SHELL", &shell)] {
        draft.env.insert(variable.to_owned(), value.clone());
    }
    if user == 0 {
        // Root's tar restores owners unless told not to, and no other owner exists inside.
        draft.env.insert("TAR_OPTIONS".to_owned(), "--no-same-owner".to_owned());
    }
}

/// The fields of the line for an id in /etc/passwd or /etc/group.
fn listed(file: &str, id: u32) -> Vec<String> {
    let (text, id) = (fs::read_to_string(file).unwrap_or_default(), id.to_string());
    let line = text.lines().find(|line| line.split(':').nth(2) == Some(&id));
    line.map(|line| line.split(':').map(str::to_owned).collect()).unwrap_or_default()
}
