//! Objects in the shape that a client negotiated: whole, metadata only, or as rows of a table.

use std::sync::LazyLock;

use axum::http::HeaderMap;
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::accept::{self, Encoding, Format, RowObject, Shape};
use super::query::Query;
use super::request_info::Verb;
use super::watch;
use crate::meta::{ApiError, Object, Reason, Status};
use crate::registry::read::table::Printer;
use crate::registry::{Endpoint, Part};
use crate::schema::protobuf::Message;
use crate::store::Document;

pub(super) struct Renderer {
    pub endpoint: Endpoint,
    pub format: Format,
    part: Part,
}

static SCALE_PRINTER: LazyLock<Printer> = LazyLock::new(|| {
    Printer::for_custom(&json!([
        {"name": "Desired", "type": "integer", "jsonPath": ".spec.replicas"},
        {"name": "Available", "type": "integer", "jsonPath": ".status.replicas"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]))
});

static BUILTIN_SCALE_PRINTER: LazyLock<Printer> =
    LazyLock::new(|| Printer::for_builtin("autoscaling", "Scale", Default::default()));

/// The protobuf message of an answer. Tables and whole custom resources have none.
fn message(endpoint: &Endpoint, part: Part, shape: Shape) -> Option<Message> {
    match shape {
        Shape::Metadata | Shape::MetadataList => Some(Message::PartialObjectMetadata),
        Shape::Whole if part == Part::Scale => Message::of("autoscaling/v1", "Scale"),
        Shape::Whole if !endpoint.is_custom() => Message::of(&endpoint.api_version, &endpoint.kind),
        Shape::Whole | Shape::Table(_) => None,
    }
}

impl Renderer {
    pub(super) fn negotiate(
        endpoint: Endpoint,
        part: Part,
        verb: Verb,
        headers: &HeaderMap,
        query: &Query<'_>,
    ) -> Result<Self, ApiError> {
        let is_watch = verb == Verb::Watch;
        let format = accept::negotiate_among(headers, query, |format| match format.encoding {
            Encoding::Json | Encoding::IndentedJson => true,
            Encoding::Yaml => !is_watch,
            Encoding::Protobuf if is_watch && watch::asks_for_websocket(headers) => false,
            Encoding::Protobuf => message(&endpoint, part, format.shape).is_some(),
        })?;
        Ok(Self {
            endpoint,
            format,
            part,
        })
    }

    pub(super) fn message(&self) -> Option<Message> {
        message(&self.endpoint, self.part, self.format.shape)
    }

    fn printer(&self) -> &Printer {
        match self.part {
            Part::Scale if self.endpoint.is_custom() => &SCALE_PRINTER,
            Part::Scale => &BUILTIN_SCALE_PRINTER,
            _ => self.endpoint.printer(),
        }
    }

    /// What it costs to render a document, for `load::spend`. Whole objects in compact JSON are only copied.
    pub(super) fn cost(&self, document: &Document) -> usize {
        let passes = match (self.format.encoding, self.format.shape) {
            (Encoding::Json, Shape::Whole) => 0,
            (Encoding::Json, Shape::Metadata | Shape::MetadataList) => 1,
            _ => 3,
        };
        passes * document.bytes().len()
    }

    /// An item of a list, as JSON. That of a built-in kind leaves its type to the list.
    pub(super) fn listed(&self, document: &Document, now: Timestamp) -> Result<Bytes, ApiError> {
        match self.format.shape {
            Shape::Whole if !self.endpoint.is_custom() => Ok(document.untyped()?),
            _ => self.item(document, now),
        }
    }

    fn item(&self, document: &Document, now: Timestamp) -> Result<Bytes, ApiError> {
        Ok(match self.format.shape {
            Shape::Whole => document.bytes().clone(),
            Shape::Metadata | Shape::MetadataList => {
                let (version, metadata) = (self.format.meta_version, document.raw_metadata()?);
                format!(r#"{{"apiVersion":"{version}","kind":"PartialObjectMetadata","metadata":{metadata}}}"#).into()
            }
            Shape::Table(row_object) => self
                .row(document.to_value()?, row_object, now)
                .to_string()
                .into(),
        })
    }

    /// One object on its own, as JSON. Only the first table of a watch has columns.
    pub(super) fn object(
        &self,
        document: &Document,
        with_columns: bool,
        now: Timestamp,
    ) -> Result<Bytes, ApiError> {
        let Shape::Table(row_object) = self.format.shape else {
            return self.item(document, now);
        };
        let object = document.to_value()?;
        let metadata = json!({"resourceVersion": object.meta_str("resourceVersion")});
        Ok(self
            .table(
                metadata,
                vec![self.row(object, row_object, now)],
                with_columns,
            )
            .to_string()
            .into())
    }

    /// An object that has only metadata, such as a bookmark.
    pub(super) fn placeholder(&self, metadata: Value) -> Value {
        let (api_version, kind) = match self.format.shape {
            Shape::Whole => (&*self.endpoint.api_version, &*self.endpoint.kind),
            Shape::Metadata | Shape::MetadataList => {
                (self.format.meta_version, "PartialObjectMetadata")
            }
            Shape::Table(_) => {
                return self.table(
                    json!({"resourceVersion": metadata["resourceVersion"]}),
                    Vec::new(),
                    false,
                );
            }
        };
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    /// What a list has beside its items and metadata, and the name of its items.
    pub(super) fn list_frame(&self) -> (Value, &'static str) {
        let (meta_version, endpoint) = (self.format.meta_version, &self.endpoint);
        match self.format.shape {
            Shape::Whole => (
                json!({"apiVersion": endpoint.api_version, "kind": endpoint.list_kind}),
                "items",
            ),
            Shape::Metadata | Shape::MetadataList => (
                json!({"apiVersion": meta_version, "kind": "PartialObjectMetadataList"}),
                "items",
            ),
            Shape::Table(_) => (
                json!({"apiVersion": meta_version, "kind": "Table", "columnDefinitions": endpoint.printer().columns()}),
                "rows",
            ),
        }
    }

    /// Metadata only comes as one object or as a list, and the client must ask for the right one.
    pub(super) fn check_shape(&self, is_list: bool) -> Result<(), ApiError> {
        let message = match (self.format.shape, is_list) {
            (Shape::Metadata, true) => {
                "you requested PartialObjectMetadata, but the requested object is a list"
            }
            (Shape::MetadataList, false) => {
                "you requested PartialObjectMetadataList, but the requested object is not a list"
            }
            _ => return Ok(()),
        };
        Err(Status::failure(Reason::NotAcceptable, message.to_owned(), None).into())
    }

    fn table(&self, metadata: Value, rows: Vec<Value>, with_columns: bool) -> Value {
        let columns = with_columns.then(|| self.printer().columns());
        json!({
            "apiVersion": self.format.meta_version, "kind": "Table", "metadata": metadata,
            "columnDefinitions": columns, "rows": rows,
        })
    }

    fn row(&self, mut object: Value, row_object: RowObject, now: Timestamp) -> Value {
        let mut row = json!({"cells": self.printer().cells(&object, now)});
        row["object"] = match row_object {
            RowObject::None => Value::Null,
            RowObject::Whole => object,
            RowObject::Metadata => {
                let mut partial = json!({"apiVersion": self.format.meta_version, "kind": "PartialObjectMetadata"});
                partial["metadata"] = std::mem::take(object.child_mut("metadata")).into();
                partial
            }
        };
        row
    }
}
