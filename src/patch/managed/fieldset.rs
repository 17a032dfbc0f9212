//! Sets of fields, held in the `FieldsV1` form in which they are stored, so that a write converts nothing.
//!
//! A set is a tree of steps: `f:name`, `k:{"key":1}`, `v:"value"`. The path to a node is a member if
//! the node is empty or holds the step `.`. Invariant: `.` is never a node's only step.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use super::shape::Shape;

const SELF: &str = ".";

/// The steps that lead on from one place.
pub(super) type FieldSet = Map<String, Value>;

pub(super) fn field_step(name: &str) -> String {
    ["f:", name].concat()
}

pub(super) fn field_name(step: &str) -> Option<&str> {
    step.strip_prefix("f:")
}

pub(super) fn key_step(key: &BTreeMap<&str, &Value>) -> String {
    ["k:", &go_json(key)].concat()
}

pub(super) fn value_step(value: &Value) -> String {
    ["v:", &go_json(value)].concat()
}

/// JSON with the escapes that Go adds for HTML.
pub(super) fn go_json(value: &impl Serialize) -> String {
    const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    let text = serde_json::to_string(value).unwrap_or_default();
    if !text.contains(ESCAPED) {
        return text;
    }
    ESCAPED.into_iter().fold(text, |text, c| {
        text.replace(c, &format!(r"\u{:04x}", u32::from(c)))
    })
}

/// The node with these children; none if it would hold no member.
pub(super) fn node(is_member: bool, mut children: FieldSet) -> Option<Value> {
    match (is_member, children.is_empty()) {
        (false, true) => return None,
        (true, false) => drop(children.insert(SELF.to_owned(), Map::new().into())),
        _ => {}
    }
    Some(children.into())
}

/// Adds the node, if there is one.
pub(super) fn attach(set: &mut FieldSet, step: impl FnOnce() -> String, node: Option<Value>) {
    if let Some(node) = node {
        set.insert(step(), node);
    }
}

pub(super) fn is_member(node: &Value) -> bool {
    node.as_object()
        .is_some_and(|steps| steps.is_empty() || steps.contains_key(SELF))
}

/// The opposite of [`node`].
pub(super) fn split(node: Value) -> (bool, FieldSet) {
    let Value::Object(mut steps) = node else {
        return (false, Map::new());
    };
    (steps.is_empty() || steps.remove(SELF).is_some(), steps)
}

fn children(set: &FieldSet) -> impl Iterator<Item = (&String, &Value, &FieldSet)> {
    let real = set.iter().filter(|(step, _)| *step != SELF);
    real.filter_map(|(step, node)| Some((step, node, node.as_object()?)))
}

pub(super) fn add(set: &mut FieldSet, more: FieldSet) {
    if set.is_empty() {
        return *set = more;
    }
    for (step, added) in more {
        let joined = match set.remove(&step).map(split) {
            None => Some(added),
            Some((was_member, mut below)) => {
                let (is_member, more_below) = split(added);
                add(&mut below, more_below);
                node(was_member || is_member, below)
            }
        };
        attach(set, || step, joined);
    }
}

/// Removes the members of `other`, but not what lies below them.
pub(super) fn subtract(set: &mut FieldSet, other: &FieldSet) {
    for (step, other_node, other_below) in children(other) {
        if let Some((step, own)) = set.remove_entry(step) {
            let (was_member, mut below) = split(own);
            subtract(&mut below, other_below);
            attach(
                set,
                || step,
                node(was_member && !is_member(other_node), below),
            );
        }
    }
}

pub(super) fn intersection(set: &FieldSet, other: &FieldSet) -> FieldSet {
    let mut common = Map::new();
    for (step, own, below) in children(set) {
        if let Some(other_node @ Value::Object(other_below)) = other.get(step) {
            let both = node(
                is_member(own) && is_member(other_node),
                intersection(below, other_below),
            );
            attach(&mut common, || step.clone(), both);
        }
    }
    common
}

/// After a schema has made a map or a list atomic, whoever owned a part of it owns all of it.
pub(super) fn collapse_atomic(set: &mut FieldSet, shape: Shape<'_>) {
    for (step, node) in set {
        if let Some(below) = node.as_object_mut().filter(|below| !below.is_empty()) {
            match shape.step(step) {
                shape if shape.is_atomic() => below.clear(),
                shape => collapse_atomic(below, shape),
            }
        }
    }
}

/// Reads a set that a client wrote, in any spelling. Steps of an unknown sort are dropped.
pub(super) fn parse(node_json: &Value) -> Option<FieldSet> {
    let mut set = Map::new();
    for (step, child) in node_json
        .as_object()?
        .iter()
        .filter(|(step, _)| *step != SELF)
    {
        let step = match step.split_at_checked(2)? {
            ("f:", _) => step.clone(),
            ("i:", index) => format!("i:{}", index.parse::<i64>().ok()?),
            ("v:", json) => value_step(&serde_json::from_str(json).ok()?),
            ("k:", json) => [
                "k:",
                &go_json(&serde_json::from_str::<Map<_, _>>(json).ok()?),
            ]
            .concat(),
            (sort, _) if sort.ends_with(':') => continue,
            _ => return None,
        };
        let below = parse(child)?;
        attach(
            &mut set,
            || step,
            node(is_member(child) || below.is_empty(), below),
        );
    }
    Some(set)
}

/// The members as messages spell them: `.spec.ports[port=80].name`. Shallow ones come first.
pub(super) fn paths(set: &FieldSet) -> Vec<String> {
    let members = children(set).filter(|(_, node, _)| is_member(node));
    let mut found: Vec<_> = members.map(|(step, _, _)| spell(step)).collect();
    for (step, _, below) in children(set) {
        let prefix = spell(step);
        found.extend(
            paths(below)
                .into_iter()
                .map(|path| format!("{prefix}{path}")),
        );
    }
    found
}

pub(super) fn spell(step: &str) -> String {
    let (sort, text) = step.split_once(':').unwrap_or_default();
    match (sort, serde_json::from_str(text)) {
        ("f", _) => format!(".{text}"),
        ("k", Ok(Value::Object(key))) => {
            let pairs: Vec<_> = key
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            format!("[{}]", pairs.join(","))
        }
        ("v", Ok(value)) => format!("[={value}]"),
        _ => format!("[{text}]"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_parent_is_a_member_apart_from_its_children() {
        let set = |json: Value| parse(&json).unwrap();
        let both = set(json!({"f:a": {".": {}, "f:b": {}}}));
        let (parent, child) = (set(json!({"f:a": {}})), set(json!({"f:a": {"f:b": {}}})));
        for (one, other) in [(&parent, &child), (&child, &parent)] {
            let mut changed = both.clone();
            subtract(&mut changed, one);
            assert_eq!(&changed, other);
            add(&mut changed, one.clone());
            assert_eq!(changed, both);
            assert_eq!(&intersection(&both, one), one);
            assert_eq!(intersection(one, other), Map::new());
        }
    }

    #[test]
    fn a_clients_spelling_is_made_canonical() {
        let set =
            parse(&json!({"f:a": {".": {}}, "q:x": {}, r#"k:{"b":1, "a":"<"}"#: {"v:2": {}}}))
                .unwrap();
        assert_eq!(paths(&set), [".a", r#"[a="<",b=1][=2]"#]);
        assert_eq!(
            Value::from(set),
            json!({"f:a": {}, r#"k:{"a":"\u003c","b":1}"#: {"v:2": {}}})
        );
        assert_eq!(parse(&json!({"x": 1})), None);
    }
}
