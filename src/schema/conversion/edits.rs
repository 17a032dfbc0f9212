//! Expressions that edit and select objects within one version, as a migration's `--set` and `--where` do.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::path::{self, Part, Segment};
use super::place::Place;
use super::rule::{Budget, Inputs, Rule};
use super::scope::Variable;
use super::tree::{Node, Written};
use crate::cel::Type;
use crate::schema::Schema;

/// A place, and its new value; none removes the field.
type Assignment = (Vec<Segment>, Option<Value>);

pub(crate) struct Assignments {
    root: Node,
    schema: Arc<Schema>,
    paths: Vec<Vec<Part>>,
}

impl Assignments {
    /// Takes an expression for each path.
    pub(crate) fn compile(
        expressions: &BTreeMap<String, String>,
        schema: &Arc<Schema>,
    ) -> Result<Self, String> {
        let rules = expressions
            .iter()
            .map(|(path, text)| Written::parse(path, text));
        let rules: Vec<_> = rules.collect::<Result<_, _>>()?;
        let root = Node::compile(&rules, &Variable::root(schema), schema);
        let assignments = Self {
            root: root.map_err(|faults| faults.join("; "))?,
            schema: schema.clone(),
            paths: rules.into_iter().map(|rule| rule.parts).collect(),
        };
        for (outer, text) in assignments.paths.iter().zip(expressions.keys()) {
            if (assignments.paths.iter()).any(|inner| inner != outer && inner.starts_with(outer)) {
                return Err(format!("{text}: another expression sets a part of it"));
            }
        }
        Ok(assignments)
    }

    pub(crate) fn paths(&self) -> &[Vec<Part>] {
        &self.paths
    }

    /// Every expression sees the object as it is given. One that reads an absent field sets nothing, and null
    /// removes a field that is not nullable.
    pub(crate) fn apply(&self, object: &mut Value) -> Result<(), String> {
        let mut walk = Walk {
            object,
            budget: Budget::default(),
            path: Vec::new(),
            assignments: Vec::new(),
        };
        walk.visit(&self.root, Some(object), None, Place::new(&self.schema))?;
        for (path, value) in walk.assignments {
            path::put(object, &path, value);
        }
        Ok(())
    }
}

struct Walk<'o> {
    object: &'o Value,
    budget: Budget,
    path: Vec<Segment>,
    assignments: Vec<Assignment>,
}

impl Walk<'_> {
    fn visit(
        &mut self,
        node: &Node,
        present: Option<&Value>,
        item: Option<&Value>,
        place: Place<'_>,
    ) -> Result<(), String> {
        if let Some(rule) = &node.rule {
            let inputs = Inputs {
                object: self.object,
                item,
            };
            let result = rule.run(inputs, place.schema.format.as_deref(), &mut self.budget);
            let result = result.map_err(|why| format!("{}: {why}", path::show(&self.path)))?;
            if let Some(value) = result.map(std::borrow::Cow::into_owned) {
                let is_removal = value.is_null() && !(place.schema.nullable && place.is_declared());
                let value = Some(value).filter(|_| !is_removal);
                self.assignments.push((self.path.clone(), value));
            }
        }
        for (name, below) in &node.fields {
            if let Some(place) = place.field(name) {
                self.path.push(Segment::Field(name.clone()));
                self.visit(below, present.and_then(|own| own.get(name)), item, place)?;
                self.path.pop();
            }
        }
        if let (Some(each), Some(Value::Array(items))) = (&node.items, present) {
            for (index, item) in items.iter().enumerate() {
                self.budget.charge(1)?;
                self.path.push(Segment::Index(index));
                self.visit(each, Some(item), Some(item), place.item())?;
                self.path.pop();
            }
        }
        Ok(())
    }
}

/// An expression that is true or false of an object.
pub(crate) struct Predicate(Rule);

impl Predicate {
    pub(crate) fn compile(text: &str, schema: &Schema) -> Result<Self, String> {
        let check_result = |result: &Type<'_>| match result {
            Type::Bool | Type::Dyn => Ok(()),
            other => Err(format!("it gives {other}, not bool")),
        };
        Rule::compile(text, vec![Variable::root(schema)], check_result).map(Self)
    }

    /// It does not hold if it reads an absent field.
    pub(crate) fn holds(&self, object: &Value) -> Result<bool, String> {
        let inputs = Inputs { object, item: None };
        match self.0.run(inputs, None, &mut Budget::default())?.as_deref() {
            None | Some(Value::Null) => Ok(false),
            Some(Value::Bool(truth)) => Ok(*truth),
            Some(other) => Err(format!(
                "it gave {}, not bool",
                crate::meta::json_type(other)
            )),
        }
    }
}
