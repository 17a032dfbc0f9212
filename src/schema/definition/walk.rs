//! Reading a definition as JSON, and finding the schemas inside a schema.

use serde_json::Value;

use crate::schema::trail::Trail;

pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
pub(super) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(super) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(super) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(super) const MAP_KEYS: &str = "x-kubernetes-list-map-keys";
pub(super) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(super) const RULES: &str = "x-kubernetes-validations";

/// An absent string is empty.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An absent list is empty.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// How a schema hangs in its parent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge<'a> {
    Property(&'a str),
    Items,
    MapValues,
    /// A branch of the junctor of this name.
    Branch(&'a str, usize),
    /// Under a keyword that is refused anyway.
    Unsupported,
}

/// Calls `visit` on each schema directly inside `node`.
pub(super) fn each_child<'a>(
    node: &'a Value,
    at: &Trail<'_>,
    mut visit: impl FnMut(Edge<'a>, &'a Value, &Trail<'_>),
) {
    for (keyword, value) in node.as_object().into_iter().flatten() {
        let at = Trail::Field(at, keyword);
        match (keyword.as_str(), value) {
            ("items", Value::Object(_)) => visit(Edge::Items, value, &at),
            ("additionalProperties", Value::Object(_)) => visit(Edge::MapValues, value, &at),
            ("not", _) => visit(Edge::Branch(keyword, 0), value, &at),
            ("properties" | "definitions" | "dependencies", Value::Object(children)) => {
                for (name, child) in children {
                    let edge = if keyword == "properties" {
                        Edge::Property(name)
                    } else {
                        Edge::Unsupported
                    };
                    visit(edge, child, &Trail::Key(&at, name));
                }
            }
            ("allOf" | "anyOf" | "oneOf" | "items", Value::Array(children)) => {
                for (index, child) in children.iter().enumerate() {
                    let edge = if keyword == "items" {
                        Edge::Unsupported
                    } else {
                        Edge::Branch(keyword, index)
                    };
                    visit(edge, child, &Trail::Index(&at, index));
                }
            }
            _ => {}
        }
    }
}

/// Calls `visit` on `node` and on every schema in it.
pub(super) fn each_node<'a>(node: &'a Value, visit: &mut impl FnMut(&'a Value)) {
    visit(node);
    each_child(node, &Trail::Root(&Default::default()), |_, child, _| {
        each_node(child, visit)
    });
}

pub(super) fn uses(schema: &Value, keyword: &str) -> bool {
    let mut found = false;
    each_node(schema, &mut |node| found |= node.get(keyword).is_some());
    found
}
