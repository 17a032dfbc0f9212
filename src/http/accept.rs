//! Content negotiation: the encoding and the shape of an answer.

use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, USER_AGENT};

use super::body::OBJECT_TYPES;
use super::query::Query;
use crate::meta::{ApiError, FieldPath};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Format {
    pub encoding: Encoding,
    pub shape: Shape,
    /// The `apiVersion` of a table or of a metadata-only object.
    pub meta_version: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Json,
    IndentedJson,
    Yaml,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Whole,
    Metadata,
    MetadataList,
    Table(RowObject),
}

/// How much of its object a row of a table carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RowObject {
    None,
    Metadata,
    Whole,
}

pub(super) fn user_agent(headers: &HeaderMap) -> &str {
    headers
        .get(USER_AGENT)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

pub(super) fn negotiate(headers: &HeaderMap, query: &Query<'_>) -> Result<Format, ApiError> {
    let accept = headers
        .get(ACCEPT)
        .and_then(|value| value.to_str().ok())
        .filter(|value| !value.trim().is_empty());
    let offers = accept.unwrap_or("*/*").split(',').filter_map(read_clause);
    // The first of the best: `max_by` would give the last.
    let best = offers.min_by(|(a, _), (b, _)| b.total_cmp(a));
    let (_, mut format) = best.ok_or(ApiError::NotAcceptable(OBJECT_TYPES))?;
    if let Shape::Table(row_object) = &mut format.shape {
        *row_object = match query.text("includeObject") {
            "" | "Metadata" => RowObject::Metadata,
            "Object" => RowObject::Whole,
            "None" => RowObject::None,
            other => {
                let cause = FieldPath::from("includeObject")
                    .invalid(other, "must be 'Metadata', 'Object', 'None', or empty");
                return Err(ApiError::BadRequest(format!(
                    "Unable to convert to Table as requested: {cause}"
                )));
            }
        };
    }
    let is_for_a_person = || {
        ["curl", "Wget", "Mozilla"]
            .iter()
            .any(|name| user_agent(headers).starts_with(name))
    };
    if format.encoding == Encoding::Json && query.flag("pretty").unwrap_or_else(is_for_a_person) {
        format.encoding = Encoding::IndentedJson;
    }
    Ok(format)
}

/// One clause of `Accept` with its quality, if it can be served.
fn read_clause(clause: &str) -> Option<(f32, Format)> {
    let mut parts = clause.split(';').map(str::trim);
    let (encoding, mut quality) = match parts.next()? {
        "application/json" => (Encoding::Json, 1.0),
        "application/yaml" => (Encoding::Yaml, 1.0),
        "*/*" | "application/*" => (Encoding::Json, 0.999),
        _ => return None,
    };
    let (mut kind, mut group, mut version) = ("", "", "");
    for (name, value) in parts.filter_map(|parameter| parameter.split_once('=')) {
        match name {
            "as" => kind = value,
            "g" => group = value,
            "v" => version = value,
            "q" => quality = value.parse().unwrap_or(0.0),
            _ => {}
        }
    }
    let shape = match (kind, group, version) {
        ("", "", "") => Shape::Whole,
        ("Table", "meta.k8s.io", "v1" | "v1beta1") => Shape::Table(RowObject::Metadata),
        ("PartialObjectMetadata", "meta.k8s.io", "v1" | "v1beta1") => Shape::Metadata,
        ("PartialObjectMetadataList", "meta.k8s.io", "v1" | "v1beta1") => Shape::MetadataList,
        _ => return None,
    };
    let meta_version = if version == "v1beta1" {
        "meta.k8s.io/v1beta1"
    } else {
        "meta.k8s.io/v1"
    };
    Some((
        quality,
        Format {
            encoding,
            shape,
            meta_version,
        },
    ))
}
