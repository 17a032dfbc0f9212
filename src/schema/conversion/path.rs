//! The paths that rules set, such as `spec.ports[*].number`, and the places in one object that they lead to.

use std::fmt::Write;

use serde_json::{Map, Value};

use crate::codec::MAX_DEPTH;

/// One part of a rule's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Field(String),
    /// `[*]`.
    EachItem,
}

/// One step to a place in an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Segment {
    Field(String),
    Index(usize),
}

/// Reads names joined by dots, `[*]`, and `['key']` for a name that has dots in it.
pub(super) fn parse(text: &str) -> Result<Vec<Part>, String> {
    let malformed = || {
        "it is not a path such as spec.size, spec.ports[*].name or spec.limits['example.com/gpu']"
            .to_owned()
    };
    let mut rest = text.strip_prefix('.').unwrap_or(text);
    let mut parts = Vec::new();
    while !rest.is_empty() || parts.is_empty() {
        if let Some(after) = rest.strip_prefix("[*]") {
            parts.push(Part::EachItem);
            rest = after;
        } else if let Some((name, after)) = quoted_name(rest) {
            parts.push(Part::Field(name.to_owned()));
            rest = after;
        } else {
            if !parts.is_empty() {
                rest = rest.strip_prefix('.').ok_or_else(malformed)?;
            }
            let end = rest.find(['.', '[', ']', ' ']).unwrap_or(rest.len());
            if end == 0 {
                return Err(malformed());
            }
            parts.push(Part::Field(rest[..end].to_owned()));
            rest = &rest[end..];
        }
        if parts.len() > MAX_DEPTH {
            return Err(format!("it has more than {MAX_DEPTH} parts"));
        }
    }
    Ok(parts)
}

fn quoted_name(text: &str) -> Option<(&str, &str)> {
    let between = |open, close| text.strip_prefix(open)?.split_once(close);
    between("['", "']").or_else(|| between("[\"", "\"]"))
}

pub(crate) fn show(path: &[Segment]) -> String {
    let mut text = String::new();
    for segment in path {
        // Writing to a string cannot fail.
        let _ = match segment {
            Segment::Index(index) => write!(text, "[{index}]"),
            Segment::Field(name) if name.contains('.') => write!(text, "['{name}']"),
            Segment::Field(name) if text.is_empty() => write!(text, "{name}"),
            Segment::Field(name) => write!(text, ".{name}"),
        };
    }
    text
}

/// Sets a place, making the objects on the way to it, or removes a field. It makes no list and no item.
pub(crate) fn put(object: &mut Value, path: &[Segment], value: Option<Value>) {
    let Some((first, rest)) = path.split_first() else {
        if let Some(value) = value {
            *object = value;
        }
        return;
    };
    if object.is_null() && value.is_some() && matches!(first, Segment::Field(_)) {
        *object = Map::new().into();
    }
    let below = match (object, first) {
        (Value::Array(items), Segment::Index(index)) => items.get_mut(*index),
        (Value::Object(fields), Segment::Field(name)) if value.is_some() => {
            Some(fields.entry(name).or_insert(Value::Null))
        }
        (Value::Object(fields), Segment::Field(name)) if rest.is_empty() => {
            fields.remove(name);
            None
        }
        (Value::Object(fields), Segment::Field(name)) => fields.get_mut(name),
        _ => None,
    };
    if let Some(below) = below {
        put(below, rest, value);
    }
}
