//! Fills in a schema's defaults.

use serde_json::Value;

use super::{Schema, embedded};
use crate::codec::MAX_OBJECT_BYTES;
use crate::meta::FieldPath;

/// Defaults what is absent, or null where null is not allowed. A large default in a long list could fill the
/// memory, so it stops once the object is too large to be stored anyway.
pub(crate) fn apply_defaults(schema: &Schema, value: &mut Value) {
    fill(schema, value, &mut 0);
}

fn fill(schema: &Schema, value: &mut Value, added_bytes: &mut usize) {
    if *added_bytes > MAX_OBJECT_BYTES {
        return;
    }
    if let (Value::Null, false, Some(default)) = (&*value, schema.nullable, &schema.default) {
        *added_bytes += least_bytes(default);
        *value = default.clone();
    }
    match (value, &schema.items) {
        (Value::Object(fields), _) => {
            for (name, property) in &schema.properties {
                if let Some(default) = &property.default
                    && !fields.contains_key(name)
                {
                    *added_bytes += name.len() + least_bytes(default);
                    fields.insert(name.clone(), default.clone());
                }
            }
            for (name, value) in fields.iter_mut() {
                if (value.is_object() || value.is_array() || value.is_null())
                    && let Some(field) = schema.field(name)
                {
                    fill(field, value, added_bytes);
                }
            }
            // A default may hold unknown fields in metadata. Validation reports what is malformed.
            if schema.embedded_resource && *added_bytes > 0 {
                let _ = embedded::normalize(fields, &FieldPath::default());
            }
        }
        (Value::Array(items), Some(item_schema)) => {
            for item in items {
                fill(item_schema, item, added_bytes);
            }
        }
        _ => {}
    }
}

/// No more than the length of the value's JSON.
fn least_bytes(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(least_bytes).sum(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| name.len() + least_bytes(value))
            .sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_fill_what_is_absent_or_null() {
        let size = json!({"properties": {"n": {"default": 1}}, "default": {}});
        let nullable = json!({"properties": {"n": {"default": 1, "nullable": true}}});
        let cases = [
            (size.clone(), json!({"n": 0}), json!({"n": 0})),
            (size.clone(), json!({"n": null}), json!({"n": 1})),
            (nullable.clone(), json!({"n": null}), json!({"n": null})),
            (nullable, json!({}), json!({"n": 1})),
            (
                json!({"properties": {"a": size}}),
                json!({}),
                json!({"a": {"n": 1}}),
            ),
            (
                json!({"items": size}),
                json!([{}, null]),
                json!([{"n": 1}, {"n": 1}]),
            ),
            (
                json!({"additionalProperties": size}),
                json!({"k": null}),
                json!({"k": {"n": 1}}),
            ),
        ];
        for (schema, mut value, want) in cases {
            apply_defaults(&serde_json::from_value(schema).unwrap(), &mut value);
            assert_eq!(value, want);
        }
    }

    #[test]
    fn defaults_stop_just_past_the_size_limit() {
        let schema = json!({"items": {"default": "x".repeat(MAX_OBJECT_BYTES / 3)}});
        let mut list = Value::Array(vec![Value::Null; 100]);
        apply_defaults(&serde_json::from_value(schema).unwrap(), &mut list);
        assert!((MAX_OBJECT_BYTES..2 * MAX_OBJECT_BYTES).contains(&least_bytes(&list)));
    }
}
