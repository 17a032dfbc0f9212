//! Tables of defaults, and how they fill an object.

use serde_json::{Map, Value};

use crate::meta::Lookup;

#[derive(Clone, Copy)]
pub(super) enum Fill {
    Text(&'static str),
    Int(i64),
    Flag(bool),
    /// An empty object, for later rows to fill.
    Object,
    /// No value, but the defaults of the field's own fields, if it is there.
    Within(Defaults),
    /// No value, but a function of the field, if it is there.
    With(fn(&mut Value)),
}

/// Dotted paths, in which `*` is every item of a list. A row makes no parent of its field.
pub(super) type Defaults = &'static [(&'static str, Fill)];

pub(super) fn fill(object: &mut Value, defaults: Defaults) {
    for (path, with) in defaults {
        fill_path(object, path, *with);
    }
}

/// Sets a field that is absent, with its parents.
pub(super) fn default_to(object: &mut Value, path: &str, value: impl Into<Value>) {
    if is_unset(object.at(path)) {
        match value.into() {
            Value::Null => {}
            value => object.put(path, value),
        }
    }
}

/// Gives an absent field the value of another.
pub(super) fn default_from(object: &mut Value, path: &str, source: &str) {
    if is_unset(object.at(path)) {
        default_to(object, path, object.at(source).clone());
    }
}

/// Adds the entries of the map `source` that the map `path` lacks.
pub(super) fn extend_from(object: &mut Value, path: &str, source: &str) {
    let Some(mut entries) = object.at(source).as_object().cloned() else {
        return;
    };
    entries.extend(
        object
            .entries(path)
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    object.put(path, entries);
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == ""
}

fn fill_path(object: &mut Value, path: &str, with: Fill) {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    match (name, with) {
        ("", Fill::Within(defaults)) => fill(object, defaults),
        ("", Fill::With(complete)) => complete(object),
        ("*", _) => {
            for item in object.list_mut("") {
                fill_path(item, rest, with);
            }
        }
        (_, Fill::Text(text)) if rest.is_empty() => default_to(object, name, text),
        (_, Fill::Int(number)) if rest.is_empty() => default_to(object, name, number),
        (_, Fill::Flag(flag)) if rest.is_empty() => default_to(object, name, flag),
        (_, Fill::Object) if rest.is_empty() => default_to(object, name, Map::new()),
        _ => {
            if let Some(child) = object.get_mut(name).filter(|child| !child.is_null()) {
                fill_path(child, rest, with);
            }
        }
    }
}
