//! The fields in which two versions of an object differ, for people to read.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How much of a value `Display` shows.
const SHOWN_CHARS: usize = 200;

/// A field that was added has no `old`, and one that was removed has no `new`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Difference {
    /// As in `spec.ports[0].name` or `metadata.labels["example.com/tier"]`.
    pub path: String,
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "present"
    )]
    pub old: Option<Value>,
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "present"
    )]
    pub new: Option<Value>,
}

/// Keeps a field that is null apart from one that is absent.
fn present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(field).map(Some)
}

/// Leaves out `resourceVersion`, `generation` and `managedFields`, which change with nearly every write.
pub(crate) fn between(old: &Value, new: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(String::new(), Some(old), Some(new), &mut found);
    found
}

fn compare(path: String, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<Difference>) {
    let is_bookkeeping = matches!(
        path.as_str(),
        "metadata.resourceVersion" | "metadata.generation" | "metadata.managedFields"
    );
    if is_bookkeeping || old == new {
        return;
    }
    // A map that came or went is shown field by field, like one that changed.
    let is_map = |side: Option<&Value>| {
        side.is_none_or(|value| value.as_object().is_some_and(|map| !map.is_empty()))
    };
    let are_maps = old
        .zip(new)
        .is_some_and(|(old, new)| old.is_object() && new.is_object());
    if are_maps || is_map(old) && is_map(new) {
        let maps = old.into_iter().chain(new).filter_map(Value::as_object);
        for name in maps.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [old, new].map(|side| side?.get(name));
            compare(child(&path, name), old, new, found);
        }
    } else if let (Some(Value::Array(old)), Some(Value::Array(new))) = (old, new)
        && old.len() == new.len()
    {
        for (index, (old, new)) in old.iter().zip(new).enumerate() {
            compare(format!("{path}[{index}]"), Some(old), Some(new), found);
        }
    } else {
        found.push(Difference {
            path,
            old: old.cloned(),
            new: new.cloned(),
        });
    }
}

fn child(path: &str, name: &str) -> String {
    let is_word = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    match (is_word, path) {
        (true, "") => name.to_owned(),
        (true, _) => format!("{path}.{name}"),
        (false, _) => format!("{path}[{}]", Value::from(name)),
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match [&self.old, &self.new].map(|side| side.as_ref().map(abridge)) {
            [Some(old), Some(new)] => write!(f, "~ {path}: {old} -> {new}"),
            [Some(old), None] => write!(f, "- {path}: {old}"),
            [None, new] => write!(f, "+ {path}: {}", new.unwrap_or_default()),
        }
    }
}

fn abridge(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_changed_field_is_named_once() {
        let cases = [
            (
                json!({"a": {"b": 1, "c": 2}}),
                json!({"a": {"b": 3, "c": 2}}),
                "~ a.b: 1 -> 3",
            ),
            (
                json!({}),
                json!({"a": {"x/y": null}}),
                r#"+ a["x/y"]: null"#,
            ),
            (json!({"a": {}}), json!({}), "- a: {}"),
            (
                json!({"a": [{"b": 1}]}),
                json!({"a": [{"b": 2}]}),
                "~ a[0].b: 1 -> 2",
            ),
            (json!({"a": [1]}), json!({"a": [0, 1]}), "~ a: [1] -> [0,1]"),
            (
                json!({"a": "x"}),
                json!({"a": {"b": 1}}),
                r#"~ a: "x" -> {"b":1}"#,
            ),
            (json!({}), json!({"metadata": {"resourceVersion": "2"}}), ""),
        ];
        for (old, new, want) in cases {
            let lines: Vec<_> = between(&old, &new)
                .iter()
                .map(Difference::to_string)
                .collect();
            assert_eq!(lines.join("\n"), want);
        }
    }
}
