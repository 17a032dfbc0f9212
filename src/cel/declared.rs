//! A schema as expressions see it: its type, its fields' names, and how large a value of it can be.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use super::Type;
use crate::codec::schema::{Schema, SchemaType};

/// Where a schema sets no limit, the size of a request does.
const MAX_REQUEST_BYTES: u64 = 3 << 20;
const RESERVED: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];
const ESCAPES: [(&str, &str); 4] = [
    ("__underscores__", "__"),
    ("__dot__", "."),
    ("__dash__", "-"),
    ("__slash__", "/"),
];

/// What every resource shows, whatever its schema says.
static RESOURCE: LazyLock<Schema> = LazyLock::new(|| {
    let object = |properties: Vec<(&str, Schema)>| Schema {
        kind: SchemaType::Object,
        properties: properties
            .into_iter()
            .map(|(name, schema)| (name.to_owned(), Arc::new(schema)))
            .collect(),
        ..Schema::default()
    };
    let text = || Schema {
        kind: SchemaType::String,
        ..Schema::default()
    };
    let metadata = object(vec![("name", text()), ("generateName", text())]);
    object(vec![
        ("apiVersion", text()),
        ("kind", text()),
        ("metadata", metadata),
    ])
});

#[derive(Clone, Copy, Debug)]
pub(crate) struct Declared<'s> {
    schema: &'s Schema,
    is_resource: bool,
}

impl<'s> Declared<'s> {
    pub(crate) fn new(schema: &'s Schema, is_root: bool) -> Self {
        Self {
            schema,
            is_resource: is_root || schema.embedded_resource,
        }
    }

    /// `None` for a value that expressions cannot see, because its schema gives it no type.
    pub(crate) fn to_type(self, name: &str) -> Option<Type<'s>> {
        Some(match self.schema.kind {
            _ if self.schema.int_or_string => Type::Dyn,
            SchemaType::Any => return None,
            SchemaType::Boolean => Type::Bool,
            SchemaType::Integer => Type::Int,
            SchemaType::Number => Type::Double,
            SchemaType::String => match self.schema.format.as_deref() {
                Some("byte") => Type::Bytes,
                Some("duration") => Type::Duration,
                Some("date" | "date-time") => Type::Timestamp,
                _ => Type::String,
            },
            SchemaType::Array => Type::list(self.element()?.to_type(&format!("{name}.@idx"))?),
            SchemaType::Object => match self.element() {
                Some(value) => Type::map(Type::String, value.to_type(&format!("{name}.@elem"))?),
                None => Type::Object(self, name.into()),
            },
        })
    }

    pub(super) fn property(self, name: &str) -> Option<Self> {
        let implied = RESOURCE.properties.get(name);
        let implied = implied.filter(|_| self.is_resource && !declares_all(self.schema, &RESOURCE));
        let schema = implied.or_else(|| self.schema.properties.get(name))?;
        Some(Self::new(schema, false))
    }

    /// The item of a list, or the value of a map.
    pub(super) fn element(self) -> Option<Self> {
        let schema = self.schema.items.as_ref().or(self.schema.map_values())?;
        Some(Self::new(schema, false))
    }

    /// The most bytes in a string, or elements in a list or map, as Kubernetes reckons.
    pub(super) fn max_size(self) -> u64 {
        let schema = self.schema;
        let limit = |limit: Option<i64>| limit.map(|limit| limit.max(0) as u64);
        let room = MAX_REQUEST_BYTES - 2;
        let elements = |punctuation| {
            let element = self.element();
            element.map_or(0, |element| room / (element.min_json_bytes() + punctuation))
        };
        let text = || {
            let choices = schema
                .allowed_values
                .iter()
                .filter_map(|value| value.as_str());
            limit(schema.max_length)
                .map(|characters| characters.saturating_mul(4))
                .or_else(|| choices.map(|choice| choice.len() as u64).max())
                .unwrap_or(room)
        };
        match (schema.kind, schema.format.as_deref()) {
            _ if schema.int_or_string => text(),
            (SchemaType::String, Some("byte")) => limit(schema.max_length).unwrap_or(room),
            (SchemaType::String, Some("duration" | "date-time")) => 32,
            (SchemaType::String, Some("date")) => 12,
            (SchemaType::String, _) => text(),
            (SchemaType::Array, _) => limit(schema.max_items).unwrap_or_else(|| elements(1)),
            (SchemaType::Object, _) if self.element().is_some() => {
                limit(schema.max_properties).unwrap_or_else(|| elements(6))
            }
            _ => 0,
        }
    }

    /// How many such values fit in one request.
    pub(crate) fn max_occurrences(self) -> u64 {
        MAX_REQUEST_BYTES / (self.min_json_bytes() + 1)
    }

    fn min_json_bytes(self) -> u64 {
        let schema = self.schema;
        match (schema.kind, schema.format.as_deref()) {
            (SchemaType::Any | SchemaType::Integer | SchemaType::Number, _) => 1,
            (SchemaType::Boolean, _) => 4,
            (SchemaType::String, Some("duration")) => 3,
            (SchemaType::String, Some("date")) => 12,
            (SchemaType::String, Some("date-time")) => 21,
            (SchemaType::String | SchemaType::Array, _) => 2,
            (SchemaType::Object, _) => {
                let sent = schema.properties.keys().filter_map(|name| {
                    let field = self
                        .property(name)
                        .filter(|_| schema.required.contains(name))?;
                    let counts = field.schema.default.is_none() && field.to_type("").is_some();
                    counts.then(|| name.len() as u64 + 4 + field.min_json_bytes())
                });
                2 + sent.sum::<u64>()
            }
        }
    }
}

fn declares_all(schema: &Schema, wanted: &Schema) -> bool {
    schema.kind == wanted.kind
        && wanted.properties.iter().all(|(name, wanted)| {
            let declared = schema.properties.get(name);
            declared.is_some_and(|declared| declares_all(declared, wanted))
        })
}

/// The property that an identifier such as `max__dash__size` or `__namespace__` stands for.
pub(super) fn unescape(identifier: &str) -> Cow<'_, str> {
    if !identifier.contains("__") {
        return identifier.into();
    }
    let word = identifier
        .strip_prefix("__")
        .and_then(|rest| rest.strip_suffix("__"));
    if let Some(word) = word.filter(|word| RESERVED.contains(word)) {
        return word.into();
    }
    let mut property = String::new();
    let mut rest = identifier;
    while let Some(next) = rest.chars().next() {
        let escape = ESCAPES.iter().find(|(escape, _)| rest.starts_with(escape));
        let (written, after) =
            rest.split_at(escape.map_or(next.len_utf8(), |escape| escape.0.len()));
        property.push_str(escape.map_or(written, |escape| escape.1));
        rest = after;
    }
    property.into()
}
