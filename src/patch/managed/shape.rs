//! What a schema says about ownership: which values are owned whole, and what identifies a list's items.

use serde_json::{Map, Value};

use super::fieldset;
use crate::schema::{Additional, ListType, Schema, SchemaType};

/// A place in a schema. Without a schema, maps are owned by key and lists whole.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    schema: Option<&'a Schema>,
    /// Whether this or an enclosing schema preserves unknown fields.
    open: bool,
    /// The schema of the root's metadata, which embedded resources share.
    metadata: Option<&'a Schema>,
}

/// A value, as ownership divides it.
#[derive(Clone, Copy)]
pub(super) enum Parts<'v> {
    Fields(&'v Map<String, Value>),
    Items(&'v [Value]),
    Whole,
}

impl<'a> Shape<'a> {
    pub(super) fn root(schema: &'a Schema) -> Self {
        Self {
            schema: Some(schema),
            open: schema.preserve_unknown_fields,
            metadata: schema.properties.get("metadata").map(AsRef::as_ref),
        }
    }

    fn child(self, schema: Option<&'a Schema>) -> Self {
        let open = self.open || schema.is_some_and(|schema| schema.preserve_unknown_fields);
        Self {
            schema,
            open,
            ..self
        }
    }

    pub(super) fn field(self, name: &str) -> Self {
        match self.schema {
            Some(schema) if schema.embedded_resource && name == "metadata" => {
                self.child(self.metadata)
            }
            schema => self.child(
                schema
                    .and_then(|schema| schema.field(name))
                    .map(AsRef::as_ref),
            ),
        }
    }

    pub(super) fn item(self) -> Self {
        self.child(self.schema.and_then(|schema| schema.items.as_deref()))
    }

    /// The shape behind one step of a field set.
    pub(super) fn step(self, step: &str) -> Self {
        fieldset::field_name(step).map_or_else(|| self.item(), |name| self.field(name))
    }

    /// Whether the field is a property, rather than a key of a map.
    pub(super) fn declares(self, name: &str) -> bool {
        self.schema.is_some_and(|schema| {
            schema.properties.contains_key(name)
                || schema.embedded_resource && matches!(name, "apiVersion" | "kind" | "metadata")
        })
    }

    pub(super) fn allows(self, name: &str) -> bool {
        self.declares(name)
            || self
                .schema
                .is_none_or(|schema| match &schema.additional_properties {
                    Some(Additional::Allowed(allowed)) => *allowed,
                    Some(Additional::Schema(_)) => true,
                    None => self.open || schema.properties.is_empty() && !schema.embedded_resource,
                })
    }

    pub(super) fn kind(self) -> SchemaType {
        self.schema.map_or(SchemaType::Any, |schema| schema.kind)
    }

    /// Whether a string's format lets other scalars stand for it, as a number may for a quantity.
    pub(super) fn takes_any_scalar(self) -> bool {
        self.schema.is_some_and(|schema| {
            schema.int_or_string || !matches!(schema.format.as_deref(), None | Some("" | "byte"))
        })
    }

    /// Whether the schema itself says that a map or a list is owned whole.
    pub(super) fn is_atomic(self) -> bool {
        self.has_atomic_fields() || self.kind() == SchemaType::Array && self.keys().is_none()
    }

    fn has_atomic_fields(self) -> bool {
        self.schema
            .is_some_and(|schema| schema.map_type.as_deref() == Some("atomic"))
    }

    /// The fields that identify an item: no fields for a set, and no answer for an atomic list.
    pub(super) fn keys(self) -> Option<&'a [String]> {
        let schema = self.schema?;
        match schema.list_type {
            Some(ListType::Atomic) => None,
            Some(ListType::Set) => Some(&[]),
            Some(ListType::Map) => Some(&schema.list_map_keys),
            None => schema
                .patch_strategy
                .as_ref()?
                .starts_with("merge")
                .then_some(schema.patch_merge_key.as_slice()),
        }
    }

    pub(super) fn parts(self, value: &Value) -> Parts<'_> {
        match value {
            Value::Object(fields) if !self.has_atomic_fields() => Parts::Fields(fields),
            Value::Array(items) if self.keys().is_some() => Parts::Items(items),
            _ => Parts::Whole,
        }
    }

    /// The step of a field set that leads to an item of this list. A key that is left out has its default.
    pub(super) fn step_to(self, item: &Value) -> String {
        let default = |key: &str| self.item().field(key).schema?.default.as_ref();
        match self.keys().unwrap_or_default() {
            [] => fieldset::value_step(item),
            keys => {
                let present = keys.iter().filter_map(|key| {
                    Some((key.as_str(), item.get(key).or_else(|| default(key))?))
                });
                fieldset::key_step(&present.collect())
            }
        }
    }
}
