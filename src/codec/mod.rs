//! JSON, YAML, and the syntax of formats, patterns and URIs, read as Kubernetes reads them and within fixed limits.

mod field_line;
pub(crate) mod format;
mod json;
pub(crate) mod manifests;
pub(crate) mod pattern;
pub(crate) mod schema;
pub(crate) mod slips;
pub(crate) mod uri;
mod yaml;
mod yaml_scalar;
mod yaml_writer;

use serde_json::Value;

pub(crate) use crate::meta::json_type;
pub(crate) use json::{json, replace_lone_surrogates};
pub(crate) use yaml::{YamlDocuments, yaml};
pub(crate) use yaml_writer::to_yaml;

/// The largest request body, and the largest object that a patch may produce.
pub(crate) const MAX_OBJECT_BYTES: usize = 3 * 1024 * 1024;

/// How deep objects and lists may nest. What is left of `serde_json`'s 127 levels holds an
/// object's `managedFields` and the lists, events and reviews that wrap it.
pub(crate) const MAX_DEPTH: usize = 115;

/// `managedFields` mirror the object from five levels down, and must be accepted back.
const MAX_DEPTH_WITH_OWNERS: usize = MAX_DEPTH + 5;

/// Reads a file of settings, in YAML or JSON. An error names the line and the column.
pub(crate) fn configuration<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_saphyr::from_str(text).map_err(|error| error.without_snippet().to_string())
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Decoded {
    pub value: Value,
    /// The paths of fields that were given more than once. The last value counts.
    pub duplicates: Vec<String>,
}

/// Refuses an object that nests deeper than [`MAX_DEPTH`].
pub(crate) fn check_depth(object: &Value) -> Result<(), String> {
    let metadata_fits = |metadata: &Value| match metadata {
        Value::Object(fields) => fields.iter().all(|(name, value)| match name.as_str() {
            "managedFields" => nests_within(value, MAX_DEPTH_WITH_OWNERS - 2),
            _ => nests_within(value, MAX_DEPTH - 2),
        }),
        other => nests_within(other, MAX_DEPTH - 1),
    };
    let fits = match object {
        Value::Object(fields) => fields.iter().all(|(name, value)| match name.as_str() {
            "metadata" => metadata_fits(value),
            _ => nests_within(value, MAX_DEPTH - 1),
        }),
        other => nests_within(other, MAX_DEPTH),
    };
    if fits { Ok(()) } else { Err(too_deep()) }
}

/// Whether a value has at most `levels` levels of objects and lists.
pub(crate) fn nests_within(value: &Value, levels: usize) -> bool {
    let fits = |child| nests_within(child, levels - 1);
    match value {
        Value::Object(map) => levels > 0 && map.values().all(fits),
        Value::Array(items) => levels > 0 && items.iter().all(fits),
        _ => true,
    }
}

/// About the length of a value's JSON: escapes are not counted, and every number counts as two.
pub(crate) fn approximate_size(value: &Value) -> usize {
    match value {
        Value::Object(map) => {
            2 + map
                .iter()
                .map(|(key, value)| key.len() + 4 + approximate_size(value))
                .sum::<usize>()
        }
        Value::Array(items) => {
            2 + items
                .iter()
                .map(|item| 1 + approximate_size(item))
                .sum::<usize>()
        }
        Value::String(text) => 2 + text.len(),
        Value::Null | Value::Bool(_) => 4,
        Value::Number(_) => 2,
    }
}

/// What a copy of a value counts against a limit of [`MAX_OBJECT_BYTES`]. An object counts for more
/// than its JSON, because five bytes of it can take six hundred in memory.
pub(crate) fn copy_cost(value: &Value) -> usize {
    const OBJECT_SURCHARGE: usize = 64;
    match value {
        Value::Object(map) => {
            let fields = map
                .iter()
                .map(|(key, value)| key.len() + 4 + copy_cost(value));
            OBJECT_SURCHARGE + fields.sum::<usize>()
        }
        Value::Array(items) => 2 + items.iter().map(|item| 1 + copy_cost(item)).sum::<usize>(),
        scalar => approximate_size(scalar),
    }
}

fn too_deep() -> String {
    format!("exceeded max depth of {MAX_DEPTH}")
}

/// A whole number is an integer if it fits one, however it was spelled.
pub(crate) fn number(float: f64) -> Value {
    const LIMIT: f64 = -(i64::MIN as f64);
    if float.fract() == 0.0 && (-LIMIT..LIMIT).contains(&float) {
        (float as i64).into()
    } else {
        float.into()
    }
}

/// The way from the root to the value being read. It lives on the stack and costs nothing until it is printed.
#[derive(Clone, Copy)]
enum Trail<'a> {
    Root,
    Field(&'a Trail<'a>, &'a str),
    Item(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    fn path(&self) -> crate::meta::FieldPath {
        match self {
            Self::Root => crate::meta::FieldPath::default(),
            Self::Field(parent, name) => parent.path().child(name),
            Self::Item(parent, index) => parent.path().index(index),
        }
    }

    /// Notes a duplicate, once. The list is bounded, because each becomes a warning.
    fn note(&self, duplicates: &mut Vec<String>) {
        if duplicates.len() < 100 {
            let path = self.path().as_str().to_owned();
            if !duplicates.contains(&path) {
                duplicates.push(path);
            }
        }
    }
}
