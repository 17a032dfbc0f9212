//! The columns that a CRD declares.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::{age, plain};
use crate::meta::Lookup;
use crate::schema::JsonPath;

pub(super) struct Declared {
    definition: Value,
    /// A CRD is accepted with any path that starts with a dot; one that does not parse gives no cells.
    path: Option<JsonPath>,
}

impl Declared {
    pub(super) fn new(column: &Value) -> Self {
        let path = column.text("jsonPath");
        let description = match column.text("description") {
            "" => format!("Custom resource definition column (in JSONPath format): {path}"),
            given => given.to_owned(),
        };
        let definition = json!({
            "name": column.text("name"),
            "type": column.text("type"),
            "format": column.text("format"),
            "description": description,
            "priority": column.int("priority"),
        });
        let path = JsonPath::parse(path).ok();
        Self { definition, path }
    }

    pub(super) fn definition(&self) -> Value {
        self.definition.clone()
    }

    /// Null if the value is missing or has another type; a string column shows anything.
    pub(super) fn cell(&self, object: &Value, now: Timestamp) -> Value {
        let Some(value) = self.path.as_ref().and_then(|path| path.first(object)) else {
            return Value::Null;
        };
        match (self.definition.text("type"), value) {
            ("string", Value::Null) => "<no value>".into(),
            ("string", _) => plain(value).into(),
            ("integer", Value::Number(number)) => {
                let truncated = || number.as_f64().map(|float| float as i64);
                number.as_i64().or_else(truncated).into()
            }
            ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => value.clone(),
            ("date", Value::String(text)) => match text.parse() {
                Ok(time) => age(time, now).into(),
                Err(_) if text.is_empty() => "<unknown>".into(),
                Err(_) => "<invalid>".into(),
            },
            _ => Value::Null,
        }
    }
}
