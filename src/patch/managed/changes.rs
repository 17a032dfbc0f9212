//! Which fields differ between two states of an object.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::fieldset::{self, FieldSet, attach, field_step, node};
use super::shape::{Parts, Shape};

/// The fields of the metadata that nobody owns.
pub(super) const SYSTEM_FIELDS: [&str; 8] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "selfLink",
    "managedFields",
];

#[derive(Default)]
pub(super) struct Changes {
    /// The fields that were added or modified.
    pub written: FieldSet,
    pub removed: FieldSet,
}

impl Changes {
    /// Compares two objects. It leaves out the system fields, and the top-level fields that are `ignored`.
    pub(super) fn between(old: &Value, new: &Value, shape: Shape<'_>, ignored: &[&str]) -> Self {
        let empty = Map::new();
        let [old, new] = [old, new].map(|object| object.as_object().unwrap_or(&empty));
        let is_tracked = |name: &str| {
            !matches!(name, "apiVersion" | "kind" | "metadata") && !ignored.contains(&name)
        };
        let mut changes = Self::of_fields(old, new, shape, is_tracked);
        if !ignored.contains(&"metadata") {
            let [old, new] = [old, new].map(|object| {
                object
                    .get("metadata")
                    .and_then(Value::as_object)
                    .unwrap_or(&empty)
            });
            let below = Self::of_fields(old, new, shape.field("metadata"), |name| {
                !SYSTEM_FIELDS.contains(&name)
            });
            changes.record(|| field_step("metadata"), false, false, below);
        }
        changes
    }

    fn of_fields(
        old: &Map<String, Value>,
        new: &Map<String, Value>,
        shape: Shape<'_>,
        is_tracked: impl Fn(&str) -> bool,
    ) -> Self {
        let mut changes = Self::default();
        let kept = new
            .iter()
            .map(|(name, value)| (name, old.get(name), Some(value)));
        let gone = old.iter().filter(|(name, _)| !new.contains_key(*name));
        for (name, old, new) in kept.chain(gone.map(|(name, value)| (name, Some(value), None))) {
            if is_tracked(name) && old != new {
                changes.compare(|| field_step(name), old, new, shape.field(name));
            }
        }
        changes
    }

    fn of_items(old: &[Value], new: &[Value], shape: Shape<'_>) -> Self {
        let mut by_step: BTreeMap<String, [Vec<&Value>; 2]> = BTreeMap::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for item in items {
                by_step.entry(shape.step_to(item)).or_default()[side].push(item);
            }
        }
        let mut changes = Self::default();
        for (step, [old, new]) in by_step.into_iter().filter(|(_, [old, new])| old != new) {
            let step = || step.clone();
            if old.len() < 2 && new.len() < 2 {
                changes.compare(
                    step,
                    old.first().copied(),
                    new.first().copied(),
                    shape.item(),
                );
                continue;
            }
            // Items that share a key, as a built-in kind's may, are owned as one value.
            let [old_single, new_single] =
                [&old, &new].map(|items| items.first().copied().filter(|_| items.len() == 1));
            let is_removed = !old.is_empty() && new.len() < 2;
            let (_, below) = Self::of_value(old_single, new_single, shape.item());
            changes.record(
                step,
                !new.is_empty(),
                is_removed || old_single.is_some(),
                below,
            );
        }
        changes
    }

    /// Records the difference between two values under `step`. The caller has found that they differ.
    fn compare(
        &mut self,
        step: impl Fn() -> String,
        old: Option<&Value>,
        new: Option<&Value>,
        shape: Shape<'_>,
    ) {
        let (is_modified, below) = Self::of_value(old, new, shape);
        let is_written = new.is_some() && (old.is_none() || is_modified);
        self.record(step, is_written, new.is_none(), below);
    }

    /// Whether the value changed as a whole, and what changed inside it.
    fn of_value(old: Option<&Value>, new: Option<&Value>, shape: Shape<'_>) -> (bool, Self) {
        let empty = Map::new();
        let [old_parts, new_parts] = [old, new].map(|value| {
            value
                .filter(|value| !value.is_null())
                .map(|value| shape.parts(value))
        });
        let [old_fields, new_fields] = [old_parts, new_parts].map(|parts| match parts {
            Some(Parts::Fields(fields)) => fields,
            _ => &empty,
        });
        let [old_items, new_items] = [old_parts, new_parts].map(|parts| match parts {
            Some(Parts::Items(items)) => items,
            _ => &[],
        });
        let either_is_whole =
            matches!(old_parts, Some(Parts::Whole)) || matches!(new_parts, Some(Parts::Whole));
        if !old_fields.is_empty() || !new_fields.is_empty() {
            (
                either_is_whole,
                Self::of_fields(old_fields, new_fields, shape, tracks_all),
            )
        } else if !old_items.is_empty() || !new_items.is_empty() {
            (either_is_whole, Self::of_items(old_items, new_items, shape))
        } else {
            (true, Self::default())
        }
    }

    fn record(
        &mut self,
        step: impl Fn() -> String,
        is_written: bool,
        is_removed: bool,
        below: Self,
    ) {
        attach(&mut self.written, &step, node(is_written, below.written));
        attach(&mut self.removed, &step, node(is_removed, below.removed));
    }

    /// Removes every written or removed field from another manager's set.
    pub(super) fn withdraw_from(&self, set: &mut FieldSet) {
        fieldset::subtract(set, &self.written);
        fieldset::subtract(set, &self.removed);
    }
}

fn tracks_all(_name: &str) -> bool {
    true
}
