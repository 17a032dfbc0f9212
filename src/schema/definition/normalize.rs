//! Gives the schemas of a definition the form that they have after a trip through Kubernetes' Go types.

use serde_json::{Map, Value};

use super::shapes::{Field, SCHEMA, Shape};
use crate::codec::json_type;
use crate::meta::FieldPath;
use crate::schema::trail::Trail;

/// Drops zero values and unknown keywords from each version's schema. Gives the paths of the unknown ones,
/// or the decoder's message on a wrong type.
pub(crate) fn normalize(crd: &mut Value) -> Result<Vec<String>, String> {
    let mut normalizer = Normalizer::default();
    let versions = crd
        .pointer_mut("/spec/versions")
        .and_then(Value::as_array_mut);
    for (index, version) in versions.into_iter().flatten().enumerate() {
        let Some(Value::Object(holder)) = version.get_mut("schema") else {
            continue;
        };
        holder.retain(|_, value| !value.is_null());
        if let Some(schema) = holder.get_mut("openAPIV3Schema") {
            let at = FieldPath::from("spec.versions")
                .index(index)
                .child("schema.openAPIV3Schema");
            normalizer
                .value(SCHEMA, schema, &Trail::Root(&at))
                .map_err(Mismatch::message)?;
        }
    }
    Ok(normalizer.unknown)
}

/// A value of the wrong type.
enum Mismatch {
    NeitherFlagNorSchema,
    Type {
        found: String,
        wanted: String,
        /// The innermost struct, and the fields that lead to the value, last first.
        owner: Option<&'static str>,
        fields: Vec<&'static str>,
    },
}

impl Mismatch {
    fn new(value: &Value, wanted: &str) -> Self {
        let found = match value {
            Value::Number(number) if wanted == "int64" => format!("number {number}"),
            other => json_type(other).to_owned(),
        };
        Self::Type {
            found,
            wanted: wanted.to_owned(),
            owner: None,
            fields: Vec::new(),
        }
    }

    fn within(mut self, type_name: &'static str, &(name, _, shape): &Field) -> Self {
        if let Self::Type { owner, fields, .. } = &mut self {
            // These have a decoder of their own, which forgets where it was.
            if matches!(shape, Shape::SchemaOrFlag | Shape::SchemaOrList) {
                *owner = None;
                fields.clear();
            }
            owner.get_or_insert(type_name);
            fields.push(name);
        }
        self
    }

    fn message(self) -> String {
        let Self::Type {
            found,
            wanted,
            owner,
            fields,
        } = self
        else {
            return "boolean or JSON schema expected".to_owned();
        };
        let owner = owner.unwrap_or("CustomResourceValidation");
        let path: String = fields.iter().rev().flat_map(|name| [".", name]).collect();
        format!(
            "json: cannot unmarshal {found} into Go struct field {owner}.spec.versions.schema.openAPIV3Schema{path} of type {wanted}"
        )
    }
}

#[derive(Default)]
struct Normalizer {
    unknown: Vec<String>,
}

impl Normalizer {
    /// Says whether a field with this value is written out.
    fn value(&mut self, shape: Shape, value: &mut Value, at: &Trail<'_>) -> Result<bool, Mismatch> {
        Ok(match (shape, &mut *value) {
            (_, Value::Null) => {
                *value = match shape {
                    Shape::Text => "".into(),
                    Shape::Schema | Shape::Struct(..) => Map::new().into(),
                    _ => Value::Null,
                };
                false
            }
            (Shape::Any, _) | (Shape::SchemaOrFlag, Value::Bool(_)) => true,
            (Shape::Text, Value::String(text)) => !text.is_empty(),
            (Shape::Flag, Value::Bool(flag)) => *flag,
            (Shape::Integer, Value::Number(number)) if number.is_i64() => true,
            (Shape::Float, Value::Number(number)) => {
                let float = number.as_f64().unwrap_or_default();
                *value = if float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
                    (float as i64).into()
                } else {
                    float.into()
                };
                true
            }
            (Shape::Optional(inner), _) => self.value(*inner, value, at).map(|_| true)?,
            (Shape::Schema, _) => self.value(SCHEMA, value, at)?,
            (Shape::List(_, shape), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(*shape, item, &Trail::Index(at, index))?;
                }
                !items.is_empty()
            }
            (Shape::Map(_, shape), Value::Object(entries)) => {
                for (key, entry) in entries.iter_mut() {
                    self.value(*shape, entry, &Trail::Key(at, key))?;
                }
                !entries.is_empty()
            }
            (Shape::Struct(name, known), Value::Object(fields)) => {
                self.fields(name, known, fields, at).map(|()| true)?
            }
            // Kubernetes drops the unknown keywords below these without a word.
            (Shape::SchemaOrFlag | Shape::SchemaOrList, Value::Object(_)) => {
                Self::default().value(SCHEMA, value, at)?
            }
            (Shape::SchemaOrList, Value::Array(_)) => {
                Self::default().value(Shape::List("", &Shape::Schema), value, at)?
            }
            (Shape::SchemaOrList, _) => false,
            (Shape::SchemaOrFlag, _) => return Err(Mismatch::NeitherFlagNorSchema),
            (Shape::Text, _) => return Err(Mismatch::new(value, "string")),
            (Shape::Flag, _) => return Err(Mismatch::new(value, "bool")),
            (Shape::Integer, _) => return Err(Mismatch::new(value, "int64")),
            (Shape::Float, _) => return Err(Mismatch::new(value, "float64")),
            (Shape::List(name, _) | Shape::Map(name, _), _) => {
                return Err(Mismatch::new(value, name));
            }
            (Shape::Struct(name, _), _) => return Err(Mismatch::new(value, &format!("v1.{name}"))),
        })
    }

    fn fields(
        &mut self,
        type_name: &'static str,
        known: &[Field],
        fields: &mut Map<String, Value>,
        at: &Trail<'_>,
    ) -> Result<(), Mismatch> {
        let mut mismatch = None;
        fields.retain(|name, value| {
            let at = Trail::Field(at, name);
            let Some(field) = known.iter().find(|field| field.0 == name) else {
                self.unknown.push(at.dotted().as_str().to_owned());
                return false;
            };
            self.value(field.2, value, &at).unwrap_or_else(|error| {
                mismatch.get_or_insert(error.within(type_name, field));
                true
            })
        });
        mismatch.map_or(Ok(()), Err)
    }
}
