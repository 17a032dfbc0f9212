//! Sets and map lists hold no duplicates.

use std::collections::HashMap;
use std::hash::Hash;

use serde_json::{Map, Value};

use super::correlate::item_key;
use super::trail::{Trail, visit_containers};
use super::{ListType, Schema};
use crate::meta::{FieldError, FieldPath, MAX_CAUSES};

pub(super) fn validate(schema: &Schema, object: &Value) -> Vec<FieldError> {
    let mut errors = Vec::new();
    visit_containers(
        schema,
        object,
        &Trail::Root(&FieldPath::default()),
        &mut |list, value, at| {
            let Value::Array(items) = value else { return };
            match list.list_type.filter(|_| errors.len() <= MAX_CAUSES) {
                Some(ListType::Set) => {
                    let duplicate = |(index, item): (usize, &Value)| {
                        at.path().index(index).duplicate(item.clone())
                    };
                    errors.extend(repeated(items, |item| item).into_iter().map(duplicate));
                }
                Some(ListType::Map) => errors.extend(validate_map(list, items, at)),
                _ => {}
            }
        },
    );
    errors
}

fn validate_map(list: &Schema, items: &[Value], at: &Trail<'_>) -> Vec<FieldError> {
    if let Some((index, item)) = items
        .iter()
        .enumerate()
        .find(|(_, item)| !item.is_object() && !item.is_null())
    {
        return vec![at.path().index(index).invalid(
            item.clone(),
            "must be an object for an array of list-type map",
        )];
    }
    let duplicate = |(index, item): (usize, &Value)| {
        let key = list
            .list_map_keys
            .iter()
            .filter_map(|name| Some((name.clone(), item.get(name)?.clone())));
        at.path().index(index).duplicate(key.collect::<Map<_, _>>())
    };
    repeated(items, |item| item_key(list, item))
        .into_iter()
        .map(duplicate)
        .collect()
}

/// The second item with each key that repeats, and its index.
fn repeated<'a, Key: Eq + Hash>(
    items: &'a [Value],
    key: impl Fn(&'a Value) -> Key,
) -> Vec<(usize, &'a Value)> {
    if items.len() < 2 {
        return Vec::new();
    }
    let mut counts = HashMap::with_capacity(items.len());
    let is_second = |&(_, item): &(usize, &'a Value)| {
        *counts
            .entry(key(item))
            .and_modify(|count| *count += 1)
            .or_insert(1)
            == 2
    };
    let repeats = items.iter().enumerate().filter(is_second);
    repeats.take(MAX_CAUSES + 1).collect()
}
