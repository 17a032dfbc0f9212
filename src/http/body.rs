//! Reading and decoding the body of a request, within limits.

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};

use crate::codec::{self, Decoded, MAX_OBJECT_BYTES, slips};
use crate::load;
use crate::meta::ApiError;
use crate::patch::{Patch, PatchType};
use crate::registry::{Input, ResourceType};
use crate::schema::protobuf;

pub(super) const OBJECT_TYPES: &str =
    "application/json, application/yaml, application/vnd.kubernetes.protobuf";
pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const APPLY: &str = "application/apply-patch+yaml";

pub(super) async fn read(body: Body) -> Result<Bytes, ApiError> {
    read_up_to(body, MAX_OBJECT_BYTES).await
}

pub(super) async fn read_up_to(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let too_large = || ApiError::TooLarge(format!("limit is {limit}"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    // The connection's own refusals, of a body that is too slow or finds no room, arrive as errors.
    let refusal = |error: axum::Error| match error.into_inner().downcast::<ApiError>() {
        Ok(refusal) => *refusal,
        Err(other) => ApiError::BadRequest(format!("the body could not be read: {other}")),
    };
    match Limited::new(body.map_err(refusal), limit).collect().await {
        Ok(collected) => {
            let bytes = collected.to_bytes();
            load::spend(decoding_cost(&bytes)).await;
            Ok(bytes)
        }
        Err(error) => Err(error
            .downcast()
            .map_or_else(|_| too_large(), |refusal| *refusal)),
    }
}

/// What it may cost to decode, prune and default a body. YAML is slow to read, and its aliases multiply it.
fn decoding_cost(bytes: &[u8]) -> usize {
    let is_json_or_protobuf = [&b"{\""[..], b"[{\"", b"k8s\0"]
        .iter()
        .any(|start| bytes.starts_with(start));
    let may_have_aliases =
        memchr::memchr(b'&', bytes).is_some() && memchr::memchr(b'*', bytes).is_some();
    let cost = bytes.len() * if is_json_or_protobuf { 4 } else { 16 };
    if may_have_aliases {
        cost.max(load::COSTLY)
    } else {
        cost
    }
}

/// The content type without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> String {
    let value = headers
        .get(CONTENT_TYPE)
        .map(|value| value.to_str().unwrap_or("?"))
        .unwrap_or_default();
    value
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

/// `kind` is what the body should hold, for the error.
pub(super) fn object(headers: &HeaderMap, bytes: &[u8], kind: &str) -> Result<Decoded, ApiError> {
    let decoded = match media_type(headers).as_str() {
        "" | "application/json" => codec::json(bytes)
            .map_err(|why| format!("couldn't get version/kind; json parse error: {why}")),
        "application/yaml" => codec::yaml(bytes),
        PROTOBUF => protobuf::decode(bytes).map(|value| Decoded {
            value,
            duplicates: Vec::new(),
        }),
        _ => return Err(ApiError::UnsupportedMediaType(OBJECT_TYPES)),
    };
    decoded.map_err(|why| {
        let why =
            slips::explain(bytes, &why).unwrap_or_else(|| format!("{why} ({})", excerpt(bytes)));
        ApiError::BadRequest(format!(
            "the object provided is unrecognized (must be of type {kind}): {why}"
        ))
    })
}

/// The start of a body, as Kubernetes shows it: text if it looks like JSON, else hexadecimal.
fn excerpt(bytes: &[u8]) -> String {
    let start = bytes.get(..30).unwrap_or(bytes);
    let more = if start.len() < bytes.len() {
        " ..."
    } else {
        ""
    };
    match start.first() {
        None => "<empty>".to_owned(),
        Some(b'{') => format!("{}{more}", String::from_utf8_lossy(start)),
        Some(_) => start
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .chain([more.to_owned()])
            .collect(),
    }
}

/// The type of a patch; none for an apply. Custom resources have no strategic merge.
pub(super) fn patch_type(
    media_type: &str,
    target: &ResourceType,
) -> Result<Option<PatchType>, ApiError> {
    match (media_type, target.is_custom()) {
        ("application/json-patch+json", _) => Ok(Some(PatchType::Json)),
        ("application/merge-patch+json", _) => Ok(Some(PatchType::Merge)),
        ("application/strategic-merge-patch+json", false) => Ok(Some(PatchType::Strategic)),
        (APPLY, _) => Ok(None),
        (_, true) => Err(ApiError::UnsupportedMediaType(
            "application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml",
        )),
        (_, false) => Err(ApiError::UnsupportedMediaType(
            "application/json-patch+json, application/merge-patch+json, application/strategic-merge-patch+json, \
             application/apply-patch+yaml",
        )),
    }
}

pub(super) fn patch(kind: Option<PatchType>, bytes: &[u8], force: bool) -> Result<Input, ApiError> {
    if let Some(kind) = kind {
        return Patch::parse(kind, bytes).map(Input::Patch);
    }
    // Most clients send JSON, which is YAML too but far quicker to read as what it is.
    let config = codec::json(bytes).or_else(|_| codec::yaml(bytes));
    let config = config.map_err(|why| {
        let why = slips::explain(bytes, &why).unwrap_or(why);
        ApiError::BadRequest(format!(
            "error decoding YAML: error converting YAML to JSON: {why}"
        ))
    })?;
    Ok(Input::Apply { config, force })
}
