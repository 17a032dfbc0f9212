//! Which keywords a schema may use, and which go together.

use std::collections::HashSet;

use serde_json::Value;

use super::dump;
use super::shapes::{KEYWORDS, SCHEMA, Shape};
use super::walk::{
    EMBEDDED, Edge, LIST_TYPE, MAP_KEYS, MAP_TYPE, PRESERVE, each_child, list, text,
};
use crate::meta::{FieldError, FieldPath};
use crate::schema::embedded::is_meta_field;
use crate::schema::trail::Trail;

pub(super) const UNSUPPORTED: [&str; 6] = [
    "id",
    "$ref",
    "additionalItems",
    "patternProperties",
    "definitions",
    "dependencies",
];
const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
/// What does not tie the status to the rest of the object, by the names that the message uses.
const ALLOWED_BESIDE_STATUS: &str = "Description Type Format Title Maximum ExclusiveMaximum Minimum ExclusiveMinimum \
    MaxLength MinLength Pattern MaxItems MinItems UniqueItems MultipleOf Required Items Properties ExternalDocs Example \
    XPreserveUnknownFields XValidations";

pub(super) fn validate(root: &Value, has_status: bool, at: &FieldPath) -> Vec<FieldError> {
    let mut errors = Vec::new();
    if has_status {
        errors.extend(validate_beside_status(root, at));
    }
    if root["nullable"] == true {
        errors.push(
            at.child("nullable")
                .forbidden("nullable cannot be true at the root"),
        );
    }
    validate_node(
        root,
        Context {
            is_root: true,
            ..Context::default()
        },
        &Trail::Root(at),
        &mut errors,
    );
    errors
}

fn validate_beside_status(root: &Value, at: &FieldPath) -> Option<FieldError> {
    const REASON: &str = "at the root of the schema if the status subresource is enabled";
    KEYWORDS
        .iter()
        .find_map(|(keyword, name, _)| match root.get(keyword)? {
            kind if *keyword == "type" && kind != "object" => Some(at.child("type").invalid(
                kind.clone(),
                format!(r#"only "object" is allowed as the type {REASON}"#),
            )),
            _ if ALLOWED_BESIDE_STATUS
                .split(' ')
                .any(|allowed| allowed == *name) =>
            {
                None
            }
            _ => Some(dump::invalid(
                at,
                SCHEMA,
                root,
                &format!("only [{ALLOWED_BESIDE_STATUS}] fields are allowed {REASON}"),
            )),
        })
}

#[derive(Clone, Copy, Default)]
struct Context<'a> {
    is_root: bool,
    /// Inside the `apiVersion`, `kind` or `metadata` of a resource.
    in_meta: bool,
    /// Where defaults are forbidden, the words that say where that is.
    no_defaults: Option<(&'static str, &'a str)>,
}

fn validate_node<'a>(
    node: &'a Value,
    context: Context<'a>,
    at: &Trail<'_>,
    errors: &mut Vec<FieldError>,
) {
    for (keyword, value) in node.as_object().into_iter().flatten() {
        let forbid = |detail: &str| Some(at.child(keyword).forbidden(detail));
        let error = match keyword.as_str() {
            "type" if !TYPES.contains(&text(value)) => {
                errors.push(at.child(keyword).not_supported(value.clone(), &TYPES));
                forbid("type cannot be set to null, use nullable as an alternative")
                    .filter(|_| value == "null")
            }
            "items" if value.is_array() => forbid("items must be a schema object and not an array"),
            "uniqueItems" => forbid(
                "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
            ),
            "additionalProperties" if value != true && node.get("properties").is_some() => {
                forbid("additionalProperties and properties are mutual exclusive")
            }
            "default" => context
                .no_defaults
                .and_then(|(place, field)| forbid(&format!("must not be set {place} {field}"))),
            EMBEDDED if context.in_meta => forbid("must not be used inside of resource meta"),
            PRESERVE if value == false => Some(
                at.child(keyword)
                    .invalid(false, "must be true or undefined"),
            ),
            MAP_TYPE => {
                errors.extend(demand_type(
                    node,
                    "object",
                    &format!("{MAP_TYPE} is specified"),
                    at,
                ));
                demand_choice(value, &["atomic", "granular"], at.child(keyword))
            }
            LIST_TYPE => {
                errors.extend(demand_type(
                    node,
                    "array",
                    &format!("{LIST_TYPE} is specified"),
                    at,
                ));
                validate_items(node, text(value), at, errors);
                demand_choice(value, &["atomic", "set", "map"], at.child(keyword))
            }
            MAP_KEYS if node[LIST_TYPE] != "map" => Some(unwanted(
                &node[LIST_TYPE],
                format!("must be map if {MAP_KEYS} is non-empty"),
                at.child(LIST_TYPE),
            )),
            keyword if UNSUPPORTED.contains(&keyword) => {
                forbid(&format!("{keyword} is not supported"))
            }
            _ => None,
        };
        errors.extend(error);
    }
    each_child(node, at, |edge, child, at| {
        let mut inner = Context {
            is_root: false,
            ..context
        };
        match edge {
            Edge::Property(name)
                if is_meta_field(name) && (context.is_root || node[EMBEDDED] == true) =>
            {
                inner.in_meta = true;
                if context.is_root {
                    inner.no_defaults = Some(("in top-level", name));
                }
            }
            Edge::MapValues if context.in_meta => {
                inner.no_defaults =
                    Some(("inside additionalProperties applying to object", "metadata"))
            }
            _ => {}
        }
        validate_node(child, inner, at, errors);
    });
}

/// The cause for a keyword that is absent or has another value than it must.
fn unwanted(value: &Value, detail: String, at: FieldPath) -> FieldError {
    if value.is_null() {
        at.required(detail)
    } else {
        at.invalid(value.clone(), detail)
    }
}

pub(super) fn demand_type(
    node: &Value,
    wanted: &str,
    condition: &str,
    at: &Trail<'_>,
) -> Option<FieldError> {
    (node["type"] != wanted).then(|| {
        unwanted(
            &node["type"],
            format!("must be {wanted} if {condition}"),
            at.child("type"),
        )
    })
}

fn demand_choice(value: &Value, choices: &[&str], at: FieldPath) -> Option<FieldError> {
    (!choices.contains(&text(value))).then(|| at.not_supported(value.clone(), choices))
}

/// The items of a set or a map list must be comparable.
fn validate_items(node: &Value, list_type: &str, at: &Trail<'_>, errors: &mut Vec<FieldError>) {
    let (items, items_at) = (&node["items"], Trail::Field(at, "items"));
    match list_type {
        "map" => validate_map_list(node, at, errors),
        "set" if node["type"] == "array" => {
            let keyword = match text(&items["type"]) {
                "array" => items.get(LIST_TYPE).map(|_| LIST_TYPE),
                "object" => Some(MAP_TYPE),
                _ => None,
            };
            if let Some(keyword) = keyword.filter(|keyword| items[keyword] != "atomic") {
                let detail = format!("must be atomic as item of a list with {LIST_TYPE}=set");
                errors.push(
                    items_at
                        .child(keyword)
                        .invalid(items[LIST_TYPE].clone(), detail),
                );
            }
        }
        "set" => {}
        _ => return,
    }
    if items["nullable"] == true {
        errors.push(items_at.child("nullable").forbidden(format!(
            "cannot be nullable when {LIST_TYPE} is {list_type}"
        )));
    }
}

fn validate_map_list(node: &Value, at: &Trail<'_>, errors: &mut Vec<FieldError>) {
    let (items, items_at) = (&node["items"], at.child("items"));
    let (keys, keys_at) = (list(&node[MAP_KEYS]), at.child(MAP_KEYS));
    let in_map_list = format!("if parent array's {LIST_TYPE} is map");
    if keys.is_empty() {
        errors.push(keys_at.required(format!("must not be empty if {LIST_TYPE} is map")));
    }
    match items {
        Value::Null => {
            errors.push(items_at.required(format!("must have a schema if {LIST_TYPE} is map")))
        }
        Value::Array(_) => {
            let detail = format!("must only have a single schema if {LIST_TYPE} is map");
            errors.push(dump::invalid(
                &items_at,
                Shape::SchemaOrList,
                items,
                &detail,
            ));
        }
        _ if items["type"] != "object" => {
            errors.push(items_at.child("type").invalid(
                text(&items["type"]),
                format!("must be object {in_map_list}"),
            ));
        }
        _ => {}
    }
    let mut seen = HashSet::new();
    for key in keys.iter().map(text).filter(|_| items["type"] == "object") {
        if !seen.insert(key) {
            errors.push(keys_at.invalid(keys, "must not contain duplicate entries"));
        }
        let Some(field) = items["properties"].get(key) else {
            errors.push(keys_at.invalid(keys, "entries must all be names of item properties"));
            continue;
        };
        let at = items_at.child("properties").index(key);
        if matches!(text(&field["type"]), "array" | "object") {
            errors.push(
                at.child("type")
                    .invalid("object", format!("must be a scalar type {in_map_list}")),
            );
        }
        if field.get("default").is_none()
            && !list(&items["required"]).iter().any(|name| name == key)
        {
            let detail = format!(
                "this property is in {MAP_KEYS}, so it must have a default or be a required property"
            );
            errors.push(at.child("default").required(detail));
        }
        if field["nullable"] == true {
            errors.push(at.child("nullable").forbidden(format!(
                "this property is in {MAP_KEYS}, so it cannot be nullable"
            )));
        }
    }
}
