//! Runs the rules that change an object: defaults, and the fields that a feature gate hides.

use serde_json::Value;

use super::expression::{Budget, Scope};
use super::path::{Step, follow};
use super::rule::{Check, Purpose, Rule};
use crate::meta::{Features, Lookup};
use crate::schema::builtin::{Record, Type, normalize};

/// Fills in what a normalised object leaves out.
pub(crate) fn apply_defaults(record: &'static Record, object: &mut Value) {
    // No default has a gate: what it adds to a disabled field is dropped with that.
    edit(record, object, Purpose::Default, Features::default());
}

/// Removes the fields of the features that are turned off.
pub(crate) fn drop_disabled_fields(
    record: &'static Record,
    object: &mut Value,
    features: Features,
) {
    edit(record, object, Purpose::Drop, features);
}

/// The status of a new object, if its kind has one.
pub(crate) fn initial_status(kind: &Record) -> Option<Value> {
    let (_, record) = kind.nested("status")?;
    let mut status = Value::Object(Default::default());
    normalize(&record.schema(), &mut status).ok()?;
    apply_defaults(record, &mut status);
    Some(status)
}

/// A type's own rules go first, so that an object which they add gets its defaults too.
fn edit(record: &'static Record, object: &mut Value, purpose: Purpose, features: Features) {
    let rules = record.section().map_or(&[][..], |own| own.rules(purpose));
    for rule in rules.iter().filter(|rule| rule.is_in_force(features)) {
        for path in &rule.paths {
            if purpose == Purpose::Drop {
                drop_matches(rule, object, path);
            } else {
                set_default(rule, record, object, path);
            }
        }
    }
    for (name, value) in object.as_object_mut().into_iter().flatten() {
        if !value.is_object() && !value.is_array() {
            continue;
        }
        let Some((holds, inner)) = record.nested(name) else {
            continue;
        };
        match (holds, value) {
            (Type::List(_), Value::Array(items)) => {
                items
                    .iter_mut()
                    .for_each(|item| edit(inner, item, purpose, features));
            }
            (Type::Map(_), Value::Object(entries)) => {
                entries
                    .values_mut()
                    .for_each(|item| edit(inner, item, purpose, features));
            }
            (_, value) => edit(inner, value, purpose, features),
        }
    }
}

fn set_default(rule: &Rule, record: &Record, object: &mut Value, path: &[Step]) {
    let current = follow(object, path);
    let (check, _) = &rule.checks[0];
    let has_work = match check {
        Check::Default(_) => is_unset(current, record, path),
        Check::Copy(source) => is_unset(current, record, path) && !follow(object, source).is_null(),
        Check::Mirror(source) | Check::Merge(source) => !follow(object, source).is_null(),
        _ => false,
    };
    let scope = Scope {
        value: current,
        ..Scope::of(object, &Value::Null)
    };
    if !has_work || !rule.applies(&scope, &Budget::default()) {
        return;
    }
    let value = match check {
        Check::Default(value) => value.clone(),
        Check::Copy(source) | Check::Mirror(source) => follow(object, source).clone(),
        Check::Merge(source) => {
            let entries = follow(object, source)
                .entries("")
                .chain(current.entries(""));
            entries
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        }
        _ => return,
    };
    put(object, path, value);
}

/// Go cannot tell a zero from an absent value, unless the field is a pointer.
fn is_unset(value: &Value, record: &Record, path: &[Step]) -> bool {
    value.is_null() || (value == "" || value == 0) && !is_pointer(record, path)
}

fn is_pointer(record: &Record, path: &[Step]) -> bool {
    match path {
        [Step::Field(name)] => record
            .fields()
            .get(name.as_str())
            .is_some_and(|field| field.pointer),
        [Step::Field(name), rest @ ..] => record
            .nested(name)
            .is_some_and(|(_, inner)| is_pointer(inner, rest)),
        _ => false,
    }
}

/// Makes the objects on the way.
fn put(object: &mut Value, path: &[Step], value: Value) {
    let [Step::Field(name) | Step::Entry(name), rest @ ..] = path else {
        return *object = value;
    };
    if !object.is_object() {
        *object = Value::Object(Default::default());
    }
    put(&mut object[name], rest, value);
}

/// Conditions read the object, so all are decided before any value is removed.
fn drop_matches(rule: &Rule, object: &mut Value, path: &[Step]) {
    let budget = Budget::default();
    let scope = Scope::of(object, &Value::Null);
    let mut verdicts = Vec::new();
    visit_matches(object, path, &mut |value| {
        verdicts.push(!budget.is_spent() && rule.applies(&Scope { value, ..scope }, &budget));
    });
    if verdicts.contains(&true) {
        remove_matches(object, path, &mut verdicts.into_iter());
    }
}

fn visit_matches<'a>(value: &'a Value, path: &[Step], visit: &mut impl FnMut(&'a Value)) {
    match path {
        [] => visit(value),
        [Step::Field(name), rest @ ..] => value
            .get(name)
            .into_iter()
            .for_each(|field| visit_matches(field, rest, visit)),
        [_, rest @ ..] => value
            .list("")
            .iter()
            .for_each(|item| visit_matches(item, rest, visit)),
    }
}

/// Meets the values in the order of `visit_matches`. Says whether this one goes too: a list does with its last item.
fn remove_matches(
    value: &mut Value,
    path: &[Step],
    verdicts: &mut impl Iterator<Item = bool>,
) -> bool {
    match (path, value) {
        ([], _) => verdicts.next() == Some(true),
        ([Step::Field(name), rest @ ..], Value::Object(fields)) => {
            if fields
                .get_mut(name)
                .is_some_and(|field| remove_matches(field, rest, verdicts))
            {
                fields.remove(name);
            }
            false
        }
        ([Step::Each, rest @ ..], Value::Array(items)) => {
            items.retain_mut(|item| !remove_matches(item, rest, verdicts));
            items.is_empty()
        }
        _ => false,
    }
}
