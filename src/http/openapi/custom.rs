//! The OpenAPI definition of a custom resource, made from its CRD's schema.

use serde_json::{Map, Value, json};

use super::dialect::{Dialect, meta_name};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// `version` is the entry of the CRD's `spec.versions`.
pub(super) fn definition(dialect: Dialect, version: &Value) -> Value {
    let mut root = match &version["schema"]["openAPIV3Schema"] {
        // A client that validates with v2 would refuse the fields that are not listed.
        Value::Object(schema) if dialect == Dialect::V3 || !is_set(schema, PRESERVE) => {
            let mut root = schema.clone();
            adapt(dialect, &mut root);
            add_resource_fields(dialect, &mut root);
            root
        }
        _ => Map::from_iter([("type".to_owned(), "object".into())]),
    };
    if let Some(fields) = version["selectableFields"].as_array() {
        let paths = fields.iter().filter_map(|field| field["jsonPath"].as_str());
        let fields = paths.map(|path| json!({"fieldPath": path.trim_start_matches('.')}));
        root.insert(
            "x-kubernetes-selectable-fields".to_owned(),
            fields.collect(),
        );
    }
    root.into()
}

fn is_set(schema: &Map<String, Value>, flag: &str) -> bool {
    schema.get(flag).is_some_and(|value| value == true)
}

fn adapt(dialect: Dialect, schema: &mut Map<String, Value>) {
    schema.remove("example");
    schema.remove("externalDocs");
    match dialect {
        Dialect::V2 => weaken(schema),
        Dialect::V3 => spell_out_int_or_string(schema),
    }
    for (keyword, value) in schema.iter_mut() {
        match (keyword.as_str(), value) {
            ("items" | "additionalProperties", Value::Object(child)) => adapt(dialect, child),
            ("properties", Value::Object(children)) => {
                let children = children.values_mut().filter_map(Value::as_object_mut);
                children.for_each(|child| adapt(dialect, child));
            }
            _ => {}
        }
    }
    if is_set(schema, "x-kubernetes-embedded-resource") && schema.contains_key("type") {
        add_resource_fields(dialect, schema);
        if let Value::Array(required) = schema.entry("required").or_insert(json!([])) {
            for name in ["kind", "apiVersion"].map(Value::from) {
                if !required.contains(&name) {
                    required.push(name);
                }
            }
        }
    }
}

/// Removes what v2 cannot express, so that a client never refuses what the server would accept.
fn weaken(schema: &mut Map<String, Value>) {
    if is_set(schema, "nullable") || is_set(schema, PRESERVE) {
        schema.remove("items");
        schema.remove("properties");
        let is_container = |kind: &Value| kind == "object" || kind == "array";
        if is_set(schema, "nullable") || schema.get("type").is_some_and(is_container) {
            schema.remove("type");
        }
    }
    for keyword in ["nullable", "default", "allOf", "anyOf", "oneOf", "not"] {
        schema.remove(keyword);
    }
    // Such a client takes a null for a missing field.
    if let Some(Value::Array(mut required)) = schema.remove("required") {
        let is_nullable =
            |child: Option<&Value>| child.is_some_and(|child| child["nullable"] == true);
        let property = |name: &Value| schema.get("properties")?.get(name.as_str()?);
        required.retain(|name| !is_nullable(property(name)));
        if !required.is_empty() && !is_nullable(schema.get("additionalProperties")) {
            schema.insert("required".to_owned(), Value::Array(required));
        }
    }
}

fn spell_out_int_or_string(schema: &mut Map<String, Value>) {
    let either = || json!([{"type": "integer"}, {"type": "string"}]);
    if is_set(schema, "x-kubernetes-int-or-string") && !schema.contains_key("allOf") {
        schema.entry("anyOf").or_insert_with(either);
    }
}

fn add_resource_fields(dialect: Dialect, schema: &mut Map<String, Value>) {
    let mut metadata = dialect.open_reference(&meta_name("ObjectMeta"));
    metadata["description"] =
        "The object's name, labels, owners and other standard metadata.".into();
    let text = |description: &str| json!({"type": "string", "description": description});
    if let Value::Object(properties) = schema.entry("properties").or_insert(json!({})) {
        properties.extend([
            (
                "apiVersion".to_owned(),
                text("The group and version in which the object is written."),
            ),
            ("kind".to_owned(), text("The object's type.")),
            ("metadata".to_owned(), metadata),
        ]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_gets_what_it_can_express() {
        let text = json!({"type": "string"});
        let either = json!([{"type": "integer"}, text]);
        let nullable = json!({"type": "string", "nullable": true});
        // The field as written, in v2, and in v3 where that differs from what was written.
        let cases = [
            (nullable.clone(), json!({}), None),
            (
                json!({"type": "object", "required": ["a", "b"], "properties": {"a": nullable, "b": text}}),
                json!({"type": "object", "required": ["b"], "properties": {"a": {}, "b": text}}),
                None,
            ),
            (
                json!({"type": "array", "items": text, PRESERVE: true}),
                json!({PRESERVE: true}),
                None,
            ),
            (
                json!({"type": "integer", "default": 1, "example": 2, "not": {"minimum": 3}}),
                json!({"type": "integer"}),
                Some(json!({"type": "integer", "default": 1, "not": {"minimum": 3}})),
            ),
            (
                json!({"x-kubernetes-int-or-string": true}),
                json!({"x-kubernetes-int-or-string": true}),
                Some(json!({"x-kubernetes-int-or-string": true, "anyOf": either})),
            ),
        ];
        for (written, v2, v3) in cases {
            // A field may be named like a keyword.
            let schema = json!({"type": "object", "properties": {"example": written}});
            let version = json!({"schema": {"openAPIV3Schema": schema}});
            let published = |dialect| definition(dialect, &version)["properties"]["example"].take();
            assert_eq!(published(Dialect::V2), v2);
            assert_eq!(published(Dialect::V3), v3.unwrap_or(written));
        }
    }

    #[test]
    fn an_open_root_lists_no_fields_in_v2() {
        let version = json!({"schema": {"openAPIV3Schema": {"type": "object", PRESERVE: true}}});
        assert_eq!(definition(Dialect::V2, &version), json!({"type": "object"}));
        let v3 = definition(Dialect::V3, &version);
        assert_eq!(v3["properties"]["kind"]["type"], "string");
    }
}
