//! What a command will see of the host.

mod draft;
mod git;
mod installation;
mod pipes;
mod staged;
mod system;
mod toolchain;
mod trace;

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use self::draft::Draft;
use self::trace::{Trace, trace};
use super::failure::describe;
use super::kernel::Kernel;
use crate::{Layout, Mount, Opening, SandboxError, View};

/// The home inside, for a user who has none.
const SPARE_HOME: &str = "/home/lychgate";

const LIVE: &str = "`workspace = \"live\"` is ratified";
const LIVE_WORKSPACE: [&str; 2] = [
    "the workspace is live: the command can change or delete its files, write to named pipes in it, \
     and leave code that is later run outside, such as a build script, a script that a hook calls, \
     or a new git repository with its own hooks and config",
    "a protected or hidden file is an ordinary one for the rest of the run once it is replaced from \
     outside, as many editors and `git config` do, and under any other hard link",
];

/// System folders, detected toolchains, the programs' installations, the private home, and the
/// workspace with its protections. It runs no program, changes nothing, and does not walk the workspace.
pub fn view(layout: &Layout) -> Result<View, SandboxError> {
    let workspace = existing(&layout.workspace)?;
    let private_home = existing(&layout.private_home)?.real;
    let account = system::Account::current();
    let home = home(&account);
    refuse_broad(&workspace.real, &home.real, &account)?;

    let mut draft = Draft::new(workspace.real.clone(), home.real.clone());
    draft.add(Mount::Write { from: private_home.clone(), to: home.real.clone() });
    draft.keep_links(&home);
    draft.keep_links(&workspace);
    system::add_folders(&mut draft);
    system::add_settings(&mut draft, &account);
    let mut secrets = Vec::from_iter(layout.secret.iter().map(|path| workspace.real.join(path)));
    secrets.push(private_home);
    if let Some(staged) = &layout.staged {
        staged::begin(&mut draft, staged)?;
        draft.exclusions.extend((!layout.discards_copy).then(staged::exclusion));
        secrets.extend(staged::secrets(&mut draft, staged)?);
    } else {
        draft.exclusions.extend(LIVE_WORKSPACE.map(|what| Opening::new(what, LIVE)));
        protect(&mut draft, &layout.protected)?;
    }
    for path in &layout.read {
        grant(&mut draft, &workspace.real.join(path))?;
    }
    toolchain::add(&mut draft);
    for program in &layout.programs {
        installation::add_named_program(&mut draft, &workspace.real.join(program));
    }
    toolchain::hide_credentials(&mut draft);
    for path in secrets {
        draft.keep_secret(&path)?;
    }
    git::overlook_stand_ins(&mut draft);
    pipes::hide(&mut draft);

    let kernel = Kernel::running();
    if !kernel.guards_socket_files() {
        hide_sockets(&mut draft, &fs::read("/proc/net/unix").unwrap_or_default());
    }
    draft.exclusions.extend(kernel.exclusions());
    Ok(match &layout.staged {
        Some(staged) => staged::finish(draft, staged),
        None => draft.finish(),
    })
}

/// The git folder of a linked worktree or a submodule, if it lies outside the workspace and names it.
pub fn outside_repository(workspace: &Path) -> Result<Option<PathBuf>, SandboxError> {
    Ok(git::outside_folder(&existing(workspace)?.real)?.map(|(folder, _)| folder))
}

/// The real paths, in the workspace or its outside repository, by which git or whatever reads the
/// `protected` ones could be made to run code, with each link on the way. They need not exist, and a
/// folder stands for all that is under it. It changes nothing.
pub fn guarded_paths(
    workspace: &Path,
    protected: &[PathBuf],
) -> Result<Vec<PathBuf>, SandboxError> {
    let mut draft = Draft::new(existing(workspace)?.real, home(&system::Account::current()).real);
    protect(&mut draft, protected)?;
    Ok(draft.guarded.into_iter().collect())
}

/// Just enough to run the system's shell.
pub fn system_only() -> Vec<Mount> {
    let mut draft = Draft::new(SPARE_HOME.into(), SPARE_HOME.into());
    system::add_folders(&mut draft);
    let mut mounts = draft.finish().mounts;
    mounts.retain(|mount| !matches!(mount, Mount::Write { .. }));
    mounts
}

fn protect(draft: &mut Draft, protected: &[PathBuf]) -> Result<(), SandboxError> {
    git::protect(draft)?;
    protected.iter().try_for_each(|path| draft.protect(&draft.workspace.join(path)))
}

fn existing(path: &Path) -> Result<Trace, SandboxError> {
    trace(path)
        .and_then(|found| {
            if found.real.is_dir() {
                Ok(found)
            } else {
                Err(io::Error::other("there is no such folder"))
            }
        })
        .map_err(unreadable(path))
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> SandboxError {
    move |cause| SandboxError::Unreadable { path: path.to_owned(), cause }
}

fn home(account: &system::Account) -> Trace {
    [env::var_os("HOME").map(PathBuf::from), account.home.clone()]
        .into_iter()
        .flatten()
        .filter(|path| path.is_absolute())
        .filter_map(|path| trace(&path).ok())
        .find(|found| found.real.is_dir() && found.real.parent().is_some())
        .unwrap_or_else(|| Trace::missing(SPARE_HOME.into()))
}

fn refuse_broad(
    workspace: &Path,
    home: &Path,
    account: &system::Account,
) -> Result<(), SandboxError> {
    let listed_home = account.home.as_ref().and_then(|path| path.canonicalize().ok());
    let reason = if workspace.parent().is_none() {
        "it is the whole file system"
    } else if workspace == home || listed_home.as_deref() == Some(workspace) {
        "it is your home folder"
    } else if home.starts_with(workspace)
        || listed_home.is_some_and(|home| home.starts_with(workspace))
    {
        "it holds your home folder"
    } else {
        return Ok(());
    };
    Err(SandboxError::Workspace { path: workspace.to_owned(), reason })
}

fn grant(draft: &mut Draft, path: &Path) -> Result<(), SandboxError> {
    let refuse =
        |reason: &str| SandboxError::Grant { path: path.to_owned(), reason: reason.to_owned() };
    let found = trace(path).map_err(|error| refuse(&describe(&error)))?;
    if !found.exists {
        return Err(refuse("it does not exist"));
    }
    if draft.is_private(&found.real) {
        return Err(refuse("the sandbox has its own; name something inside it"));
    }
    if draft.is_staged && draft.is_steered(&found) && !draft.is_writable(&found.real) {
        return Err(refuse(
            "it leaves the workspace by a link that the command can change; name where it leads",
        ));
    }
    // Otherwise the command could turn the name into a link, and choose what the next run is granted.
    draft.pin_the_way(&found);
    draft.granted.insert(found.real.clone());
    draft.show(found);
    Ok(())
}

/// Where Landlock cannot guard socket files, those that the kernel lists as bound are hidden.
fn hide_sockets(draft: &mut Draft, listing: &[u8]) {
    let listing = String::from_utf8_lossy(listing);
    let paths = listing.lines().filter_map(|line| line.get(line.find(" /")? + 1..));
    for path in BTreeSet::from_iter(paths) {
        if fs::metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
            draft.hide(Path::new(path));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn an_older_kernel_gets_the_visible_sockets_hidden() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (inside, outside) = (root.join("work/a b.sock"), root.join("other.sock"));
        fs::create_dir(root.join("work")).unwrap();
        let _bound = [&inside, &outside].map(|path| UnixListener::bind(path).unwrap());

        let mut draft = Draft::new(root.join("work"), root.join("home"));
        hide_sockets(&mut draft, &fs::read("/proc/net/unix").unwrap());
        let mut mounts = draft.finish().mounts;
        mounts.retain(|mount| matches!(mount, Mount::Hide { .. }));
        assert_eq!(mounts, [Mount::Hide { path: inside }]);
    }
}
