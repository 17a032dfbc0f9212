//! Which part of the stored object a part of the new one stands for: the ground of ratcheting and of
//! transition rules. Fields pair by name and the items of a map list by key; other items have no partner.

use std::collections::HashMap;

use serde_json::Value;

use super::{ListType, Schema};

/// The key fields of an item of a map list. An absent field differs from every value.
pub(crate) type ItemKey<'a> = Vec<Option<&'a Value>>;

pub(crate) fn item_key<'a>(list: &Schema, item: &'a Value) -> ItemKey<'a> {
    list.list_map_keys.iter().map(|key| item.get(key)).collect()
}

/// The items of a stored list, ready to be paired. It is empty unless the list is a map list.
pub(crate) struct OldItems<'a> {
    list: &'a Schema,
    by_key: HashMap<ItemKey<'a>, &'a Value>,
}

impl<'a> OldItems<'a> {
    pub(crate) fn new(list: &'a Schema, old: Option<&'a Value>) -> Self {
        let by_key = match (list.list_type, old) {
            // Reversed, so that the first of two items with one key stays.
            (Some(ListType::Map), Some(Value::Array(items))) => items
                .iter()
                .rev()
                .map(|item| (item_key(list, item), item))
                .filter(|(key, _)| key.iter().all(Option::is_some))
                .collect(),
            _ => HashMap::new(),
        };
        Self { list, by_key }
    }

    /// The stored item that has the key of `item`. An item that lacks a part of its key has none.
    pub(crate) fn partner(&self, item: &Value) -> Option<&'a Value> {
        if self.by_key.is_empty() {
            return None;
        }
        let by_key: &HashMap<ItemKey<'_>, &'a Value> = &self.by_key;
        by_key.get(&item_key(self.list, item)).copied()
    }
}

/// Whether an update leaves a value as it was, so that its faults are excused. The order of a map list does
/// not count. As in Kubernetes, a field that the schema does not describe always counts as changed.
pub(crate) fn unchanged(schema: &Schema, new: &Value, old: &Value) -> bool {
    match (new, old, &schema.items) {
        (Value::Object(new), Value::Object(old), _) => {
            new.len() == old.len()
                && new.iter().all(|(name, new)| {
                    let pair = schema.field(name).zip(old.get(name));
                    pair.is_some_and(|(field, old)| unchanged(field, new, old))
                })
        }
        (Value::Array(items), Value::Array(old_items), Some(item_schema))
            if schema.list_type == Some(ListType::Map) =>
        {
            let stored = OldItems::new(schema, Some(old));
            items.len() == old_items.len()
                && items.iter().all(|item| {
                    let partner = stored.partner(item);
                    partner.is_some_and(|old| unchanged(item_schema, item, old))
                })
        }
        _ => new == old,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_map_lists_ignore_order() {
        let list = |kind| {
            let item = json!({"properties": {"k": {}, "v": {}}});
            let schema = json!({"items": item, "x-kubernetes-list-type": kind, "x-kubernetes-list-map-keys": ["k"]});
            serde_json::from_value::<Schema>(schema).unwrap()
        };
        let (a, b) = (json!({"k": "a", "v": 1}), json!({"k": "b", "v": 1}));
        let cases = [
            ("map", json!([b, a]), true),
            ("map", json!([a]), false),
            ("map", json!([a, {"k": "b", "v": 2}]), false),
            ("map", json!([a, {"k": "c", "v": 1}]), false),
            ("atomic", json!([a, b]), true),
            ("atomic", json!([b, a]), false),
            ("set", json!([b, a]), false),
        ];
        for (kind, new, want) in cases {
            assert_eq!(
                unchanged(&list(kind), &new, &json!([a, b])),
                want,
                "{kind} {new}"
            );
        }
    }
}
