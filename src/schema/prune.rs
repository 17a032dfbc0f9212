//! Removes what a schema does not describe, and the nulls that it does not allow.

use serde_json::{Map, Value};

use super::trail::Trail;
use super::{Schema, SchemaType, embedded};
use crate::meta::{FieldError, FieldPath, MAX_CAUSES};

/// Prunes a resource, leaving its own `apiVersion`, `kind` and `metadata` alone. Gives the paths of the
/// unknown fields, or why an embedded resource cannot be read.
pub(crate) fn prune(schema: &Schema, object: &mut Value) -> Result<Vec<String>, String> {
    let mut pruned = Pruned::of(schema, object, true, &FieldPath::default());
    if let Some(error) = pruned.malformed {
        return Err(error.to_string());
    }
    pruned.unknown.sort_unstable();
    pruned.unknown.append(&mut pruned.unknown_metadata);
    Ok(pruned.unknown)
}

/// As `prune`, but a null stays wherever the schema has a type to refuse it with.
pub(crate) fn prune_applied(schema: &Schema, object: &mut Value) -> Result<(), String> {
    let mut pruned = Pruned {
        keeps_typed_nulls: true,
        ..Pruned::default()
    };
    if let Value::Object(fields) = object {
        let root = FieldPath::default();
        pruned.object(
            schema,
            fields,
            schema.preserve_unknown_fields,
            true,
            &Trail::Root(&root),
        );
    }
    pruned
        .malformed
        .map_or(Ok(()), |error| Err(error.to_string()))
}

/// What pruning found.
#[derive(Default)]
pub(super) struct Pruned {
    pub unknown: Vec<String>,
    unknown_metadata: Vec<String>,
    pub malformed: Option<FieldError>,
    keeps_typed_nulls: bool,
}

impl Pruned {
    pub(super) fn of(schema: &Schema, value: &mut Value, is_root: bool, at: &FieldPath) -> Self {
        let (mut pruned, at) = (Self::default(), Trail::Root(at));
        match value {
            Value::Object(fields) if is_root => {
                pruned.object(schema, fields, schema.preserve_unknown_fields, true, &at)
            }
            _ => pruned.value(Some(schema), value, false, &at),
        }
        pruned
    }

    /// A list that preserves unknown fields hands that on to its items, as `preserved`.
    fn value(
        &mut self,
        schema: Option<&Schema>,
        value: &mut Value,
        preserved: bool,
        at: &Trail<'_>,
    ) {
        let preserved = preserved || schema.is_some_and(|schema| schema.preserve_unknown_fields);
        match (value, schema) {
            (_, None) if preserved => {}
            (Value::Object(fields), None) => {
                self.object(&Schema::default(), fields, false, false, at)
            }
            (Value::Object(fields), Some(schema)) => {
                self.object(schema, fields, preserved, schema.embedded_resource, at);
                if schema.embedded_resource {
                    match embedded::normalize(fields, &at.path()) {
                        Ok(unknown) => {
                            let room = MAX_CAUSES - self.unknown_metadata.len();
                            self.unknown_metadata.extend(unknown.into_iter().take(room));
                        }
                        Err(error) => _ = self.malformed.get_or_insert(error),
                    }
                }
            }
            (Value::Array(items), _) => {
                let item_schema = schema.and_then(|schema| schema.items.as_deref());
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(item_schema, item, preserved, &Trail::Index(at, index));
                }
            }
            _ => {}
        }
    }

    fn object(
        &mut self,
        schema: &Schema,
        fields: &mut Map<String, Value>,
        preserved: bool,
        is_resource: bool,
        at: &Trail<'_>,
    ) {
        fields.retain(|name, value| {
            let (field, here) = match schema.properties.get(name) {
                Some(property) => (Some(&**property), Trail::Field(at, name)),
                None => (
                    schema.map_values().map(|values| &**values),
                    Trail::Key(at, name),
                ),
            };
            if value.is_null()
                && let Some(field) =
                    field.filter(|field| !field.nullable && field.default.is_none())
            {
                return self.keeps_typed_nulls
                    && (field.kind != SchemaType::Any || field.int_or_string);
            }
            if is_resource && embedded::is_meta_field(name) {
                return true;
            }
            if field.is_some() || schema.additional_properties.is_some() {
                self.value(field, value, false, &here);
                return true;
            }
            if !preserved && self.unknown.len() < MAX_CAUSES {
                self.unknown.push(here.dotted().as_str().to_owned());
            }
            preserved
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_and_needless_nulls_go() {
        let known = json!({"properties": {"a": {"type": "string"}}});
        let both = json!({"a": "1", "b": "2"});
        let keep = "x-kubernetes-preserve-unknown-fields";
        let embedded = json!({keep: true, "x-kubernetes-embedded-resource": true});
        let cases = [
            (known.clone(), both.clone(), json!({"a": "1"}), "s.b"),
            (known.clone(), json!({"a": null}), json!({}), ""),
            (
                json!({"properties": {"a": {"nullable": true}}}),
                json!({"a": null}),
                json!({"a": null}),
                "",
            ),
            (
                json!({"items": known}),
                json!([both, null]),
                json!([{"a": "1"}, null]),
                "s[0].b",
            ),
            (
                json!({"items": known, keep: true}),
                json!([both]),
                json!([both]),
                "",
            ),
            (
                json!({"additionalProperties": known}),
                json!({"k": both}),
                json!({"k": {"a": "1"}}),
                "s.k.b",
            ),
            (
                json!({"additionalProperties": true}),
                json!({"k": [{"x": 1}]}),
                json!({"k": [{}]}),
                "s.k[0].x",
            ),
            (
                json!({keep: true, "properties": {"k": known}}),
                json!({"k": both, "x": both}),
                json!({"k": {"a": "1"}, "x": both}),
                "s.k.b",
            ),
            (
                json!({"additionalProperties": embedded}),
                json!({"k": {"metadata": {"x": 1}}}),
                json!({"k": {"metadata": {}}}),
                "s[k].metadata.x",
            ),
        ];
        for (schema, value, want, unknown) in cases {
            let schema = serde_json::from_value(json!({"properties": {"s": schema}})).unwrap();
            let mut object = json!({"kind": "A", "metadata": {"x": 1}, "s": value});
            assert_eq!(prune(&schema, &mut object).unwrap().join(" "), unknown);
            assert_eq!(
                object,
                json!({"kind": "A", "metadata": {"x": 1}, "s": want})
            );
        }
    }

    #[test]
    fn a_malformed_embedded_resource_cannot_be_read() {
        let schema = json!({"properties": {"s": {"x-kubernetes-embedded-resource": true}}});
        let outcome = prune(
            &serde_json::from_value(schema).unwrap(),
            &mut json!({"s": {"kind": 1}}),
        );
        assert_eq!(
            outcome.unwrap_err(),
            "s.kind: Invalid value: 1: must be a string"
        );
    }
}
