//! A schema must be structural: each field has one type, and junctors only check values.

use serde_json::{Value, json};

use super::keywords::{UNSUPPORTED, demand_type};
use super::walk::{
    EMBEDDED, Edge, INT_OR_STRING, LIST_TYPE, MAP_KEYS, MAP_TYPE, PRESERVE, RULES, each_child,
    each_node, text,
};
use crate::meta::{FieldError, FieldPath};
use crate::schema::pattern;
use crate::schema::trail::Trail;

/// Why a schema has no structure to check. The checks of keywords name most of these more precisely.
pub(super) fn unreadable(schema: &Value) -> Option<String> {
    let mut found = None;
    each_node(schema, &mut |node| {
        for (keyword, value) in node.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "items" if value.is_array() => {}
                PRESERVE if value == false => {}
                keyword if keyword == "$schema" || UNSUPPORTED.contains(&keyword) => {}
                _ => continue,
            }
            found.get_or_insert_with(|| {
                format!(
                    "OpenAPIV3Schema '{}' is not supported",
                    keyword.trim_start_matches('$')
                )
            });
        }
    });
    found
}

pub(super) fn validate(root: &Value, at: &FieldPath) -> Vec<FieldError> {
    let (mut errors, at) = (Vec::new(), Trail::Root(at));
    validate_node(root, None, &at, &mut errors);
    validate_root(root, &at, &mut errors);
    errors.sort_by_cached_key(ToString::to_string);
    errors
}

fn validate_root(root: &Value, at: &Trail<'_>, errors: &mut Vec<FieldError>) {
    if let Some(kind) = root["type"].as_str().filter(|kind| *kind != "object") {
        errors.push(at.child("type").invalid(kind, "must be object at the root"));
    }
    if root.get("additionalProperties").is_some() {
        errors.push(
            at.child("additionalProperties")
                .forbidden("must not be used at the root"),
        );
    }
    let is_allowed = |(keyword, value): (&String, &Value)| match (keyword.as_str(), value) {
        ("properties", Value::Object(fields)) => fields
            .keys()
            .all(|name| name == "name" || name == "generateName"),
        (keyword, _) => matches!(
            keyword,
            "type" | "default" | "example" | "externalDocs" | "uniqueItems"
        ),
    };
    if root["properties"]["metadata"]
        .as_object()
        .is_some_and(|metadata| !metadata.iter().all(is_allowed))
    {
        let detail = "must not specify anything other than name and generateName, but metadata is implicitly specified";
        errors.push(at.child("properties").index("metadata").forbidden(detail));
    }
    each_child(root, at, |edge, branch, branch_at| {
        if let Edge::Branch(..) = edge {
            validate_declared(branch, branch_at, root, &at.path(), errors);
        }
    });
}

/// What a junctor of the root names must also be declared outside it, in `outer`.
fn validate_declared(
    branch: &Value,
    at: &Trail<'_>,
    outer: &Value,
    outer_at: &FieldPath,
    errors: &mut Vec<FieldError>,
) {
    each_child(branch, at, |edge, child, at| {
        let (outer, outer_at) = match edge {
            Edge::Branch(..) => (outer, outer_at.clone()),
            Edge::Items => (&outer["items"], outer_at.child("items")),
            Edge::Property(name) => (
                &outer["properties"][name],
                outer_at.child("properties").index(name),
            ),
            Edge::MapValues | Edge::Unsupported => return,
        };
        if outer.is_null() {
            errors.push(outer_at.required(format!("because it is defined in {}", at.path())));
        } else {
            validate_declared(child, at, outer, &outer_at, errors);
        }
    });
}

/// `edge` is none at the root.
fn validate_node(
    node: &Value,
    edge: Option<Edge<'_>>,
    at: &Trail<'_>,
    errors: &mut Vec<FieldError>,
) {
    let (embedded, preserves, int_or_string) = (
        node[EMBEDDED] == true,
        node[PRESERVE] == true,
        node[INT_OR_STRING] == true,
    );
    let kind = text(&node["type"]);
    if kind == "array" && node.get("items").is_none() {
        errors.push(at.child("items").required("must be specified"));
    }
    for (keyword, set) in [(PRESERVE, preserves), (EMBEDDED, embedded)] {
        if int_or_string && set {
            errors.push(
                at.child(keyword)
                    .invalid(true, format!("must be false if {INT_OR_STRING} is true")),
            );
        }
    }
    if embedded {
        validate_embedded(node, at, errors);
    } else if kind.is_empty() && !int_or_string && !preserves {
        errors.push(at.child("type").required(match edge {
            None => "must not be empty at the root",
            Some(Edge::Items) => "must not be empty for specified array items",
            Some(_) => "must not be empty for specified object fields",
        }));
    }
    if embedded || edge.is_none() {
        for (name, wanted) in [
            ("apiVersion", "string"),
            ("kind", "string"),
            ("metadata", "object"),
        ] {
            if let Some(field) = node["properties"]
                .get(name)
                .filter(|field| field["type"] != wanted)
            {
                errors.push(
                    at.child("properties")
                        .index(name)
                        .child("type")
                        .invalid(text(&field["type"]), format!("must be {wanted}")),
                );
            }
        }
    }
    validate_pattern(node, at, errors);
    each_child(node, at, |edge, child, at| match edge {
        Edge::Branch("anyOf", _) if is_int_or_string(&node["anyOf"]) => {}
        Edge::Branch(junctor, index) => {
            validate_branch(child, (junctor, index) == ("allOf", 0), at, errors)
        }
        _ => validate_node(child, Some(edge), at, errors),
    });
}

fn validate_embedded(node: &Value, at: &Trail<'_>, errors: &mut Vec<FieldError>) {
    errors.extend(demand_type(
        node,
        "object",
        &format!("{EMBEDDED} is true"),
        at,
    ));
    if node.get("additionalProperties").is_some() {
        errors.push(
            at.child("additionalProperties")
                .forbidden(format!("must not be used if {EMBEDDED} is set")),
        );
    }
    if node[PRESERVE] != true && node.get("properties").is_none() {
        errors.push(at.child("properties").required(format!(
            "must not be empty if {EMBEDDED} is true without {PRESERVE}"
        )));
    }
}

fn validate_pattern(node: &Value, at: &Trail<'_>, errors: &mut Vec<FieldError>) {
    if let Some(source) = node["pattern"].as_str()
        && let Err(why) = pattern::check(source)
    {
        errors.push(at.child("pattern").invalid(
            source,
            format!("must be a valid regular expression, but isn't: {why}"),
        ));
    }
}

/// The one `anyOf` that may name types. It may stand in a schema, or in the first branch of its `allOf`.
fn is_int_or_string(branches: &Value) -> bool {
    *branches == json!([{"type": "integer"}, {"type": "string"}])
}

fn validate_branch(
    branch: &Value,
    may_be_int_or_string: bool,
    at: &Trail<'_>,
    errors: &mut Vec<FieldError>,
) {
    for (keyword, value) in branch.as_object().into_iter().flatten() {
        let zero = match keyword.as_str() {
            "type" | "title" | "description" | MAP_KEYS | RULES => "empty",
            "default" | LIST_TYPE | MAP_TYPE => "undefined",
            "additionalProperties" if value != false => "undefined",
            "nullable" | PRESERVE | EMBEDDED | INT_OR_STRING => "false",
            _ => continue,
        };
        errors.push(
            at.child(keyword)
                .forbidden(format!("must be {zero} to be structural")),
        );
    }
    if branch["properties"].get("metadata").is_some() {
        errors.push(
            at.child("properties")
                .index("metadata")
                .forbidden("must not be specified in a nested context"),
        );
    }
    validate_pattern(branch, at, errors);
    each_child(branch, at, |edge, child, at| match edge {
        Edge::Branch("anyOf", _) if may_be_int_or_string && is_int_or_string(&branch["anyOf"]) => {}
        Edge::MapValues => {}
        _ => validate_branch(child, false, at, errors),
    });
}
