//! Turns a protobuf request body of a built-in kind into the JSON that means the same. `encode` goes back.

mod encode;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use prost::encoding::decode_varint;
use serde_json::{Map, Value};

pub(crate) use self::encode::{Message, encode, list_head, watch_frame};
use super::builtin::{MAX_RECORDS, Precision, Record, Type, time_text};
use crate::codec::{self, MAX_DEPTH};
use crate::meta::split_api_version;

const MAGIC: &[u8] = b"k8s\0";

/// Decodes an envelope. Fields of a newer Kubernetes are skipped, and the zero values that protobuf
/// sends for absent fields are dropped.
pub(crate) fn decode(body: &[u8]) -> Result<Value, String> {
    let envelope = body.strip_prefix(MAGIC).ok_or(
        "provided data does not appear to be a protobuf message, expected prefix [107 56 115 0]",
    )?;
    let names = bytes_of(envelope, 1)?;
    let (api_version, kind) = (text(bytes_of(names, 1)?), text(bytes_of(names, 2)?));
    let (group, version) = split_api_version(&api_version);
    let record = Record::of_kind(group, version, &kind)
        .ok_or_else(|| format!("no kind {kind:?} is registered for version {api_version:?}"))?;
    let mut object = Decoder::default().record(record, bytes_of(envelope, 2)?, 1)?;
    object.insert("apiVersion".to_owned(), api_version.into());
    object.insert("kind".to_owned(), kind.into());
    let object = Value::Object(object);
    codec::check_depth(&object)?;
    Ok(object)
}

/// A field's value as the wire has it.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Varint(u64),
    Fixed64([u8; 8]),
    Bytes(&'a [u8]),
    Fixed32,
}

/// Takes one field, with its number, off the front of a message.
fn take_field<'a>(message: &mut &'a [u8]) -> Result<(u32, Wire<'a>), String> {
    const CUT_SHORT: &str = "unexpected EOF";
    let key = take_varint(message)?;
    let number = u32::try_from(key >> 3).ok().filter(|&number| number > 0);
    let number = number.ok_or("proto: illegal tag")?;
    let wire = match key & 7 {
        0 => Wire::Varint(take_varint(message)?),
        1 => {
            let bytes = message.split_off(..8).and_then(|b| b.try_into().ok());
            Wire::Fixed64(bytes.ok_or(CUT_SHORT)?)
        }
        2 => {
            let length = usize::try_from(take_varint(message)?).map_err(|_| CUT_SHORT)?;
            Wire::Bytes(message.split_off(..length).ok_or(CUT_SHORT)?)
        }
        5 => (message.split_off(..4).map(|_| Wire::Fixed32)).ok_or(CUT_SHORT)?,
        other => return Err(format!("proto: illegal wireType {other}")),
    };
    Ok((number, wire))
}

fn take_varint(bytes: &mut &[u8]) -> Result<u64, String> {
    decode_varint(bytes).map_err(|_| "proto: invalid varint".to_owned())
}

/// The last value of one field.
fn field_of(mut message: &[u8], wanted: u32) -> Result<Option<Wire<'_>>, String> {
    let mut found = None;
    while !message.is_empty() {
        let (number, wire) = take_field(&mut message)?;
        if number == wanted {
            found = Some(wire);
        }
    }
    Ok(found)
}

fn bytes_of(message: &[u8], number: u32) -> Result<&[u8], String> {
    match field_of(message, number)? {
        None => Ok(&[]),
        Some(Wire::Bytes(bytes)) => Ok(bytes),
        Some(_) => Err(WRONG_WIRE_TYPE.to_owned()),
    }
}

fn integer_of(message: &[u8], number: u32) -> Result<i64, String> {
    match field_of(message, number)? {
        None => Ok(0),
        Some(Wire::Varint(bits)) => Ok(bits.cast_signed()),
        Some(_) => Err(WRONG_WIRE_TYPE.to_owned()),
    }
}

const WRONG_WIRE_TYPE: &str = "proto: wrong wireType";

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[derive(Default)]
struct Decoder {
    records: usize,
}

impl Decoder {
    /// `depth` counts the JSON objects and arrays from the root down to this one.
    fn record(
        &mut self,
        record: &Record,
        message: &[u8],
        depth: usize,
    ) -> Result<Map<String, Value>, String> {
        self.records += 1;
        if self.records > MAX_RECORDS {
            return Err(format!("more than {MAX_RECORDS} nested objects"));
        }
        if depth > MAX_DEPTH {
            return Err(format!("exceeded max depth of {MAX_DEPTH}"));
        }
        let mut object = Map::new();
        self.fill(&mut object, record, &[], message, depth)?;
        object.retain(|name, value| {
            let field = record.fields().get(name.as_str());
            field.is_some_and(|field| !field.omits(value))
        });
        Ok(object)
    }

    /// `route` leads to the inline message whose fields these are; it is empty for the record's own.
    fn fill(
        &mut self,
        object: &mut Map<String, Value>,
        record: &Record,
        route: &[u32],
        mut message: &[u8],
        depth: usize,
    ) -> Result<(), String> {
        while !message.is_empty() {
            let (number, wire) = take_field(&mut message)?;
            let found = record.fields().iter().find_map(|(&name, field)| {
                let (&next, deeper) = field.proto.strip_prefix(route)?.split_first()?;
                (next == number).then_some((name, field, deeper.is_empty()))
            });
            match (found, wire) {
                (None, _) => {}
                (Some((name, field, true)), _) => {
                    let slot = object.entry(name).or_insert(Value::Null);
                    self.merge(slot, &field.holds, wire, depth + 1)?;
                }
                (Some(_), Wire::Bytes(inline)) => {
                    self.fill(object, record, &[route, &[number]].concat(), inline, depth)?;
                }
                (Some(_), _) => return Err(WRONG_WIRE_TYPE.to_owned()),
            }
        }
        Ok(())
    }

    /// Lists and maps arrive one item at a time; anything else replaces what came before.
    fn merge(
        &mut self,
        slot: &mut Value,
        holds: &Type,
        wire: Wire<'_>,
        depth: usize,
    ) -> Result<(), String> {
        match (holds, wire) {
            (Type::List(item), _) => {
                let mut items = match slot.take() {
                    Value::Array(items) => items,
                    _ => Vec::new(),
                };
                match (&**item, wire) {
                    (Type::Int32 | Type::Int64, Wire::Bytes(mut packed)) => {
                        while !packed.is_empty() {
                            let wire = Wire::Varint(take_varint(&mut packed)?);
                            items.push(self.value(item, wire, depth + 1)?);
                        }
                    }
                    _ => items.push(self.value(item, wire, depth + 1)?),
                }
                *slot = Value::Array(items);
            }
            (Type::Map(value), Wire::Bytes(entry)) => {
                let value = self.value(value, Wire::Bytes(bytes_of(entry, 2)?), depth + 1)?;
                // The slot is null or an object, and indexing makes null an object.
                slot[text(bytes_of(entry, 1)?)] = value;
            }
            _ => *slot = self.value(holds, wire, depth)?,
        }
        Ok(())
    }

    fn value(&mut self, holds: &Type, wire: Wire<'_>, depth: usize) -> Result<Value, String> {
        Ok(match (holds, wire) {
            (Type::Bool, Wire::Varint(bits)) => (bits != 0).into(),
            (Type::Int32, Wire::Varint(bits)) => (bits as i32).into(),
            (Type::Int64, Wire::Varint(bits)) => bits.cast_signed().into(),
            (Type::Float64, Wire::Fixed64(bytes)) => float(f64::from_le_bytes(bytes))?,
            (Type::String, Wire::Bytes(bytes)) => text(bytes).into(),
            (Type::Bytes, Wire::Bytes(bytes)) => STANDARD.encode(bytes).into(),
            (Type::Time, Wire::Bytes(message)) => time(message, Precision::Seconds)?,
            (Type::MicroTime, Wire::Bytes(message)) => time(message, Precision::Microseconds)?,
            (Type::Quantity, Wire::Bytes(message)) => match bytes_of(message, 1)? {
                [] => "0".into(),
                amount => text(amount).into(),
            },
            (Type::IntOrString, Wire::Bytes(message)) => match integer_of(message, 1)? {
                0 => (integer_of(message, 2)? as i32).into(),
                _ => text(bytes_of(message, 3)?).into(),
            },
            (Type::Json, Wire::Bytes(message)) => match bytes_of(message, 1)? {
                [] => Value::Null,
                raw => codec::json(raw)?.value,
            },
            (Type::Record(record), Wire::Bytes(message)) => {
                self.record_or_union(record, message, depth)?
            }
            // A list that is a map's value has a message of its own.
            (Type::List(_), Wire::Bytes(mut message)) => {
                let mut items = Value::Array(Vec::new());
                while !message.is_empty() {
                    if let (1, item) = take_field(&mut message)? {
                        self.merge(&mut items, holds, item, depth)?;
                    }
                }
                items
            }
            _ => return Err(WRONG_WIRE_TYPE.to_owned()),
        })
    }

    /// Where a CRD's schema has "a schema or something else", JSON shows the member that is set.
    fn record_or_union(
        &mut self,
        record: &Record,
        message: &[u8],
        depth: usize,
    ) -> Result<Value, String> {
        let members = match record.name {
            "JSONSchemaPropsOrArray" => ["JSONSchemas", "Schema"],
            "JSONSchemaPropsOrBool" => ["Schema", "Allows"],
            "JSONSchemaPropsOrStringArray" => ["Property", "Schema"],
            _ => return Ok(self.record(record, message, depth)?.into()),
        };
        let mut union = self.record(record, message, depth - 1)?;
        let set = members.iter().find_map(|&member| union.remove(member));
        Ok(set.unwrap_or_default())
    }
}

fn float(number: f64) -> Result<Value, String> {
    let finite = number.is_finite().then(|| codec::number(number));
    finite.ok_or_else(|| format!("unsupported value: {number}"))
}

fn time(message: &[u8], precision: Precision) -> Result<Value, String> {
    if message.is_empty() {
        return Ok(Value::Null);
    }
    let time = Timestamp::new(integer_of(message, 1)?, integer_of(message, 2)? as i32);
    let time = time.map_err(|_| "a time is out of range")?;
    Ok(time_text(time, precision).into())
}

#[cfg(test)]
pub(crate) mod tests;
