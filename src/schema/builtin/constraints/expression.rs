//! The CEL in rules: conditions, computed values, and the gaps in messages.

use std::cell::Cell;
use std::sync::OnceLock;

use serde_json::Value;

use super::{Section, logical_lines};
use crate::cel::{Error, Machine, Program, Type, Val};

/// What all the expressions on one object may cost together, as for a custom resource.
const BUDGET: u64 = 10_000_000;

/// The variables of an expression. What is absent is null.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// `self`: the value that the section is about.
    pub subject: &'a Value,
    pub old: &'a Value,
    /// What the rule's path leads to, in the new object and in the stored one.
    pub value: &'a Value,
    pub was: &'a Value,
    /// The last and the first item or map value on that path, and the last key and index.
    pub item: &'a Value,
    pub outer: &'a Value,
    pub key: &'a str,
    pub index: usize,
    /// In the message of `unique`: the path at which the value first occurred.
    pub first: &'a str,
    pub root: &'a Value,
    pub old_root: &'a Value,
    /// Whether the rule before this one found a fault.
    pub failed: bool,
}

const VARIABLES: [&str; 13] = [
    "self", "old", "value", "was", "item", "outer", "key", "index", "first", "root", "oldRoot",
    "creating", "failed",
];

impl<'a> Scope<'a> {
    pub(super) fn of(root: &'a Value, old_root: &'a Value) -> Self {
        Self {
            subject: root,
            old: old_root,
            value: root,
            was: old_root,
            item: &Value::Null,
            outer: &Value::Null,
            key: "",
            index: 0,
            first: "",
            root,
            old_root,
            failed: false,
        }
    }

    /// In the order of `VARIABLES`.
    fn values(&self) -> [Val<'a>; VARIABLES.len()] {
        let json = |value| Val::of(value, None);
        [
            json(self.subject),
            json(self.old),
            json(self.value),
            json(self.was),
            json(self.item),
            json(self.outer),
            self.key.into(),
            Val::Int(self.index as i64),
            self.first.into(),
            json(self.root),
            json(self.old_root),
            Val::Bool(self.old_root.is_null()),
            Val::Bool(self.failed),
        ]
    }
}

/// What the expressions on one object have cost so far.
#[derive(Default)]
pub(super) struct Budget(Cell<u64>);

impl Budget {
    pub(super) fn is_spent(&self) -> bool {
        self.0.get() > BUDGET
    }
}

pub(super) struct Expression {
    source: String,
    program: OnceLock<Program>,
}

impl Expression {
    pub(super) fn new(source: &str) -> Self {
        Self {
            source: source.to_owned(),
            program: OnceLock::new(),
        }
    }

    pub(super) fn compile(&self) -> Result<Program, String> {
        let variables = VARIABLES.map(|name| (name, Type::Dyn));
        let source = format!("dyn({})", expand(&self.source));
        Program::compile(&source, &variables, &Type::Dyn).map_err(|error| format!("{error:?}"))
    }

    /// None if it fails, as it does when it reads an absent field, or if it gives no scalar.
    pub(super) fn evaluate(&self, scope: &Scope<'_>, budget: &Budget) -> Option<Value> {
        let compile = || self.compile().expect("the embedded expressions compile");
        let mut machine = Machine::default();
        let result = machine.run(self.program.get_or_init(compile), &scope.values());
        let is_cut = matches!(result, Err(Error::OverBudget));
        let cost = if is_cut { BUDGET + 1 } else { machine.spent() };
        budget.0.set(budget.0.get() + cost);
        match result.ok()? {
            Val::Null => Some(Value::Null),
            Val::Bool(flag) => Some(flag.into()),
            Val::Int(number) => Some(number.into()),
            Val::Str(text) => Some((*text).into()),
            _ => None,
        }
    }

    pub(super) fn is_true(&self, scope: &Scope<'_>, budget: &Budget) -> bool {
        self.evaluate(scope, budget) == Some(Value::Bool(true))
    }
}

/// Puts the text of the section `@name` in place of each `@name`.
fn expand(source: &str) -> String {
    let mut parts = source.split('@');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric());
        let (name, rest) = part.split_at(end.unwrap_or(part.len()));
        match Section::named(&format!("@{name}")) {
            Some(section) => {
                let text = logical_lines(section.bodies[0].1).join(" ");
                expanded.extend(["(", &expand(&text), ")", rest]);
            }
            None => expanded.extend(["@", part]),
        }
    }
    expanded
}

/// A text in which each `${...}` is an expression.
#[derive(Default)]
pub(super) struct Message {
    start: String,
    /// Each with the text that follows it.
    pub gaps: Vec<(Expression, String)>,
}

impl Message {
    pub(super) fn new(text: &str) -> Self {
        let mut parts = text.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        let gaps = parts.map(|part| {
            let (source, rest) = part.split_once('}').unwrap_or((part, ""));
            (Expression::new(source), rest.to_owned())
        });
        let gaps = gaps.collect();
        Self { start, gaps }
    }

    pub(super) fn render(&self, scope: &Scope<'_>, budget: &Budget) -> String {
        let mut text = self.start.clone();
        for (expression, rest) in &self.gaps {
            match expression.evaluate(scope, budget) {
                Some(Value::String(filled)) => text.push_str(&filled),
                Some(other) => text.push_str(&other.to_string()),
                None => {}
            }
            text.push_str(rest);
        }
        text
    }
}
