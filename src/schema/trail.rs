//! The way to a value during a walk. It lives on the stack and becomes text only when something is wrong.

use serde_json::Value;

use super::Schema;
use crate::meta::FieldPath;

#[derive(Clone, Copy)]
pub(super) enum Trail<'a> {
    Root(&'a FieldPath),
    Field(&'a Trail<'a>, &'a str),
    /// A key of a map.
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    /// With the keys of maps in brackets: `spec.labels[a]`.
    pub(super) fn path(&self) -> FieldPath {
        self.render(|path, key| path.index(key))
    }

    /// With the keys of maps written as fields: `spec.labels.a`.
    pub(super) fn dotted(&self) -> FieldPath {
        self.render(FieldPath::child)
    }

    /// The path of a field at this place.
    pub(super) fn child(&self, name: &str) -> FieldPath {
        self.path().child(name)
    }

    fn render(&self, add_key: fn(&FieldPath, &str) -> FieldPath) -> FieldPath {
        match *self {
            Self::Root(path) => path.clone(),
            Self::Field(parent, name) => parent.render(add_key).child(name),
            Self::Key(parent, key) => add_key(&parent.render(add_key), key),
            Self::Index(parent, index) => parent.render(add_key).index(index),
        }
    }
}

/// Calls `visitor` on each object and list below `value` that the schema describes.
pub(super) fn visit_containers(
    schema: &Schema,
    value: &Value,
    at: &Trail<'_>,
    visitor: &mut impl FnMut(&Schema, &Value, &Trail<'_>),
) {
    let mut enter = |schema: &Schema, value: &Value, at: Trail<'_>| {
        visitor(schema, value, &at);
        visit_containers(schema, value, &at, visitor);
    };
    let is_container = |value: &Value| value.is_object() || value.is_array();
    match (value, &schema.items) {
        (Value::Object(fields), _) => {
            for (name, value) in fields.iter().filter(|(_, value)| is_container(value)) {
                if let Some(property) = schema.properties.get(name) {
                    enter(property, value, Trail::Field(at, name));
                } else if let Some(values) = schema.map_values() {
                    enter(values, value, Trail::Key(at, name));
                }
            }
        }
        (Value::Array(items), Some(item_schema)) => {
            for (index, item) in items
                .iter()
                .enumerate()
                .filter(|(_, item)| is_container(item))
            {
                enter(item_schema, item, Trail::Index(at, index));
            }
        }
        _ => {}
    }
}
