//! JSON merge patch (RFC 7386), with Kubernetes' reading of nulls inside lists.

use serde_json::{Map, Value};

use super::take_fields;

pub(super) fn apply(target: &mut Value, patch: &Map<String, Value>) {
    let mut fields = take_fields(target);
    for (name, change) in patch {
        if change.is_null() {
            fields.remove(name);
            continue;
        }
        let field = fields.entry(name).or_insert(Value::Null);
        match change {
            Value::Object(change) => apply(field, change),
            _ if field.is_object() => *field = change.clone(),
            _ => *field = without_null_fields(change),
        }
    }
    *target = fields.into();
}

/// The RFC keeps a null field of an object in a list. Kubernetes drops it.
fn without_null_fields(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_null_fields).collect(),
        Value::Object(map) => {
            let set = map.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name.clone(), without_null_fields(value)))
                .collect()
        }
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn maps_merge_null_removes_and_the_rest_replaces() {
        let mut target = json!({"map": {"a": 1, "b": 2}, "list": [1], "text": "x"});
        let patch = json!({"map": {"a": null, "c": 3}, "list": [{"a": null}, null], "text": {"a": 1, "b": null}});
        apply(&mut target, patch.as_object().unwrap());
        assert_eq!(
            target,
            json!({"map": {"b": 2, "c": 3}, "list": [{}, null], "text": {"a": 1}})
        );
    }
}
