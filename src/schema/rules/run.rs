//! Runs the rules on an object, and words their failures.

use std::cell::OnceCell;
use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::Value;

use super::{Compiled, Rules, field_path};
use crate::cel::{Error, Machine, Program, Val};
use crate::meta::{FieldError, FieldPath, MAX_CAUSES};
use crate::schema::correlate::{OldItems, unchanged};
use crate::schema::trail::Trail;
use crate::schema::{Rule, Schema, SchemaType, Verdict};

/// What all the rules of one object may cost together.
const BUDGET: u64 = 10_000_000;
const MAX_MESSAGE_BYTES: usize = 5 << 10;
/// No answer has room for more warnings.
const MAX_EXCUSED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leniency {
    None,
    /// A value that an update leaves as it was is excused.
    Ratchet,
}

pub(super) fn run(
    rules: &Rules,
    new: &Value,
    old: Option<&Value>,
    at: &FieldPath,
    leniency: Leniency,
) -> Verdict {
    let mut run = Run {
        machine: Machine::default(),
        spent: 0,
        leniency,
        errors: Vec::new(),
        excused: Vec::new(),
    };
    let _ = run.visit(rules, new, old, None, &Trail::Root(at));
    Verdict {
        errors: run.errors,
        excused: run.excused,
    }
}

/// A value and the stored one that it stands for.
struct Pair<'a> {
    schema: &'a Schema,
    new: &'a Value,
    old: &'a Value,
    is_unchanged: OnceCell<bool>,
}

impl Pair<'_> {
    fn is_unchanged(&self) -> bool {
        *self
            .is_unchanged
            .get_or_init(|| unchanged(self.schema, self.new, self.old))
    }
}

/// A value that rules run on.
struct Site<'a, 'v> {
    schema: &'a Schema,
    new: Val<'a>,
    old: Option<Val<'a>>,
    /// Its own pair. A value without one, such as an item of a plain list, goes by the nearest above it.
    pair: Option<&'v Pair<'a>>,
    at: &'v Trail<'v>,
}

impl Site<'_, '_> {
    /// Kubernetes shows the type in place of the value.
    fn type_name(&self) -> &'static str {
        match self.schema.kind {
            SchemaType::Object => "object",
            SchemaType::Array => "array",
            SchemaType::String => "string",
            SchemaType::Integer => "integer",
            SchemaType::Number => "number",
            SchemaType::Boolean => "boolean",
            SchemaType::Any => "",
        }
    }

    fn invalid(&self, detail: String) -> FieldError {
        self.at.path().invalid(self.type_name(), detail)
    }

    fn failure(&self, rule: &Rule, message: String) -> FieldError {
        let at = field_path::follow(self.schema, &rule.field_path, self.at.path())
            .unwrap_or_else(|| self.at.path());
        match rule.reason.as_deref() {
            Some("FieldValueForbidden") => at.forbidden(message),
            Some("FieldValueRequired") => at.required(message),
            Some("FieldValueDuplicate") => at.duplicate(self.type_name()),
            _ => at.invalid(self.type_name(), message),
        }
    }
}

struct Run<'a> {
    machine: Machine<'a>,
    spent: u64,
    leniency: Leniency,
    errors: Vec<FieldError>,
    excused: Vec<FieldError>,
}

impl<'a> Run<'a> {
    /// Breaks when the budget is spent, or the answer is full.
    fn visit(
        &mut self,
        rules: &'a Rules,
        new: &'a Value,
        old: Option<&'a Value>,
        above: Option<&Pair<'a>>,
        at: &Trail,
    ) -> ControlFlow<()> {
        if self.errors.len() > MAX_CAUSES {
            return Break(());
        }
        if new.is_null() {
            return Continue(());
        }
        let (schema, old) = (&*rules.schema, old.filter(|old| !old.is_null()));
        let is_unchanged = OnceCell::new();
        let pair = old.map(|old| Pair {
            schema,
            new,
            old,
            is_unchanged,
        });
        let pair = pair.as_ref().or(above);
        if !rules.own.is_empty() {
            let (new, old) = (
                Val::of(new, Some(schema)),
                old.map(|old| Val::of(old, Some(schema))),
            );
            let site = Site {
                schema,
                new,
                old,
                pair,
                at,
            };
            for (rule, compiled) in schema.rules.iter().zip(&rules.own) {
                self.apply(rule, compiled, &site)?;
            }
        }
        for (name, rules) in &rules.properties {
            if let Some(field) = new.get(name) {
                self.visit(
                    rules,
                    field,
                    old.and_then(|old| old.get(name)),
                    pair,
                    &Trail::Field(at, name),
                )?;
            }
        }
        match (rules.elements.as_deref(), new) {
            (Some(rules), Value::Array(items)) => {
                let stored = OldItems::new(schema, old);
                for (index, item) in items.iter().enumerate() {
                    self.visit(
                        rules,
                        item,
                        stored.partner(item),
                        pair,
                        &Trail::Index(at, index),
                    )?;
                }
            }
            (Some(rules), Value::Object(entries)) => {
                for (key, value) in entries {
                    self.visit(
                        rules,
                        value,
                        old.and_then(|old| old.get(key)),
                        pair,
                        &Trail::Key(at, key),
                    )?;
                }
            }
            _ => {}
        }
        Continue(())
    }

    fn apply(
        &mut self,
        rule: &Rule,
        compiled: &'a Compiled,
        site: &Site<'a, '_>,
    ) -> ControlFlow<()> {
        let test = match &compiled.test {
            Ok(test) => test,
            Err(why) => {
                self.errors
                    .push(site.invalid(format!("rule compile error: {why}")));
                return Continue(());
            }
        };
        let old = match &site.old {
            old if rule.optional_old_self == Some(true) => Val::optional(old.clone()),
            Some(old) => old.clone(),
            None if compiled.is_transition() => return Continue(()),
            // A message expression may still name it.
            None => Val::Unbound,
        };
        let variables = &[site.new.clone(), old];
        let shown = || {
            if rule.message.is_empty() {
                rule.rule.trim()
            } else {
                rule.message.trim()
            }
        };
        let error = match self.evaluate(test, variables, site)? {
            Ok(Val::Bool(true)) => return Continue(()),
            Ok(_) => {
                let is_excused = self.leniency == Leniency::Ratchet && !compiled.is_transition() && site.pair.is_some_and(Pair::is_unchanged);
                if is_excused && self.excused.len() == MAX_EXCUSED {
                    return Continue(());
                }
                let computed = self.computed_message(compiled, variables, site)?;
                let lead = if rule.message.is_empty() { "failed rule: " } else { "" };
                let failure = site.failure(rule, computed.unwrap_or_else(|| format!("{lead}{}", shown())));
                if is_excused {
                    self.excused.push(failure);
                    return Continue(());
                }
                failure
            }
            Err(why @ Error::NoOverload) => site.invalid(format!(
                "'{why}': call arguments did not match a supported operator, function or macro signature for rule: {}",
                shown()
            )),
            Err(why @ Error::OverBudget) => {
                let detail = format!("'{why}': no further validation rules will be run due to call cost exceeds limit for rule: {}", shown());
                return self.stop(site.invalid(detail));
            }
            Err(why) => site.invalid(format!("{why} evaluating rule: {}", shown())),
        };
        // A failure is paid for too, or a long list under a long message would make a huge answer.
        self.spent += error.detail.len() as u64;
        self.errors.push(error);
        Continue(())
    }

    fn evaluate(
        &mut self,
        program: &'a Program,
        variables: &[Val<'a>],
        site: &Site,
    ) -> ControlFlow<(), Result<Val<'a>, Error>> {
        let result = self.machine.run(program, variables);
        self.spent += self.machine.spent().max(1);
        if self.spent > BUDGET {
            let detail = "validation failed due to running out of cost budget, no further validation rules will be run";
            self.stop(site.invalid(detail.to_owned()))?;
        }
        Continue(result)
    }

    /// `None` where the message expression is absent, fails, or gives no single line of text.
    fn computed_message(
        &mut self,
        compiled: &'a Compiled,
        variables: &[Val<'a>],
        site: &Site,
    ) -> ControlFlow<(), Option<String>> {
        let Some(Ok(program)) = &compiled.message else {
            return Continue(None);
        };
        Continue(match self.evaluate(program, variables, site)? {
            Ok(Val::Str(text)) => {
                let is_fit = |line: &&str| {
                    (1..=MAX_MESSAGE_BYTES).contains(&line.len()) && !line.contains('\n')
                };
                Some(text.trim()).filter(is_fit).map(str::to_owned)
            }
            _ => None,
        })
    }

    fn stop(&mut self, error: FieldError) -> ControlFlow<()> {
        self.errors.push(error);
        Break(())
    }
}
