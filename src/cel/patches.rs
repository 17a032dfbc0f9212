//! What the mutations of an admission policy are written with: `Object{...}`, `JSONPatch{...}`, and their JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cel::common::ast::{EntryExpr, StructExpr};
use serde_json::Value;

use super::check::{Checker, Typed};
use super::declared::unescape;
use super::meter::{Meter, Result, failure};
use super::tree::{Element, Literal, Op};
use super::value::Map;
use super::{Type, Val};
use crate::codec::MAX_OBJECT_BYTES;

pub(crate) const OBJECT: &str = "Object";
pub(crate) const JSON_PATCH: &str = "JSONPatch";
/// Stands for all types such as `Object.spec.containers`.
const OBJECT_PART: &str = "Object.*";
/// The entry in which such an object keeps the name of its type. No field has this name.
const TYPE_NAME: &str = "\0type";

impl<'s> Checker<'s> {
    /// Both types are maps at run time. None if the name is of neither.
    pub(super) fn patch_literal(&mut self, literal: &StructExpr) -> Option<Typed<'s>> {
        let name = match literal.type_name.as_str() {
            OBJECT => OBJECT,
            JSON_PATCH => JSON_PATCH,
            part => part.starts_with("Object.").then_some(OBJECT_PART)?,
        };
        let text = |text: &str| {
            Typed::new(Op::Literal(Literal::String(text.into())), Type::String, 0).node
        };
        let mut entries = Vec::with_capacity(literal.entries.len() + 1);
        if name != JSON_PATCH {
            let own_name = Element {
                value: text(&literal.type_name),
                optional: false,
            };
            entries.push((text(TYPE_NAME), own_name));
        }
        let mut nesting = 0;
        for entry in &literal.entries {
            let EntryExpr::StructField(field) = &entry.expr else {
                continue;
            };
            let wanted = match (name, field.field.as_str()) {
                (JSON_PATCH, "op" | "path" | "from") => Type::String,
                (JSON_PATCH, other) if other != "value" => {
                    return Some(self.refuse(entry.id, format!("undefined field '{other}'")));
                }
                _ => Type::Dyn,
            };
            let wanted = if field.optional {
                Type::optional(wanted)
            } else {
                wanted
            };
            let value = self.expect(&field.value, &wanted);
            nesting = nesting.max(value.nesting);
            let element = Element {
                value: value.node,
                optional: field.optional,
            };
            entries.push((text(&unescape(&field.field)), element));
        }
        Some(Typed::new(
            Op::Map(entries),
            Type::Opaque(name),
            nesting + 1,
        ))
    }
}

/// A value can hold the same large part many times over, so this fails beyond the size of an object.
pub(crate) fn patch_to_json(value: &Val) -> Result<Value> {
    let mut meter = Meter::default();
    meter.restart(MAX_OBJECT_BYTES as u64 / 2);
    to_json(value, None, &mut meter)
}

/// Below an object, `place` is the way from its type to the value, which is the name that an object there must have.
fn to_json(value: &Val, place: Option<&str>, meter: &mut Meter) -> Result<Value> {
    meter.charge(1)?;
    Ok(match value {
        Val::Null => Value::Null,
        Val::Bool(flag) => (*flag).into(),
        Val::Int(number) => (*number).into(),
        Val::Uint(number) => (*number).into(),
        Val::Double(number) if number.is_finite() => (*number).into(),
        Val::Str(text) => {
            meter.tick(text.len())?;
            (**text).into()
        }
        Val::Bytes(bytes) => {
            meter.tick(bytes.len())?;
            BASE64_STANDARD.encode(bytes).into()
        }
        Val::List(list) => {
            let items = (0..list.len()).map(|index| to_json(&list.at(index, meter)?, place, meter));
            items.collect::<Result<_>>()?
        }
        Val::Map(map) => fields_to_json(map, place, meter)?,
        other => {
            let name = other.type_name();
            return Err(failure(format!("this {name} has no form in JSON")));
        }
    })
}

fn fields_to_json(map: &Map, place: Option<&str>, meter: &mut Meter) -> Result<Value> {
    let own_name = match map.get(&TYPE_NAME.into(), meter)? {
        Some(Val::Str(name)) => Some(name),
        _ => None,
    };
    if let Some((name, place)) = own_name
        .as_deref()
        .zip(place)
        .filter(|(name, place)| name != place)
    {
        return Err(failure(format!(
            "type mismatch: unexpected type name {name:?}, expected {place:?}, which matches field name path from root Object type"
        )));
    }
    let place = own_name.as_deref().or(place);
    let mut fields = serde_json::Map::new();
    for (key, value) in map.entries() {
        let Val::Str(name) = key else {
            return Err(failure("the keys of a map must be strings"));
        };
        if &*name != TYPE_NAME {
            meter.tick(name.len() + place.map_or(0, str::len))?;
            let place = place.map(|place| format!("{place}.{}", &*name));
            fields.insert(
                (*name).to_owned(),
                to_json(&value.fit()?, place.as_deref(), meter)?,
            );
        }
    }
    Ok(fields.into())
}
