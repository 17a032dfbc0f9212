//! Excuses the failures that lie in a part of the object which an update leaves as it was.

use std::collections::BTreeMap;

use jsonschema::ValidationError;
use serde_json::Value;

use super::tokens;
use crate::schema::Schema;
use crate::schema::correlate::{OldItems, unchanged};

/// The value that an update replaces, and the structure by which the two are paired.
#[derive(Clone, Copy)]
pub(in crate::schema) struct Stored<'a> {
    pub schema: &'a Schema,
    pub value: &'a Value,
}

/// A failure, and the steps that are left to its value, last first.
type Pending<'i> = (ValidationError<'i>, Vec<String>);

pub(super) fn unexcused<'i>(
    failures: Vec<ValidationError<'i>>,
    new: &Value,
    stored: Stored<'_>,
) -> Vec<ValidationError<'i>> {
    let pending = failures.into_iter().map(|failure| {
        let mut steps: Vec<String> = tokens(failure.instance_path().as_str()).collect();
        steps.reverse();
        (failure, steps)
    });
    let mut kept = Vec::new();
    sift(pending.collect(), new, stored, &mut kept);
    kept
}

/// The failures descend together, so that each part is compared once however many lie in it.
fn sift<'i>(
    pending: Vec<Pending<'i>>,
    new: &Value,
    stored: Stored<'_>,
    kept: &mut Vec<ValidationError<'i>>,
) {
    if unchanged(stored.schema, new, stored.value) {
        return;
    }
    let mut below = BTreeMap::<String, Vec<Pending<'i>>>::new();
    for (failure, mut steps) in pending {
        match steps.pop() {
            Some(step) => below.entry(step).or_default().push((failure, steps)),
            None => kept.push(failure),
        }
    }
    let old_items = OldItems::new(stored.schema, Some(stored.value));
    let pair = |step: &str| {
        if new.is_object() {
            return Some((
                new.get(step)?,
                stored.schema.field(step)?,
                stored.value.get(step)?,
            ));
        }
        let item = new.get(step.parse::<usize>().ok()?)?;
        Some((
            item,
            stored.schema.items.as_ref()?,
            old_items.partner(item)?,
        ))
    };
    for (step, pending) in below {
        match pair(&step) {
            Some((new, schema, value)) => sift(pending, new, Stored { schema, value }, kept),
            None => kept.extend(pending.into_iter().map(|(failure, _)| failure)),
        }
    }
}
