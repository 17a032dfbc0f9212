//! A version's schema as the expressions of rules see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cel::{Declared, Type};
use crate::schema::{Additional, Schema, SchemaType};

/// The sizes that the cost estimate takes where a schema sets no limit. Kubernetes takes the size of a request,
/// and so refuses nearly every loop. With these, one loop passes and a loop inside a loop does not.
const ASSUMED_ELEMENTS: i64 = 4096;
const ASSUMED_CHARACTERS: i64 = 256;
/// The same for a value that an expression computes, in bytes or elements.
pub(super) const ASSUMED_SIZE: u64 = 1024;

/// The type of `self` or of `item`.
#[derive(Clone)]
pub(super) struct Variable {
    pub schema: Arc<Schema>,
    is_root: bool,
}

impl Variable {
    /// A whole object. Beside what validation rules see of its metadata, it has the namespace, the labels and
    /// the annotations.
    pub(super) fn root(schema: &Schema) -> Self {
        let mut root = schema.clone();
        root.properties.remove("metadata");
        if !is_untyped(&root) {
            let text = Arc::new(Schema {
                kind: SchemaType::String,
                ..Schema::default()
            });
            let texts = Arc::new(Schema {
                kind: SchemaType::Object,
                additional_properties: Some(Additional::Schema(text.clone())),
                ..Schema::default()
            });
            let names = ["name", "generateName", "namespace"].map(|name| (name, &text));
            let maps = ["labels", "annotations"].map(|name| (name, &texts));
            let metadata = Arc::new(Schema {
                kind: SchemaType::Object,
                properties: properties(names.into_iter().chain(maps)),
                ..Schema::default()
            });
            root.properties.extend(properties([
                ("apiVersion", &text),
                ("kind", &text),
                ("metadata", &metadata),
            ]));
        }
        Self {
            schema: Arc::new(visible(&root)),
            is_root: true,
        }
    }

    /// A value whose type is known only at run time.
    pub(super) fn untyped() -> Self {
        Self::below(&Arc::new(visible(&Schema::default())))
    }

    fn below(schema: &Arc<Schema>) -> Self {
        Self {
            schema: schema.clone(),
            is_root: false,
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<Self> {
        match self.schema.field(name) {
            Some(field) => Some(Self::below(field)),
            None => (self.schema.preserve_unknown_fields || self.schema.kind == SchemaType::Any)
                .then(Self::untyped),
        }
    }

    pub(super) fn item(&self) -> Option<Self> {
        match &self.schema.items {
            Some(items) => Some(Self::below(items)),
            None => (self.schema.kind == SchemaType::Any).then(Self::untyped),
        }
    }

    pub(super) fn declared(&self) -> Declared<'_> {
        Declared::new(&self.schema, self.is_root)
    }

    pub(super) fn to_type(&self, name: &str) -> Type<'_> {
        self.declared().to_type(name).unwrap_or(Type::Dyn)
    }
}

fn properties<'a>(
    fields: impl IntoIterator<Item = (&'a str, &'a Arc<Schema>)>,
) -> BTreeMap<String, Arc<Schema>> {
    let own = |(name, schema): (&str, &Arc<Schema>)| (name.to_owned(), schema.clone());
    fields.into_iter().map(own).collect()
}

fn is_untyped(schema: &Schema) -> bool {
    let declares_nothing =
        schema.properties.is_empty() && schema.items.is_none() && schema.map_values().is_none();
    schema.kind == SchemaType::Any || schema.preserve_unknown_fields && declares_nothing
}

/// The schema with a limit on every size, and with `dyn` for what validation rules cannot see at all.
fn visible(schema: &Schema) -> Schema {
    let below = |schema: &Arc<Schema>| Arc::new(visible(schema));
    let longest_choice = schema.allowed_values.iter().filter_map(|one| one.as_str());
    let longest_choice = longest_choice.map(|choice| choice.len() as i64).max();
    let max_length = schema.max_length.or(longest_choice);
    let max_length = max_length.or(Some(ASSUMED_CHARACTERS));
    if is_untyped(schema) {
        // This is the one kind of schema whose type is `dyn`.
        return Schema {
            int_or_string: true,
            max_length,
            ..Schema::default()
        };
    }
    Schema {
        kind: schema.kind,
        format: schema.format.clone(),
        properties: (schema.properties.iter())
            .map(|(name, field)| (name.clone(), below(field)))
            .collect(),
        additional_properties: schema.map_values().map(below).map(Additional::Schema),
        items: schema.items.as_ref().map(below),
        max_length,
        max_items: schema.max_items.or(Some(ASSUMED_ELEMENTS)),
        max_properties: schema.max_properties.or(Some(ASSUMED_ELEMENTS)),
        preserve_unknown_fields: schema.preserve_unknown_fields,
        embedded_resource: schema.embedded_resource,
        list_type: schema.list_type,
        list_map_keys: schema.list_map_keys.clone(),
        ..Schema::default()
    }
}
