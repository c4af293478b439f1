//! Makes goals of a body, as OPA's compiler does: every nested call becomes a goal of its own,
//! before the statement that held it and outside any `not`.

use regorus::Value;
use regorus::unstable::{ArithOp, AssignOp, BinOp, BoolOp, Expr, Literal, LiteralStmt, Ref};

use super::Loaded;
use super::goal::{Callee, Claim, Goal, Operand};
use super::lower::Lowering;
use super::scope::{self, Scope};
use super::source::Source;
use crate::builtins::{self, Builtin};
use crate::error::Site;
use crate::program::Slot;
use crate::{number, value};

const BODY_NESTING_MAX: usize = 6;

pub(super) struct Resolver<'l, 'a> {
    pub lowering: &'l mut Lowering<'a>,
    pub source: &'a Source,
    pub scope: Scope,
    /// The goals so far of the innermost body.
    pub goals: Vec<Goal>,
    pub nesting: usize,
}

/// A callee, its operands, and the operand that receives the result if the source names one.
type Call = (Callee, Vec<Operand>, Option<Operand>);

impl Resolver<'_, '_> {
    pub fn statement(&mut self, statement: &LiteralStmt) -> Loaded<()> {
        let site = self.source.site(&statement.span);
        if self.lowering.is_for_test && self.is_print(&statement.literal) {
            return Ok(());
        }
        let patches = self.patches(&statement.with_mods)?;
        let first = self.goals.len();
        let claim = match &statement.literal {
            Literal::SomeVars { vars, .. } => {
                return vars
                    .iter()
                    .try_for_each(|v| self.scope.declare_needed(v.text(), site).map(drop));
            }
            Literal::SomeIn { key, value, collection, .. } => {
                let collection = self.operand(collection)?;
                self.declare(key.iter().chain([value]), site)?;
                let key = match key {
                    Some(key) => self.operand(key)?,
                    None => Operand::Var(self.scope.fresh()),
                };
                Claim::Member(key, self.operand(value)?, collection)
            }
            Literal::Every { key, value, domain, query, .. } => {
                let domain = self.operand(domain)?;
                let (slots, body) = self.nested(&query.stmts, site, |this| {
                    let key = key.as_ref().map_or("_", |key| key.text());
                    let key = this.scope.declare_needed(key, site)?;
                    let slots = (key, this.scope.declare_needed(value.text(), site)?);
                    query.stmts.iter().try_for_each(|statement| this.statement(statement))?;
                    Ok(slots)
                })?;
                Claim::Every(slots.0, slots.1, domain, body)
            }
            Literal::NotExpr { expr, .. }
                if matches!(**expr, Expr::AssignExpr { op: AssignOp::ColEq, .. }) =>
            {
                return Err(site.refuse("`not` cannot apply to `:=`", "compare with `==`"));
            }
            Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => self.claim(expr, site)?,
        };
        let negated = matches!(statement.literal, Literal::NotExpr { .. });
        self.goals.push(Goal { negated, ..Goal::new(site, claim) });
        self.goals.iter_mut().skip(first).for_each(|goal| goal.patches.clone_from(&patches));
        Ok(())
    }

    pub fn operand(&mut self, expr: &Expr) -> Loaded<Operand> {
        let site = self.source.site(expr.span());
        let refuse = |cause: crate::error::Cause| site.refuse(cause.0, "change the value");
        if let Some(call) = self.call(expr, site)? {
            let result = Operand::Var(self.scope.fresh());
            let claim = self.with_result(call, result.clone(), site)?;
            self.goals.push(Goal::new(site, claim));
            return Ok(result);
        }
        Ok(match expr {
            Expr::Number { span, .. } => {
                Operand::Const(number::parse_spelt(span.text()).map_err(refuse)?)
            }
            Expr::String { value, .. }
            | Expr::RawString { value, .. }
            | Expr::Bool { value, .. }
            | Expr::Null { value, .. } => Operand::Const(value.clone()),
            Expr::Array { items, .. } => {
                fold(Operand::Array(self.operands(items)?)).map_err(refuse)?
            }
            Expr::Set { items, .. } => fold(Operand::Set(self.operands(items)?)).map_err(refuse)?,
            Expr::Object { fields, .. } => {
                let parts = fields.iter().flat_map(|(_, key, value)| [key, value]);
                fold(Operand::Object(self.operands(parts)?)).map_err(refuse)?
            }
            Expr::ArrayCompr { term, query, .. } => {
                self.comprehension(&[term], &query.stmts, &builtins::ARRAY_OF, site)?
            }
            Expr::SetCompr { term, query, .. } => {
                self.comprehension(&[term], &query.stmts, &builtins::SET_OF, site)?
            }
            Expr::ObjectCompr { key, value, query, .. } => {
                self.comprehension(&[key, value], &query.stmts, &builtins::OBJECT_OF_PAIRS, site)?
            }
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => {
                self.reference(expr)?
            }
            _ => {
                return Err(
                    site.refuse("this expression cannot stand here", "put it on its own line")
                );
            }
        })
    }

    /// Adds a goal that binds a fresh variable to the operand.
    pub fn hold(&mut self, operand: Operand, site: Site) -> Slot {
        let slot = self.scope.fresh();
        self.goals.push(Goal::new(site, Claim::Unify(Operand::Var(slot), operand)));
        slot
    }

    /// The variable that holds an output, which may be one that the body has already.
    pub fn output(&mut self, operand: Operand, site: Site) -> Slot {
        match operand {
            Operand::Var(slot) => slot,
            other => self.hold(other, site),
        }
    }

    pub fn operands<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Ref<Expr>>,
    ) -> Loaded<Vec<Operand>> {
        exprs.into_iter().map(|expr| self.operand(expr)).collect()
    }

    /// OPA's `print` succeeds whatever it is given.
    fn is_print(&self, literal: &Literal) -> bool {
        let Literal::Expr { expr, .. } = literal else { return false };
        matches!(&**expr, Expr::Call { fcn, .. } if fcn.span().text() == "print")
            && self.global("print").is_none()
    }

    fn declare<'e>(
        &mut self,
        patterns: impl Iterator<Item = &'e Ref<Expr>>,
        site: Site,
    ) -> Loaded<()> {
        let mut names = Vec::new();
        patterns.for_each(|pattern| scope::pattern_names(pattern, &mut names));
        names.into_iter().try_for_each(|name| self.scope.declare(name, site).map(drop))
    }

    fn claim(&mut self, expr: &Expr, site: Site) -> Loaded<Claim> {
        match expr {
            Expr::AssignExpr { op: AssignOp::Eq, lhs, rhs, .. } => {
                Ok(Claim::Unify(self.operand(lhs)?, self.operand(rhs)?))
            }
            Expr::AssignExpr { lhs, rhs, .. } => {
                if !is_pattern(lhs) {
                    return Err(
                        site.refuse("`:=` can only assign to variables", "compare with `==`")
                    );
                }
                if let Expr::Var { span, .. } = &**lhs
                    && let Some(call) = self.call(rhs, site)?
                {
                    let result = Operand::Var(self.scope.declare(span.text(), site)?);
                    return self.with_result(call, result, site);
                }
                let value = self.operand(rhs)?;
                self.declare([lhs].into_iter(), site)?;
                Ok(Claim::Unify(self.operand(lhs)?, value))
            }

            _ => Ok(match self.call(expr, site)? {
                Some((Callee::Builtin(builtin), operands, None)) if builtin.name == "equal" => {
                    let [left, right] = operands.try_into().map_err(|_| arity(site, "equal", 2))?;
                    Claim::Equal(left, right)
                }
                Some((callee, operands, result)) => Claim::Call(callee, operands, result),
                None => Claim::Holds(self.operand(expr)?),
            }),
        }
    }

    fn with_result(
        &self,
        (callee, operands, named): Call,
        result: Operand,
        site: Site,
    ) -> Loaded<Claim> {
        match named {
            None => Ok(Claim::Call(callee, operands, Some(result))),
            Some(_) => Err(site.refuse("the call has one argument too many", "remove the last")),
        }
    }

    /// Resolves a call or an operator. For anything else it does nothing.
    fn call(&mut self, expr: &Expr, site: Site) -> Loaded<Option<Call>> {
        let (name, lhs, rhs) = match expr {
            Expr::Call { span, fcn, params, .. } => {
                // OPA ends the statement at the space, where regorus would see a call.
                if !span.text().strip_prefix(fcn.span().text()).is_some_and(|s| s.starts_with('('))
                {
                    return Err(site
                        .refuse("a space comes between a name and `(`", "remove it, or add `;`"));
                }
                let (callee, count) = self.callee(fcn, site)?;
                if params.len() != count && params.len() != count + 1 {
                    return Err(arity(site, fcn.span().text(), count));
                }
                let mut operands = self.operands(params)?;
                let result = operands.drain(count..).next();
                return Ok(Some((callee, operands, result)));
            }
            Expr::Membership { key, value, collection, .. } => {
                let builtin =
                    if key.is_some() { &builtins::HAS_ENTRY } else { &builtins::HAS_MEMBER };
                self.check_not_shadowed("internal", site)?;
                let operands = self.operands(key.iter().chain([value, collection]))?;
                return Ok(Some((Callee::Builtin(builtin), operands, None)));
            }
            Expr::UnaryExpr { expr, .. } => {
                if !matches!(**expr, Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. })
                {
                    return Err(site.refuse("this use of `-` is not supported", "write `(0 - x)`"));
                }
                let operands = vec![Operand::Const(0_u64.into()), self.operand(expr)?];
                return Ok(Some((self.operator("minus", site)?, operands, None)));
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => (comparison(op), lhs, rhs),
            Expr::ArithExpr { op, lhs, rhs, .. } => (arithmetic(op), lhs, rhs),
            Expr::BinExpr { op: BinOp::Union, lhs, rhs, .. } => ("or", lhs, rhs),
            Expr::BinExpr { op: BinOp::Intersection, lhs, rhs, .. } => ("and", lhs, rhs),
            _ => return Ok(None),
        };
        let compares = matches!(expr, Expr::BoolExpr { .. });
        let operands = vec![self.side(lhs, compares)?, self.side(rhs, compares)?];
        Ok(Some((self.operator(name, site)?, operands, None)))
    }

    /// An operator uses up its operands, so the spelling of a literal such as `1.0` goes no
    /// further. It matters only to a comparison, and only if it has zeros that OPA would trim.
    fn side(&mut self, expr: &Expr, compares: bool) -> Loaded<Operand> {
        if let Expr::Number { span, .. } = expr
            && let Ok(value) = number::parse(span.text())
            && !(compares && (span.text().contains(['e', 'E']) || is_round(&value)))
        {
            return Ok(Operand::Const(value));
        }
        self.operand(expr)
    }

    fn operator(&mut self, name: &str, site: Site) -> Loaded<Callee> {
        self.check_not_shadowed(name, site)?;
        builtins::find(name).map(Callee::Builtin).ok_or_else(|| arity(site, name, 2))
    }

    /// In OPA a rule called `plus` takes over the operator `+`.
    fn check_not_shadowed(&mut self, name: &str, site: Site) -> Loaded<()> {
        if self.scope.find(name, site)?.is_some() || self.global(name).is_some() {
            return Err(
                site.refuse(format!("`{name}` hides an operator that is used here"), "rename it")
            );
        }
        Ok(())
    }

    fn comprehension(
        &mut self,
        head: &[&Ref<Expr>],
        body: &[LiteralStmt],
        shape: &'static Builtin,
        site: Site,
    ) -> Loaded<Operand> {
        let (output, goals) = self.nested(body, site, |this| {
            body.iter().try_for_each(|statement| this.statement(statement))?;
            let output = match <[Operand; 1]>::try_from(this.operands(head.iter().copied())?) {
                Ok([only]) => only,
                Err(pair) => Operand::Array(pair),
            };
            Ok(this.hold(output, site))
        })?;
        Ok(Operand::Comprehension(goals, output, shape))
    }

    fn nested<T>(
        &mut self,
        body: &[LiteralStmt],
        site: Site,
        resolve: impl FnOnce(&mut Self) -> Loaded<T>,
    ) -> Loaded<(T, Vec<Goal>)> {
        if self.nesting == BODY_NESTING_MAX {
            return Err(
                site.refuse("comprehensions and `every` nest too deeply", "move one to a function")
            );
        }
        let outer = std::mem::take(&mut self.goals);
        self.nesting += 1;
        self.scope.enter(body);
        let result = resolve(self)?;
        self.scope.leave()?;
        self.nesting -= 1;
        Ok((result, std::mem::replace(&mut self.goals, outer)))
    }
}

/// Makes a constant of a collection whose parts are all constants.
fn fold(operand: Operand) -> crate::error::Outcome<Operand> {
    let constant =
        |part: &Operand| if let Operand::Const(v) = part { Some(v.clone()) } else { None };
    let Some(parts) = operand.parts().iter().map(constant).collect::<Option<Vec<Value>>>() else {
        return Ok(operand);
    };
    let build = match operand {
        Operand::Set(_) => &builtins::SET_OF,
        Operand::Object(_) => &builtins::OBJECT_OF,
        _ => &builtins::ARRAY_OF,
    };
    build.call(&[value::array(parts)]).map(Operand::Const)
}

fn is_round(value: &Value) -> bool {
    number::whole(value).is_some_and(|whole| whole != 0 && whole % 10 == 0)
}

fn is_pattern(expr: &Expr) -> bool {
    match expr {
        Expr::Array { items, .. } => items.iter().all(|item| is_pattern(item)),
        Expr::Object { fields, .. } => fields.iter().all(|field| is_pattern(&field.2)),
        _ => matches!(expr, Expr::Var { .. }),
    }
}

fn arity(site: Site, name: &str, count: usize) -> crate::error::Refusal {
    let plural = if count == 1 { "" } else { "s" };
    site.refuse(format!("`{name}` takes {count} argument{plural}"), "correct the call")
}

fn comparison(op: &BoolOp) -> &'static str {
    match op {
        BoolOp::Lt => "lt",
        BoolOp::Le => "lte",
        BoolOp::Eq => "equal",
        BoolOp::Ge => "gte",
        BoolOp::Gt => "gt",
        BoolOp::Ne => "neq",
    }
}

fn arithmetic(op: &ArithOp) -> &'static str {
    match op {
        ArithOp::Add => "plus",
        ArithOp::Sub => "minus",
        ArithOp::Mul => "mul",
        ArithOp::Div => "div",
        ArithOp::Mod => "rem",
    }
}
