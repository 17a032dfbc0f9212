//! What a place in the target schema can hold, and carrying a value over to it.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::cel::Type;
use crate::schema::embedded::is_meta_field;
use crate::schema::{Schema, SchemaType};

static UNDECLARED: LazyLock<Schema> = LazyLock::new(|| Schema {
    nullable: true,
    ..Schema::default()
});

/// A node of a schema. It keeps exactly what pruning keeps.
#[derive(Clone, Copy)]
pub(super) struct Place<'s> {
    pub schema: &'s Schema,
    /// Whether fields that the schema does not name are kept.
    is_open: bool,
}

impl<'s> Place<'s> {
    pub(super) fn new(schema: &'s Schema) -> Self {
        Self {
            schema,
            is_open: schema.preserve_unknown_fields,
        }
    }

    fn undeclared(is_open: bool) -> Self {
        Self {
            schema: &UNDECLARED,
            is_open,
        }
    }

    pub(super) fn is_declared(self) -> bool {
        !std::ptr::eq(self.schema, &*UNDECLARED)
    }

    pub(super) fn field(self, name: &str) -> Option<Self> {
        if self.schema.embedded_resource && is_meta_field(name) {
            return Some(Self::undeclared(true));
        }
        match self.schema.field(name) {
            Some(field) => Some(Self::new(field)),
            None if self.schema.additional_properties.is_some() => Some(Self::undeclared(false)),
            None => self.is_open.then(|| Self::undeclared(true)),
        }
    }

    pub(super) fn item(self) -> Self {
        match &self.schema.items {
            Some(items) => Self {
                schema: items,
                is_open: self.is_open || items.preserve_unknown_fields,
            },
            None => Self::undeclared(self.is_open),
        }
    }

    pub(super) fn may_be(self, kind: SchemaType) -> bool {
        let own = self.schema.kind;
        if self.schema.int_or_string {
            return matches!(kind, SchemaType::Integer | SchemaType::String);
        }
        own == kind
            || own == SchemaType::Any
            || (own, kind) == (SchemaType::Number, SchemaType::Integer)
    }

    /// The part of a value that this place has room for; none if it is of another type.
    pub(super) fn carry(self, value: &Value) -> Option<Value> {
        let fits = match value {
            Value::Null => self.schema.nullable,
            Value::Bool(_) => self.may_be(SchemaType::Boolean),
            Value::Number(number) if number.is_i64() => self.may_be(SchemaType::Integer),
            Value::Number(_) => self.may_be(SchemaType::Number),
            Value::String(_) => self.may_be(SchemaType::String),
            Value::Array(_) => self.may_be(SchemaType::Array),
            Value::Object(_) => self.may_be(SchemaType::Object),
        };
        match value {
            _ if !fits => None,
            Value::Object(fields) => Some(self.carry_fields(fields, |_| true).into()),
            Value::Array(items) => items.iter().map(|item| self.item().carry(item)).collect(),
            scalar => Some(scalar.clone()),
        }
    }

    pub(super) fn carry_fields(
        self,
        fields: &Map<String, Value>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Map<String, Value> {
        let mut carried = Map::new();
        for (name, value) in fields.iter().filter(|(name, _)| is_wanted(name)) {
            if let Some(value) = self.field(name).and_then(|field| field.carry(value)) {
                carried.insert(name.clone(), value);
            }
        }
        carried
    }

    /// Whether an expression of this type can give a value for this place. Null stands for no value.
    pub(super) fn takes(self, result: &Type<'_>) -> bool {
        match result {
            Type::Dyn | Type::Free | Type::Null => true,
            Type::Optional(value) => self.takes(value),
            Type::Bool => self.may_be(SchemaType::Boolean),
            Type::Int | Type::Uint => self.may_be(SchemaType::Integer),
            Type::Double => self.may_be(SchemaType::Number),
            Type::String | Type::Bytes | Type::Duration | Type::Timestamp => {
                self.may_be(SchemaType::String)
            }
            Type::List(item) => self.may_be(SchemaType::Array) && self.item().takes(item),
            Type::Map(key, value) => {
                let mut fields = self.schema.properties.values();
                let has_field = match self.schema.map_values() {
                    Some(values) => Self::new(values).takes(value),
                    None => self.is_open || fields.any(|field| Self::new(field).takes(value)),
                };
                self.may_be(SchemaType::Object)
                    && matches!(**key, Type::String | Type::Dyn | Type::Free)
                    && has_field
            }
            Type::Object(..) => self.may_be(SchemaType::Object),
            Type::Opaque(_) | Type::Of(_) | Type::Parameter(_) => false,
        }
    }

    /// The type, as a message names it.
    pub(super) fn describe(self) -> String {
        match self.schema.kind {
            _ if self.schema.int_or_string => "integer or string".to_owned(),
            SchemaType::Array => format!("array of {}", self.item().describe()),
            SchemaType::Any => "any JSON".to_owned(),
            kind => format!("{kind:?}").to_lowercase(),
        }
    }
}

/// Whether defaulting would change the value.
pub(super) fn lacks_default(schema: &Schema, value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            let mut declared = schema.properties.iter();
            declared.any(|(name, field)| field.default.is_some() && !fields.contains_key(name))
                || fields.iter().any(|(name, value)| {
                    (value.is_object() || value.is_array())
                        && schema
                            .field(name)
                            .is_some_and(|field| lacks_default(field, value))
                })
        }
        Value::Array(items) => schema
            .items
            .as_ref()
            .is_some_and(|schema| items.iter().any(|item| lacks_default(schema, item))),
        _ => false,
    }
}
