//! Turns the JSON of a built-in kind into protobuf.
//!
//! Stored objects have been normalized, so a value always has the shape of its type. A null is left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Value, json};

use super::MAGIC;
use crate::meta::{Lookup, split_api_version};
use crate::schema::builtin::{Record, Type};

const LIST_METADATA: u32 = 1;
const LIST_ITEMS: u32 = 2;

/// The message that objects of one kind are sent as.
#[derive(Clone, Copy)]
pub(crate) enum Message {
    Whole(&'static Record),
    PartialObjectMetadata,
}

impl Message {
    /// None for a kind that has no protobuf form.
    pub(crate) fn of(api_version: &str, kind: &str) -> Option<Self> {
        match (split_api_version(api_version), kind) {
            (("", _), "Status") => Some(Self::Whole(Record::known("meta.v1.Status"))),
            (("meta.k8s.io", _), "PartialObjectMetadata") => Some(Self::PartialObjectMetadata),
            // These types have fields of crdlite's own, which protobuf would lose.
            (("storagemigration.k8s.io", _), _) => None,
            ((group, version), _) => Record::of_kind(group, version, kind).map(Self::Whole),
        }
    }

    /// Appends an object as an item of a list.
    pub(crate) fn put_item(self, object: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        put_bytes(LIST_ITEMS, &self.body(object)?, out);
        Ok(())
    }

    fn body(self, object: &Value) -> Result<Vec<u8>, String> {
        match self {
            Self::Whole(record) => record_body(record, object),
            Self::PartialObjectMetadata => {
                let metadata = Type::Record(Record::known("meta.v1.ObjectMeta"));
                let mut body = Vec::new();
                put_value(1, &metadata, &object["metadata"], &mut body)?;
                Ok(body)
            }
        }
    }
}

/// An object, a list or a `Status`, in its envelope.
pub(crate) fn encode(object: &Value) -> Result<Vec<u8>, String> {
    let (api_version, kind) = (object.text("apiVersion"), object.text("kind"));
    let item_kind = kind.strip_suffix("List");
    let message = Message::of(api_version, item_kind.unwrap_or(kind))
        .ok_or_else(|| format!("a {kind} of {api_version} has no protobuf form"))?;
    if item_kind.is_none() {
        let body = message.body(object)?;
        return Ok([envelope_head(object, body.len()), body].concat());
    }
    let mut items = Vec::new();
    for item in object.list("items") {
        message.put_item(item, &mut items)?;
    }
    Ok([list_head(object, items.len())?, items].concat())
}

/// All that precedes the items of a list, given their length.
pub(crate) fn list_head(list: &Value, item_bytes: usize) -> Result<Vec<u8>, String> {
    let holds = Type::Record(Record::known("meta.v1.ListMeta"));
    let mut metadata = Vec::new();
    put_value(LIST_METADATA, &holds, &list["metadata"], &mut metadata)?;
    Ok([envelope_head(list, metadata.len() + item_bytes), metadata].concat())
}

/// One event of a watch, after four bytes that give its length. `object` is in its envelope.
pub(crate) fn watch_frame(kind: &str, object: &[u8]) -> Vec<u8> {
    let mut raw = Vec::new();
    put_bytes(1, object, &mut raw);
    let mut event = Vec::new();
    put_bytes(1, kind.as_bytes(), &mut event);
    put_bytes(2, &raw, &mut event);
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

fn envelope_head(object: &Value, body_bytes: usize) -> Vec<u8> {
    let mut names = Vec::new();
    put_bytes(1, object.text("apiVersion").as_bytes(), &mut names);
    put_bytes(2, object.text("kind").as_bytes(), &mut names);
    let mut head = MAGIC.to_vec();
    put_bytes(1, &names, &mut head);
    encode_key(2, WireType::LengthDelimited, &mut head);
    encode_varint(body_bytes as u64, &mut head);
    head
}

fn record_body(record: &Record, object: &Value) -> Result<Vec<u8>, String> {
    // Where a CRD's schema has "a schema or something else", JSON shows only the member that is set.
    let union = match (record.name, object) {
        ("JSONSchemaPropsOrArray", Value::Array(_)) => Some(json!({"JSONSchemas": object})),
        ("JSONSchemaPropsOrStringArray", Value::Array(_)) => Some(json!({"Property": object})),
        ("JSONSchemaPropsOrBool", Value::Bool(_)) => Some(json!({"Allows": object})),
        _ if record.is_union() => Some(json!({"Allows": true, "Schema": object})),
        _ => None,
    };
    let members = union.as_ref().unwrap_or(object).as_object();
    let mut body = Vec::new();
    for (name, value) in members.into_iter().flatten() {
        if let Some(field) = record.fields().get(name.as_str())
            && !value.is_null()
        {
            put_field(&field.proto, &field.holds, value, &mut body)?;
        }
    }
    Ok(body)
}

/// `route` leads through inline messages. Each field repeats them, and a reader merges the repeats.
fn put_field(route: &[u32], holds: &Type, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    match (route, holds, value) {
        ([], ..) => {}
        (&[number], Type::List(holds), Value::Array(items)) => {
            for item in items {
                put_value(number, holds, item, out)?;
            }
        }
        (&[number], Type::Map(holds), Value::Object(entries)) => {
            for (key, value) in entries {
                let mut entry = Vec::new();
                put_bytes(1, key.as_bytes(), &mut entry);
                put_value(2, holds, value, &mut entry)?;
                put_bytes(number, &entry, out);
            }
        }
        (&[number], ..) => put_value(number, holds, value, out)?,
        ([number, deeper @ ..], ..) => {
            let mut inline = Vec::new();
            put_field(deeper, holds, value, &mut inline)?;
            put_bytes(*number, &inline, out);
        }
    }
    Ok(())
}

fn put_value(number: u32, holds: &Type, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    let text = value.as_str().unwrap_or_default();
    match holds {
        Type::String => put_bytes(number, text.as_bytes(), out),
        Type::Bool => put_integer(number, i64::from(*value == true), out),
        Type::Int32 | Type::Int64 => put_integer(number, value.as_i64().unwrap_or(0), out),
        Type::Float64 => {
            encode_key(number, WireType::SixtyFourBit, out);
            out.extend(value.as_f64().unwrap_or(0.0).to_le_bytes());
        }
        Type::Bytes => {
            let bytes = STANDARD.decode(text).map_err(|why| why.to_string())?;
            put_bytes(number, &bytes, out);
        }
        _ => put_bytes(number, &message_body(holds, value)?, out),
    }
    Ok(())
}

/// The message of a type that is no scalar in protobuf.
fn message_body(holds: &Type, value: &Value) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    match (holds, value) {
        (Type::Record(record), _) => return record_body(record, value),
        (Type::Time | Type::MicroTime, Value::String(text)) => {
            let time = text.parse::<Timestamp>().map_err(|why| why.to_string())?;
            let nanoseconds = time.as_nanosecond();
            put_integer(1, nanoseconds.div_euclid(1_000_000_000) as i64, &mut body);
            put_integer(2, nanoseconds.rem_euclid(1_000_000_000) as i64, &mut body);
        }
        (Type::Quantity, Value::String(text)) => put_bytes(1, text.as_bytes(), &mut body),
        (Type::Quantity, Value::Number(_)) | (Type::Json, _) => {
            put_bytes(1, value.to_string().as_bytes(), &mut body);
        }
        (Type::IntOrString, Value::String(text)) => {
            put_integer(1, 1, &mut body);
            put_bytes(3, text.as_bytes(), &mut body);
        }
        (Type::IntOrString, _) => put_integer(2, value.as_i64().unwrap_or(0), &mut body),
        // A list that is a map's value has a message of its own.
        (Type::List(_), Value::Array(_)) => put_field(&[1], holds, value, &mut body)?,
        _ => {}
    }
    Ok(body)
}

fn put_integer(number: u32, value: i64, out: &mut Vec<u8>) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value.cast_unsigned(), out);
}

fn put_bytes(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}
