//! What becomes of a built-in object that Kubernetes decodes into its types and encodes again.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use super::leaves::{Precision, canonical_base64, canonical_time};
use super::{Field, MAX_RECORDS, Record, Type};
use crate::codec::json_type;
use crate::meta::{KubernetesVersion, Quantity};
use crate::schema::Schema;

/// Drops unknown and empty fields, writes those that are always written, and makes times, quantities
/// and binary data canonical. The root's `metadata` is left alone. Returns the paths of the unknown
/// fields, or the decoder's message for a value of the wrong type.
pub(crate) fn normalize(schema: &Schema, object: &mut Value) -> Result<Vec<String>, String> {
    normalize_as(KubernetesVersion::LATEST, schema, object)
}

/// As `normalize`, where the fields that came after `version` are unknown.
pub(crate) fn normalize_as(
    version: KubernetesVersion,
    schema: &Schema,
    object: &mut Value,
) -> Result<Vec<String>, String> {
    let record = schema.record.and_then(|any| any.downcast_ref::<Record>());
    let (Some(record), Value::Object(fields)) = (record, object) else {
        return Err("expected an object of a built-in kind".to_owned());
    };
    let mut walk = Walk {
        version,
        ..Walk::default()
    };
    walk.record(record, fields, None)?;
    Ok(walk.unknown)
}

/// Where a value is: one link for each step from the root.
struct Place<'a> {
    parent: Option<&'a Place<'a>>,
    step: Step<'a>,
    owner: &'static Record,
    field: &'static Field,
}

enum Step<'a> {
    Field(&'a str),
    Key(&'a str),
    Index(usize),
}

impl<'a> Place<'a> {
    fn inside(&'a self, step: Step<'a>) -> Self {
        let parent = Some(self);
        Self {
            parent,
            step,
            ..*self
        }
    }

    /// With a leading dot. Type errors name fields alone, without keys and indexes.
    fn path(&self, fields_only: bool) -> String {
        let parent = self.parent.map(|parent| parent.path(fields_only));
        let parent = parent.unwrap_or_default();
        match self.step {
            Step::Key(_) | Step::Index(_) if fields_only => parent,
            Step::Field(name) | Step::Key(name) => format!("{parent}.{name}"),
            Step::Index(index) => format!("{parent}[{index}]"),
        }
    }

    fn mismatch(&self, expected: &Type, found: &Value) -> String {
        let is_numeric = matches!(expected, Type::Int32 | Type::Int64 | Type::IntOrString);
        let found = match found {
            Value::Number(number) if is_numeric => &format!("number {number}"),
            other => json_type(other),
        };
        let renamed = self.field.go_type.and_then(|name| match self.step {
            Step::Field(_) => Some(name),
            _ => name.split_once(']').map(|(_, element)| element),
        });
        let expected = renamed.map_or_else(|| go_name(expected), str::to_owned);
        let (owner, path) = (self.owner.name, self.path(true));
        format!(
            "json: cannot unmarshal {found} into Go struct field {owner}{path} of type {expected}"
        )
    }
}

fn go_name(holds: &Type) -> String {
    let name = match holds {
        Type::String | Type::Time | Type::MicroTime => "string",
        Type::Bool => "bool",
        Type::Int32 | Type::IntOrString => "int32",
        Type::Int64 => "int64",
        Type::Float64 => "float64",
        Type::Bytes => "[]uint8",
        Type::Quantity => "resource.Quantity",
        Type::Json => "runtime.RawExtension",
        Type::List(item) => return format!("[]{}", go_name(item)),
        Type::Map(value) => return format!("map[string]{}", go_name(value)),
        Type::Record(record) => {
            let version = record.package.rsplit('.').next().unwrap_or_default();
            return format!("{version}.{}", record.name);
        }
    };
    name.to_owned()
}

#[derive(Default)]
struct Walk {
    version: KubernetesVersion,
    unknown: Vec<String>,
    records: usize,
}

impl Walk {
    fn record(
        &mut self,
        record: &'static Record,
        object: &mut Map<String, Value>,
        parent: Option<&Place<'_>>,
    ) -> Result<(), String> {
        self.records += 1;
        if self.records > MAX_RECORDS {
            return Err(format!("more than {MAX_RECORDS} nested objects"));
        }
        let is_left_alone = |name: &str| parent.is_none() && name == "metadata";
        for (&name, field) in record.fields() {
            if field.always && !is_left_alone(name) && !object.contains_key(name) {
                object.insert(name.to_owned(), Value::Null);
            }
        }
        let mut outcome = Ok(());
        object.retain(|name, value| {
            if outcome.is_err() || is_left_alone(name) {
                return true;
            }
            let field = record.fields().get(name.as_str());
            // A newer client's protobuf has the empty values of such fields too.
            let Some(field) =
                field.filter(|field| field.since <= self.version || field.omits(value))
            else {
                let parent = parent.map(|place| place.path(false)).unwrap_or_default();
                let path = format!("{parent}.{name}");
                self.unknown.push(path.chars().skip(1).collect());
                return false;
            };
            if !(field.pointer && value.is_null()) {
                let place = Place {
                    parent,
                    step: Step::Field(name),
                    owner: record,
                    field,
                };
                outcome = self.value(&field.holds, value, &place);
            }
            !field.omits(value)
        });
        outcome
    }

    fn value(&mut self, holds: &Type, value: &mut Value, at: &Place<'_>) -> Result<(), String> {
        if value.is_null() {
            *value = zero(holds);
        }
        let is_int32 = |number: Option<i64>| number.is_some_and(|n| i32::try_from(n).is_ok());
        match (holds, &mut *value) {
            (Type::Json, _)
            | (_, Value::Null)
            | (Type::String | Type::IntOrString, Value::String(_))
            | (Type::Bool, Value::Bool(_))
            | (Type::Float64, Value::Number(_)) => {}
            (Type::Int64, Value::Number(number)) if number.is_i64() => {}
            (Type::Int32 | Type::IntOrString, Value::Number(n)) if is_int32(n.as_i64()) => {}
            (Type::Bytes, Value::String(text)) => *text = canonical_base64(text)?,
            (Type::Bytes, Value::Array(items)) => {
                let byte = |item: &Value| u8::try_from(item.as_u64()?).ok();
                let bytes: Option<Vec<u8>> = items.iter().map(byte).collect();
                let bytes = bytes.ok_or_else(|| at.mismatch(holds, value))?;
                *value = STANDARD.encode(bytes).into();
            }
            (Type::Time, Value::String(text)) => {
                *value = canonical_time(text, Precision::Seconds)?.into();
            }
            (Type::MicroTime, Value::String(text)) => {
                *value = canonical_time(text, Precision::Microseconds)?.into();
            }
            (Type::Quantity, _) => *value = canonical_quantity(value, at.field)?.into(),
            // Storage does not tell an empty list or map from an absent one.
            (Type::List(_), Value::Array(items)) if items.is_empty() => *value = Value::Null,
            (Type::Map(_), Value::Object(entries)) if entries.is_empty() => *value = Value::Null,
            (Type::List(holds), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(holds, item, &at.inside(Step::Index(index)))?;
                }
            }
            (Type::Map(holds), Value::Object(entries)) => {
                for (key, entry) in entries {
                    self.value(holds, entry, &at.inside(Step::Key(key)))?;
                }
            }
            (Type::Record(record), Value::Object(_)) if record.is_opaque() => {}
            (Type::Record(record), Value::Object(fields)) => {
                self.record(record, fields, Some(at))?;
            }
            _ => return Err(at.mismatch(holds, value)),
        }
        Ok(())
    }
}

fn zero(holds: &Type) -> Value {
    match holds {
        Type::String | Type::Bytes => "".into(),
        Type::Bool => false.into(),
        Type::Int32 | Type::Int64 | Type::Float64 | Type::IntOrString => 0.into(),
        Type::Quantity => "0".into(),
        Type::Record(_) => Map::new().into(),
        Type::Time | Type::MicroTime | Type::Json | Type::List(_) | Type::Map(_) => Value::Null,
    }
}

fn canonical_quantity(value: &Value, field: &Field) -> Result<String, String> {
    let quantity = match value {
        Value::String(text) => Quantity::parse(text.trim()),
        other => Quantity::parse(&other.to_string()),
    }?;
    Ok(match field.go_type {
        // Requests, limits and capacities are counted in thousandths.
        Some("v1.ResourceList") => quantity.round_up_to(-3).to_string(),
        _ => quantity.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(name: &'static str, mut object: Value) -> Result<(Value, Vec<String>), String> {
        let unknown = normalize(&Record::known(name).schema(), &mut object)?;
        Ok((object, unknown))
    }

    #[test]
    fn empty_fields_go_or_stay_as_in_kubernetes() {
        let cases = [
            (
                "apps.v1.Deployment",
                json!({"metadata": {"odd": ""}, "spec": {"replicas": 0, "paused": false}}),
                json!({"metadata": {"odd": ""}, "status": {}, "spec": {
                    "replicas": 0, "selector": null, "strategy": {},
                    "template": {"metadata": {}, "spec": {"containers": null}}}}),
            ),
            (
                "core.v1.Container",
                json!({"image": "", "args": [], "command": [null], "securityContext": {}, "lifecycle": null}),
                json!({"name": "", "command": [""], "securityContext": {}, "resources": {}}),
            ),
            ("rbac.v1.Role", json!({"rules": []}), json!({"rules": null})),
            (
                "core.v1.Secret",
                json!({"data": {"a": null, "b": [1, 2]}, "stringData": {}}),
                json!({"data": {"a": "", "b": "AQI="}}),
            ),
            (
                "core.v1.ResourceRequirements",
                json!({"limits": {"cpu": 0.5, "memory": "1024Mi", "tiny": "1n"}}),
                json!({"limits": {"cpu": "500m", "memory": "1Gi", "tiny": "1m"}}),
            ),
            (
                "core.v1.EventSeries",
                json!({}),
                json!({"lastObservedTime": null}),
            ),
        ];
        for (name, given, want) in cases {
            assert_eq!(run(name, given), Ok((want, vec![])), "{name}");
        }
    }

    #[test]
    fn unknown_fields_are_dropped_and_named() {
        let pod = json!({"extra": 1, "spec": {"containers": [{"name": "a", "Image": "b"}]}});
        let (pod, unknown) = run("core.v1.Pod", pod).unwrap();
        assert_eq!(unknown, ["extra", "spec.containers[0].Image"]);
        let spec = json!({"containers": [{"name": "a", "resources": {}}]});
        assert_eq!(pod, json!({"spec": spec, "status": {}}));
    }

    #[test]
    fn wrong_types_get_the_decoders_message() {
        #[rustfmt::skip]
        let cases = [
            (json!(1), "number into Go struct field Pod.spec of type v1.PodSpec"),
            (json!({"containers": {}}), "object into Go struct field PodSpec.spec.containers of type []v1.Container"),
            (json!({"containers": ["a"]}), "string into Go struct field PodSpec.spec.containers of type v1.Container"),
            (json!({"dnsPolicy": true}), "bool into Go struct field PodSpec.spec.dnsPolicy of type v1.DNSPolicy"),
            (json!({"nodeSelector": {"a": 1}}), "number into Go struct field PodSpec.spec.nodeSelector of type string"),
            (json!({"priority": 99_999_999_999_i64}), "number 99999999999 into Go struct field PodSpec.spec.priority of type int32"),
        ];
        for (spec, want) in cases {
            let error = run("core.v1.Pod", json!({"spec": spec})).unwrap_err();
            assert_eq!(error, format!("json: cannot unmarshal {want}"));
        }
    }

    #[test]
    fn empty_items_cannot_be_blown_up() {
        let pod = json!({"spec": {"tolerations": vec![Value::Null; MAX_RECORDS]}});
        let error = run("core.v1.Pod", pod).unwrap_err();
        assert_eq!(error, "more than 200000 nested objects");
    }
}
