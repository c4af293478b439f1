//! Where on the host an occupant's things lie.

use std::path::PathBuf;

use lychgate_core::SandboxGrants;
use lychgate_sandbox::{Layout, Staged, find_program};

use super::{Bounds, Occupant, Premises, Role};
use crate::host_path;

pub fn layout(
    premises: &Premises,
    occupant: &Occupant,
    grants: &SandboxGrants,
    bounds: &Bounds,
) -> std::io::Result<Layout> {
    let (workspace, private_home) = (premises.workspace.clone(), premises.home.clone());
    std::fs::create_dir_all(&private_home)?;
    let staged = match &occupant.role {
        Role::Command(cell) => {
            let copies = [(workspace.canonicalize()?, cell.files.clone())].into();
            Some(Staged { copies, ..Staged::default() })
        }
        Role::Agent | Role::Server { .. } => premises.staged.clone(),
    };
    let mut secret: Vec<_> = premises
        .secret
        .iter()
        .cloned()
        .chain(bounds.secret_files.iter().map(|path| host_path(&workspace, path)))
        .collect();
    // A stage leaves these out at any depth. A live workspace is not walked.
    if staged.is_none() {
        let granted = Vec::from_iter(grants.read.iter().map(|path| host_path(&workspace, path)));
        let files = workspace.read_dir()?.flatten().map(|entry| entry.path());
        secret.extend(files.filter(|path| {
            crate::files::is_environment_file(path) && path.is_file() && !granted.contains(path)
        }));
    }
    let roots = bounds
        .roots
        .iter()
        .map(|path| host_path(&workspace, path))
        .filter(|path| path.starts_with(&workspace));

    let mut words = occupant.command.iter();
    let program = words.next().and_then(|name| find_program(name.to_str()?, &occupant.folder));
    // A ratified server's script comes with it. A path that an agent is merely told about does not.
    let scripts = words.map(PathBuf::from).filter(|path| {
        matches!(occupant.role, Role::Server { .. }) && path.is_absolute() && path.is_file()
    });
    Ok(Layout {
        protected: premises.protected.iter().cloned().chain(roots).collect(),
        read: grants.read.iter().map(|path| host_path(&workspace, path)).collect(),
        programs: program.into_iter().chain(scripts).collect(),
        workspace,
        private_home,
        secret,
        staged,
        discards_copy: matches!(occupant.role, Role::Command(_)),
    })
}
