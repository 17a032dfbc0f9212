//! Brings metadata into the one form that Kubernetes' typed `ObjectMeta` can hold.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::format_time;

/// The type of a field. The names are Go's, which the messages quote.
#[derive(Clone, Copy)]
enum Type {
    /// Dropped when empty.
    Text(&'static str),
    /// Present even when empty.
    RequiredText(&'static str),
    /// Dropped when zero.
    Count,
    Integer,
    Boolean,
    Time,
    TextMap,
    TextList,
    Records(&'static Record),
    Any,
}

struct Record {
    name: &'static str,
    fields: &'static [(&'static str, Type)],
}

const TEXT: Type = Type::Text("string");

const OBJECT_META: Record = Record {
    name: "ObjectMeta",
    fields: &[
        ("name", TEXT),
        ("namespace", TEXT),
        ("labels", Type::TextMap),
        ("annotations", Type::TextMap),
        ("uid", Type::Text("types.UID")),
        ("resourceVersion", TEXT),
        ("generation", Type::Count),
        ("creationTimestamp", Type::Time),
        ("managedFields", Type::Records(&MANAGED_FIELDS_ENTRY)),
        ("finalizers", Type::TextList),
        ("ownerReferences", Type::Records(&OWNER_REFERENCE)),
        ("generateName", TEXT),
        ("deletionTimestamp", Type::Time),
        ("deletionGracePeriodSeconds", Type::Integer),
        ("selfLink", TEXT),
    ],
};

const OWNER_REFERENCE: Record = Record {
    name: "OwnerReference",
    fields: &[
        ("apiVersion", Type::RequiredText("string")),
        ("kind", Type::RequiredText("string")),
        ("name", Type::RequiredText("string")),
        ("uid", Type::RequiredText("types.UID")),
        ("controller", Type::Boolean),
        ("blockOwnerDeletion", Type::Boolean),
    ],
};

const MANAGED_FIELDS_ENTRY: Record = Record {
    name: "ManagedFieldsEntry",
    fields: &[
        ("manager", TEXT),
        ("operation", Type::Text("v1.ManagedFieldsOperationType")),
        ("apiVersion", TEXT),
        ("time", Type::Time),
        ("fieldsType", TEXT),
        ("fieldsV1", Type::Any),
        ("subresource", TEXT),
    ],
};

/// Drops what is null, empty or unknown, and returns the paths of the unknown. Null becomes the
/// empty object. The error is the decoder's message for a value of the wrong type.
pub(crate) fn normalize_metadata(metadata: &mut Value) -> Result<Vec<String>, String> {
    let mut unknown = Vec::new();
    match metadata {
        Value::Null => *metadata = Map::new().into(),
        Value::Object(map) => OBJECT_META.normalize(map, None, &mut unknown)?,
        other => {
            let found = json_type(other);
            return Err(format!(
                "json: cannot unmarshal {found} into Go value of type v1.ObjectMeta"
            ));
        }
    }
    Ok(unknown)
}

/// Why a field cannot be decoded.
enum Refusal {
    Mistyped { found: String, wanted: String },
    Worded(String),
}

fn mistyped(value: &Value, wanted: &str) -> Refusal {
    let found = match value {
        Value::Number(number) if wanted == "int64" => format!("number {number}"),
        other => json_type(other).to_owned(),
    };
    let wanted = wanted.to_owned();
    Refusal::Mistyped { found, wanted }
}

impl Record {
    /// `within` is the list, and the index in it, of a nested record.
    fn normalize(
        &self,
        map: &mut Map<String, Value>,
        within: Option<(&str, usize)>,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        let mut failure = None;
        map.retain(|name, value| {
            let Some((_, kind)) = self.fields.iter().find(|(known, _)| known == name) else {
                unknown.push(match within {
                    Some((list, index)) => format!("metadata.{list}[{index}].{name}"),
                    None => format!("metadata.{name}"),
                });
                return false;
            };
            kind.normalize(name, value, unknown)
                .unwrap_or_else(|refusal| {
                    failure.get_or_insert_with(|| self.explain(refusal, within, name));
                    true
                })
        });
        for (name, kind) in self.fields {
            if matches!(kind, Type::RequiredText(_)) && !map.contains_key(*name) {
                map.insert((*name).to_owned(), "".into());
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn explain(&self, refusal: Refusal, within: Option<(&str, usize)>, field: &str) -> String {
        let list = within
            .map(|(list, _)| format!("{list}."))
            .unwrap_or_default();
        match refusal {
            Refusal::Worded(message) => message,
            Refusal::Mistyped { found, wanted } => format!(
                "json: cannot unmarshal {found} into Go struct field {}.{list}{field} of type {wanted}",
                self.name
            ),
        }
    }
}

impl Type {
    /// Returns whether the field stays.
    fn normalize(
        self,
        name: &str,
        value: &mut Value,
        unknown: &mut Vec<String>,
    ) -> Result<bool, Refusal> {
        match (self, value) {
            (_, Value::Null) => Ok(false),
            (Self::Any, _) | (Self::Boolean, Value::Bool(_)) => Ok(true),
            (Self::Text(_) | Self::RequiredText(_), Value::String(text)) => Ok(!text.is_empty()),
            (Self::Integer, number) if number.is_i64() => Ok(true),
            (Self::Count, number) if number.is_i64() => Ok(*number != 0),
            (Self::Time, Value::String(text)) => {
                *text = format_time(parse_time(text).map_err(Refusal::Worded)?);
                Ok(text != "0001-01-01T00:00:00Z")
            }
            (Self::TextMap, Value::Object(map)) => {
                map.values_mut().try_for_each(normalize_text)?;
                Ok(!map.is_empty())
            }
            (Self::TextList, Value::Array(items)) => {
                items.iter_mut().try_for_each(normalize_text)?;
                Ok(!items.is_empty())
            }
            (Self::Records(record), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if item.is_null() {
                        *item = Map::new().into();
                    }
                    let Value::Object(map) = item else {
                        return Err(mistyped(item, &format!("v1.{}", record.name)));
                    };
                    record
                        .normalize(map, Some((name, index)), unknown)
                        .map_err(Refusal::Worded)?;
                }
                Ok(!items.is_empty())
            }
            (Self::Text(wanted) | Self::RequiredText(wanted), other) => {
                Err(mistyped(other, wanted))
            }
            (Self::Count | Self::Integer, other) => Err(mistyped(other, "int64")),
            (Self::Boolean, other) => Err(mistyped(other, "bool")),
            (Self::Time, other) => Err(mistyped(other, "string")),
            (Self::TextMap, other) => Err(mistyped(other, "map[string]string")),
            (Self::TextList, other) => Err(mistyped(other, "[]string")),
            (Self::Records(record), other) => {
                Err(mistyped(other, &format!("[]v1.{}", record.name)))
            }
        }
    }
}

fn normalize_text(value: &mut Value) -> Result<(), Refusal> {
    match value {
        Value::String(_) => {}
        Value::Null => *value = "".into(),
        other => return Err(mistyped(other, "string")),
    }
    Ok(())
}

/// Reads RFC 3339, and none of the other spellings that `jiff` takes.
pub(crate) fn parse_time(text: &str) -> Result<Timestamp, String> {
    const LAYOUT: [&str; 11] = [
        "2006", "-", "01", "-", "02", "T", "15", ":", "04", ":", "05",
    ];
    let unexpected = |rest: &str, part: &str| {
        format!(
            r#"parsing time {text:?} as "2006-01-02T15:04:05Z07:00": cannot parse {rest:?} as {part:?}"#
        )
    };
    let fits = |found: &str, model: &str| {
        let alike = |(a, b): (u8, u8)| a == b || a.is_ascii_digit() && b.is_ascii_digit();
        found.len() == model.len() && found.bytes().zip(model.bytes()).all(alike)
    };
    let mut rest = text;
    for part in LAYOUT {
        rest = match rest.split_at_checked(part.len()) {
            Some((found, after)) if fits(found, part) => after,
            _ => return Err(unexpected(rest, part)),
        };
    }
    if let Some(fraction) = rest.strip_prefix(['.', ',']) {
        rest = fraction.trim_start_matches(|c: char| c.is_ascii_digit());
    }
    if !["Z", "+07:00", "-07:00"]
        .iter()
        .any(|zone| fits(rest, zone))
    {
        return Err(unexpected(rest, "Z07:00"));
    }
    text.parse().map_err(|error: jiff::Error| {
        let error = error.to_string();
        let units = ["month", "day", "hour", "minute", "second"];
        let unit = units.into_iter().find(|unit| error.contains(unit));
        format!(
            "parsing time {text:?}: {} out of range",
            unit.unwrap_or("time")
        )
    })
}

/// The name of a value's type in a decoder's message.
pub(crate) fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_null_empty_or_unknown_goes() {
        let mut metadata = json!({
            "name": "a", "generateName": "", "generation": 0, "deletionGracePeriodSeconds": 0,
            "creationTimestamp": null, "deletionTimestamp": "2020-01-01T01:00:00.5+01:00",
            "labels": {"a": null}, "annotations": {}, "finalizers": [], "lables": {},
            "ownerReferences": [{"name": "o", "controller": false, "foo": 1}], "managedFields": [{}],
        });
        let unknown = normalize_metadata(&mut metadata).unwrap();
        assert_eq!(
            unknown,
            ["metadata.lables", "metadata.ownerReferences[0].foo"]
        );
        let want = json!({
            "name": "a", "deletionGracePeriodSeconds": 0, "deletionTimestamp": "2020-01-01T00:00:00Z",
            "labels": {"a": ""}, "managedFields": [{}],
            "ownerReferences": [{"apiVersion": "", "kind": "", "name": "o", "uid": "", "controller": false}],
        });
        assert_eq!(metadata, want);
    }

    #[test]
    fn a_wrong_type_is_named_as_the_decoder_names_it() {
        let cases = [
            (json!([]), "array into Go value of type v1.ObjectMeta"),
            (
                json!({"labels": {"a": 1}}),
                "number into Go struct field ObjectMeta.labels of type string",
            ),
            (
                json!({"generation": 1.5}),
                "number 1.5 into Go struct field ObjectMeta.generation of type int64",
            ),
            (
                json!({"ownerReferences": [{"uid": true}]}),
                "OwnerReference.ownerReferences.uid of type types.UID",
            ),
            (
                json!({"creationTimestamp": "2020-01-01"}),
                r#"cannot parse "" as "T""#,
            ),
            (
                json!({"creationTimestamp": "2020-01-01T00:00:00"}),
                r#"cannot parse "" as "Z07:00""#,
            ),
            (
                json!({"creationTimestamp": "2020-13-01T00:00:00Z"}),
                "month out of range",
            ),
        ];
        for (mut metadata, end) in cases {
            let message = normalize_metadata(&mut metadata).unwrap_err();
            assert!(message.ends_with(end), "{message}");
        }
    }
}
