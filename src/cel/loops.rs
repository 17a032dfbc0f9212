//! The type check of macros: `all`, `map`, `transformMap`, `optMap` and their kin.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue, operators};

use super::check::{Checker, Typed, Variable, inside_optional};
use super::tree::{Fold, Loop, Op};
use super::{Environment, Type};
use crate::meta::KubernetesVersion;

/// A loop as it was written.
struct Written<'e> {
    fold: Fold,
    range: &'e IdedExpr,
    variables: Vec<&'e str>,
    filter: Option<&'e IdedExpr>,
    body: &'e IdedExpr,
}

fn fold_of(call: &CallExpr) -> Option<Fold> {
    Some(match (call.func_name.as_str(), call.args.len()) {
        ("all", 3) => Fold::All,
        ("exists", 3) => Fold::Exists,
        ("existsOne" | "exists_one", 3) => Fold::ExistsOne,
        ("transformList", 3 | 4) => Fold::List,
        ("transformMap", 3 | 4) => Fold::Map,
        ("transformMapEntry", 3 | 4) => Fold::Entries,
        ("sortBy", 2) => Fold::Sorted,
        _ => return None,
    })
}

/// Whether this call is one of the macros that the parser leaves as calls.
pub(super) fn is_macro(call: &CallExpr, environment: Environment) -> bool {
    let maps_optional = matches!(
        (call.func_name.as_str(), call.args.len()),
        ("optMap" | "optFlatMap", 2)
    );
    let is_offered = |fold| fold != Fold::Sorted || environment.version >= KubernetesVersion::V1_35;
    call.target.is_some() && (maps_optional || fold_of(call).is_some_and(is_offered))
}

/// The parser expands the macros with one variable into folds over an accumulator. This reads them back.
fn as_written(expanded: &ComprehensionExpr) -> Option<Written<'_>> {
    fn operands<'e>(syntax: &'e IdedExpr, operator: &str) -> Option<&'e [IdedExpr]> {
        match &syntax.expr {
            Expr::Call(call) if call.func_name == operator => Some(&call.args),
            _ => None,
        }
    }
    let step = &expanded.loop_step;
    let guarded = operands(step, operators::CONDITIONAL);
    let (fold, filter, body) = match &expanded.accu_init.expr {
        Expr::Literal(LiteralValue::Boolean(start)) if **start => (
            Fold::All,
            None,
            operands(step, operators::LOGICAL_AND)?.last()?,
        ),
        Expr::Literal(LiteralValue::Boolean(_)) => (
            Fold::Exists,
            None,
            operands(step, operators::LOGICAL_OR)?.last()?,
        ),
        Expr::Literal(_) => (Fold::ExistsOne, None, guarded?.first()?),
        _ => {
            let append = guarded.map_or(Some(step), |branches| branches.get(1))?;
            let Expr::List(appended) = &operands(append, operators::ADD)?.last()?.expr else {
                return None;
            };
            (
                Fold::List,
                guarded.and_then(<[_]>::first),
                appended.elements.first()?,
            )
        }
    };
    Some(Written {
        fold,
        range: &expanded.iter_range,
        variables: vec![&expanded.iter_var],
        filter,
        body,
    })
}

fn is_ordered(ty: &Type) -> bool {
    use Type::*;
    ty.is_unknown()
        || matches!(
            ty,
            Int | Uint | Double | Bool | Duration | Timestamp | String | Bytes
        )
}

impl<'s> Checker<'s> {
    pub(super) fn expanded_macro(&mut self, id: u64, expanded: &ComprehensionExpr) -> Typed<'s> {
        match as_written(expanded) {
            Some(written) => self.check_loop(id, &written),
            None => self.refuse(id, "unsupported macro"),
        }
    }

    pub(super) fn call_macro(&mut self, id: u64, call: &CallExpr) -> Typed<'s> {
        let fold = fold_of(call);
        let (Some(range), Some((body, before))) = (call.target.as_deref(), call.args.split_last())
        else {
            return self.refuse(id, "unsupported macro");
        };
        let mut variables = Vec::new();
        for variable in before.iter().take(2) {
            match &variable.expr {
                Expr::Ident(name) if variables.contains(&name.as_str()) => {
                    return self.refuse(variable.id, format!("duplicate variable name: {name}"));
                }
                Expr::Ident(name) => variables.push(name.as_str()),
                _ => return self.refuse(variable.id, "argument must be a simple name"),
            }
        }
        let Some(fold) = fold else {
            return self.with_value(
                id,
                range,
                &variables.concat(),
                body,
                call.func_name == "optMap",
            );
        };
        let filter = before.get(2);
        self.check_loop(
            id,
            &Written {
                fold,
                range,
                variables,
                filter,
                body,
            },
        )
    }

    fn with_value(
        &mut self,
        id: u64,
        optional: &IdedExpr,
        name: &str,
        body: &IdedExpr,
        wraps: bool,
    ) -> Typed<'s> {
        let optional = self.check(optional);
        let (value, is_optional) = inside_optional(&optional.ty);
        if !is_optional && !value.is_unknown() {
            return self.no_overload(id, "hasValue", true, &[value]);
        }
        self.scope
            .push(Variable::new(name, value.clone(), optional.nesting));
        let body = self.expect(
            body,
            &if wraps {
                Type::Dyn
            } else {
                Type::optional(Type::Dyn)
            },
        );
        self.scope.pop();
        let ty = if wraps {
            Type::optional(body.ty)
        } else {
            body.ty
        };
        Typed::new(
            Op::WithValue(Box::new([optional.node, body.node]), wraps),
            ty,
            body.nesting + 1,
        )
    }

    fn check_loop(&mut self, id: u64, written: &Written) -> Typed<'s> {
        let range = self.check(written.range);
        let outer_scope = self.scope.len();
        let key = self.declare_variables(written, &range);
        let filter = written.filter.map(|filter| self.check(filter));
        let body = match written.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => self.expect(written.body, &Type::Bool),
            Fold::Entries => self.expect(written.body, &Type::map(Type::Dyn, Type::Dyn)),
            Fold::List | Fold::Map | Fold::Sorted => self.check(written.body),
        };
        self.scope.truncate(outer_scope);
        let (ty, nesting) = match written.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => (Type::Bool, 0),
            Fold::List => (Type::list(body.ty), body.nesting + 1),
            Fold::Map => (Type::map(key, body.ty), body.nesting + 1),
            Fold::Entries => (body.ty, body.nesting),
            Fold::Sorted => {
                let is_list = range.ty.merge(&Type::list(Type::Dyn)).is_some();
                if !is_list || !is_ordered(&body.ty) {
                    let types = [&range.ty, &Type::list(body.ty.clone())];
                    return self.no_overload(id, "@sortByAssociatedKeys", true, &types);
                }
                (range.ty.clone(), range.nesting)
            }
        };
        if let Some(filter) = filter
            .as_ref()
            .filter(|filter| filter.ty.merge(&Type::Bool).is_none())
        {
            return self.no_overload(id, operators::CONDITIONAL, false, &[&filter.ty, &ty, &ty]);
        }
        let looped = Loop {
            fold: written.fold,
            range: range.node,
            two_variables: written.variables.len() == 2,
            filter: filter.map(|filter| filter.node),
            body: body.node,
        };
        Typed::new(Op::Loop(Box::new(looped)), ty, nesting)
    }

    /// Gives the type of the range's keys.
    fn declare_variables(&mut self, written: &Written, range: &Typed<'s>) -> Type<'s> {
        let (key, value) = match &range.ty {
            Type::List(item) => (Type::Int, (**item).clone()),
            Type::Map(key, value) => ((**key).clone(), (**value).clone()),
            other => {
                if !other.is_unknown() {
                    let why = format!(
                        "expression of type '{other}' cannot be range of a comprehension (must be list, map, or dynamic)"
                    );
                    self.refuse(written.range.id, why);
                }
                (Type::Dyn, Type::Dyn)
            }
        };
        let skips_index = written.variables.len() == 1 && matches!(range.ty, Type::List(_));
        let types = [key.clone(), value]
            .into_iter()
            .skip(usize::from(skips_index));
        let variables = written.variables.iter().zip(types);
        self.scope
            .extend(variables.map(|(name, ty)| Variable::new(name, ty, range.nesting)));
        key
    }
}
