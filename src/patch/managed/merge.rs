//! What an apply does to the object: it merges the configuration in, and takes out what its manager gave up.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::fieldset::{FieldSet, field_step, is_member};
use super::shape::{Parts, Shape};

pub(super) fn merge(live: &mut Value, config: &Value, shape: Shape<'_>) {
    let has_parts = match shape.parts(live) {
        Parts::Fields(fields) => !fields.is_empty(),
        Parts::Items(items) => !items.is_empty(),
        Parts::Whole => false,
    };
    match (live, config) {
        // A null does not clear a map or a keyed list, because other managers may own its fields or items.
        (_, Value::Null) if has_parts => {}
        (Value::Object(fields), Value::Object(applied)) if has_parts => {
            for (name, value) in applied {
                match fields.get_mut(name) {
                    Some(field) => merge(field, value, shape.field(name)),
                    None => drop(fields.insert(name.clone(), value.clone())),
                }
            }
        }
        (Value::Array(items), Value::Array(applied)) if has_parts => {
            *items = merge_items(std::mem::take(items), applied, shape)
        }
        (live, _) => *live = config.clone(),
    }
}

/// Merges a keyed list or a set. The applied items come in the order of the configuration. A live item
/// that is not applied stays before the applied item that followed it, and before any new items that the
/// configuration lists just ahead of that one.
fn merge_items(live: Vec<Value>, applied: &[Value], shape: Shape<'_>) -> Vec<Value> {
    let ranks: HashMap<_, _> = applied
        .iter()
        .enumerate()
        .map(|(rank, item)| (shape.step_to(item), rank))
        .collect();
    let mut twins: HashMap<usize, Value> = HashMap::new();
    // The live list, with each applied item replaced by its position in the configuration.
    let mut queue: VecDeque<Result<Value, usize>> = VecDeque::new();
    for item in live {
        let Some(&rank) = ranks.get(&shape.step_to(&item)) else {
            queue.push_back(Ok(item));
            continue;
        };
        // Items that share a key are replaced as one.
        twins
            .entry(rank)
            .and_modify(|twin| *twin = Value::Null)
            .or_insert(item);
        queue.push_back(Err(rank));
    }
    let mut shared: Vec<_> = twins.keys().copied().collect();
    shared.sort_unstable();
    let mut merged = Vec::new();
    for (rank, item) in applied.iter().enumerate() {
        let next_shared = shared.get(shared.partition_point(|shared| *shared < rank));
        while let Some(passed) = queue.pop_front_if(|entry| {
            entry
                .as_ref()
                .err()
                .is_none_or(|marker| Some(marker) != next_shared)
        }) {
            merged.extend(passed);
        }
        let mut twin = twins.remove(&rank).unwrap_or_default();
        merge(&mut twin, item, shape.item());
        merged.push(twin);
    }
    merged.extend(queue.into_iter().flatten());
    merged
}

/// Removes from an object what `former` held and nobody `owned` any longer.
pub(super) fn prune(object: &mut Value, former: &FieldSet, owned: &FieldSet, shape: Shape<'_>) {
    let Some(fields) = object.as_object_mut() else {
        return;
    };
    fields.retain(|name, value| {
        let step = field_step(name);
        // The metadata stays, whoever owns what is in it.
        let owned = owned
            .get(&step)
            .or((name == "metadata").then_some(&Value::Null));
        survives(
            value,
            former.get(&step),
            owned,
            shape.declares(name),
            shape.field(name),
        )
    });
}

/// A declared field counts as held by whoever holds anything below it. It therefore goes, with its
/// defaults, when the last owned field in it goes.
fn survives(
    value: &mut Value,
    former: Option<&Value>,
    owned: Option<&Value>,
    is_declared: bool,
    shape: Shape<'_>,
) -> bool {
    let Some(former) = former else { return true };
    let holds = |node: &Value| is_declared || node.is_null() || is_member(node);
    if holds(former) && !owned.is_some_and(holds) {
        return is_declared && holds_nothing(value, shape);
    }
    let below = |step: String, value: &mut Value, is_declared, shape| {
        survives(
            value,
            former.get(&step),
            owned.and_then(|owned| owned.get(&step)),
            is_declared,
            shape,
        )
    };
    let is_emptied = match (matches!(shape.parts(value), Parts::Whole), &mut *value) {
        (false, Value::Object(fields)) if !fields.is_empty() => {
            fields.retain(|name, value| {
                below(
                    field_step(name),
                    value,
                    shape.declares(name),
                    shape.field(name),
                )
            });
            fields.is_empty()
        }
        (false, Value::Array(items)) if !items.is_empty() => {
            items.retain_mut(|item| below(shape.step_to(item), item, false, shape.item()));
            items.is_empty()
        }
        _ => false,
    };
    // Kubernetes leaves null here, and validation then judges that.
    if is_emptied {
        *value = Value::Null;
    }
    true
}

/// Whether a value is an empty keyed list or set, or an object of nothing but those. Pruning keeps them.
fn holds_nothing(value: &Value, shape: Shape<'_>) -> bool {
    match shape.parts(value) {
        Parts::Items(items) => items.is_empty(),
        Parts::Fields(fields) if !fields.is_empty() => fields
            .iter()
            .all(|(name, value)| shape.declares(name) && holds_nothing(value, shape.field(name))),
        _ => false,
    }
}
