//! From a program to the files that it needs, and no more.
//!
//! INVARIANT: a link, a `#!` line or a `pyvenv.cfg` in the workspace may have been written by an earlier
//! run. It can bring a Python installation into view, and nothing else.

use std::fs;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::trace::{entries, read_start, trace};
use crate::program::is_executable;

/// Names of folders on `PATH` that hold programs and nothing else.
const PROGRAM_FOLDERS: [&str; 5] = ["bin", "sbin", ".bin", "condabin", "shims"];
/// What programs in `bin` use from beside it.
const COMPANIONS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
/// Signs of a folder that is one installation throughout: conda, Homebrew, a JDK, Go.
const WHOLE_MARKS: [&str; 4] = ["conda-meta", "Cellar", "lib/jvm.cfg", "pkg/tool"];
const PACKAGE_MARKS: [&str; 4] = ["package.json", "pyproject.toml", "requirements.txt", "setup.py"];
/// How far above a script its package is looked for, as in `src/server/main.py`.
const PACKAGE_DEPTH_MAX: usize = 3;
const HEADER_BYTES_MAX: u64 = 4096;

/// A program or script that the user named. A script gets its package too.
pub fn add_named_program(draft: &mut Draft, path: &Path) {
    let Some(real) = add_program(draft, path) else { return };
    let is_binary = header(&real).starts_with("\x7fELF");
    let package = real
        .ancestors()
        .skip(1)
        .take(PACKAGE_DEPTH_MAX)
        .take_while(|folder| !is_shared(draft, folder) && !draft.workspace.starts_with(folder))
        .find(|folder| PACKAGE_MARKS.iter().any(|mark| folder.join(mark).is_file()));
    if let Some(package) = package.filter(|_| !is_binary) {
        draft.read(package);
        add_python(draft, &package.join(".venv"));
    }
}

/// A folder on `PATH`, with the installations that its links and scripts lead to.
pub fn add_folder_of_programs(draft: &mut Draft, folder: &Path) {
    let Some(found) = trace(folder).ok().filter(|found| found.exists) else { return };
    if draft.is_steered(&found) || draft.is_writable(&found.real) {
        return add_python(draft, &found.real.join(".."));
    }
    // What is already shown is complete, except for the links that people add by hand.
    if draft.is_visible(&found.real) && found.real != Path::new("/usr/local/bin") {
        return;
    }
    let is_system = draft.is_visible(&found.real);
    if !is_system && !is_program_folder(&found.real) {
        return;
    }
    draft.keep_links(&found);
    add_surroundings(draft, &found.real);
    if found.real.parent().is_some_and(|prefix| !is_system && draft.is_visible(prefix)) {
        return;
    }
    for entry in entries(&found.real) {
        match fs::read_link(entry.path()) {
            Ok(target) if target.components().count() > 1 && is_executable(&entry.path()) => {
                add_program(draft, &entry.path());
            }
            Err(_) if !is_system => add_interpreter(draft, &entry.path()),
            Ok(_) | Err(_) => {}
        }
    }
}

/// A virtual environment with its base interpreter, or such an interpreter. Anything else is ignored.
pub fn add_python(draft: &mut Draft, prefix: &Path) {
    let settings = header(&prefix.join("pyvenv.cfg"));
    let base = settings
        .lines()
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "home");
    let base = base.map(|(_, folder)| Path::new(folder.trim()).join(".."));
    let python = base.as_ref().and_then(|_| trace(&prefix.join("bin/python")).ok());
    let by_link = python.as_ref().map(|python| python.real.with_file_name(".."));
    for candidate in [Some(prefix.to_owned()), base, by_link].into_iter().flatten() {
        if let Ok(found) = trace(&candidate)
            && !draft.is_visible(&found.real.join("bin"))
            && !is_shared(draft, &found.real)
            && is_python(&found.real)
        {
            draft.keep_links(&found);
            add_prefix(draft, &found.real);
        }
    }
    if let Some(python) = python.filter(|python| draft.is_visible(&python.real)) {
        draft.keep_links(&python);
    }
}

/// Returns where the program really is, unless the workspace had a say in that.
fn add_program(draft: &mut Draft, path: &Path) -> Option<PathBuf> {
    let found = trace(path).ok().filter(|found| found.exists && !draft.is_private(&found.real))?;
    let named_in = path.parent()?;
    if named_in.ends_with("bin") {
        add_python(draft, &named_in.join(".."));
    }
    if draft.is_steered(&found) || draft.is_writable(&found.real) {
        add_interpreter(draft, &found.real);
        return None;
    }
    let real = found.real.clone();
    add_surroundings(draft, real.parent()?);
    draft.show(found);
    add_interpreter(draft, &real);
    Some(real)
}

fn add_interpreter(draft: &mut Draft, script: &Path) {
    let header = header(script);
    let line = header.strip_prefix("#!").and_then(|rest| rest.lines().next());
    let Some(interpreter) = line.and_then(|line| line.split_whitespace().next()).map(Path::new)
    else {
        return;
    };
    let Some(folder) = interpreter.parent().filter(|folder| folder.is_absolute()) else { return };
    if draft.is_visible(interpreter) && !draft.is_writable(interpreter) {
        return;
    }
    add_python(draft, &folder.join(".."));
    if !draft.is_writable(script)
        && is_executable(interpreter)
        && let Some(real) = draft.read(interpreter)
    {
        add_surroundings(draft, real.parent().unwrap_or(&real));
    }
}

/// The installation that a folder of programs belongs to, if its layout is a known one.
fn add_surroundings(draft: &mut Draft, folder: &Path) {
    if draft.is_visible(folder) {
        return;
    }
    let modules = folder.ancestors().filter(|above| above.ends_with("node_modules")).last();
    let add_on = folder.ancestors().find(|above| above.parent() == Some(Path::new("/opt")));
    if let Some(whole) = modules.or(add_on).filter(|whole| !is_shared(draft, whole)) {
        draft.read(whole);
    } else if is_program_folder(folder) {
        match folder.parent() {
            Some(prefix) if !is_shared(draft, prefix) => {
                add_python(draft, prefix);
                add_prefix(draft, prefix);
            }
            Some(_) | None => {}
        }
        draft.read(folder);
    }
}

fn add_prefix(draft: &mut Draft, prefix: &Path) {
    if WHOLE_MARKS.iter().any(|mark| prefix.join(mark).exists()) {
        draft.read(prefix);
    } else {
        // A project can have a `bin` too, beside things that are nobody else's business.
        for part in ["bin"].iter().chain(&COMPANIONS) {
            draft.read(&prefix.join(part));
        }
    }
}

fn is_python(prefix: &Path) -> bool {
    prefix.join("pyvenv.cfg").is_file()
        || prefix.join("bin/python3").exists()
            && entries(&prefix.join("lib")).any(|entry| entry.path().join("os.py").is_file())
}

fn is_program_folder(folder: &Path) -> bool {
    PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
        || folder.parent() == Some(Path::new("/opt"))
}

/// Whether many unrelated things live in this folder.
fn is_shared(draft: &Draft, folder: &Path) -> bool {
    draft.is_private(folder) || draft.home.starts_with(folder) || folder.ends_with(".local")
}

fn header(file: &Path) -> String {
    read_start(file, HEADER_BYTES_MAX).ok().flatten().unwrap_or_default()
}
