//! An applied configuration: whether it fits the schema, and which fields it claims.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::changes::SYSTEM_FIELDS;
use super::fieldset::{self, FieldSet, attach, field_step, node};
use super::shape::{Parts, Shape};
use crate::codec::json_type;
use crate::schema::SchemaType;

const MAX_MISFITS: usize = 100;

/// A value that cannot be merged, because the schema has no place for it.
pub(super) struct Misfit {
    pub path: String,
    pub why: String,
}

pub(super) fn misfits(config: &Value, shape: Shape<'_>) -> Vec<Misfit> {
    let mut found = Vec::new();
    let fields = config.as_object().into_iter().flatten();
    check_fields(
        fields.filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "kind")),
        shape,
        &mut found,
    );
    found
}

fn check(value: &Value, shape: Shape<'_>, found: &mut Vec<Misfit>) {
    let expected = match (shape.kind(), value) {
        (_, Value::Null) => return,
        (SchemaType::Object | SchemaType::Any, Value::Object(fields)) => {
            return check_fields(fields.iter(), shape, found);
        }
        (SchemaType::Array | SchemaType::Any, Value::Array(items)) => {
            return check_items(items, shape, found);
        }
        (SchemaType::Any, _)
        | (SchemaType::String, Value::String(_))
        | (SchemaType::Integer | SchemaType::Number, Value::Number(_))
        | (SchemaType::Boolean, Value::Bool(_)) => return,
        (SchemaType::String, Value::Number(_) | Value::Bool(_)) if shape.takes_any_scalar() => {
            return;
        }
        (SchemaType::String, _) => "string",
        (SchemaType::Integer | SchemaType::Number, _) => "numeric (int or float)",
        (SchemaType::Boolean, _) => "boolean",
        (SchemaType::Object, _) => "map",
        (SchemaType::Array, _) => "list",
    };
    report(
        found,
        format!("expected {expected}, got {}", json_type(value)),
    );
}

fn check_fields<'v>(
    fields: impl Iterator<Item = (&'v String, &'v Value)>,
    shape: Shape<'_>,
    found: &mut Vec<Misfit>,
) {
    for (name, value) in fields {
        let known = found.len();
        if shape.allows(name) {
            check(value, shape.field(name), found)
        } else {
            report(found, "field not declared in schema".to_owned())
        }
        place(found, known, || format!(".{name}"));
    }
}

fn check_items(items: &[Value], shape: Shape<'_>, found: &mut Vec<Misfit>) {
    let mut seen = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        let step = shape.keys().map(|_| shape.step_to(item));
        if let Some((keys, step)) = shape.keys().zip(step.as_ref()) {
            if let Some(why) = unidentifiable(item, keys, step) {
                return report(found, format!("element {index}: associative list {why}"));
            }
            if !seen.insert(step.clone()) {
                report(
                    found,
                    format!("duplicate entries for key {}", fieldset::spell(step)),
                );
            }
        }
        let known = found.len();
        check(item, shape.item(), found);
        place(found, known, || {
            step.as_deref()
                .map_or_else(|| format!("[{index}]"), fieldset::spell)
        });
    }
}

fn unidentifiable(item: &Value, keys: &[String], step: &str) -> Option<String> {
    Some(match (keys, item) {
        ([], Value::Null) => "without keys has an element that's an explicit null".to_owned(),
        ([], _) => return None,
        (_, Value::Null) => "with keys may not have a null element".to_owned(),
        (_, Value::Object(_)) if step != "k:{}" => return None,
        (_, Value::Object(_)) => {
            let quoted: Vec<_> = keys.iter().map(|key| format!("{key:?}")).collect();
            format!(
                "with keys has an element that omits all key fields [{}] (and doesn't have default values for any key fields)",
                quoted.join(" ")
            )
        }
        _ => "with keys may not have non-map elements".to_owned(),
    })
}

fn report(found: &mut Vec<Misfit>, why: String) {
    if found.len() < MAX_MISFITS {
        found.push(Misfit {
            path: String::new(),
            why,
        });
    }
}

/// Paths are built on the way back up, so a configuration that fits costs none.
fn place(found: &mut [Misfit], known: usize, step: impl Fn() -> String) {
    for misfit in found.iter_mut().skip(known) {
        misfit.path.insert_str(0, &step());
    }
}

/// The fields that applying this configuration owns.
pub(super) fn claims(config: &Value, shape: Shape<'_>, ignored: &[&str]) -> FieldSet {
    let (_, mut set) = claims_of(config, shape);
    for name in ["apiVersion", "kind"].iter().chain(ignored) {
        set.remove(&field_step(name));
    }
    if let Some((step, metadata)) = set.remove_entry("f:metadata") {
        let (_, mut below) = fieldset::split(metadata);
        below.retain(|step, _| {
            !fieldset::field_name(step).is_some_and(|name| SYSTEM_FIELDS.contains(&name))
        });
        attach(&mut set, || step, node(false, below));
    }
    set
}

/// Whether the value is claimed as a whole, and what is claimed inside it. A declared parent is not
/// claimed along with its children; a list's item and a map's key are.
fn claims_of(value: &Value, shape: Shape<'_>) -> (bool, FieldSet) {
    let mut set = Map::new();
    match shape.parts(value) {
        Parts::Whole => return (true, set),
        Parts::Fields(fields) if fields.is_empty() => return (true, set),
        Parts::Fields(fields) => {
            for (name, value) in fields {
                let (is_whole, below) = claims_of(value, shape.field(name));
                attach(
                    &mut set,
                    || field_step(name),
                    node(is_whole || !shape.declares(name), below),
                );
            }
        }
        Parts::Items(items) => {
            for item in items {
                attach(
                    &mut set,
                    || shape.step_to(item),
                    node(true, claims_of(item, shape.item()).1),
                );
            }
        }
    }
    (false, set)
}
