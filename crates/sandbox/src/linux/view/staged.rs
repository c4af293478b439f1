//! The staged view: copies where the real folders would be.
//!
//! A draft describes the host's files. So it is gathered as for a live workspace, and then whatever
//! it would have mounted in a real folder is left out, since the copy holds only what may be seen.

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::git;
use crate::linux::sharing::point_of;
use crate::{Mount, Opening, SandboxError, Staged, View};

pub fn exclusion() -> Opening {
    let what = "a change that is allowed into the workspace can hold code that is later \
    run outside, such as a build script, a test, or a script that a hook calls";
    Opening::new(what, "the gate judges which files change, and cannot tell what code will do")
}

/// Call this before grants and toolchains, so that a link in a copied folder counts as steered.
pub fn begin(draft: &mut Draft, staged: &Staged) -> Result<(), SandboxError> {
    if !staged.copies.contains_key(&draft.workspace) {
        let reason = "no copy of it was staged";
        return Err(SandboxError::Workspace { path: draft.workspace.clone(), reason });
    }
    draft.is_staged = true;
    draft.writable.extend(staged.copies.keys().cloned());
    git::suit_copy(draft);
    Ok(())
}

/// What a grant of a folder above must not reveal: the copies' own places, and a repository with no copy.
pub fn secrets(draft: &mut Draft, staged: &Staged) -> Result<Vec<PathBuf>, SandboxError> {
    let mut secrets = Vec::from_iter(staged.copies.values().cloned());
    secrets.extend(staged.layers.iter().map(|layer| layer.store.clone()));
    if let Some((repository, way)) = git::outside_folder(&draft.workspace)? {
        if staged.copies.contains_key(&repository) {
            draft.keep_links(&way);
        } else {
            secrets.push(repository);
        }
    }
    Ok(secrets)
}

pub fn finish(draft: Draft, staged: &Staged) -> View {
    let secrets = draft.secrets.clone();
    let mut view = draft.finish();
    view.mounts.retain(|mount| !staged.copies.keys().any(|real| mount.path().starts_with(real)));
    for (real, copy) in &staged.copies {
        view.mounts.push(Mount::Write { from: copy.clone(), to: real.clone() });
    }
    for layer in staged.layers.iter().filter(|layer| point_of(layer).is_some()) {
        if !secrets.iter().any(|secret| layer.real.starts_with(secret)) {
            view.mounts.push(Mount::Overlay(layer.clone()));
            hide_under(&mut view, &secrets, &layer.real, &layer.real);
        }
    }
    for (inside, real) in &staged.objects {
        view.mounts.push(Mount::Read { from: real.clone(), to: inside.clone() });
        hide_under(&mut view, &secrets, real, inside);
    }
    view.mounts.sort_by(|a, b| a.path().cmp(b.path()));
    view
}

/// Hides the secrets in a real folder, which is seen at `inside`.
fn hide_under(view: &mut View, secrets: &[PathBuf], real: &Path, inside: &Path) {
    for secret in secrets {
        let Ok(rest) = secret.strip_prefix(real) else { continue };
        if secrets
            .iter()
            .any(|other| other != secret && secret.starts_with(other) && other.starts_with(real))
        {
            continue;
        }
        if secret.exists() {
            view.mounts.push(Mount::Hide { path: inside.iter().chain(rest).collect() });
        } else {
            view.exclusions.push(Draft::missing_secret(secret));
        }
    }
}
