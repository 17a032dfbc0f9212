//! The encoded parts of OpenAPI documents. A document is its parts joined, so a change to one CRD
//! leaves the parts of the others as they are.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::dialect::Dialect;
use super::gnostic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    V2Json,
    V2Protobuf,
    V3Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Definitions,
    Paths,
}

impl Form {
    pub(super) fn dialect(self) -> Dialect {
        match self {
            Self::V2Json | Self::V2Protobuf => Dialect::V2,
            Self::V3Json => Dialect::V3,
        }
    }

    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::V2Json | Self::V3Json => "application/json",
            Self::V2Protobuf => "application/com.github.proto-openapi.spec.v2.v1.0+protobuf",
        }
    }

    /// What comes before the fragments of a section.
    pub(super) fn opening(self, section: Section) -> Bytes {
        let info = json!({"title": "crdlite", "version": env!("CARGO_PKG_VERSION")});
        match (self, section) {
            (Self::V2Json, Section::Definitions) => {
                format!(r#"{{"swagger":"2.0","info":{info},"definitions":{{"#).into()
            }
            (Self::V3Json, Section::Definitions) => {
                format!(r#"{{"openapi":"3.0.0","info":{info},"components":{{"schemas":{{"#).into()
            }
            (Self::V2Protobuf, Section::Definitions) => {
                gnostic::encode(&json!({"swagger": "2.0", "info": info})).into()
            }
            (Self::V2Json, Section::Paths) => r#"},"paths":{"#.into(),
            (Self::V3Json, Section::Paths) => r#"}},"paths":{"#.into(),
            (Self::V2Protobuf, Section::Paths) => Bytes::new(),
        }
    }

    /// What goes between two fragments, and what ends the document.
    pub(super) fn punctuation(self) -> (&'static str, &'static str) {
        match self {
            Self::V2Json | Self::V3Json => (",", "}}"),
            Self::V2Protobuf => ("", ""),
        }
    }

    /// In JSON, a fragment is the members of an object without its braces.
    pub(super) fn fragment(self, section: Section, members: Map<String, Value>) -> Bytes {
        let name = match section {
            Section::Definitions => "definitions",
            Section::Paths => "paths",
        };
        if self == Self::V2Protobuf {
            return gnostic::encode(&Value::from_iter([(name, members)])).into();
        }
        let braced = Value::Object(members).to_string();
        Bytes::copy_from_slice(&braced.as_bytes()[1..braced.len() - 1])
    }
}
