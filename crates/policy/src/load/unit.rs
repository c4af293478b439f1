//! Finds the tests that `opa test` would, and lowers each to a program of its own.

use std::collections::BTreeMap;

use super::catalog::{Catalog, Declared, Path};
use super::lower::Lowering;
use super::{Loaded, with_catalog};
use crate::error::{LoadError, Site};
use crate::program::{Program, Shape};
use crate::spelling::Spellings;
use crate::{Ending, UnitTest, meter};

const TEST: &str = "test_";
const SKIPPED: &str = "todo_test_";

/// `run` is given a program whose last rule is the test.
pub(crate) fn each(
    modules: &BTreeMap<String, String>,
    data: &serde_json::Value,
    is_wanted: &(dyn Fn(&str, &str) -> bool + Sync),
    run: fn(Program) -> Ending,
) -> Result<Vec<UnitTest>, LoadError> {
    with_catalog(modules, data, |catalog, files| {
        let mut tests = BTreeMap::new();
        for (path, declared) in &catalog.rules {
            let own = path.get(declared.package.len()..).unwrap_or_default();
            let named = own.iter().find(|name| is_a_test(name));
            let Some(named) = named else { continue };
            // OPA runs each definition as a test by itself.
            for (earlier, &(source, syntax)) in declared.definitions.iter().enumerate() {
                let site = source.site(syntax.span());
                let number = if earlier == 0 { String::new() } else { format!("#{earlier:02}") };
                let name = format!("data.{}{number}", path.join("."));
                let file = files.get(site.file).cloned().unwrap_or_default();
                if !is_wanted(&name, &file) {
                    continue;
                }
                let one = Declared { site, definitions: vec![(source, syntax)], ..*declared };
                let ending = if named.starts_with(SKIPPED) {
                    Ending::Skipped
                } else {
                    let is_whole = own.last() == Some(named) && declared.shape == Shape::Single;
                    let lowered =
                        if is_whole { lower(catalog, files, path, &one) } else { not_plain(site) };
                    lowered.map_or_else(|refusal| refusal.in_files(files).into(), run)
                };
                let line = usize::try_from(site.line).unwrap_or_default();
                tests.insert(site, UnitTest { name, file, line, ending });
            }
        }
        for (site, helper) in broken_helpers(catalog, files) {
            let is_news = tests.values().all(|test| test.ending != helper.ending);
            tests.extend(
                (is_news && is_wanted(&helper.name, &helper.file)).then_some((site, helper)),
            );
        }
        Ok(tests.into_values().collect())
    })
}

/// Refuses a test whose helpers the interpreter could not follow.
pub(crate) fn check_depth(program: &Program) -> Result<(), LoadError> {
    super::depth::check(program).map_err(|refusal| refusal.in_files(&program.files))
}

/// OPA runs no test if a helper does not compile, even one that nothing uses.
fn broken_helpers(catalog: &Catalog<'_>, files: &[String]) -> Vec<(Site, UnitTest)> {
    let broken = |(path, declared): (&Path, &Declared<'_>)| {
        let own = path.get(declared.package.len()..)?;
        (declared.is_test && !own.iter().any(|name| is_a_test(name))).then_some(())?;
        let error = for_test(catalog).rule(path, declared.site).err()?.in_files(files);
        let (name, file) =
            (format!("data.{}", path.join(".")), files.get(declared.site.file)?.clone());
        let line = usize::try_from(declared.site.line).ok()?;
        Some((declared.site, UnitTest { name, file, line, ending: error.into() }))
    };
    catalog.rules.iter().filter_map(broken).collect()
}

fn for_test<'a>(catalog: &'a Catalog<'a>) -> Lowering<'a> {
    meter::start(&Spellings::new());
    let mut lowering = Lowering::new(catalog);
    lowering.is_for_test = true;
    lowering
}

fn lower<'a>(
    catalog: &'a Catalog<'a>,
    files: &[String],
    path: &Path,
    test: &Declared<'a>,
) -> Loaded<Program> {
    let mut lowering = for_test(catalog);
    let rule = lowering.declared(path, test)?;
    let mut program = lowering.finish(files, Vec::new());
    program.rules.push(rule);
    // A test has no surface, so nothing about the input may be settled ahead.
    Ok(Program { patched: true, ..program })
}

fn is_a_test(name: &str) -> bool {
    name.starts_with(TEST) || name.starts_with(SKIPPED)
}

fn not_plain(site: Site) -> Loaded<Program> {
    let help = "write `test_name if { … }`, with `every` to go through a table of cases";
    Err(site.refuse("a test with arguments, keys or `contains` is not supported", help))
}
