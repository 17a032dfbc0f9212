//! Messages built field by field, and the JSON that each must become.

use prost::encoding::encode_varint;
use serde_json::json;

use super::*;

fn integer(number: u64, value: i64) -> Vec<u8> {
    let mut field = Vec::new();
    encode_varint(number << 3, &mut field);
    encode_varint(value.cast_unsigned(), &mut field);
    field
}

fn bytes(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = Vec::new();
    encode_varint(number << 3 | 2, &mut field);
    encode_varint(content.as_ref().len() as u64, &mut field);
    field.extend(content.as_ref());
    field
}

fn message<const N: usize>(number: u64, fields: [Vec<u8>; N]) -> Vec<u8> {
    bytes(number, fields.concat())
}

fn envelope<const N: usize>(api_version: &str, kind: &str, fields: [Vec<u8>; N]) -> Vec<u8> {
    let names = message(1, [bytes(1, api_version), bytes(2, kind)]);
    [MAGIC.to_vec(), names, message(2, fields)].concat()
}

fn definition(schema: Vec<u8>) -> Vec<u8> {
    let spec = message(2, [message(7, [message(4, [bytes(1, schema)])])]);
    envelope(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        [spec],
    )
}

#[rustfmt::skip]
fn pod() -> Vec<u8> {
    let label = message(11, [bytes(1, "empty")]);
    let metadata = message(1, [bytes(1, "a"), bytes(2, ""), integer(7, 0), bytes(8, ""), label]);
    let port = message(2, [integer(1, 1), integer(2, 0), bytes(3, "web")]);
    let probe = message(10, [message(1, [message(2, [port])]), integer(2, -1)]);
    let limits = message(8, [message(1, [bytes(1, "cpu"), message(2, [bytes(1, "500m")])])]);
    let container = message(2, [bytes(1, "c"), bytes(3, "sh"), bytes(3, ""), probe, limits]);
    let groups = message(14, [bytes(4, [1, 2]), integer(4, 3)]);
    let spec = message(2, [container, integer(4, 0), integer(11, 0), groups, bytes(999, "newer")]);
    let status = message(3, [message(7, [integer(1, 1_577_934_245)])]);
    envelope("v1", "Pod", [metadata, spec, status])
}

/// Seeds for fuzzing.
pub(crate) fn samples() -> [Vec<u8>; 3] {
    let items = message(24, [message(1, [bytes(5, "string")])]);
    let schema = [bytes(5, "array"), message(8, [bytes(1, "[1]")]), items];
    let lease = message(2, [message(4, [integer(1, 1), integer(2, 1)])]);
    let lease = envelope("coordination.k8s.io/v1", "Lease", [lease]);
    [pod(), definition(schema.concat()), lease]
}

#[test]
fn a_pod_loses_its_zero_values_but_not_its_explicit_ones() {
    let want = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "a", "labels": {"empty": ""}},
        "spec": {
            "containers": [{
                "name": "c", "command": ["sh", ""], "resources": {"limits": {"cpu": "500m"}},
                "livenessProbe": {"httpGet": {"port": "web"}, "initialDelaySeconds": -1},
            }],
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"supplementalGroups": [1, 2, 3]},
        },
        "status": {"startTime": "2020-01-02T03:04:05Z"},
    });
    assert_eq!(decode(&pod()), Ok(want));
}

#[test]
fn special_types_become_their_json() {
    let renewed = message(4, [integer(1, 1_577_934_245), integer(2, 123_456_789)]);
    let extra = message(5, [bytes(1, "scopes"), message(2, [bytes(1, "a")])]);
    let schema = [
        [&[9 << 3 | 1][..], &2.0_f64.to_le_bytes()].concat(),
        message(8, [bytes(1, r#"{"a":[1]}"#)]),
        message(24, [message(1, [bytes(5, "string")])]),
        message(30, [integer(1, 0)]),
    ];
    #[rustfmt::skip]
    let cases = [
        (envelope("apps/v1", "DeleteOptions", [integer(1, 0)]), "/gracePeriodSeconds", json!(0)),
        (envelope("v1", "Secret", [message(2, [bytes(1, "a"), bytes(2, [255])])]), "/data", json!({"a": "/w=="})),
        (envelope("coordination.k8s.io/v1", "Lease", [message(2, [renewed])]), "/spec/renewTime", json!("2020-01-02T03:04:05.123456Z")),
        (envelope("authorization.k8s.io/v1", "SubjectAccessReview", [message(2, [extra])]), "/spec/extra", json!({"scopes": ["a"]})),
        (
            definition(schema.concat()),
            "/spec/versions/0/schema/openAPIV3Schema",
            json!({"maximum": 2, "default": {"a": [1]}, "items": {"type": "string"}, "additionalProperties": false}),
        ),
    ];
    for (body, pointer, want) in cases {
        assert_eq!(decode(&body).unwrap().pointer(pointer), Some(&want));
    }
}

#[test]
fn bad_bodies_are_refused() {
    let nest = |wrap: fn(Vec<u8>) -> Vec<u8>| (0..500).fold(Vec::new(), |inner, _| wrap(inner));
    let many = bytes(22, "").repeat(MAX_RECORDS);
    #[rustfmt::skip]
    let cases = [
        (b"{}".to_vec(), "provided data does not appear"),
        (envelope("example.com/v1", "Widget", []), "no kind \"Widget\""),
        (envelope("v1", "Pod", [integer(1, 1)]), "proto: wrong wireType"),
        (envelope("v1", "Pod", [vec![10, 200, 1]]), "unexpected EOF"),
        (envelope("v1", "Pod", [bytes(2, many)]), "more than"),
        (definition(nest(|inner| bytes(28, inner))), "exceeded max depth"),
        (definition(nest(|inner| message(24, [bytes(1, inner)]))), "exceeded max depth"),
    ];
    for (body, want) in cases {
        let error = decode(&body).unwrap_err();
        assert!(error.starts_with(want), "{error}");
    }
}

#[test]
fn a_damaged_body_gives_an_object_or_an_error() {
    let (whole, mut random) = (pod(), fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for _ in 0..5_000 {
        let mut body = whole.clone();
        body[random.usize(..whole.len())] = random.u8(..);
        match decode(&body) {
            Ok(object) => assert!(object["kind"].is_string()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0);
}

#[test]
fn what_is_encoded_decodes_to_the_same() {
    let schema = json!({
        "maximum": 1.5, "enum": [1, "a"], "items": [{"type": "string"}], "additionalItems": false,
        "additionalProperties": {"type": "string"}, "dependencies": {"a": ["b"], "c": {"type": "object"}},
    });
    let mut crd = decode(&definition(Vec::new())).unwrap();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    let objects = [
        crd,
        json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "/w==", "b": ""}}),
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": {"renewTime": "1969-01-02T03:04:05.123456Z"}}),
        json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"extra": {"scopes": ["a"]}}}),
    ];
    let decoded = samples().map(|sample| decode(&sample).unwrap());
    for object in objects.into_iter().chain(decoded) {
        assert_eq!(decode(&encode(&object).unwrap()), Ok(object));
    }
}

#[test]
fn lists_and_events_have_the_layout_of_kubernetes() {
    let list = json!({
        "apiVersion": "v1", "kind": "ConfigMapList",
        "metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "a"}}],
    });
    let item = message(2, [message(1, [bytes(1, "a")])]);
    let want = envelope("v1", "ConfigMapList", [message(1, [bytes(2, "7")]), item]);
    assert_eq!(encode(&list), Ok(want));
    let event = [
        vec![0, 0, 0, 12],
        bytes(1, "ADDED"),
        message(2, [bytes(1, "x")]),
    ];
    assert_eq!(watch_frame("ADDED", b"x"), event.concat());
}
