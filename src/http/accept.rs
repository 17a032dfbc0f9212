//! Content negotiation: the encoding and the shape of an answer.

use axum::http::header::{ACCEPT, USER_AGENT};
use axum::http::{HeaderMap, HeaderValue};

use super::body::{OBJECT_TYPES, PROTOBUF};
use super::query::Query;
use crate::meta::{ApiError, FieldPath};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Format {
    pub encoding: Encoding,
    pub shape: Shape,
    /// The `apiVersion` of a table or of a metadata-only object.
    pub meta_version: &'static str,
    /// Whether the client takes the same shape as JSON too, if only as a second choice.
    pub takes_json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Json,
    IndentedJson,
    Yaml,
    Protobuf,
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

/// For an answer that has no protobuf form.
pub(super) fn negotiate(headers: &HeaderMap, query: &Query<'_>) -> Result<Format, ApiError> {
    negotiate_among(headers, query, |format| {
        format.encoding != Encoding::Protobuf
    })
}

/// Any encoding will do for a `Status`, whatever shape was asked for.
pub(super) fn status_encoding(accept: Option<&HeaderValue>) -> Encoding {
    best(clauses(accept)).map_or(Encoding::Json, |format| format.encoding)
}

fn clauses(accept: Option<&HeaderValue>) -> impl Iterator<Item = (f32, Format)> {
    let accept = accept
        .and_then(|value| value.to_str().ok())
        .filter(|value| !value.trim().is_empty());
    accept.unwrap_or("*/*").split(',').filter_map(read_clause)
}

fn best(clauses: impl Iterator<Item = (f32, Format)>) -> Option<Format> {
    // The first of the best: `max_by` would give the last.
    let best = clauses.min_by(|(a, _), (b, _)| b.total_cmp(a));
    best.map(|(_, format)| format)
}

/// The client's favourite of the formats that `is_served`.
pub(super) fn negotiate_among(
    headers: &HeaderMap,
    query: &Query<'_>,
    is_served: impl Fn(&Format) -> bool,
) -> Result<Format, ApiError> {
    let accept = headers.get(ACCEPT);
    let served = clauses(accept).filter(|(_, format)| is_served(format));
    let mut format = best(served).ok_or(ApiError::NotAcceptable(OBJECT_TYPES))?;
    format.takes_json = format.takes_json
        || clauses(accept).any(|(_, other)| other.takes_json && other.shape == format.shape);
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
        PROTOBUF => (Encoding::Protobuf, 1.0),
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
            takes_json: encoding == Encoding::Json,
        },
    ))
}
