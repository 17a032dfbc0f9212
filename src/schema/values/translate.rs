//! From Kubernetes' dialect of OpenAPI to JSON Schema 2020-12. Whatever comes in, what goes out compiles.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::keywords::{INT64, MULTIPLE_OF, PATTERN, RANGE};
use crate::meta::KubernetesVersion;
use crate::schema::format;

/// Notes for the causes: the type, format and enum as the definition spelled them.
pub(super) const TYPE_NOTE: &str = "x-type";
pub(super) const FORMAT_NOTE: &str = "x-format";
/// What a number outside the range of its format is told.
pub(super) const RANGE_NOTE: &str = "x-range-demand";
pub(super) const ENUM_NOTE: &str = "x-enum";
/// Marks an `anyOf` whose one branch is an `allOf`, which then fails as one and keeps its branches' errors.
pub(super) const ALL_NOTE: &str = "x-all";

type Node = Map<String, Value>;

pub(in crate::schema) fn translate(raw: &Value, version: KubernetesVersion) -> Value {
    let translate = |raw| translate(raw, version);
    let (mut node, mut also) = (Node::new(), Vec::new());
    let each = |branches: &[Value]| {
        Vec::from_iter(branches.iter().map(|raw| self::translate(raw, version)))
    };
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
    add_type_and_format(raw, &mut node, version);
    if version >= KubernetesVersion::V1_36 {
        add_range(raw, &mut node);
    }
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

/// Kubernetes holds the schema's own numbers to the format too, and refuses every value if one does not fit.
fn add_range(raw: &Value, node: &mut Node) {
    let (Some(kind), Some(name)) = (raw["type"].as_str(), raw["format"].as_str()) else {
        return;
    };
    let Some(range) = format::range(kind, name) else {
        return;
    };
    let bounds = [
        ("maximum", "Maximum boundary"),
        ("minimum", "Minimum boundary"),
        ("multipleOf", "MultipleOf"),
    ];
    let is_outside = |keyword: &str| {
        raw[keyword]
            .as_f64()
            .is_some_and(|bound| !range.contains(&bound))
    };
    let culprit = bounds.into_iter().find(|(keyword, _)| is_outside(keyword));
    let (subject, allowed) = match culprit {
        Some((_, subject)) => (subject, json!([])),
        None => ("Checked", json!([range.start(), range.end()])),
    };
    let demand = format!("{subject} value must be of type {kind} with format {name}");
    node.insert(RANGE.into(), allowed);
    node.insert(RANGE_NOTE.into(), demand.into());
}

fn add_type_and_format(raw: &Value, node: &mut Node, version: KubernetesVersion) {
    let is_known = |name: &&str| format::since(name) <= version;
    // From 1.36 on, the format of a value of another type is dropped.
    let is_text = version < KubernetesVersion::V1_36
        || raw["type"].as_str().is_none_or(|kind| kind == "string");
    let format = raw["format"]
        .as_str()
        .filter(is_known)
        .and_then(format::find)
        .filter(|_| is_text);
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
