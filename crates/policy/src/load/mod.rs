//! Turns sources into a [`Program`], or refuses them with a file, a line and a remedy.
//!
//! `source` parses, `catalog` finds every rule's name, `resolve` binds names and makes goals of a
//! body, `plan` orders the goals into steps, and `lower` drives those two for each rule.
//! `constants` then checks the patterns and time zones that are already known, and `depth`
//! checks that the interpreter can follow the helpers.

mod catalog;
mod constants;
mod depth;
mod goal;
mod lower;
mod plan;
mod reference;
mod resolve;
mod scope;
mod source;
pub(crate) mod unit;

use std::collections::BTreeMap;

use crate::error::{LoadError, Refusal, Site};
use crate::meter;
use crate::program::Program;
use crate::spelling::Spellings;
use crate::value;

/// The loader recurses over nested expressions inside nested rules. Both are bounded, but their
/// product needs more stack than a caller's thread is sure to have.
const STACK_BYTES: usize = 64 << 20;
const DATA_FILE: &str = "policy/data.json";

type Loaded<T> = Result<T, Refusal>;

pub(crate) fn program(
    modules: &BTreeMap<String, String>,
    data: &serde_json::Value,
) -> Result<Program, LoadError> {
    with_catalog(modules, data, |catalog, files| {
        let program = lower::program(catalog, files)?;
        depth::check(&program).map(|()| program)
    })
}

fn with_catalog<T: Send>(
    modules: &BTreeMap<String, String>,
    data: &serde_json::Value,
    lower: impl FnOnce(&catalog::Catalog<'_>, &[String]) -> Loaded<T> + Send,
) -> Result<T, LoadError> {
    let files: Vec<String> = modules.keys().cloned().chain([DATA_FILE.to_owned()]).collect();
    let loaded = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, || build(modules, data, &files, lower)).ok()?.join().ok()
    });
    let failed =
        || Err(Site::default().refuse("the loader could not run", "free memory and retry"));
    loaded.unwrap_or_else(failed).map_err(|refusal| refusal.in_files(&files))
}

fn build<T>(
    modules: &BTreeMap<String, String>,
    data: &serde_json::Value,
    files: &[String],
    lower: impl FnOnce(&catalog::Catalog<'_>, &[String]) -> Loaded<T>,
) -> Loaded<T> {
    meter::start(&Spellings::new());
    let data_site = Site { file: modules.len(), line: 1, column: 1 };
    if !data.is_object() {
        return Err(data_site.refuse("the data is not an object", "wrap it as `{\"name\": …}`"));
    }
    let data =
        value::from_json(data).map_err(|cause| data_site.refuse(cause.0, "simplify the data"))?;
    let parse = |(file, (path, text)): (usize, (&String, &String))| source::parse(file, path, text);
    let sources = modules.iter().enumerate().map(parse).collect::<Loaded<Vec<_>>>()?;
    lower(&catalog::Catalog::new(&sources, &data)?, files)
}

/// Suggests the likeliest of `known` for a misspelt name, or else gives `otherwise`.
fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    let scored = known.into_iter().map(|known| (strsim::osa_distance(name, known), known));
    match scored.min().filter(|(distance, _)| *distance <= 2 && *distance < name.len()) {
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None => otherwise.to_owned(),
    }
}
