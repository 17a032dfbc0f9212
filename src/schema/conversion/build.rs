//! One step of a conversion: what the rules set, and what is carried over.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::digest::Digest;
use super::path::Segment;
use super::place::Place;
use super::rule::{Budget, Inputs, Rule};
use super::tree::Node;
use crate::meta::json_type;
use crate::schema::Schema;
use crate::schema::embedded::is_meta_field;

pub(super) struct Built {
    /// The object without its type and metadata.
    pub content: Value,
    /// A rule that fails sets nothing.
    pub failures: Vec<RuleFailure>,
    pub trace: Trace,
}

pub(super) struct RuleFailure {
    pub path: Vec<Segment>,
    pub cause: String,
    /// Of the rule and of what it read.
    pub digest: Digest,
}

/// How each place that rules are concerned with came about.
pub(super) type Trace = BTreeMap<Vec<Segment>, Origin>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// A rule ran on these inputs, whether or not it set anything.
    Computed(Digest),
    Copied,
    /// An object that the source has no counterpart of. It exists only if a rule sets one of its fields.
    Grouping,
}

pub(super) fn build(rules: &Node, object: &Value, target: &Schema, is_traced: bool) -> Built {
    let mut builder = Builder {
        object,
        budget: Budget::default(),
        path: Vec::new(),
        failures: Vec::new(),
        trace: is_traced.then(Trace::new),
    };
    let content = builder.fields(rules, Some(object), None, Place::new(target));
    Built {
        content: content.into(),
        failures: builder.failures,
        trace: builder.trace.unwrap_or_default(),
    }
}

struct Builder<'o> {
    object: &'o Value,
    budget: Budget,
    path: Vec<Segment>,
    failures: Vec<RuleFailure>,
    trace: Option<Trace>,
}

impl Builder<'_> {
    /// `source` is what the source has in the same place.
    fn value(
        &mut self,
        node: &Node,
        source: Option<&Value>,
        item: Option<&Value>,
        place: Place<'_>,
    ) -> Option<Value> {
        let Some(rule) = &node.rule else {
            if source.is_none() && node.items.is_none() {
                self.note(Origin::Grouping);
            }
            return self.container(node, source, item, place);
        };
        let inputs = Inputs {
            object: self.object,
            item,
        };
        let result = self.run(rule, inputs, place);
        if !node.is_leaf() {
            return self.container(node, result.as_deref(), item, place);
        }
        let result = result?;
        let carried = place.carry(&result);
        if carried.is_none() && !result.is_null() {
            let given = json_type(&result);
            let wanted = place.describe();
            let cause = format!("the rule gave {given}, but the field is of type {wanted}");
            self.fail(rule, inputs, cause);
        }
        carried
    }

    fn run<'v>(
        &mut self,
        rule: &Rule,
        inputs: Inputs<'v>,
        place: Place<'_>,
    ) -> Option<Cow<'v, Value>> {
        if rule.is_copy() {
            self.note(Origin::Copied);
        } else if self.trace.is_some() && !self.budget.is_spent() {
            let digest = rule.digest_inputs(inputs, &mut self.budget);
            self.note(Origin::Computed(digest));
        }
        let format = place.schema.format.as_deref();
        rule.run(inputs, format, &mut self.budget)
            .unwrap_or_else(|cause| {
                self.fail(rule, inputs, cause);
                None
            })
    }

    fn container(
        &mut self,
        node: &Node,
        source: Option<&Value>,
        item: Option<&Value>,
        place: Place<'_>,
    ) -> Option<Value> {
        if let (Some(each), Some(Value::Array(items))) = (&node.items, source) {
            return Some(self.items(each, items, place.item()).into());
        }
        let fields = self.fields(node, source, item, place);
        match source {
            _ if !fields.is_empty() => Some(fields.into()),
            Some(Value::Object(_)) if node.items.is_none() => Some(fields.into()),
            Some(null @ Value::Null) => place.carry(null),
            _ => None,
        }
    }

    fn items(&mut self, each: &Node, source: &[Value], place: Place<'_>) -> Vec<Value> {
        let mut items = Vec::with_capacity(source.len());
        for item in source {
            self.path.push(Segment::Index(items.len()));
            let built = self.value(each, Some(item), Some(item), place);
            self.path.pop();
            // An item stays in its list even if no rule had anything to set in it.
            items.extend(built.or_else(|| (!each.fields.is_empty()).then(|| Map::new().into())));
            if self.budget.is_spent() && !self.failures.is_empty() {
                break;
            }
        }
        items
    }

    fn fields(
        &mut self,
        node: &Node,
        source: Option<&Value>,
        item: Option<&Value>,
        place: Place<'_>,
    ) -> Map<String, Value> {
        let is_root = self.path.is_empty();
        let is_carried =
            |name: &str| !(node.fields.contains_key(name) || is_root && is_meta_field(name));
        let mut fields = match source {
            Some(Value::Object(fields)) if node.items.is_none() => {
                place.carry_fields(fields, is_carried)
            }
            _ => Map::new(),
        };
        for (name, below) in &node.fields {
            let Some(place) = place.field(name) else {
                continue;
            };
            // A budget that is spent here fails the next rule.
            let _ = self.budget.charge(1);
            self.path.push(Segment::Field(name.clone()));
            let value = self.value(below, source.and_then(|own| own.get(name)), item, place);
            self.path.pop();
            fields.extend(value.map(|value| (name.clone(), value)));
        }
        fields
    }

    fn note(&mut self, origin: Origin) {
        if let Some(trace) = &mut self.trace {
            trace.insert(self.path.clone(), origin);
        }
    }

    fn fail(&mut self, rule: &Rule, inputs: Inputs<'_>, cause: String) {
        self.failures.push(RuleFailure {
            path: self.path.clone(),
            cause,
            digest: rule.digest_run(inputs, &mut self.budget),
        });
    }
}
