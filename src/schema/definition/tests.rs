//! Whole definitions, and the places of their causes.

use serde_json::{Value, json};

use super::*;

/// A valid definition with a merge patch on its spec and another on its version.
fn definition(spec: &Value, version: &Value) -> Value {
    let schema = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    let mut v1 = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    json_patch::merge(&mut v1, version);
    let mut crd = json!({
        "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [v1]},
        "status": {"storedVersions": ["v1"]},
    });
    json_patch::merge(&mut crd["spec"], spec);
    apply_defaults(&mut crd);
    crd
}

fn with_field(schema: &Value) -> Value {
    definition(
        &json!({}),
        &json!({"schema": {"openAPIV3Schema": {"properties": {"s": schema}}}}),
    )
}

/// The path and fault of each cause.
fn places(crd: &Value, old: Option<&Value>) -> String {
    let places: Vec<_> = validate(crd, old, Default::default())
        .iter()
        .map(|error| format!("{} {:?}", error.path, error.fault))
        .collect();
    places
        .join(", ")
        .replace("spec.validation.openAPIV3Schema.properties[s].", "")
}

#[test]
fn schemas_must_be_structural_and_their_defaults_valid() {
    let string = json!({"type": "string"});
    let item = json!({"type": "object", "properties": {"k": string}});
    let (list_type, keys) = (walk::LIST_TYPE, walk::MAP_KEYS);
    let cases = json!([
        [{}, "type Required"],
        [{"type": "null"}, "type NotSupported, type Forbidden"],
        [{"type": "array"}, "items Required"],
        [{"type": "array", "items": [string]}, "items Forbidden"],
        [{"$ref": "#/a"}, "$ref Forbidden"],
        [{"type": "string", "pattern": "(?!a)"}, "pattern Invalid"],
        [{"type": "string", "allOf": [string]}, "allOf[0].type Forbidden"],
        [{walk::INT_OR_STRING: true, "allOf": [{"anyOf": [{"type": "integer"}, string]}]}, ""],
        [{"type": "object", walk::EMBEDDED: true}, "properties Required"],
        [{"type": "array", "items": item, list_type: "set"}, "items.x-kubernetes-map-type Invalid"],
        [{"type": "array", "items": item, list_type: "map", keys: ["k"]}, "items.properties[k].default Required"],
        [{"type": "string", "default": "a"}, ""],
        [{"type": "string", "default": 1}, "default TypeInvalid"],
        [{"type": "integer", "minimum": 1, "default": 0}, "default Invalid"],
        [{"type": "array", "items": item, "default": [{"k": 1, "x": 1}]}, "default Invalid, default.[0].k TypeInvalid"],
        [{"type": "object", walk::EMBEDDED: true, "properties": {"kind": {"type": "string", "default": "a_b"}}}, "properties[kind].default Invalid"],
    ]);
    for case in list(&cases) {
        assert_eq!(places(&with_field(&case[0]), None), case[1], "{case}");
    }
}

#[test]
fn causes_name_a_version_only_where_versions_differ() {
    let v2 = json!({"name": "v2", "storage": true, "schema": {"openAPIV3Schema": {}}});
    let v1 = json!({"name": "v1", "schema": {"openAPIV3Schema": {"type": "object"}}});
    let hook = |config| json!({"strategy": "Webhook", "webhook": {"clientConfig": config, "conversionReviewVersions": ["v1"]}});
    let cases = json!([
        [{}, {}, ""],
        [{"group": "k8s.io"}, {}, "metadata.name Invalid, metadata.annotations[api-approved.kubernetes.io] Required"],
        [{"names": {"shortNames": ["A"]}}, {}, "spec.names.shortNames[0] Invalid"],
        [{}, {"storage": false}, "spec.versions Invalid"],
        [{}, {"deprecationWarning": "old"}, "spec.versions[0].deprecationWarning Invalid"],
        [{}, {"subresources": {"scale": {"specReplicasPath": ".spec.a", "statusReplicasPath": ".a"}}}, "spec.subresources.scale.statusReplicasPath Invalid"],
        [{}, {"additionalPrinterColumns": [{"name": "A", "type": "date"}]}, "spec.additionalPrinterColumns[0].JSONPath Required"],
        [{}, {"selectableFields": [{"jsonPath": ".a"}, {"jsonPath": ".b"}]}, "spec.selectableFields[1].jsonPath Invalid"],
        [{"versions": [v1, v2]}, {}, "spec.versions[1].schema.openAPIV3Schema.type Required, status.storedVersions Invalid"],
        [{"conversion": hook(json!({"service": {"namespace": "a", "name": "b"}}))}, {}, ""],
        [{"conversion": hook(json!({"url": "http://example.com"}))}, {}, "spec.conversion.webhookClientConfig.url Invalid"],
    ]);
    for case in list(&cases) {
        assert_eq!(
            places(&definition(&case[0], &case[1]), None),
            case[2],
            "{case}"
        );
    }
}

#[test]
fn the_scope_is_fixed_once_the_type_is_served() {
    let mut old = definition(&json!({}), &json!({}));
    let new = definition(&json!({"scope": "Namespaced"}), &json!({}));
    assert_eq!(places(&new, Some(&old)), "");
    old["status"]["conditions"] = json!([{"type": "Established", "status": "True"}]);
    assert_eq!(places(&new, Some(&old)), "spec.scope Invalid");
}

#[test]
fn normalizing_drops_zero_values_and_unknown_keywords() {
    let mut crd = with_field(
        &json!({"title": "", "minimum": 0, "nullable": false, "x": 1, "items": {"y": 1}}),
    );
    assert_eq!(
        normalize(&mut crd).unwrap(),
        ["spec.versions[0].schema.openAPIV3Schema.properties.s.x"]
    );
    assert_eq!(crd, with_field(&json!({"minimum": 0, "items": {}})));
    assert_eq!(
        normalize(&mut with_field(&json!({"maxLength": 1.5}))).unwrap_err(),
        "json: cannot unmarshal number 1.5 into Go struct field \
         JSONSchemaProps.spec.versions.schema.openAPIV3Schema.properties.maxLength of type int64"
    );
}

#[test]
fn only_a_newly_unchecked_format_warns() {
    let crd = with_field(&json!({"type": "string", "format": "postcode"}));
    assert_eq!(
        warnings(&crd, None, Default::default()),
        [r#"unrecognized format "postcode""#]
    );
    assert!(warnings(&crd, Some(&crd), Default::default()).is_empty());
}
