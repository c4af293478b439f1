//! Checking the agent's new objects. Git trusts a name, so one that lied could rewrite history.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use aws_lc_rs::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use flate2::read::ZlibDecoder;

const OBJECT_BYTES_MAX: u64 = 4 << 30;

pub fn algorithm(id_bytes: usize) -> &'static Algorithm {
    if id_bytes == 20 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 }
}

pub fn check_loose(path: &Path, content: impl Read) -> io::Result<()> {
    let start = path.parent().and_then(Path::file_name).unwrap_or_default();
    let name = format!("{}{}", start.display(), path.file_name().unwrap_or_default().display());
    let id = hash(name.len() / 2, ZlibDecoder::new(content).take(OBJECT_BYTES_MAX))?;
    if const_hex::encode(id) == name { Ok(()) } else { Err(misnamed()) }
}

pub fn is_blob(id: &[u8], size: u64, content: impl Read) -> io::Result<bool> {
    Ok(hash(id.len(), format!("blob {size}\0").as_bytes().chain(content))? == id)
}

fn hash(id_bytes: usize, mut object: impl Read) -> io::Result<Vec<u8>> {
    let (mut context, mut buffer) = (Context::new(algorithm(id_bytes)), vec![0; 16 << 10]);
    while let length @ 1.. = object.read(&mut buffer)? {
        context.update(buffer.get(..length).unwrap_or_default());
    }
    Ok(context.finish().as_ref().into())
}

/// The index of a pack, which git works out from its content in an empty folder of ours.
pub fn index_pack(
    path: &Path,
    mut content: impl Read,
    git: &Path,
    scratch: &Path,
) -> io::Result<Vec<u8>> {
    let name =
        path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("pack-")).unwrap_or_default();
    let folder = tempfile::tempdir_in(scratch)?;
    io::copy(&mut content, &mut File::create(folder.path().join("new.pack"))?)?;
    let format = if name.len() == 40 { "--object-format=sha1" } else { "--object-format=sha256" };
    let output = Command::new(git)
        .args(["index-pack", format, "new.pack"])
        .current_dir(&folder)
        .env_clear()
        .env("GIT_CEILING_DIRECTORIES", scratch)
        .stdin(Stdio::null())
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    if output.stdout.trim_ascii() != name.as_bytes() {
        return Err(misnamed());
    }
    std::fs::read(folder.path().join("new.idx"))
}

fn misnamed() -> io::Error {
    io::Error::other("its content is not what its name says")
}
