//! Values at run time. Those of the object are views of its JSON, typed by its schema as they are read.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use base64::Engine;
use chrono::{DateTime, FixedOffset};
use ipnet::IpNet;
use serde_json::Value;

use super::library::{NamedFormat, Pattern, Question, Url, time};
use super::meter::{Error, Meter, Result, failure};
use super::types;
use crate::codec::schema::{Schema, SchemaType};
use crate::meta::Quantity;

#[derive(Clone, Debug)]
pub(crate) enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Rc<[u8]>),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(DateTime<FixedOffset>),
    Type(&'static str),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Val<'a>>>),
    Url(Rc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Quantity(Rc<Quantity>),
    Semver(Rc<semver::Version>),
    Format(&'static NamedFormat),
    Pattern(&'a Pattern),
    Question(Rc<Question>),
    /// Whether it is allowed, and why.
    Decision(bool, Rc<str>),
    /// A part of the object that does not fit its schema. Reading it is an error.
    Unfit(Rc<Error>),
    /// A variable without a value. Reading it is an error.
    Unbound,
}

#[derive(Clone, Debug)]
pub(crate) enum Text<'a> {
    Borrowed(&'a str),
    Made(Rc<str>),
}

#[derive(Clone, Debug)]
pub(crate) struct List<'a> {
    items: Items<'a>,
    /// The list's own schema, whose list type decides what `==` and `+` mean.
    pub(super) schema: Option<&'a Schema>,
}

#[derive(Clone, Debug)]
enum Items<'a> {
    Json(&'a [Value]),
    Made(Rc<Vec<Val<'a>>>),
}

#[derive(Clone, Debug)]
pub(crate) enum Map<'a> {
    Json(&'a serde_json::Map<String, Value>, Option<&'a Schema>),
    /// Each entry keeps its key as it was given.
    Made(Rc<Entries<'a>>),
}

pub(super) type Entries<'a> = BTreeMap<Key, (Val<'a>, Val<'a>)>;

/// Numbers that are equal are one key, whatever their types.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Bool(bool),
    Whole(i128),
    Fraction(u64),
    Text(Box<str>),
}

impl<'a> Val<'a> {
    /// Without a schema, JSON is taken as it comes.
    pub(crate) fn of(json: &'a Value, schema: Option<&'a Schema>) -> Self {
        let kind = schema.map_or(SchemaType::Any, |schema| schema.kind);
        match (json, kind) {
            (Value::Null, _) => Self::Null,
            (Value::Bool(flag), SchemaType::Boolean | SchemaType::Any) => Self::Bool(*flag),
            (Value::Number(number), SchemaType::Integer | SchemaType::Number | SchemaType::Any) => {
                match (number.as_i64(), kind) {
                    (Some(whole), SchemaType::Integer | SchemaType::Any) => Self::Int(whole),
                    (None, SchemaType::Integer) => Self::unfit(json, kind),
                    _ => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
                }
            }
            (Value::String(text), SchemaType::Any) => text.as_str().into(),
            (Value::String(text), SchemaType::String) => {
                let format = schema.and_then(|schema| schema.format.as_deref());
                Self::formatted(text, format).unwrap_or_else(|error| Self::Unfit(Rc::new(error)))
            }
            (Value::Array(items), SchemaType::Array | SchemaType::Any) => Self::List(List {
                items: Items::Json(items),
                schema,
            }),
            (Value::Object(fields), SchemaType::Object | SchemaType::Any) => {
                Self::Map(Map::Json(fields, schema))
            }
            _ => Self::unfit(json, kind),
        }
    }

    fn formatted(text: &'a str, format: Option<&str>) -> Result<Self> {
        let value = match format {
            Some("duration") => time::parse_field_duration(text).map(Self::Duration),
            Some("date") => time::parse_date(text).map(Self::Timestamp),
            Some("date-time") => time::parse_field_timestamp(text).map(Self::Timestamp),
            Some("byte") => {
                let bytes = base64::prelude::BASE64_STANDARD.decode(text);
                let bytes = bytes.or_else(|_| base64::prelude::BASE64_URL_SAFE.decode(text));
                bytes.ok().map(|bytes| Self::Bytes(bytes.into()))
            }
            _ => Some(text.into()),
        };
        let format = format.unwrap_or_default();
        value.ok_or_else(|| failure(format!("Invalid {format} formatted string {text}")))
    }

    fn unfit(json: &Value, kind: SchemaType) -> Self {
        let wanted = match kind {
            SchemaType::Object => "a map for the provided schema with type=object",
            SchemaType::Array => "an array for the provided schema with type=array",
            SchemaType::String | SchemaType::Any => "string",
            SchemaType::Integer => "int",
            SchemaType::Number => "float",
            SchemaType::Boolean => "bool",
        };
        let found = match json {
            Value::Null => "<nil>",
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_i64() => "int64",
            Value::Number(_) => "float64",
            Value::String(_) => "string",
            Value::Array(_) => "[]interface {}",
            Value::Object(_) => "map[string]interface {}",
        };
        let why = format!("invalid data, expected {wanted}, got {found}");
        Self::Unfit(Rc::new(failure(why)))
    }

    /// Reads a part of the object and charges for decoding it. It fails if the part does not fit its schema.
    fn read(json: &'a Value, schema: Option<&'a Schema>, meter: &mut Meter) -> Result<Self> {
        let value = Self::of(json, schema);
        if let Value::String(text) = json
            && !matches!(value, Self::Str(_))
        {
            meter.read(text.len())?;
        }
        value.fit()
    }

    pub(super) fn fit(self) -> Result<Self> {
        match self {
            Self::Unfit(error) => Err((*error).clone()),
            Self::Unbound => Err(failure("no such attribute")),
            value => Ok(value),
        }
    }

    pub(crate) fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub(super) fn list(items: Vec<Self>) -> Self {
        Self::List(List::made(items, None))
    }

    pub(super) fn map(entries: Entries<'a>) -> Self {
        Self::Map(Map::Made(Rc::new(entries)))
    }

    /// A map of named values.
    pub(crate) fn record(fields: impl Iterator<Item = (&'a str, Self)>) -> Self {
        let entry = |(name, value): (&'a str, Self)| (Key::Text(name.into()), (name.into(), value));
        Self::map(fields.map(entry).collect())
    }

    /// Wraps text that a function has made, and charges for each byte.
    pub(super) fn text(text: impl Into<Rc<str>>, meter: &mut Meter) -> Result<Self> {
        let text = text.into();
        meter.tick(text.len())?;
        Ok(Self::Str(Text::Made(text)))
    }

    pub(super) fn key(&self, meter: &mut Meter) -> Result<Key> {
        Ok(match self {
            Self::Bool(flag) => Key::Bool(*flag),
            Self::Int(number) => Key::Whole((*number).into()),
            Self::Uint(number) => Key::Whole((*number).into()),
            Self::Double(number) if *number as i128 as f64 == *number => {
                Key::Whole(*number as i128)
            }
            Self::Double(number) => Key::Fraction(number.to_bits()),
            Self::Str(text) => {
                meter.tick(text.len())?;
                Key::Text((**text).into())
            }
            other => {
                return Err(failure(format!(
                    "unsupported key type: {}",
                    other.type_name()
                )));
            }
        })
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) | Self::Pattern(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Duration(_) => types::DURATION,
            Self::Timestamp(_) => types::TIMESTAMP,
            Self::Type(_) => "type",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Url(_) => types::URL,
            Self::Ip(_) => types::IP,
            Self::Cidr(_) => types::CIDR,
            Self::Quantity(_) => types::QUANTITY,
            Self::Semver(_) => types::SEMVER,
            Self::Format(_) => types::FORMAT,
            Self::Question(_) => types::AUTHORIZER,
            Self::Decision(..) => types::DECISION,
            Self::Unfit(_) | Self::Unbound => "error",
        }
    }
}

impl<'a> From<&'a str> for Val<'a> {
    fn from(text: &'a str) -> Self {
        Self::Str(Text::Borrowed(text))
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Made(text) => text,
        }
    }
}

impl<'a> List<'a> {
    pub(super) fn made(items: Vec<Val<'a>>, schema: Option<&'a Schema>) -> Self {
        Self {
            items: Items::Made(Rc::new(items)),
            schema,
        }
    }

    pub(super) fn len(&self) -> usize {
        match &self.items {
            Items::Json(items) => items.len(),
            Items::Made(items) => items.len(),
        }
    }

    pub(super) fn at(&self, index: usize, meter: &mut Meter) -> Result<Val<'a>> {
        let schema = self.schema.and_then(|list| list.items.as_deref());
        let item = match &self.items {
            Items::Json(items) => items.get(index).map(|item| Val::read(item, schema, meter)),
            Items::Made(items) => items.get(index).cloned().map(Ok),
        };
        item.unwrap_or_else(|| Err(failure(format!("index out of bounds: {index}"))))
    }

    /// Reads all items, and charges one unit of cost for each.
    pub(super) fn to_vec(&self, meter: &mut Meter) -> Result<Vec<Val<'a>>> {
        meter.charge(self.len() as u64)?;
        (0..self.len()).map(|index| self.at(index, meter)).collect()
    }
}

impl<'a> Map<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(fields, _) => fields.len(),
            Self::Made(entries) => entries.len(),
        }
    }

    /// An object goes by the unescaped `property`, and a null in it counts as absent. A map goes by `name`.
    pub(super) fn field(
        &self,
        name: &str,
        property: &str,
        meter: &mut Meter,
    ) -> Result<Option<Val<'a>>> {
        match self {
            Self::Json(_, Some(schema)) if !schema.properties.is_empty() => {
                let value = self.get(&property.into(), meter)?;
                Ok(value.filter(|value| !matches!(value, Val::Null)))
            }
            _ => self.get(&name.into(), meter),
        }
    }

    pub(super) fn get(&self, key: &Val, meter: &mut Meter) -> Result<Option<Val<'a>>> {
        match (self, key) {
            (Self::Json(fields, schema), Val::Str(name)) => {
                meter.read(name.len())?;
                let value = fields.get(&**name);
                value
                    .map(|value| Val::read(value, field_schema(*schema, name), meter))
                    .transpose()
            }
            (Self::Json(..), _) => Ok(None),
            (Self::Made(entries), _) => {
                Ok(entries.get(&key.key(meter)?).map(|entry| entry.1.clone()))
            }
        }
    }

    /// Keys and values, in the order of the keys. A value may be unfit.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Val<'a>, Val<'a>)> {
        let (json, made) = match self {
            Self::Json(fields, schema) => (Some((*fields, *schema)), None),
            Self::Made(entries) => (None, Some(entries.values().cloned())),
        };
        let json = json.into_iter().flat_map(|(fields, schema)| {
            fields.iter().map(move |(name, value)| {
                (
                    name.as_str().into(),
                    Val::of(value, field_schema(schema, name)),
                )
            })
        });
        json.chain(made.into_iter().flatten())
    }
}

fn field_schema<'a>(object: Option<&'a Schema>, name: &str) -> Option<&'a Schema> {
    object?.field(name).map(|field| &**field)
}
