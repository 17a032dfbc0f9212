//! Resources inside a resource: their `apiVersion`, `kind` and `metadata`.

use serde_json::{Map, Value};

use super::Schema;
use super::trail::{Trail, visit_containers};
use crate::meta::{
    FieldError, FieldPath, MAX_CAUSES, NameRule, normalize_metadata, validate_metadata,
};

const TYPE_FIELDS: [&str; 2] = ["apiVersion", "kind"];

pub(super) fn is_meta_field(name: &str) -> bool {
    name == "metadata" || TYPE_FIELDS.contains(&name)
}

/// Gives the paths of the metadata's unknown fields, which it removes.
pub(super) fn normalize(
    resource: &mut Map<String, Value>,
    at: &FieldPath,
) -> Result<Vec<String>, FieldError> {
    for name in TYPE_FIELDS {
        if let Some(value) = resource.get(name).filter(|value| !value.is_string()) {
            return Err(at.child(name).invalid(value.clone(), "must be a string"));
        }
    }
    let Some(metadata) = resource.get_mut("metadata") else {
        return Ok(Vec::new());
    };
    let mut normal = if metadata.is_null() {
        Map::new().into()
    } else {
        metadata.clone()
    };
    let unknown = normalize_metadata(&mut normal)
        .map_err(|why| at.child("metadata").invalid(metadata.clone(), why))?;
    *metadata = normal;
    Ok(unknown
        .iter()
        .take(MAX_CAUSES)
        .map(|path| at.child(path).as_str().to_owned())
        .collect())
}

/// Checks every resource below `value`.
pub(super) fn validate_below(schema: &Schema, value: &Value, at: &FieldPath) -> Vec<FieldError> {
    let mut errors = Vec::new();
    visit_containers(schema, value, &Trail::Root(at), &mut |schema, value, at| {
        if schema.embedded_resource && value.is_object() && errors.len() <= MAX_CAUSES {
            errors.extend(validate(value, &at.path()));
        }
    });
    errors
}

pub(super) fn validate(resource: &Value, at: &FieldPath) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for name in TYPE_FIELDS {
        let at = at.child(name);
        errors.extend(
            match resource.get(name).map(|value| value.as_str().ok_or(value)) {
                None => Some(at.required("")),
                Some(Err(value)) => Some(at.invalid(value.clone(), "must be a string")),
                Some(Ok("")) => Some(at.invalid("", "must not be empty")),
                Some(Ok(kind)) if name == "kind" => check_kind(kind, &at),
                Some(Ok(version)) => (version.matches('/').count() > 1).then(|| {
                    at.invalid(
                        version,
                        format!("unexpected GroupVersion string: {version}"),
                    )
                }),
            },
        );
    }
    if let Some(Value::Object(metadata)) = resource.get("metadata") {
        // A template needs no name.
        let mut metadata = metadata.clone();
        metadata.entry("name").or_insert_with(|| "unnamed".into());
        let namespaced = metadata.contains_key("namespace");
        errors.extend(validate_metadata(
            &metadata.into(),
            namespaced,
            NameRule::PathSegment,
            &at.child("metadata"),
        ));
    }
    errors
}

pub(super) fn check_kind(kind: &str, at: &FieldPath) -> Option<FieldError> {
    let faults = NameRule::Label1035.check(&kind.to_lowercase());
    let detail = format!(
        "may have mixed case, but should otherwise match: {}",
        faults.join(",")
    );
    (!faults.is_empty()).then(|| at.invalid(kind, detail))
}
