//! The result of an expression as JSON, spelled as a schema's formats spell it.

use base64::Engine;
use serde_json::Value;

use super::library::time::{show_duration, show_timestamp};
use super::meter::{Meter, Result, failure};
use super::value::{Map, Val};
use crate::codec::{self, MAX_OBJECT_BYTES};

impl Val<'_> {
    /// Gives none for an empty optional. It fails for a value that no object has room for.
    pub(crate) fn to_json(&self) -> Result<Option<Value>> {
        let mut meter = Meter::default();
        // A byte takes one tick, and a unit has ten.
        meter.restart(MAX_OBJECT_BYTES as u64 / 10);
        self.encode(&mut meter)
    }

    fn encode(&self, meter: &mut Meter) -> Result<Option<Value>> {
        meter.tick(2)?;
        let json = match self {
            Self::Optional(None) => return Ok(None),
            Self::Optional(Some(value)) => return value.encode(meter),
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => (*number).into(),
            Self::Uint(number) => i64::try_from(*number)
                .map_err(|_| failure(format!("{number} is too large for an integer field")))?
                .into(),
            Self::Double(number) if number.is_finite() => codec::number(*number),
            Self::Double(number) => return Err(failure(format!("JSON cannot hold {number}"))),
            Self::Str(text) => {
                meter.tick(text.len())?;
                (&**text).into()
            }
            Self::Bytes(bytes) => {
                meter.tick(bytes.len())?;
                base64::prelude::BASE64_STANDARD.encode(bytes).into()
            }
            Self::Duration(nanoseconds) => show_duration(*nanoseconds).into(),
            Self::Timestamp(moment) => show_timestamp(moment).into(),
            Self::List(list) => {
                let mut items = Vec::with_capacity(list.len());
                for index in 0..list.len() {
                    items.extend(list.at(index, meter)?.encode(meter)?);
                }
                items.into()
            }
            Self::Map(map) => encode_map(map, meter)?,
            Self::Unfit(error) => return Err((**error).clone()),
            other => {
                let kind = other.type_name();
                return Err(failure(format!("JSON cannot hold a {kind}")));
            }
        };
        Ok(Some(json))
    }
}

fn encode_map(map: &Map<'_>, meter: &mut Meter) -> Result<Value> {
    // A part of the object keeps its own spelling of times and durations.
    if let Map::Json(fields, _) = map {
        let copy = Value::Object((*fields).clone());
        meter.tick(codec::copy_cost(&copy))?;
        return Ok(copy);
    }
    let mut fields = serde_json::Map::new();
    for (key, value) in map.entries() {
        let Val::Str(name) = key else {
            return Err(failure("the keys of a JSON object must be strings"));
        };
        meter.tick(name.len() + 16)?;
        fields.extend(value.encode(meter)?.map(|value| (name.to_string(), value)));
    }
    Ok(fields.into())
}
