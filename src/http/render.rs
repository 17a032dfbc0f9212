//! Objects in the shape that a client negotiated: whole, metadata only, or as rows of a table.

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::accept::{Encoding, Format, RowObject, Shape};
use crate::meta::{ApiError, Object, Reason, Status};
use crate::registry::Endpoint;
use crate::store::Document;

pub(super) struct Renderer {
    pub endpoint: Endpoint,
    pub format: Format,
}

impl Renderer {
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
        let columns = with_columns.then(|| self.endpoint.printer().columns());
        json!({
            "apiVersion": self.format.meta_version, "kind": "Table", "metadata": metadata,
            "columnDefinitions": columns, "rows": rows,
        })
    }

    fn row(&self, mut object: Value, row_object: RowObject, now: Timestamp) -> Value {
        let mut row = json!({"cells": self.endpoint.printer().cells(&object, now)});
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
