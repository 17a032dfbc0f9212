//! Some causes show a whole schema or all versions, as Kubernetes holds them in memory.

use serde_json::Value;

use super::shapes::{SCHEMA, Shape};
use crate::meta::{FieldError, FieldPath, show_json};

pub(super) fn invalid(at: &FieldPath, shape: Shape, value: &Value, detail: &str) -> FieldError {
    FieldError {
        value: Some(dump(shape, value)),
        ..at.invalid(Value::Null, detail)
    }
}

fn dump(shape: Shape, value: &Value) -> String {
    let object = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    let array = |shape, items: &[Value]| {
        format!(
            "[{}]",
            items
                .iter()
                .map(|item| dump(shape, item))
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    match (shape, value) {
        (Shape::Text, Value::Null) => r#""""#.to_owned(),
        (Shape::Flag, Value::Null) => "false".to_owned(),
        (Shape::Integer, Value::Null) => "0".to_owned(),
        (Shape::Schema, _) => dump(SCHEMA, value),
        (Shape::List(_, item), Value::Array(items)) => array(*item, items),
        (Shape::Map(_, shape), Value::Object(entries)) => object(
            entries
                .iter()
                .map(|(key, value)| {
                    format!(
                        "{}:{}",
                        show_json(&key.as_str().into()),
                        dump(*shape, value)
                    )
                })
                .collect(),
        ),
        (Shape::Struct(_, fields), Value::Object(_)) => object(
            fields
                .iter()
                .map(|(key, name, shape)| format!(r#""{name}":{}"#, dump(*shape, &value[key])))
                .collect(),
        ),
        (Shape::SchemaOrFlag, Value::Bool(allows)) => {
            format!(r#"{{"Allows":{allows},"Schema":null}}"#)
        }
        (Shape::SchemaOrFlag, Value::Object(_)) => {
            format!(r#"{{"Allows":true,"Schema":{}}}"#, dump(SCHEMA, value))
        }
        (Shape::SchemaOrList, Value::Object(_)) => {
            format!(r#"{{"Schema":{},"JSONSchemas":null}}"#, dump(SCHEMA, value))
        }
        (Shape::SchemaOrList, Value::Array(items)) => format!(
            r#"{{"Schema":null,"JSONSchemas":{}}}"#,
            array(SCHEMA, items)
        ),
        _ => show_json(value),
    }
}
