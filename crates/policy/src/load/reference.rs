//! Finds what a name means: a variable, a field of the input, a rule, data or a function.

use regorus::Value;
use regorus::unstable::{Expr, WithModifier};

use super::catalog::{Catalog, Path};
use super::goal::{Callee, Operand, Root};
use super::resolve::Resolver;
use super::source::{self, Key};
use super::{Loaded, suggest};
use crate::error::Site;
use crate::program::{Patch, Shape};
use crate::{builtins, input};

const PATCHES_MAX: usize = 8;

/// What a path under `data` leads to.
pub(super) enum Found {
    /// A rule or a package, whose path is this long.
    Defined(usize),
    Data,
}

impl Resolver<'_, '_> {
    pub fn reference(&mut self, expr: &Expr) -> Loaded<Operand> {
        let site = self.source.site(expr.span());
        let (start, keys) = source::split(expr);
        let local = match start {
            Expr::Var { span, .. } => {
                match (self.scope.find(span.text(), site)?, self.global(span.text())) {
                    (Some(slot), _) => Operand::Var(slot),
                    (None, Some(path)) => return self.document(path, &keys, site),
                    (None, None) => Operand::Var(self.scope.implicit(span.text())),
                }
            }
            other => self.operand(other)?,
        };
        if keys.is_empty() {
            return Ok(local);
        }
        Ok(Operand::Reference(Root::Local(Box::new(local)), self.keys(&keys)?))
    }

    /// The path, from `input` or `data`, for which a name stands in this file.
    pub fn global(&self, name: &str) -> Option<Path> {
        if name == "input" || name == "data" {
            return Some(vec![name.to_owned()]);
        }
        if self.lowering.catalog.is_global(self.source, name) {
            return Some(
                [&["data".to_owned()], &*self.source.package, &[name.to_owned()]].concat(),
            );
        }
        self.source.imports.get(name).map(|(_, path)| path.clone())
    }

    /// What a call calls and how many arguments it takes.
    pub fn callee(&mut self, expr: &Expr, site: Site) -> Loaded<(Callee, usize)> {
        let names = source::names(expr);
        let name = names.join(".");
        let (first, rest) =
            names.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
        if self.scope.find(first, site)?.is_some() {
            return Err(site
                .refuse(format!("a variable hides the function `{name}`"), "rename the variable"));
        }
        let Some(global) = self.global(first) else {
            let builtin =
                builtins::find(&name).ok_or_else(|| self.unknown_function(&name, site))?;
            return Ok((Callee::Builtin(builtin), builtin.takes.len()));
        };
        let path: Path = global.iter().chain(rest).skip(1).cloned().collect();
        let declared =
            self.lowering.catalog.rules.get(&path).filter(|_| global.starts_with(&["data".into()]));
        match declared.map(|declared| declared.shape) {
            Some(Shape::Function(arity)) => {
                Ok((Callee::Function(self.lowering.rule(&path, site)?), arity))
            }
            Some(Shape::Single) => Err(site.refuse(
                format!("`{name}` is a rule, not a function"),
                "use its name without parentheses",
            )),
            _ => Err(site
                .refuse(format!("`{name}` is not a function"), "define it, or correct the name")),
        }
    }

    pub fn patches(&mut self, modifiers: &[WithModifier]) -> Loaded<Vec<Patch>> {
        let mut patches = Vec::new();
        for modifier in modifiers {
            let site = self.source.site(&modifier.span);
            let unsupported = || {
                let help = "replace only `input`, or values from data.json; at most 8 at once";
                site.refuse("this `with` is not supported", help)
            };
            let names = source::names(&modifier.refr);
            let (first, rest) = names.split_first().ok_or_else(unsupported)?;
            let global = self.scope.find(first, site)?.map_or_else(|| self.global(first), |_| None);
            let mut path = [&global.ok_or_else(unsupported)?, rest].concat();
            let on_data = path.remove(0) == "data";
            let defined =
                on_data && matches!(locate(self.lowering.catalog, &path, site)?, Found::Defined(_));
            if defined || patches.len() == PATCHES_MAX {
                return Err(unsupported());
            }
            let value = self.operand(&modifier.r#as)?;
            patches.push(Patch { on_data, path, value: self.hold(value, site) });
            self.lowering.patched = true;
        }
        Ok(patches)
    }

    pub fn keys(&mut self, keys: &[Key<'_>]) -> Loaded<Vec<Operand>> {
        let resolve = |key: &Key<'_>| match *key {
            Key::Name(name) => Ok(Operand::Const(name.into())),
            Key::Computed(expr) => self.operand(expr),
        };
        keys.iter().map(resolve).collect()
    }

    fn document(&mut self, mut path: Path, keys: &[Key<'_>], site: Site) -> Loaded<Operand> {
        let named = keys.iter().map_while(|key| key.name());
        let computed = self.keys(keys.get(named.clone().count()..).unwrap_or_default())?;
        path.extend(named.map(str::to_owned));
        if path.remove(0) == "input" {
            check_input(&path, site)?;
            return Ok(Operand::Reference(Root::Input(path), computed));
        }
        let (root, rest) = match locate(self.lowering.catalog, &path, site)? {
            Found::Data => (Root::Data, path),
            Found::Defined(length) => {
                let rest = path.split_off(length);
                (Root::Rule(self.lowering.value(&path, &rest, site)?), rest)
            }
        };
        let rest = rest.into_iter().map(|name| Operand::Const(name.into()));
        Ok(Operand::Reference(root, rest.chain(computed).collect()))
    }

    fn unknown_function(&self, name: &str, site: Site) -> crate::error::Refusal {
        if let Some(help) = builtins::why_refused(name) {
            return site.refuse(format!("`{name}` is not allowed in a policy"), help);
        }
        if builtins::is_unsupported(name) {
            let message = format!("OPA's built-in `{name}` is not supported");
            return site.refuse(message, "use the built-ins that docs/policy.md lists");
        }
        let own = self.lowering.catalog.globals.get(&self.source.package).into_iter().flatten();
        let known = own.map(String::as_str).chain(builtins::admitted().map(|builtin| builtin.name));
        let help = suggest(name, known, "define it, or use a built-in that docs/policy.md lists");
        site.refuse(format!("unknown function `{name}`"), help)
    }
}

pub(super) fn check_input(path: &[String], site: Site) -> Loaded<()> {
    let mut above = Vec::new();
    for name in path {
        let Some(fields) = input::fields_under(&above) else { break };
        if !fields.contains(&name.as_str()) {
            let parent = [&["input"], above.as_slice()].concat().join(".");
            let listing = match fields {
                [] => format!(
                    "`{parent}` has no fields; a label is tested with `\"name\" in input.run.labels`"
                ),
                _ => format!("its fields are {}", fields.join(", ")),
            };
            let help = suggest(name, fields.iter().copied(), &listing);
            return Err(site.refuse(format!("`{parent}` has no field `{name}`"), help));
        }
        above.push(name);
    }
    Ok(())
}

pub(super) fn locate(catalog: &Catalog<'_>, path: &[String], site: Site) -> Loaded<Found> {
    if path.first().is_some_and(|name| name == "facts") {
        return Ok(Found::Data);
    }
    for (depth, name) in path.iter().enumerate() {
        let (above, here) =
            (path.get(..depth).unwrap_or_default(), path.get(..=depth).unwrap_or_default());
        if catalog.rules.contains_key(here) {
            return Ok(Found::Defined(here.len()));
        }
        if !catalog.branches.contains_key(here) && catalog.data_at(here).is_none() {
            let defined = catalog.branches.get(above).into_iter().flatten().map(String::as_str);
            let given = catalog.data_at(above).and_then(|value| value.as_object().ok());
            let given = given.into_iter().flat_map(|fields| fields.keys());
            let given =
                given.filter_map(|key| if let Value::String(k) = key { Some(&**k) } else { None });
            let help =
                suggest(name, defined.chain(given), "add it to data.json, or define it as a rule");
            return Err(site.refuse(format!("`data.{}` does not exist", here.join(".")), help));
        }
    }
    Ok(if catalog.branches.contains_key(path) { Found::Defined(path.len()) } else { Found::Data })
}
