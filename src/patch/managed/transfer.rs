//! Ownership through a migration: owners keep their fields when these move to another version or path.

use serde_json::{Map, Value};

use super::changes::Changes;
use super::entries::{Entries, Operation, Owner};
use super::fieldset::{self, FieldSet, field_step};
use super::shape::{Parts, Shape};
use super::{Manager, take_entries};
use crate::meta::{Lookup, format_time};
use crate::schema::Schema;

/// A field that a patch moves or copies, and where to: the tokens of two JSON pointers.
pub(crate) type Move<'a> = (&'a [String], &'a [String]);

/// For each entry of the object's own version, its position and the object without that entry's fields. What
/// is then missing from a conversion is what the entry owns there.
pub(crate) fn without_each_owner(schema: &Schema, object: &Value) -> Vec<(usize, Value)> {
    let entries = object.list("metadata.managedFields").iter().enumerate();
    let own: Vec<(usize, FieldSet)> = entries
        .filter(|(_, entry)| entry["apiVersion"] == object["apiVersion"])
        .filter_map(|(position, entry)| {
            let mut fields = entry["fieldsV1"].as_object()?.clone();
            fields.remove("f:metadata");
            (!fields.is_empty()).then_some((position, fields))
        })
        .collect();
    let without = |(position, fields): &(usize, FieldSet)| {
        let mut others = FieldSet::new();
        for (_, fields) in own.iter().filter(|(other, _)| other != position) {
            fieldset::add(&mut others, fields.clone());
        }
        let (mut rest, shape) = (object.clone(), Shape::root(schema));
        remove_owned(&mut rest, fields, &others.into(), shape, &[]);
        (*position, rest)
    };
    own.iter().map(without).collect()
}

/// Adds to the entry at `position` the fields of `object` that `rest` lacks.
pub(crate) fn grant_difference(schema: &Schema, object: &mut Value, position: usize, rest: &Value) {
    let missing = Changes::between(rest, object, Shape::root(schema), &["metadata"]).written;
    let entry = object.list_mut("metadata.managedFields").get_mut(position);
    if let Some(Value::Object(fields)) = entry.and_then(|entry| entry.get_mut("fieldsV1")) {
        fieldset::add(fields, missing);
    }
}

/// Restates every entry in the object's own version, without the paths that it does not have.
pub(crate) fn restate(schema: &Schema, object: &mut Value) {
    let api_version = object.text("apiVersion").to_owned();
    let is_restated = |entry: &Value| entry["apiVersion"] == api_version;
    if object
        .list("metadata.managedFields")
        .iter()
        .all(is_restated)
    {
        return;
    }
    let (shape, mut restated) = (Shape::root(schema), Entries::default());
    for (owner, mut entry) in Entries::stored(take_entries(object)).0 {
        fieldset::collapse_atomic(&mut entry.fields, shape);
        retain_present(&mut entry.fields, object, shape);
        let owner = Owner::new(
            &owner.manager,
            owner.operation,
            &api_version,
            &owner.subresource,
        );
        let merged = restated.0.entry(owner).or_default();
        merged.api_version.clone_from(&api_version);
        merged.time = merged.time.take().max(entry.time);
        fieldset::add(&mut merged.fields, entry.fields);
    }
    restated.store(object);
}

/// Sets the entries of what a patch made of `before`. A field that moved keeps its owners; whatever else
/// the patch wrote is the manager's.
pub(crate) fn record_patch<'a>(
    schema: &Schema,
    before: &Value,
    after: &mut Value,
    moves: impl Iterator<Item = Move<'a>>,
    manager: &Manager,
) {
    let (shape, mut entries) = (Shape::root(schema), Entries::stored(take_entries(after)));
    if entries.0.is_empty() {
        return;
    }
    let changes = Changes::between(before, after, shape, &[]);
    let routes: Vec<_> = moves
        .filter_map(|(from, to)| steps_to(from, before, shape).zip(steps_to(to, after, shape)))
        .collect();
    let mut unclaimed = changes.written.clone();
    for entry in entries.0.values_mut() {
        let mut carried = FieldSet::new();
        for (from, to) in &routes {
            fieldset::add(
                &mut carried,
                moved(&entry.fields, from, to).unwrap_or_default(),
            );
        }
        fieldset::collapse_atomic(&mut carried, shape);
        retain_present(&mut carried, after, shape);
        fieldset::subtract(&mut unclaimed, &carried);
        changes.withdraw_from(&mut entry.fields);
        fieldset::add(&mut entry.fields, carried);
    }
    if !unclaimed.is_empty() {
        let entry = entries
            .0
            .entry(manager.owner(Operation::Update))
            .or_default();
        entry.api_version.clone_from(&manager.api_version);
        entry.time = Some(format_time(manager.now));
        fieldset::add(&mut entry.fields, unclaimed);
    }
    entries.drop_empty();
    entries.cap_updaters();
    entries.store(after);
}

/// Sets the entries of what taking a patch back made of `before`. Each field that returns goes to those who
/// owned it in `former`, the entries from before that patch.
pub(crate) fn record_reversal(schema: &Schema, before: &Value, after: &mut Value, former: &Value) {
    let mut entries = Entries::stored(take_entries(after));
    if entries.0.is_empty() {
        return;
    }
    let changes = Changes::between(before, after, Shape::root(schema), &[]);
    for entry in entries.0.values_mut() {
        changes.withdraw_from(&mut entry.fields);
    }
    for (owner, mut former) in Entries::stored(former.clone()).0 {
        let returning =
            fieldset::intersection(&std::mem::take(&mut former.fields), &changes.written);
        fieldset::add(
            &mut entries.0.entry(owner).or_insert(former).fields,
            returning,
        );
    }
    entries.drop_empty();
    entries.cap_updaters();
    entries.store(after);
}

/// The part of a set below `from`, placed at `to`.
fn moved(set: &FieldSet, from: &[String], to: &[String]) -> Option<FieldSet> {
    let (first, rest) = from.split_first()?;
    let node = rest
        .iter()
        .try_fold(set.get(first)?, |node, step| node.get(step))?;
    let wrap = |below: Value, step: &String| Map::from_iter([(step.clone(), below)]).into();
    Some(fieldset::split(to.iter().rev().fold(node.clone(), wrap)).1)
}

/// None for a place inside a value that is owned whole.
fn steps_to(tokens: &[String], mut value: &Value, mut shape: Shape<'_>) -> Option<Vec<String>> {
    let mut steps = Vec::new();
    for token in tokens {
        match shape.parts(value) {
            Parts::Fields(fields) => {
                steps.push(field_step(token));
                (value, shape) = (fields.get(token)?, shape.field(token));
            }
            Parts::Items(items) => {
                value = match token.as_str() {
                    "-" => items.last()?,
                    index => items.get(index.parse::<usize>().ok()?)?,
                };
                steps.push(shape.step_to(value));
                shape = shape.item();
            }
            Parts::Whole => return None,
        }
    }
    Some(steps)
}

fn retain_present(set: &mut FieldSet, value: &Value, shape: Shape<'_>) {
    let items: Map<String, Value> = match shape.parts(value) {
        Parts::Items(items) => items
            .iter()
            .map(|item| (shape.step_to(item), item.clone()))
            .collect(),
        _ => Map::new(),
    };
    set.retain(|step, node| {
        let found =
            fieldset::field_name(step).map_or_else(|| items.get(step), |name| value.get(name));
        let Some(found) = found else { return false };
        let (is_member, mut below) = fieldset::split(node.take());
        retain_present(&mut below, found, shape.step(step));
        fieldset::node(is_member, below)
            .map(|kept| *node = kept)
            .is_some()
    });
}

/// `keys` identify `value` as an item of a list, and stay.
fn remove_owned(
    value: &mut Value,
    owned: &FieldSet,
    others: &Value,
    shape: Shape<'_>,
    keys: &[String],
) {
    let survives = |value: &mut Value, step: String, shape: Shape<'_>, keys: &[String]| {
        let Some(node @ Value::Object(below)) = owned.get(&step) else {
            return true;
        };
        let is_own_item = !keys.is_empty() && fieldset::is_member(node) && others[&step].is_null();
        if is_own_item || matches!(shape.parts(value), Parts::Whole) {
            return false;
        }
        remove_owned(value, below, &others[&step], shape, keys);
        match value {
            Value::Object(fields) => fields.keys().any(|name| !keys.contains(name)),
            other => !other.list("").is_empty(),
        }
    };
    match value {
        Value::Object(fields) => fields.retain(|name, value| {
            keys.contains(name) || survives(value, field_step(name), shape.field(name), &[])
        }),
        Value::Array(items) => items.retain_mut(|item| {
            let (step, keys) = (shape.step_to(item), shape.keys().unwrap_or_default());
            survives(item, step, shape.item(), keys)
        }),
        _ => {}
    }
}
