//! The local variables of one definition.

use std::collections::{BTreeMap, BTreeSet};

use regorus::unstable::{AssignOp, Expr, Literal, LiteralStmt};

use super::Loaded;
use crate::error::Site;
use crate::program::Slot;

#[derive(Default)]
pub(super) struct Scope {
    /// Each slot's name. A slot that the loader made has none.
    pub names: Vec<String>,
    /// The enclosing bodies, outermost first.
    frames: Vec<Frame>,
    /// Variables that nothing declares, such as the `i` of `list[i]`.
    implicit: BTreeMap<String, Slot>,
    /// Declared variables that OPA requires to be used, and that have not been yet.
    unused: BTreeMap<Slot, Site>,
}

#[derive(Default)]
struct Frame {
    declared: BTreeMap<String, Slot>,
    /// Names that a later statement of the body declares.
    upcoming: BTreeSet<String>,
}

impl Scope {
    pub fn fresh(&mut self) -> Slot {
        self.named("")
    }

    pub fn enter(&mut self, body: &[LiteralStmt]) {
        let mut names = Vec::new();
        for statement in body {
            match &statement.literal {
                Literal::SomeVars { vars, .. } => names.extend(vars.iter().map(|var| var.text())),
                Literal::SomeIn { key, value, .. } => {
                    key.iter()
                        .chain([value])
                        .for_each(|pattern| pattern_names(pattern, &mut names));
                }
                Literal::Expr { expr, .. } => {
                    if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. } = expr.as_ref() {
                        pattern_names(lhs, &mut names);
                    }
                }
                Literal::NotExpr { .. } | Literal::Every { .. } => {}
            }
        }
        let upcoming = names.into_iter().map(str::to_owned).collect();
        self.frames.push(Frame { upcoming, ..Frame::default() });
    }

    pub fn leave(&mut self) -> Loaded<()> {
        for (name, slot) in self.frames.pop().unwrap_or_default().declared {
            if let Some(site) = self.unused.get(&slot) {
                let message = format!("variable `{name}` is declared and never used");
                return Err(site.refuse(message, "use it, or write `_`"));
            }
        }
        Ok(())
    }

    pub fn declare(&mut self, name: &str, site: Site) -> Loaded<Slot> {
        let slot = self.named(name);
        self.declare_as(name, slot, site).map(|()| slot)
    }

    pub fn declare_as(&mut self, name: &str, slot: Slot, site: Site) -> Loaded<()> {
        if ["input", "data"].contains(&name) {
            return Err(site.refuse(format!("a variable may not be called `{name}`"), "rename it"));
        }
        let frame = self.frames.last_mut().filter(|_| name != "_");
        match frame.and_then(|frame| frame.declared.insert(name.to_owned(), slot)) {
            Some(_) => {
                Err(site.refuse(format!("variable `{name}` is declared twice"), "rename one"))
            }
            None => Ok(()),
        }
    }

    /// Declares a variable that the body has to use.
    pub fn declare_needed(&mut self, name: &str, site: Site) -> Loaded<Slot> {
        let slot = self.declare(name, site)?;
        self.unused.insert(slot, site);
        Ok(slot)
    }

    /// The declared variable that a name means here, if any.
    pub fn find(&mut self, name: &str, site: Site) -> Loaded<Option<Slot>> {
        if name == "_" {
            return Ok(Some(self.named(name)));
        }
        let found = self.frames.iter().rev().find_map(|frame| frame.declared.get(name)).copied();
        let innermost = self.frames.last().filter(|frame| !frame.declared.contains_key(name));
        let upcoming = |frame: &Frame| frame.upcoming.contains(name);
        if innermost.is_some_and(upcoming) || (found.is_none() && self.frames.iter().any(upcoming))
        {
            let message = format!("`{name}` is used before the variable of that name is declared");
            return Err(site.refuse(message, "move the declaration up, or rename the variable"));
        }
        if let Some(slot) = found {
            self.unused.remove(&slot);
        }
        Ok(found)
    }

    pub fn implicit(&mut self, name: &str) -> Slot {
        let slot = self.implicit.get(name).copied().unwrap_or_else(|| self.named(name));
        self.implicit.insert(name.to_owned(), slot);
        slot
    }

    fn named(&mut self, name: &str) -> Slot {
        self.names.push(name.to_owned());
        self.names.len() - 1
    }
}

/// The variables that a pattern such as `[a, {"key": b}]` declares.
pub(super) fn pattern_names<'a>(pattern: &'a Expr, names: &mut Vec<&'a str>) {
    match pattern {
        Expr::Var { span, .. } if span.text() != "_" => names.push(span.text()),
        Expr::Array { items, .. } => items.iter().for_each(|item| pattern_names(item, names)),
        Expr::Object { fields, .. } => {
            fields.iter().for_each(|field| pattern_names(&field.2, names))
        }
        _ => {}
    }
}
