//! From Kubernetes' dialect of OpenAPI to JSON Schema 2020-12. Whatever comes in, what goes out compiles.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::keywords::{INT64, MULTIPLE_OF, PATTERN};
use crate::schema::format;

/// Notes for the causes: the type, format and enum as the definition spelled them.
pub(super) const TYPE_NOTE: &str = "x-type";
pub(super) const FORMAT_NOTE: &str = "x-format";
pub(super) const ENUM_NOTE: &str = "x-enum";
/// Marks an `anyOf` whose one branch is an `allOf`, which then fails as one and keeps its branches' errors.
pub(super) const ALL_NOTE: &str = "x-all";

type Node = Map<String, Value>;

pub(in crate::schema) fn translate(raw: &Value) -> Value {
    let (mut node, mut also) = (Node::new(), Vec::new());
    let each = |branches: &[Value]| branches.iter().map(translate).collect::<Vec<_>>();
    // Kubernetes asks of null only its type and the enum.
    let unless_null = |junctor: Value| json!({"if": {"type": "null"}, "else": junctor});
    for (keyword, value) in raw.as_object().into_iter().flatten() {
        let translated = match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties
                .iter()
                .map(|(name, property)| (name.clone(), translate(property)))
                .collect(),
            ("items" | "additionalProperties", Value::Object(_)) => translate(value),
            ("additionalProperties", Value::Bool(false)) => false.into(),
            ("required", Value::Array(names)) => names
                .iter()
                .filter_map(Value::as_str)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            (
                "maxLength" | "minLength" | "maxItems" | "minItems" | "maxProperties"
                | "minProperties",
                _,
            ) => value.as_u64().unwrap_or_default().into(),
            ("enum", Value::Array(choices)) => {
                if choices.contains(&Value::Null) {
                    node.insert(ENUM_NOTE.into(), value.clone());
                }
                choices
                    .iter()
                    .filter(|choice| !choice.is_null())
                    .cloned()
                    .collect()
            }
            (keyword, _) => {
                match (keyword, value) {
                    ("pattern", _) => _ = node.insert(PATTERN.into(), value.clone()),
                    ("multipleOf", _) => _ = node.insert(MULTIPLE_OF.into(), value.clone()),
                    ("minimum", _) => {
                        add_bound(raw, keyword, "exclusiveMinimum", &mut node, &mut also)
                    }
                    ("maximum", _) => {
                        add_bound(raw, keyword, "exclusiveMaximum", &mut node, &mut also)
                    }
                    ("not", _) => also.push(unless_null(json!({"not": translate(value)}))),
                    ("anyOf" | "oneOf", Value::Array(branches)) if !branches.is_empty() => {
                        also.push(unless_null(json!({keyword: each(branches)})));
                    }
                    ("allOf", Value::Array(branches)) if !branches.is_empty() => {
                        also.push(unless_null(
                            json!({"anyOf": [{"allOf": each(branches)}], ALL_NOTE: true}),
                        ));
                    }
                    _ => {}
                }
                continue;
            }
        };
        node.insert(keyword.clone(), translated);
    }
    add_type_and_format(raw, &mut node);
    if !also.is_empty() {
        node.insert("allOf".into(), also.into());
    }
    node.into()
}

fn add_bound(
    raw: &Value,
    inclusive: &str,
    exclusive: &str,
    node: &mut Node,
    also: &mut Vec<Value>,
) {
    let keyword = if raw[exclusive] == true {
        exclusive
    } else {
        inclusive
    };
    match raw[inclusive].as_f64() {
        // Kubernetes cuts a bound's fraction off before it compares an integer.
        Some(bound) if bound.fract() != 0.0 => {
            also.push(json!({"if": {"type": "integer"}, "then": {keyword: bound as i64}, "else": {keyword: bound}}));
        }
        Some(_) => _ = node.insert(keyword.into(), raw[inclusive].clone()),
        None => {}
    }
}

fn add_type_and_format(raw: &Value, node: &mut Node) {
    let format = raw["format"].as_str().and_then(format::find);
    if let Some((name, _)) = format {
        node.insert("format".into(), name.into());
        node.insert(FORMAT_NOTE.into(), raw["format"].clone());
    }
    let declared = match raw["type"].as_str() {
        _ if raw["x-kubernetes-int-or-string"] == true => "integer,string",
        Some(kind @ ("object" | "array" | "string" | "integer" | "number" | "boolean")) => kind,
        _ => {
            // In Kubernetes a format alone refuses numbers, booleans and objects.
            node.extend(format.map(|_| ("type".into(), json!(["string", "array", "null"]))));
            return;
        }
    };
    if declared.starts_with("integer") {
        node.insert(INT64.into(), true.into());
    }
    if raw["nullable"] == true || declared.contains(',') {
        let null = (raw["nullable"] == true).then_some("null");
        node.insert("type".into(), declared.split(',').chain(null).collect());
        node.insert(TYPE_NOTE.into(), declared.into());
    } else {
        node.insert("type".into(), declared.into());
    }
}
