//! A set of rules, arranged by the paths that they set and checked against both schemas.

use std::collections::BTreeMap;

use super::path::{self, Part};
use super::place::Place;
use super::rule::Rule;
use super::scope::Variable;
use crate::cel::Type;
use crate::schema::{Schema, SchemaType};

/// A place that a rule sets, or one on the way to such a place.
#[derive(Default)]
pub(super) struct Node {
    pub rule: Option<Rule>,
    pub fields: BTreeMap<String, Node>,
    pub items: Option<Box<Node>>,
}

/// A rule as it is written.
pub(super) struct Written<'t> {
    path: &'t str,
    pub parts: Vec<Part>,
    expression: &'t str,
}

impl<'t> Written<'t> {
    pub(super) fn parse(path: &'t str, expression: &'t str) -> Result<Self, String> {
        Ok(Self {
            parts: path::parse(path).map_err(|why| format!("{path}: {why}"))?,
            path,
            expression,
        })
    }
}

impl Node {
    /// Each fault begins with the path of its rule.
    pub(super) fn compile(
        rules: &[Written<'_>],
        source: &Variable,
        target: &Schema,
    ) -> Result<Self, Vec<String>> {
        let mut ordered: Vec<_> = rules.iter().collect();
        // The rule for a list says where the rules for its items find `item`, so it comes first.
        ordered.sort_by_key(|written| written.parts.len());
        let mut root = Self::default();
        let mut faults = Vec::new();
        for written in ordered {
            let sets_items = rules.iter().any(|other| {
                other
                    .parts
                    .strip_prefix(&written.parts[..])
                    .and_then(<[_]>::first)
                    == Some(&Part::EachItem)
            });
            if let Err(why) = root.add(written, sets_items, source, target) {
                faults.push(format!("{}: {why}", written.path));
            }
        }
        if faults.is_empty() {
            Ok(root)
        } else {
            Err(faults)
        }
    }

    fn add(
        &mut self,
        written: &Written<'_>,
        sets_items: bool,
        object: &Variable,
        target: &Schema,
    ) -> Result<(), String> {
        let mut node = self;
        let mut place = Place::new(target);
        let mut source = Some(object.clone());
        let mut item = None;
        for part in &written.parts {
            source = node.rule.as_ref().map(Rule::result).or(source);
            match part {
                Part::Field(name) => {
                    let is_object = place.may_be(SchemaType::Object) && node.items.is_none();
                    let field = place.field(name).filter(|_| is_object);
                    place =
                        field.ok_or_else(|| format!("the schema has no field {name:?} there"))?;
                    source = source.and_then(|parent| parent.field(name));
                    node = node.fields.entry(name.clone()).or_default();
                }
                Part::EachItem => {
                    if !place.may_be(SchemaType::Array) || !node.fields.is_empty() {
                        return Err("[*] follows a field that is not a list".to_owned());
                    }
                    place = place.item();
                    item = Some(source.and_then(|list| list.item()).ok_or(
                        "the source has no list there; add a rule that sets the list itself",
                    )?);
                    source = item.clone();
                    node = node.items.get_or_insert_default();
                }
            }
        }
        if node.rule.is_some() {
            return Err("another rule sets the same field".to_owned());
        }
        let check_result = |result: &Type<'_>| {
            if place.takes(result) || sets_items && matches!(result, Type::List(_)) {
                return Ok(());
            }
            let wanted = place.describe();
            Err(format!(
                "the rule gives {result}, but the field is of type {wanted}"
            ))
        };
        let variables = [object.clone()].into_iter().chain(item).collect();
        node.rule = Some(Rule::compile(written.expression, variables, check_result)?);
        Ok(())
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.fields.is_empty() && self.items.is_none()
    }

    /// The estimated cost of running each rule once.
    pub(super) fn estimate(&self) -> u64 {
        let below = self.fields.values().chain(self.items.as_deref());
        let own = self.rule.as_ref().map_or(0, |rule| rule.estimate);
        below.map(Self::estimate).fold(own, u64::saturating_add)
    }
}
