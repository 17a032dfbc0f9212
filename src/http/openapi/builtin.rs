//! The OpenAPI definitions of built-in types.

use serde_json::{Map, Value, json};

use super::dialect::{Dialect, meta_name, record_name};
use crate::http::discovery::GroupVersionKind;
use crate::meta::KubernetesVersion;
use crate::schema::ListType;
use crate::schema::builtin::{Field, Record, Type};

pub(super) const KINDS: &str = "x-kubernetes-group-version-kind";

/// Definitions by name. Adding a type adds all that it refers to.
pub(super) struct Definitions {
    dialect: Dialect,
    kubernetes: KubernetesVersion,
    /// By type and field. That of the type itself has the empty name.
    descriptions: Value,
    pub found: Map<String, Value>,
}

impl Definitions {
    /// Starts with the types that any resource's paths and schema may refer to.
    pub(super) fn common(dialect: Dialect, kubernetes: KubernetesVersion) -> Self {
        let found = Map::from_iter([(meta_name("Patch"), json!({"type": "object"}))]);
        let descriptions = serde_json::from_str(include_str!("../../../schemas/descriptions.json"))
            .expect("the embedded descriptions are well formed");
        let mut definitions = Self {
            dialect,
            kubernetes,
            descriptions,
            found,
        };
        definitions.add(Record::known("meta.v1.ListMeta"));
        for (name, group, kind) in [
            ("meta.v1.DeleteOptions", "", "DeleteOptions"),
            ("meta.v1.Status", "", "Status"),
            ("autoscaling.v1.Scale", "autoscaling", "Scale"),
        ] {
            let kind = GroupVersionKind {
                group,
                version: "v1",
                kind,
            };
            definitions.add_kind(Record::known(name), kind);
        }
        definitions
    }

    pub(super) fn add_kind(&mut self, record: &Record, kind: GroupVersionKind<'_>) {
        let name = self.add(record);
        self.found[&name][KINDS] = json!([kind]);
    }

    fn add(&mut self, record: &Record) -> String {
        let name = record_name(record);
        if !self.found.contains_key(&name) {
            // The name is taken first, because the schema inside a CRD refers to itself.
            self.found.insert(name.clone(), json!({}));
            if !record.is_union() {
                self.found[&name] = self.describe(record);
            }
        }
        name
    }

    fn describe(&mut self, record: &Record) -> Value {
        let mut definition = json!({"type": "object"});
        set(&mut definition, "description", self.description(record, ""));
        for (&name, field) in record.fields() {
            if field.since <= self.kubernetes {
                let mut property = self.property(field);
                set(&mut property, "description", self.description(record, name));
                definition["properties"][name] = property;
            }
        }
        let required = record.fields().iter().filter(|(_, field)| field.required);
        let required: Vec<_> = required.map(|(&name, _)| name).collect();
        set(&mut definition, "required", required);
        set(&mut definition, "x-kubernetes-map-type", record.map_type());
        definition
    }

    /// The fields that every kind has are described once, under `*`.
    fn description(&self, record: &Record, field: &str) -> Option<&str> {
        let own = self.descriptions[format!("{record:?}")][field].as_str();
        let is_kind = ["apiVersion", "kind", "metadata"]
            .iter()
            .all(|name| record.fields().contains_key(name));
        own.or(self.descriptions["*"][field].as_str().filter(|_| is_kind))
    }

    fn property(&mut self, field: &Field) -> Value {
        let mut property = self.schema(&field.holds);
        let list_type = field.list_type.map(|list_type| match list_type {
            ListType::Atomic => "atomic",
            ListType::Set => "set",
            ListType::Map => "map",
        });
        set(&mut property, "x-kubernetes-list-type", list_type);
        set(
            &mut property,
            "x-kubernetes-list-map-keys",
            field.list_map_keys.clone(),
        );
        set(&mut property, "x-kubernetes-map-type", field.map_type);
        set(
            &mut property,
            "x-kubernetes-patch-strategy",
            field.patch_strategy,
        );
        set(
            &mut property,
            "x-kubernetes-patch-merge-key",
            field.merge_key,
        );
        if self.dialect == Dialect::V3 {
            set(&mut property, "enum", field.allowed_values.clone());
            set(&mut property, "default", field.default.clone());
        }
        property
    }

    fn schema(&mut self, holds: &Type) -> Value {
        let scalar = |kind: &str, format: &str| json!({"type": kind, "format": format});
        let dialect = self.dialect;
        let text_or = |other: &str| match dialect {
            Dialect::V2 => json!({"type": "string"}),
            Dialect::V3 => json!({"oneOf": [{"type": "string"}, {"type": other}]}),
        };
        let (name, definition) = match holds {
            Type::String => return json!({"type": "string"}),
            Type::Bool => return json!({"type": "boolean"}),
            Type::Int32 => return scalar("integer", "int32"),
            Type::Int64 => return scalar("integer", "int64"),
            Type::Float64 => return scalar("number", "double"),
            Type::Bytes => return scalar("string", "byte"),
            Type::Json => return json!({"x-kubernetes-preserve-unknown-fields": true}),
            Type::List(item) => return json!({"type": "array", "items": self.schema(item)}),
            Type::Map(value) => {
                return json!({"type": "object", "additionalProperties": self.schema(value)});
            }
            Type::Record(record) => return dialect.open_reference(&self.add(record)),
            Type::Time => (meta_name("Time"), scalar("string", "date-time")),
            Type::MicroTime => (meta_name("MicroTime"), scalar("string", "date-time")),
            Type::Quantity => {
                let name = "io.k8s.apimachinery.pkg.api.resource.Quantity";
                (name.to_owned(), text_or("number"))
            }
            Type::IntOrString => {
                let mut definition = text_or("integer");
                definition["format"] = "int-or-string".into();
                let name = "io.k8s.apimachinery.pkg.util.intstr.IntOrString";
                (name.to_owned(), definition)
            }
        };
        let reference = dialect.open_reference(&name);
        self.found.insert(name, definition);
        reference
    }
}

/// Sets a keyword, unless its value is null or an empty list.
fn set(schema: &mut Value, keyword: &str, value: impl Into<Value>) {
    let value = value.into();
    if !value.is_null() && !value.as_array().is_some_and(Vec::is_empty) {
        schema[keyword] = value;
    }
}

/// The definition of a list whose items have the definition `item`.
pub(super) fn list_definition(dialect: Dialect, item: &str, kind: GroupVersionKind<'_>) -> Value {
    json!({
        "type": "object",
        "required": ["items"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": dialect.open_reference(&meta_name("ListMeta")),
            "items": {"type": "array", "items": dialect.reference(item)},
        },
        KINDS: [kind],
    })
}
