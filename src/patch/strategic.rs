//! Strategic merge patch: a merge patch in which the schema lets lists merge, and `$` keys are directives.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::take_fields;
use crate::codec::json_type;
use crate::schema::Schema;

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder";
const DELETE_FROM: &str = "$deleteFromPrimitiveList";

pub(super) fn apply(
    target: &mut Value,
    patch: &Map<String, Value>,
    schema: Option<&Schema>,
) -> Result<(), String> {
    let mut fields = take_fields(target);
    match patch.get(PATCH) {
        None => merge_fields(&mut fields, patch, schema)?,
        Some(directive) if directive == "delete" => fields.clear(),
        Some(directive) if directive == "replace" => {
            fields = patch.clone();
            fields.remove(PATCH);
        }
        Some(other) => return Err(unknown_directive(other)),
    }
    *target = fields.into();
    Ok(())
}

fn merge_fields(
    fields: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    schema: Option<&Schema>,
) -> Result<(), String> {
    let schema_of = |name: &str| schema?.field(name).map(AsRef::as_ref);
    retain_keys(fields, patch)?;
    for (name, change) in patch {
        if let Some(list) = directed_list(name, DELETE_FROM)? {
            let unwanted: HashSet<_> = change.as_array().into_iter().flatten().collect();
            if let Some(Value::Array(items)) = fields.get_mut(list) {
                items.retain(|item| !unwanted.contains(item));
            }
        } else if let Some(list) = directed_list(name, SET_ORDER)? {
            let order = change
                .as_array()
                .ok_or_else(|| format!("{name} must be a list"))?;
            match (patch.get(list), fields.get_mut(list)) {
                (None, Some(Value::Array(items))) => {
                    List::of(schema_of(list)).merge(items, &[], Some(order))?
                }
                // The order is used when the patch's own items are merged.
                _ => continue,
            }
        } else if name != RETAIN_KEYS {
            let order = change
                .is_array()
                .then(|| patch.get(&format!("{SET_ORDER}/{name}")))
                .flatten();
            merge_field(
                fields,
                name,
                change,
                order.and_then(Value::as_array),
                schema_of(name),
            )?;
        }
    }
    Ok(())
}

fn merge_field(
    fields: &mut Map<String, Value>,
    name: &str,
    change: &Value,
    order: Option<&Vec<Value>>,
    schema: Option<&Schema>,
) -> Result<(), String> {
    let value = match (change, fields.remove(name)) {
        (Value::Null, _) => return Ok(()),
        // `$patch` says what to do to a map. Where there is none, Kubernetes does nothing.
        (Value::Object(change), None) if change.contains_key(PATCH) => return Ok(()),
        (Value::Object(change), old) if !has_strategy(schema, "replace") => {
            let mut value = old.unwrap_or_default();
            apply(&mut value, change, schema)?;
            value
        }
        (Value::Array(changes), old) if has_strategy(schema, "merge") => {
            let mut items = match old {
                Some(Value::Array(items)) => items,
                _ => Vec::new(),
            };
            List::of(schema).merge(&mut items, changes, order)?;
            items.into()
        }
        _ => change.clone(),
    };
    fields.insert(name.to_owned(), value);
    Ok(())
}

fn has_strategy(schema: Option<&Schema>, wanted: &str) -> bool {
    let strategies = schema.and_then(|schema| schema.patch_strategy.as_deref());
    strategies.is_some_and(|strategies| strategies.split(',').any(|strategy| strategy == wanted))
}

/// The list that a key such as `$setElementOrder/ports` is about.
fn directed_list<'a>(key: &'a str, directive: &str) -> Result<Option<&'a str>, String> {
    let Some(rest) = key.strip_prefix(directive) else {
        return Ok(None);
    };
    let subject = if directive == SET_ORDER {
        "setElementOrder list"
    } else {
        "primitive list"
    };
    rest.strip_prefix('/')
        .map(Some)
        .ok_or_else(|| format!("invalid patch format of {subject}"))
}

fn retain_keys(fields: &mut Map<String, Value>, patch: &Map<String, Value>) -> Result<(), String> {
    const MALFORMED: &str = "invalid patch format of retainKeys";
    let Some(names) = patch.get(RETAIN_KEYS) else {
        return Ok(());
    };
    let names: HashSet<_> = names
        .as_array()
        .ok_or(MALFORMED)?
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let mut set = patch
        .iter()
        .filter(|(name, value)| !value.is_null() && !name.starts_with('$'));
    if set.any(|(name, _)| !names.contains(name.as_str())) {
        return Err(MALFORMED.to_owned());
    }
    fields.retain(|name, _| names.contains(name.as_str()));
    Ok(())
}

fn unknown_directive(directive: &Value) -> String {
    format!("unknown patch type: {directive}")
}

/// A list that merges: of objects with a merge key, or of scalars.
struct List<'a> {
    key: Option<&'a str>,
    item: Option<&'a Schema>,
}

impl<'a> List<'a> {
    fn of(schema: Option<&'a Schema>) -> Self {
        Self {
            key: schema.and_then(|schema| schema.patch_merge_key.as_deref()),
            item: schema.and_then(|schema| schema.items.as_deref()),
        }
    }

    fn identity<'v>(&self, item: &'v Value) -> &'v Value {
        self.key.map_or(item, |key| &item[key])
    }

    /// The identity of an item of the patch, which has to have one.
    fn required_identity<'v>(&self, item: &'v Value) -> Result<&'v Value, String> {
        match self.key {
            Some(key) => item.get(key).ok_or_else(|| {
                format!(
                    "a list item ({}) does not contain declared merge key: {key}",
                    json_type(item)
                )
            }),
            None => Ok(item),
        }
    }

    fn merge(
        &self,
        items: &mut Vec<Value>,
        patch: &[Value],
        order: Option<&Vec<Value>>,
    ) -> Result<(), String> {
        let changes = self.follow_directives(items, patch)?;
        let named: Vec<_> = changes
            .iter()
            .map(|change| self.required_identity(change))
            .collect::<Result<_, _>>()?;
        let old_length = items.len();
        let mut positions = HashMap::new();
        for (position, item) in items.iter().enumerate() {
            positions
                .entry(self.identity(item).clone())
                .or_insert(position);
        }
        for (change, identity) in changes.iter().zip(&named) {
            let position = *positions.entry((*identity).clone()).or_insert_with(|| {
                items.push(Value::Null);
                items.len() - 1
            });
            match (change, items.get_mut(position)) {
                (Value::Object(change), Some(item)) => apply(item, change, self.item)?,
                (scalar, Some(item)) => *item = (*scalar).clone(),
                (_, None) => {}
            }
        }
        let order = match order.filter(|order| !order.is_empty()) {
            None => named,
            Some(order) => {
                let order: Vec<_> = order.iter().map(|item| self.identity(item)).collect();
                let mut rest = order.iter();
                if !named
                    .iter()
                    .all(|identity| rest.any(|listed| listed == identity))
                {
                    return Err(format!(
                        "The order in patch list doesn't match {SET_ORDER} list"
                    ));
                }
                order
            }
        };
        self.arrange(items, old_length, &order);
        Ok(())
    }

    /// Removes what the patch deletes or replaces, and returns the patch's ordinary items.
    fn follow_directives<'v>(
        &self,
        items: &mut Vec<Value>,
        patch: &'v [Value],
    ) -> Result<Vec<&'v Value>, String> {
        let (mut changes, mut deleted) = (Vec::new(), HashSet::new());
        for change in patch {
            match change.get(PATCH) {
                None => changes.push(change),
                Some(directive) if directive == "delete" => {
                    deleted.insert(self.required_identity(change)?);
                }
                Some(directive) if directive == "replace" => items.clear(),
                Some(directive) if directive == "merge" => {
                    return Err("merging lists cannot yet be specified in the patch".to_owned());
                }
                Some(other) => return Err(unknown_directive(other)),
            }
        }
        items.retain(|item| !deleted.contains(self.identity(item)));
        Ok(changes)
    }

    /// Puts the items that `order` names in that order. Each other item keeps its place before the named
    /// ones that it preceded. Items from `old_length` on are new, and wait for nothing.
    fn arrange(&self, items: &mut Vec<Value>, old_length: usize, order: &[&Value]) {
        let ranks: HashMap<_, _> = order
            .iter()
            .enumerate()
            .rev()
            .map(|(rank, identity)| (*identity, rank))
            .collect();
        let rank = |item: &Value| ranks.get(self.identity(item)).copied();
        let (mut named, others): (Vec<_>, Vec<_>) = std::mem::take(items)
            .into_iter()
            .enumerate()
            .partition(|(_, item)| rank(item).is_some());
        named.sort_by_cached_key(|(_, item)| rank(item));
        let mut others = others.into_iter().peekable();
        for (position, item) in named {
            while let Some((_, other)) =
                others.next_if(|(other, _)| *other < position && position < old_length)
            {
                items.push(other);
            }
            items.push(item);
        }
        items.extend(others.map(|(_, other)| other));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(mut target: Value, patch: &Value) -> Result<Value, String> {
        let schema = json!({"properties": {
            "keyed": {"x-kubernetes-patch-strategy": "merge,retainKeys", "x-kubernetes-patch-merge-key": "name"},
            "set": {"x-kubernetes-patch-strategy": "merge"},
            "whole": {"x-kubernetes-patch-strategy": "replace"},
        }});
        let schema = serde_json::from_value(schema).unwrap();
        apply(&mut target, patch.as_object().unwrap(), Some(&schema)).map(|()| target)
    }

    #[test]
    fn merged_items_take_the_order_that_kubernetes_gives_them() {
        let list =
            |names: &str| -> Value { names.chars().map(|name| json!({"name": name})).collect() };
        let cases = [
            ("x", "", "xabcd"),
            ("db", "", "acdb"),
            ("cx", "", "abcxd"),
            ("dxa", "", "bcdxa"),
            ("xx", "", "xabcd"),
            ("", "dcba", "dcba"),
            ("x", "axd", "axbcd"),
            ("x", "dx", "abcdx"),
        ];
        for (changes, order, want) in cases {
            let patch = json!({"keyed": list(changes), "$setElementOrder/keyed": list(order)});
            assert_eq!(
                patched(json!({"keyed": list("abcd")}), &patch),
                Ok(json!({"keyed": list(want)})),
                "{patch}"
            );
        }
    }

    #[test]
    fn every_directive_is_followed() {
        let (a, b) = (json!({"name": "a", "x": 1}), json!({"name": "b"}));
        let target = json!({"keyed": [a, b], "set": [1, 2], "list": [1], "map": {"x": 1}, "whole": {"x": 1}});
        let cases = [
            (
                json!({"keyed": [{"name": "a", "x": null, "y": 2}]}),
                "keyed",
                json!([{"name": "a", "y": 2}, b]),
            ),
            (
                json!({"keyed": [{"name": "a", "$patch": "delete"}]}),
                "keyed",
                json!([b]),
            ),
            (
                json!({"keyed": [{"$patch": "replace"}, {"name": "a"}]}),
                "keyed",
                json!([{"name": "a"}]),
            ),
            (
                json!({"keyed": [{"name": "a", "$retainKeys": ["name"]}]}),
                "keyed",
                json!([{"name": "a"}, b]),
            ),
            (
                json!({"$setElementOrder/set": [2, 1]}),
                "set",
                json!([2, 1]),
            ),
            (
                json!({"set": [3, 2], "$deleteFromPrimitiveList/set": [1]}),
                "set",
                json!([3, 2]),
            ),
            (json!({"list": [2]}), "list", json!([2])),
            (json!({"map": {"y": 2}}), "map", json!({"x": 1, "y": 2})),
            (
                json!({"map": {"$patch": "replace", "y": 2}}),
                "map",
                json!({"y": 2}),
            ),
            (json!({"map": {"$patch": "delete"}}), "map", json!({})),
            (json!({"whole": {"y": 2}}), "whole", json!({"y": 2})),
        ];
        for (patch, field, want) in cases {
            assert_eq!(
                patched(target.clone(), &patch).unwrap()[field],
                want,
                "{patch}"
            );
        }
    }

    #[test]
    fn malformed_directives_are_refused() {
        for (patch, want) in [
            (json!({"keyed": [{"x": 1}]}), "merge key: name"),
            (json!({"$patch": "other"}), "unknown patch type"),
            (json!({"$retainKeys": ["a"], "b": 1}), "retainKeys"),
            (
                json!({"set": [1, 2], "$setElementOrder/set": [2, 1]}),
                "doesn't match",
            ),
        ] {
            assert!(
                patched(json!({}), &patch).unwrap_err().contains(want),
                "{patch}"
            );
        }
    }
}
