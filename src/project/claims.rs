//! A claim map and its sources, on disk.

use std::path::Path;

use lychgate_claims::{Map, Sources};

use super::parse_toml;
use crate::fail::{Result, at, fail};
use crate::home::read_if_there;

pub const MAP: &str = "claims.toml";
pub const PASSAGES_DEFAULT: usize = 3;
const SOURCES_BYTES_MAX: u64 = 8 << 20;

pub fn read_map(file: &Path) -> Result<Map> {
    let text = read_if_there(file)?.ok_or_else(|| at(file)("there is no such claim map"))?;
    let name = file.file_name().unwrap_or_default().display();
    let map: Map = parse_toml(&name, &text)?;
    map.validate()
        .map_err(|error| fail("claims", format!("{name}: {error}"), "correct the claim map"))?;
    Ok(map)
}

/// The files that the map names and `more`, all relative to the map. They go into the ledger and to
/// a model, so none may lead out of `project`.
pub fn read_sources(file: &Path, map: &Map, more: &[String], project: &Path) -> Result<Sources> {
    let (mut sources, mut bytes) = (Sources::new(), 0);
    let project = project.canonicalize().map_err(at(project))?;
    for name in map.files().into_iter().chain(more.iter().map(String::as_str)) {
        let help =
            "a source is a Markdown or text file in the project, named from the claim map's folder";
        let unusable = |why: &dyn std::fmt::Display| {
            fail("claims", format!("the source `{name}` cannot be used: {why}"), help)
        };
        let path = file.with_file_name(name).canonicalize().map_err(|error| unusable(&error))?;
        let size =
            path.metadata().ok().filter(|facts| facts.is_file() && path.starts_with(&project));
        bytes += size.ok_or_else(|| unusable(&"it is not a file in the project"))?.len();
        if bytes > SOURCES_BYTES_MAX {
            return Err(unusable(&"with it, the sources are larger than 8 MiB"));
        }
        sources.insert(name.into(), read_if_there(&path)?.unwrap_or_default());
    }
    Ok(sources)
}
