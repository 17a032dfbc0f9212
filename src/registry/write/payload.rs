//! Request bodies of a built-in kind that is never stored, such as an Eviction or a TokenRequest.

use serde_json::Value;

use super::intake::{report_fields, undecodable};
use crate::codec::Decoded;
use crate::meta::{ApiError, Lookup, Object, normalize_metadata, split_api_version};
use crate::registry::Request;
use crate::schema::builtin::{self, Record};

/// Checks the body's kind and types, and drops what the kind does not know.
pub(crate) fn decode_payload(
    api_version: &str,
    kind: &str,
    body: Decoded,
    request: &Request,
) -> Result<Value, ApiError> {
    let (group, version) = split_api_version(api_version);
    let schema = Record::of_kind(group, version, kind)
        .ok_or(ApiError::NoRoute)?
        .schema();
    let mut payload = body.value;
    let mut shape = || {
        if !payload.is_object() || !["", kind].contains(&payload.text("kind")) {
            return Err(format!("it is not a {kind}"));
        }
        if !payload.has("metadata") {
            payload.child_mut("metadata");
        }
        let unknown = [
            normalize_metadata(&mut payload["metadata"])?,
            builtin::normalize(&schema, &mut payload)?,
        ];
        report_fields(&body.duplicates, &unknown.concat(), request)
    };
    shape().map_err(|why| undecodable(kind, version, &why))?;
    payload.put("apiVersion", api_version);
    payload.put("kind", kind);
    Ok(payload)
}
