//! The patch types and field ownership, as pure functions on JSON.

pub(crate) mod difference;
mod json;
pub(crate) mod managed;
mod merge;
mod strategic;

use serde_json::{Map, Value};

use crate::codec::{self, Decoded, MAX_OBJECT_BYTES, approximate_size};
use crate::meta::ApiError;
use crate::schema::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PatchType {
    Merge,
    Json,
    Strategic,
}

/// A decoded patch. It can be applied again when a write is retried.
#[derive(Clone, Debug)]
pub(crate) struct Patch {
    body: Body,
    duplicates: Vec<String>,
    /// The size of the patch as it was sent.
    bytes: usize,
}

#[derive(Clone, Debug)]
enum Body {
    Merge(Map<String, Value>),
    Json(Vec<json::Operation>),
    Strategic(Map<String, Value>),
}

impl Patch {
    pub(crate) fn parse(kind: PatchType, bytes: &[u8]) -> Result<Self, ApiError> {
        let undecodable = |why: String| match kind {
            PatchType::Strategic => ApiError::BadRequest(why),
            PatchType::Merge | PatchType::Json => {
                ApiError::BadRequest(format!("error decoding patch: {why}"))
            }
        };
        let Decoded { value, duplicates } = codec::json(bytes).map_err(undecodable)?;
        let body = match (kind, value) {
            (PatchType::Json, list) => Body::Json(json::parse(list).map_err(undecodable)?),
            (PatchType::Merge, Value::Object(map)) => Body::Merge(map),
            (PatchType::Merge, Value::Null) => {
                return Err(ApiError::BadRequest("Invalid JSON Patch".to_owned()));
            }
            (PatchType::Strategic, Value::Object(map)) => Body::Strategic(map),
            (PatchType::Strategic, Value::Null) => Body::Strategic(Map::new()),
            (_, other) => return Err(undecodable(mistyped(&other, "map[string]interface {}"))),
        };
        Ok(Self {
            body,
            duplicates,
            bytes: bytes.len(),
        })
    }

    /// The paths of fields that the patch gives more than once.
    pub(crate) fn duplicates(&self) -> &[String] {
        &self.duplicates
    }

    /// What it may cost to patch an object of so many bytes, in bytes that could be parsed in that time.
    pub(crate) fn cost(&self, target_bytes: usize) -> usize {
        let extra = match &self.body {
            Body::Json(operations) => json::cost(operations, target_bytes + self.bytes),
            Body::Merge(_) | Body::Strategic(_) => 0,
        };
        4 * self.bytes + extra
    }

    pub(crate) fn apply(&self, mut target: Value, schema: &Schema) -> Result<Value, ApiError> {
        let size_before = approximate_size(&target);
        match &self.body {
            Body::Merge(patch) => merge::apply(&mut target, patch),
            Body::Json(operations) => json::apply(&mut target, operations)?,
            Body::Strategic(patch) => {
                strategic::apply(&mut target, patch, Some(schema)).map_err(ApiError::BadRequest)?
            }
        }
        check_result(&target, size_before)?;
        Ok(target)
    }

    /// For a JSON patch whose `test` operations are conditions: none if one of them fails.
    pub(crate) fn apply_if_tests_pass(&self, mut target: Value) -> Result<Option<Value>, ApiError> {
        let size_before = approximate_size(&target);
        match &self.body {
            Body::Json(operations) if json::apply_if_tests_pass(&mut target, operations)? => {
                check_result(&target, size_before)?;
                Ok(Some(target))
            }
            _ => Ok(None),
        }
    }
}

/// An object that is over the size limit already may still shrink, so that its finalizers can go.
fn check_result(object: &Value, size_before: usize) -> Result<(), ApiError> {
    codec::check_depth(object).map_err(ApiError::BadRequest)?;
    if approximate_size(object) > MAX_OBJECT_BYTES.max(size_before) {
        Err(ApiError::TooLarge(format!(
            "the patched object would exceed {MAX_OBJECT_BYTES} bytes"
        )))
    } else {
        Ok(())
    }
}

fn mistyped(value: &Value, wanted: &str) -> String {
    let found = codec::json_type(value);
    format!("json: cannot unmarshal {found} into Go value of type {wanted}")
}

/// Takes the fields out of an object; any other value has none.
fn take_fields(value: &mut Value) -> Map<String, Value> {
    match value.take() {
        Value::Object(map) => map,
        _ => Map::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_body_of_the_wrong_shape_is_a_bad_request() {
        let cases = [
            (
                PatchType::Merge,
                "{",
                "error decoding patch: unexpected end of JSON input",
            ),
            (
                PatchType::Merge,
                "[]",
                "array into Go value of type map[string]interface {}",
            ),
            (
                PatchType::Json,
                "{}",
                "object into Go value of type []handlers.jsonPatchOp",
            ),
            (
                PatchType::Json,
                r#"[{"op": 1}]"#,
                "jsonPatchOp.op of type string",
            ),
        ];
        for (kind, text, end) in cases {
            let status = Patch::parse(kind, text.as_bytes()).unwrap_err().to_status();
            assert!(
                status.code == 400 && status.message.ends_with(end),
                "{status:?}"
            );
        }
    }

    #[test]
    fn an_oversized_object_may_shrink_but_not_grow() {
        let target = json!({"big": "x".repeat(MAX_OBJECT_BYTES), "a": 1});
        let apply = |text: &str| {
            Patch::parse(PatchType::Merge, text.as_bytes())?
                .apply(target.clone(), &Schema::default())
        };
        assert!(apply(r#"{"a": null}"#).is_ok());
        assert_eq!(apply(r#"{"b": 1}"#).unwrap_err().to_status().code, 413);
    }
}
