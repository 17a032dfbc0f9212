//! The type check, which turns a syntax tree into a program.

use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, SelectExpr, StructExpr, operators};

use super::declared::unescape;
use super::parse::{Issue, MAX_DEPTH};
use super::tree::{Access, Literal, Node, Op, Select};
use super::{CompileError, Environment, Program, Type, library};

/// Bounds the size of a type, which each `{x: x}` in a chain of loops would double.
const MAX_TYPE_PARTS: usize = 256;

pub(crate) struct Checked<'s> {
    pub program: Program,
    pub result: Type<'s>,
    /// How many lists, maps and optionals the result may have around a variable's value.
    pub nesting: usize,
    /// The error of a constant part that always fails, such as `int('a')`.
    pub constant_error: Option<String>,
}

impl Checked<'_> {
    pub(super) fn runnable(self) -> Result<Self, CompileError> {
        match self.constant_error {
            Some(why) => Err(CompileError::Constant(why)),
            None => Ok(self),
        }
    }
}

pub(super) fn check<'s>(
    syntax: &IdedExpr,
    variables: &[(&str, Type<'s>)],
    environment: Environment,
) -> Result<Checked<'s>, Vec<Issue>> {
    let declare = |(name, ty): &(&str, Type<'s>)| Variable::new(name, ty.clone(), 0);
    let mut checker = Checker {
        scope: variables.iter().map(declare).collect(),
        environment,
        ..Checker::default()
    };
    let Typed { node, ty, nesting } = checker.check(syntax);
    if let Some(issues) = [checker.issues, checker.literal_issues]
        .into_iter()
        .find(|issues| !issues.is_empty())
    {
        return Err(issues);
    }
    Ok(Checked {
        program: Program {
            root: node,
            used_variables: checker.scope.iter().map(|variable| variable.used).collect(),
        },
        result: ty,
        nesting,
        constant_error: checker.constant_error,
    })
}

pub(super) struct Typed<'s> {
    pub node: Node,
    pub ty: Type<'s>,
    /// How many lists, maps and optionals the expression may have wrapped around a value.
    pub nesting: usize,
}

impl<'s> Typed<'s> {
    pub(super) fn new(op: Op, ty: Type<'s>, nesting: usize) -> Self {
        let class = ty.class();
        Self {
            node: Node { op, class },
            ty,
            nesting,
        }
    }

    /// Stands in for a faulty expression, and causes no further faults.
    pub(super) fn faulty() -> Self {
        Self::new(Op::Literal(Literal::Null), Type::Dyn, 0)
    }
}

pub(super) struct Variable<'s> {
    name: String,
    ty: Type<'s>,
    nesting: usize,
    used: bool,
}

impl<'s> Variable<'s> {
    pub(super) fn new(name: &str, ty: Type<'s>, nesting: usize) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            nesting,
            used: false,
        }
    }
}

#[derive(Default)]
pub(super) struct Checker<'s> {
    pub environment: Environment,
    pub scope: Vec<Variable<'s>>,
    issues: Vec<Issue>,
    /// Kept apart from `issues`, because Kubernetes reports these only if there is no type error.
    pub literal_issues: Vec<Issue>,
    pub constant_error: Option<String>,
    /// The arguments of `format` may be of mixed types.
    pub inside_format: bool,
    /// The element types of the latest list literal. `format` compares them with its template.
    pub last_list_types: Vec<Type<'s>>,
}

impl<'s> Checker<'s> {
    pub(super) fn check(&mut self, syntax: &IdedExpr) -> Typed<'s> {
        let typed = match &syntax.expr {
            Expr::Literal(literal) => constant(literal),
            Expr::Ident(name) => self.identifier(syntax.id, name),
            Expr::Select(select) => self.select(syntax, select),
            Expr::Call(call) => self.call(syntax.id, call),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(expanded) => self.expanded_macro(syntax.id, expanded),
            Expr::Struct(message) => self.message(syntax.id, message),
            Expr::Unspecified => self.refuse(syntax.id, "unexpected expression"),
        };
        if typed.nesting > MAX_DEPTH || typed.ty.parts() > MAX_TYPE_PARTS {
            return self.refuse(syntax.id, "max recursion depth exceeded");
        }
        typed
    }

    fn message(&mut self, id: u64, message: &StructExpr) -> Typed<'s> {
        if self.environment.has_patch_types
            && let Some(typed) = self.patch_literal(message)
        {
            return typed;
        }
        self.undeclared(id, &message.type_name)
    }

    pub(super) fn refuse(&mut self, id: u64, why: impl Into<String>) -> Typed<'s> {
        self.issues.push(Issue(id, why.into()));
        Typed::faulty()
    }

    fn undeclared(&mut self, id: u64, name: &str) -> Typed<'s> {
        self.refuse(
            id,
            format!("undeclared reference to '{name}' (in container '')"),
        )
    }

    pub(super) fn no_overload(
        &mut self,
        id: u64,
        name: &str,
        is_method: bool,
        types: &[&Type],
    ) -> Typed<'s> {
        let mut types: Vec<String> = types.iter().map(|ty| ty.to_string()).collect();
        let target = if is_method && !types.is_empty() {
            types.remove(0) + "."
        } else {
            String::new()
        };
        let why = format!(
            "found no matching overload for '{name}' applied to '{target}({})'",
            types.join(", ")
        );
        self.refuse(id, why)
    }

    pub(super) fn expect(&mut self, syntax: &IdedExpr, wanted: &Type<'s>) -> Typed<'s> {
        let typed = self.check(syntax);
        match wanted.merge(&typed.ty) {
            Some(_) => typed,
            None => self.refuse(syntax.id, mismatch(wanted, &typed.ty)),
        }
    }

    fn identifier(&mut self, id: u64, name: &str) -> Typed<'s> {
        let name = name.trim_start_matches('.');
        self.look_up(name)
            .unwrap_or_else(|| self.undeclared(id, name))
    }

    /// Resolves a name to the innermost variable that has it, or else to a type such as `int`.
    fn look_up(&mut self, name: &str) -> Option<Typed<'s>> {
        let mut scope = self.scope.iter_mut().enumerate();
        let Some((slot, variable)) = scope.rfind(|(_, variable)| variable.name == name) else {
            let (name, ty) = Type::named(name)?;
            return Some(Typed::new(
                Op::Literal(Literal::Type(name)),
                Type::Of(Arc::new(ty)),
                0,
            ));
        };
        variable.used = true;
        Some(Typed::new(
            Op::Slot(slot),
            variable.ty.clone(),
            variable.nesting,
        ))
    }

    fn select(&mut self, syntax: &IdedExpr, select: &SelectExpr) -> Typed<'s> {
        if let Some(named) = dotted_name(syntax).and_then(|name| self.look_up(&name)) {
            return named;
        }
        let access = if select.test {
            Access::Presence
        } else {
            Access::Value
        };
        let operand = self.check(&select.operand);
        self.field(syntax.id, operand, &select.field, access)
    }

    fn field(&mut self, id: u64, operand: Typed<'s>, name: &str, access: Access) -> Typed<'s> {
        let property = unescape(name).into_owned();
        let (container, chained) = inside_optional(&operand.ty);
        let ty = match container {
            Type::Dyn | Type::Free => Type::Dyn,
            Type::Map(_, value) => (**value).clone(),
            Type::Object(declared, place) => {
                let field = declared.property(&property);
                match field.and_then(|field| field.to_type(&format!("{place}.{property}"))) {
                    Some(ty) => ty,
                    None => return self.refuse(id, format!("undefined field '{name}'")),
                }
            }
            other => {
                return self.refuse(
                    id,
                    format!("type '{other}' does not support field selection"),
                );
            }
        };
        let ty = match access {
            Access::Presence => Type::Bool,
            Access::Value if !chained => ty,
            Access::Value | Access::Optional => Type::optional(ty),
        };
        let select = Select {
            operand: operand.node,
            name: name.to_owned(),
            property,
            access,
        };
        Typed::new(Op::Select(Box::new(select)), ty, operand.nesting)
    }

    fn call(&mut self, id: u64, call: &CallExpr) -> Typed<'s> {
        let name = call.func_name.as_str();
        match (call.target.as_deref(), name, call.args.as_slice()) {
            (None, operators::LOGICAL_AND, terms) => self.logic(false, terms),
            (None, operators::LOGICAL_OR, terms) => self.logic(true, terms),
            (None, operators::CONDITIONAL, [condition, then, otherwise]) => {
                self.conditional(id, [condition, then, otherwise])
            }
            (None, operators::INDEX | operators::OPT_INDEX, [container, key]) => {
                self.index(id, name, container, key)
            }
            (None, operators::OPT_SELECT, [operand, field]) => {
                self.optional_field(id, operand, field)
            }
            (Some(first), "or" | "orValue", [second]) => self.fallback(id, name, first, second),
            _ if super::loops::is_macro(call, self.environment) => self.call_macro(id, call),
            _ => self.function(id, call),
        }
    }

    fn optional_field(&mut self, id: u64, operand: &IdedExpr, field: &IdedExpr) -> Typed<'s> {
        let operand = self.check(operand);
        match &field.expr {
            Expr::Literal(LiteralValue::String(name)) => {
                self.field(id, operand, name, Access::Optional)
            }
            _ => self.refuse(field.id, "unsupported optional field selection"),
        }
    }

    fn logic(&mut self, settled_by: bool, terms: &[IdedExpr]) -> Typed<'s> {
        let terms = terms
            .iter()
            .map(|term| self.expect(term, &Type::Bool).node)
            .collect();
        Typed::new(Op::Logic { settled_by, terms }, Type::Bool, 0)
    }

    fn conditional(&mut self, id: u64, operands: [&IdedExpr; 3]) -> Typed<'s> {
        let condition = self.check(operands[0]);
        let (then, otherwise) = (self.check(operands[1]), self.check(operands[2]));
        let Some(ty) = condition
            .ty
            .merge(&Type::Bool)
            .and_then(|_| then.ty.merge(&otherwise.ty))
        else {
            return self.no_overload(
                id,
                operators::CONDITIONAL,
                false,
                &[&condition.ty, &then.ty, &otherwise.ty],
            );
        };
        let operands = Box::new([condition.node, then.node, otherwise.node]);
        Typed::new(
            Op::Conditional(operands),
            ty,
            then.nesting.max(otherwise.nesting),
        )
    }

    fn index(
        &mut self,
        id: u64,
        operator: &str,
        container: &IdedExpr,
        key: &IdedExpr,
    ) -> Typed<'s> {
        let (container, key) = (self.check(container), self.check(key));
        let optional = operator == operators::OPT_INDEX;
        let (inner, chained) = inside_optional(&container.ty);
        let element = match inner {
            Type::Dyn | Type::Free => Some(Type::Dyn),
            Type::List(item) => key.ty.merge(&Type::Int).map(|_| (**item).clone()),
            Type::Map(keys, value) => key.ty.merge(keys).map(|_| (**value).clone()),
            _ => None,
        };
        let Some(element) = element else {
            return self.no_overload(id, operator, false, &[&container.ty, &key.ty]);
        };
        let ty = if optional || chained {
            Type::optional(element)
        } else {
            element
        };
        Typed::new(
            Op::Index(Box::new([container.node, key.node]), optional),
            ty,
            container.nesting,
        )
    }

    fn fallback(&mut self, id: u64, name: &str, first: &IdedExpr, second: &IdedExpr) -> Typed<'s> {
        let (first, second) = (self.check(first), self.check(second));
        let unwraps = name == "orValue";
        let optional = first.ty.merge(&Type::optional(Type::Free));
        let ty = optional.and_then(|optional| match optional {
            Type::Optional(value) if unwraps => value.merge(&second.ty),
            optional => optional.merge(&second.ty),
        });
        let Some(ty) = ty else {
            return self.no_overload(id, name, true, &[&first.ty, &second.ty]);
        };
        let nesting = first.nesting.max(second.nesting);
        Typed::new(
            Op::Fallback(Box::new([first.node, second.node]), unwraps),
            ty,
            nesting,
        )
    }

    fn function(&mut self, id: u64, call: &CallExpr) -> Typed<'s> {
        let qualified = qualified_function(call, self.environment);
        let name = qualified.as_deref().unwrap_or(&call.func_name);
        let target = call.target.as_deref().filter(|_| qualified.is_none());
        let was_inside_format = self.inside_format;
        self.inside_format |= name == "format";
        let mut arguments = Vec::with_capacity(call.args.len() + 1);
        for argument in target.into_iter().chain(&call.args) {
            arguments.push(self.check(argument));
        }
        self.inside_format = was_inside_format;
        self.resolve(id, name, target.is_some(), call, arguments)
    }

    /// Picks the overloads of a call. It is not part of `function`, so that its large stack frame is not held
    /// while the arguments are checked recursively.
    fn resolve(
        &mut self,
        id: u64,
        name: &str,
        is_method: bool,
        call: &CallExpr,
        mut arguments: Vec<Typed<'s>>,
    ) -> Typed<'s> {
        let Some(overloads) = library::overloads(name, self.environment) else {
            return self.undeclared(id, name);
        };
        let types: Vec<&Type> = arguments.iter().map(|argument| &argument.ty).collect();
        let Some((functions, ty)) = library::resolve(overloads, is_method, &types) else {
            return self.no_overload(id, name, is_method, &types);
        };
        self.check_constant_arguments(id, name, call, &mut arguments);
        let wraps = matches!(ty, Type::List(_) | Type::Map(..) | Type::Optional(_));
        let nesting = arguments.iter().map(|argument| argument.nesting).max();
        let arguments = arguments
            .into_iter()
            .map(|argument| argument.node)
            .collect();
        let typed = Typed::new(
            Op::Call(functions, arguments),
            ty,
            nesting.unwrap_or(0) + usize::from(wraps),
        );
        self.try_conversion(name, call, &typed.node);
        typed
    }
}

pub(super) fn mismatch(wanted: &Type, found: &Type) -> String {
    format!("expected type '{wanted}' but found '{found}'")
}

/// Fields and indexes reach through an optional, and then give an optional.
pub(super) fn inside_optional<'t, 's>(ty: &'t Type<'s>) -> (&'t Type<'s>, bool) {
    match ty {
        Type::Optional(inner) => (inner, true),
        plain => (plain, false),
    }
}

fn constant<'s>(literal: &LiteralValue) -> Typed<'s> {
    let (literal, ty) = match literal {
        LiteralValue::Null => (Literal::Null, Type::Null),
        LiteralValue::Boolean(flag) => (Literal::Bool(**flag), Type::Bool),
        LiteralValue::Int(number) => (Literal::Int(**number), Type::Int),
        LiteralValue::UInt(number) => (Literal::Uint(**number), Type::Uint),
        LiteralValue::Double(number) => (Literal::Double(**number), Type::Double),
        LiteralValue::String(text) => (Literal::String(text.inner().into()), Type::String),
        LiteralValue::Bytes(bytes) => (Literal::Bytes(bytes.inner().into()), Type::Bytes),
    };
    Typed::new(Op::Literal(literal), ty, 0)
}

/// The name of a type or a variable may have dots in it, as `google.protobuf.Duration` has.
fn dotted_name(mut syntax: &IdedExpr) -> Option<String> {
    let mut segments = Vec::new();
    loop {
        match &syntax.expr {
            Expr::Select(select) if !select.test && segments.len() < 2 => {
                segments.insert(0, select.field.as_str());
                syntax = &select.operand;
            }
            Expr::Ident(root) => return Some(format!("{root}.{}", segments.join("."))),
            _ => return None,
        }
    }
}

/// A function with a dot in its name, such as `sets.contains`.
fn qualified_function(call: &CallExpr, environment: Environment) -> Option<String> {
    let Expr::Ident(namespace) = &call.target.as_ref()?.expr else {
        return None;
    };
    Some(format!("{namespace}.{}", call.func_name))
        .filter(|name| library::overloads(name, environment).is_some())
}
