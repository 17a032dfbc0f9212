//! A default must pass the schema that it stands in.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::walk::{EMBEDDED, Edge, each_child, text};
use crate::meta::{FieldError, FieldPath, KubernetesVersion};
use crate::schema::prune::Pruned;
use crate::schema::trail::Trail;
use crate::schema::values::{ValueChecks, translate};
use crate::schema::{Schema, embedded};

pub(super) fn validate(
    root: &Value,
    at: &FieldPath,
    version: KubernetesVersion,
) -> Vec<FieldError> {
    let mut checker = Checker {
        version,
        ..Checker::default()
    };
    checker.node(root, true, &[], &Trail::Root(at));
    checker.errors
}

#[derive(Default)]
struct Checker {
    version: KubernetesVersion,
    /// By the text of the translated schema. Generated definitions repeat the same few many times.
    compiled: HashMap<String, ValueChecks>,
    errors: Vec<FieldError>,
}

impl Checker {
    /// Inside the `apiVersion`, `kind` or `metadata` of a resource, `in_meta` is the way there from it.
    fn node<'a>(&mut self, node: &'a Value, is_root: bool, in_meta: &[Edge<'a>], at: &Trail<'_>) {
        let is_resource = is_root || node[EMBEDDED] == true;
        if let Some(default) = node.get("default") {
            let at = at.child("default");
            let faults = match in_meta {
                [] => self.validate_structure(node, default, is_resource, &at),
                way => validate_as_metadata(default, way, &at)
                    .into_iter()
                    .collect(),
            };
            let faults = if faults.is_empty() {
                self.validate_value(node, default, &at)
            } else {
                faults
            };
            self.errors.extend(faults);
        }
        // Like Kubernetes, this leaves the defaults in the values of maps unchecked.
        each_child(node, at, |edge, child, at| match edge {
            Edge::Property(name) if is_resource && embedded::is_meta_field(name) => {
                self.node(child, false, &[edge], at)
            }
            Edge::Property(_) | Edge::Items if in_meta.is_empty() => {
                self.node(child, false, &[], at)
            }
            Edge::Property(_) | Edge::Items => {
                self.node(child, false, &[in_meta, &[edge]].concat(), at)
            }
            _ => {}
        });
    }

    /// Notes unknown fields, and gives the faults of the resources in a default.
    fn validate_structure(
        &mut self,
        node: &Value,
        default: &Value,
        is_resource: bool,
        at: &FieldPath,
    ) -> Vec<FieldError> {
        if !default.is_object() && !default.is_array() {
            return Vec::new();
        }
        let schema = match Schema::deserialize(node) {
            Ok(schema) => Schema {
                embedded_resource: is_resource,
                ..schema
            },
            Err(error) => return vec![at.invalid("", error.to_string())],
        };
        let mut normal = default.clone();
        let pruned = Pruned::of(&schema, &mut normal, false, at);
        if !pruned.unknown.is_empty() {
            self.errors
                .push(at.invalid(default.clone(), "must not have unknown fields"));
        }
        if let Some(error) = pruned.malformed {
            return vec![error];
        }
        let mut faults = embedded::validate_below(&schema, &normal, at);
        if is_resource && normal.is_object() {
            faults.extend(embedded::validate(&normal, at));
        }
        faults
    }

    fn validate_value(&mut self, node: &Value, default: &Value, at: &FieldPath) -> Vec<FieldError> {
        if is_plainly_valid(node, default) {
            return Vec::new();
        }
        let translated = translate(node, self.version);
        let checks = self
            .compiled
            .entry(translated.to_string())
            .or_insert_with(|| ValueChecks::new(translated));
        checks.validate(default, None, at)
    }
}

/// Most defaults are scalars of which only a type is asked. They need no validator.
fn is_plainly_valid(node: &Value, default: &Value) -> bool {
    let has_type = match text(&node["type"]) {
        "string" => default.is_string() && node.get("format").is_none(),
        "integer" => default
            .as_i64()
            .is_some_and(|number| i32::try_from(number).is_ok()),
        "boolean" => default.is_boolean(),
        _ => false,
    };
    let asks_nothing = |keyword: &String| {
        matches!(
            keyword.as_str(),
            "type" | "format" | "default" | "description"
        )
    };
    has_type
        && node
            .as_object()
            .is_some_and(|keywords| keywords.keys().all(asks_nothing))
}

/// Puts the default in its place in an otherwise valid resource, and checks that.
fn validate_as_metadata(default: &Value, way: &[Edge<'_>], at: &FieldPath) -> Option<FieldError> {
    let mut resource = way
        .iter()
        .rev()
        .fold(default.clone(), |inner, edge| match edge {
            Edge::Property(name) => json!({*name: inner}),
            _ => json!([inner]),
        });
    let (fields, root) = (resource.as_object_mut()?, FieldPath::default());
    fields.entry("apiVersion").or_insert("v1".into());
    fields.entry("kind").or_insert("Kind".into());
    let faults = match embedded::normalize(fields, &root) {
        Ok(_) => embedded::validate(&resource, &root),
        Err(error) => vec![error],
    };
    let faults: Vec<String> = faults.iter().map(ToString::to_string).collect();
    let summary = match &faults[..] {
        [] => return None,
        [only] => only.clone(),
        several => format!("[{}]", several.join(", ")),
    };
    Some(at.invalid(
        default.clone(),
        format!("must result in valid metadata: {summary}"),
    ))
}
