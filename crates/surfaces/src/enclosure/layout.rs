//! Where on the host an occupant's things lie.

use std::path::PathBuf;

use lychgate_core::SandboxGrants;
use lychgate_sandbox::{Layout, Staged, find_program};

use super::{Enclosure, Occupant, Role};
use crate::host_path;
use crate::http::Lines;

pub fn layout(
    enclosure: &Enclosure,
    occupant: &Occupant,
    grants: &SandboxGrants,
    lines: &Lines,
) -> std::io::Result<Layout> {
    let (workspace, private_home) = (enclosure.workspace.clone(), enclosure.home(&occupant.role));
    std::fs::create_dir_all(&private_home)?;
    let staged = match &occupant.role {
        Role::Command(cell) => {
            let copies = [(workspace.canonicalize()?, cell.files.clone())].into();
            Some(Staged { copies, ..Staged::default() })
        }
        Role::Agent | Role::Server { .. } => enclosure.staged.clone(),
    };
    let mut secret: Vec<_> = enclosure
        .secret
        .iter()
        .cloned()
        .chain(crate::secret_files(&workspace, &lines.charter))
        .collect();
    // A stage leaves these out at any depth. A live workspace is not walked.
    if staged.is_none() {
        let granted = Vec::from_iter(grants.read.iter().map(|path| host_path(&workspace, path)));
        let files = workspace.read_dir()?.flatten().map(|entry| entry.path());
        secret.extend(files.filter(|path| {
            crate::files::is_environment_file(path) && path.is_file() && !granted.contains(path)
        }));
    }
    let roots = lines
        .charter
        .settings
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
        protected: enclosure.protected.iter().cloned().chain(roots).collect(),
        read: grants.read.iter().map(|path| host_path(&workspace, path)).collect(),
        programs: program.into_iter().chain(scripts).collect(),
        workspace,
        private_home,
        secret,
        staged,
        discards_copy: matches!(occupant.role, Role::Command(_)),
    })
}
