//! Everything that has a name under `data`: packages, rules and the JSON data.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::unstable::{Expr, Rule as Syntax, RuleHead};

use super::Loaded;
use super::source::{self, Source};
use crate::error::Site;
use crate::program::Shape;

/// A name under `data`.
pub(super) type Path = Vec<String>;

pub(super) struct Catalog<'a> {
    pub sources: &'a [Source],
    pub data: &'a Value,
    /// No path here is a prefix of another.
    pub rules: BTreeMap<Path, Declared<'a>>,
    /// Packages, and every other prefix of a rule's path, with the names directly under each.
    pub branches: BTreeMap<Path, BTreeSet<String>>,
    /// For each package, the names with which its rules start.
    pub globals: BTreeMap<&'a Path, BTreeSet<String>>,
}

/// All that is written for one name.
pub(super) struct Declared<'a> {
    pub site: Site,
    pub shape: Shape,
    pub package: &'a Path,
    pub is_test: bool,
    pub definitions: Vec<(&'a Source, &'a Syntax)>,
}

impl<'a> Catalog<'a> {
    pub fn new(sources: &'a [Source], data: &'a Value) -> Loaded<Catalog<'a>> {
        let (rules, branches, globals) = Default::default();
        let mut catalog = Catalog { sources, data, rules, branches, globals };
        let mut heads = Vec::new();
        for source in sources {
            let site = source.site(&source.module.package.span);
            catalog.check_free(&source.package, site)?;
            catalog.branches.entry(source.package.clone()).or_default();
            catalog.add_branches(&source.package);
            for syntax in &source.module.policy {
                let (reference, shape) = head(syntax);
                let names = source::names(reference);
                catalog.globals.entry(&source.package).or_default().extend(names.first().cloned());
                heads.push(([source.package.clone(), names].concat(), shape, source, &**syntax));
            }
        }
        // Shorter paths first, so that a rule finds the rule that encloses it.
        heads.sort_by_key(|(path, ..)| path.len());
        for (path, shape, source, syntax) in heads {
            catalog.add(path, shape, source, syntax)?;
        }
        catalog.check_imports()?;
        Ok(catalog)
    }

    /// The JSON data at a path.
    pub fn data_at(&self, path: &[String]) -> Option<&'a Value> {
        path.iter()
            .try_fold(self.data, |value, name| value.as_object().ok()?.get(&name.as_str().into()))
    }

    pub fn is_global(&self, source: &Source, name: &str) -> bool {
        self.globals.get(&source.package).is_some_and(|names| names.contains(name))
    }

    fn add(
        &mut self,
        path: Path,
        shape: Shape,
        source: &'a Source,
        syntax: &'a Syntax,
    ) -> Loaded<()> {
        let site = source.site(syntax.span());
        let name = path.join(".");
        let is_test = source.is_test
            || path
                .get(source.package.len())
                .is_some_and(|first| first.starts_with("test_") || first.starts_with("todo_test_"));
        let is_default = matches!(syntax, Syntax::Default { .. });
        let enclosing =
            (1..=path.len()).filter_map(|n| path.get(..n)).find(|p| self.rules.contains_key(*p));
        let exact = enclosing.is_some_and(|found| found.len() == path.len());
        if let Some(declared) = enclosing.and_then(|found| self.rules.get_mut(found)) {
            // `limits.gold := 9` may stand beside `limits[tier] := …`.
            let nests = declared.shape == Shape::Keyed && shape == Shape::Single && !is_default;
            if !(if exact { declared.shape == shape } else { nests }) {
                let message = format!("`{name}` is defined in two ways that conflict");
                return Err(
                    site.refuse(message, "give every definition the same form, or rename one")
                );
            }
            declared.is_test &= is_test;
            declared.definitions.push((source, syntax));
            return Ok(());
        }
        if self.branches.contains_key(&path) {
            return Err(site.refuse(format!("`{name}` is both a rule and a package"), "rename one"));
        }
        self.add_branches(&path);
        let definitions = vec![(source, syntax)];
        self.rules
            .insert(path, Declared { site, shape, package: &source.package, is_test, definitions });
        Ok(())
    }

    fn add_branches(&mut self, path: &[String]) {
        for (depth, name) in path.iter().enumerate() {
            let above = path.iter().take(depth).cloned().collect();
            self.branches.entry(above).or_default().insert(name.clone());
        }
    }

    fn check_free(&self, package: &[String], site: Site) -> Loaded<()> {
        let mut above =
            (1..package.len()).filter_map(|length| self.data_at(package.get(..length)?));
        let reserved = package.first().is_some_and(|name| name == "facts");
        if reserved || self.data_at(package).is_some() || above.any(|v| v.as_object().is_err()) {
            let message = format!("package `{}` overlaps the data", package.join("."));
            return Err(site.refuse(message, "rename the package, or the key in data.json"));
        }
        Ok(())
    }

    fn check_imports(&self) -> Loaded<()> {
        for source in self.sources {
            if let Some((alias, (site, _))) =
                source.imports.iter().find(|(a, _)| self.is_global(source, a))
            {
                let message = format!("`{alias}` is both an import and a rule");
                return Err(site.refuse(message, "import it `as` another name"));
            }
        }
        Ok(())
    }
}

/// The reference that a definition defines, and in what way.
pub(super) fn head(syntax: &Syntax) -> (&Expr, Shape) {
    let (reference, arity, is_set) = match syntax {
        Syntax::Default { refr, args, .. }
        | Syntax::Spec { head: RuleHead::Func { refr, args, .. }, .. } => (refr, args.len(), false),
        Syntax::Spec { head: RuleHead::Compr { refr, .. }, .. } => (refr, 0, false),
        Syntax::Spec { head: RuleHead::Set { refr, .. }, .. } => (refr, 0, true),
    };
    let computed = source::split(reference).1.iter().any(|key| key.name().is_none());
    let shape = match (computed, arity, is_set) {
        (true, ..) => Shape::Keyed,
        (false, 0, true) => Shape::Set,
        (false, 0, false) => Shape::Single,
        (false, arity, _) => Shape::Function(arity),
    };
    (reference, shape)
}
