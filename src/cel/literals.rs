//! The check of literals: lists and maps of one type, and constant arguments that can only fail.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr};

use super::check::{Checker, Typed, inside_optional, mismatch};
use super::library::{Pattern, printf, time};
use super::parse::Issue;
use super::tree::{Element, Literal, Node, Op};
use super::types::Class;
use super::{Machine, Type};

impl<'s> Checker<'s> {
    pub(super) fn list(&mut self, list: &ListExpr) -> Typed<'s> {
        let (mut item, mut nesting) = (Type::Free, 0);
        let mut elements = Vec::with_capacity(list.elements.len());
        let mut types = Vec::with_capacity(list.elements.len());
        for (index, syntax) in list.elements.iter().enumerate() {
            let optional = list.optional_indices.binary_search(&index).is_ok();
            let (element, ty) = self.element(syntax, optional, &mut item, &mut nesting);
            elements.push(element);
            types.push(ty);
        }
        self.last_list_types = types;
        Typed::new(Op::List(elements), Type::list(item), nesting + 1)
    }

    pub(super) fn map(&mut self, map: &MapExpr) -> Typed<'s> {
        let (mut keys, mut values, mut nesting) = (Type::Free, Type::Free, 0);
        let mut entries = Vec::with_capacity(map.entries.len());
        for entry in &map.entries {
            if let EntryExpr::MapEntry(entry) = &entry.expr {
                let (key, _) = self.element(&entry.key, false, &mut keys, &mut nesting);
                let (value, _) =
                    self.element(&entry.value, entry.optional, &mut values, &mut nesting);
                entries.push((key.value, value));
            }
        }
        Typed::new(Op::Map(entries), Type::map(keys, values), nesting + 1)
    }

    /// `shared` is the type of the elements so far.
    fn element(
        &mut self,
        syntax: &IdedExpr,
        optional: bool,
        shared: &mut Type<'s>,
        nesting: &mut usize,
    ) -> (Element, Type<'s>) {
        let typed = self.expect(
            syntax,
            &if optional {
                Type::optional(Type::Dyn)
            } else {
                Type::Dyn
            },
        );
        let ty = if optional {
            inside_optional(&typed.ty).0
        } else {
            &typed.ty
        };
        if self.inside_format || shared.agrees_with(ty) {
            *shared = shared.merge(ty).unwrap_or(Type::Dyn);
        } else {
            self.literal_issues
                .push(Issue(syntax.id, mismatch(shared, ty)));
        }
        *nesting = typed.nesting.max(*nesting);
        let value = typed.node;
        (Element { value, optional }, typed.ty)
    }

    /// Also turns a constant pattern into one that is compiled once.
    pub(super) fn check_constant_arguments(
        &mut self,
        id: u64,
        name: &str,
        call: &CallExpr,
        arguments: &mut [Typed<'s>],
    ) {
        let first = call.args.first();
        let invalid = || first.map(|first| Issue(first.id, format!("invalid {name} argument")));
        match (name, first.map(|first| &first.expr), arguments) {
            ("duration", Some(Expr::Literal(literal)), _) => {
                let is_valid = matches!(literal, LiteralValue::String(text) if time::parse_duration(text).is_some());
                self.literal_issues.extend(invalid().filter(|_| !is_valid));
            }
            ("timestamp", Some(Expr::Literal(LiteralValue::String(text))), _) => {
                self.literal_issues
                    .extend(invalid().filter(|_| time::parse_timestamp(text).is_none()));
            }
            ("matches" | "find" | "findAll", _, [_, pattern, ..]) => {
                let Op::Literal(Literal::String(text)) = &pattern.node.op else {
                    return;
                };
                match Pattern::checked(text) {
                    Ok(checked) => {
                        pattern.node.op = Op::Literal(Literal::Pattern(Box::new(checked)))
                    }
                    Err(_) if name == "matches" && call.target.is_some() => {
                        self.literal_issues.extend(invalid())
                    }
                    Err(why) => self.constant_error = self.constant_error.take().or(Some(why)),
                }
            }
            ("format", Some(Expr::List(values)), [template, _]) => {
                if let Op::Literal(Literal::String(template)) = &template.node.op {
                    self.check_template(id, template, first.map_or(id, |list| list.id), values);
                }
            }
            _ => {}
        }
    }

    fn check_template(&mut self, call: u64, template: &str, list: u64, values: &ListExpr) {
        let fault = match printf::clauses(template) {
            Err(why) => Some(Issue(call, why)),
            Ok(clauses) if clauses.len() > values.elements.len() => Some(Issue(
                list,
                format!("index {} out of range", values.elements.len()),
            )),
            Ok(clauses) if clauses.len() < values.elements.len() => {
                let (expected, got) = (clauses.len(), values.elements.len());
                Some(Issue(
                    call,
                    format!(
                        "too many arguments supplied to string.format (expected {expected}, got {got})"
                    ),
                ))
            }
            Ok(clauses) => {
                let types = std::mem::take(&mut self.last_list_types);
                let mut given = clauses.iter().zip(&values.elements).zip(&types);
                given.find_map(|((clause, value), ty)| {
                    clause.refusal(ty).map(|why| Issue(value.id, why))
                })
            }
        };
        self.literal_issues.extend(fault);
    }

    /// Kubernetes converts constants when it compiles, so `int('a')` is refused with the rule.
    pub(super) fn try_conversion(&mut self, name: &str, call: &CallExpr, node: &Node) {
        let converts =
            matches!(node.class, Class::Scalar | Class::Text) && Type::named(name).is_some();
        if converts
            && matches!(
                call.args.as_slice(),
                [IdedExpr {
                    expr: Expr::Literal(_),
                    ..
                }]
            )
            && self.constant_error.is_none()
        {
            self.constant_error = Machine::default()
                .run_node(node)
                .err()
                .map(|error| error.to_string());
        }
    }
}
