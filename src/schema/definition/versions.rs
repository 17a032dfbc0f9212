//! The versions of a definition: their names, schemas, subresources, columns and selectable fields.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::shapes::VERSIONS;
use super::walk::{RULES, list, text, uses};
use super::{defaults, dump, keywords, names, structure};
use crate::meta::{FieldError, FieldPath, KubernetesVersion, NameRule, is_printable};
use crate::schema::rules;

/// Kubernetes moves each of these out of the versions if all agree on it, and its causes then use the path
/// on the right, from its older API.
const SHAREABLE: [(&str, &str); 4] = [
    ("schema", "validation"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];
const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 8] = [
    "byte",
    "date",
    "date-time",
    "double",
    "float",
    "int32",
    "int64",
    "password",
];
const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_BYTES: usize = 256;

/// One of the `SHAREABLE` fields, across the versions.
struct Part {
    field: &'static str,
    shared_at: Option<FieldPath>,
}

impl Part {
    /// Each distinct place where the part is given: its value, its path, and the versions that it holds for.
    fn places<'a>(&self, versions: &'a [Value]) -> Vec<(&'a Value, FieldPath, &'a [Value])> {
        let size = if self.shared_at.is_some() {
            versions.len().max(1)
        } else {
            1
        };
        let places = versions
            .chunks(size)
            .enumerate()
            .filter_map(|(index, versions)| {
                let own = || {
                    FieldPath::from("spec.versions")
                        .index(index)
                        .child(self.field)
                };
                Some((
                    versions.first()?.get(self.field)?,
                    self.shared_at.clone().unwrap_or_else(own),
                    versions,
                ))
            });
        places.collect()
    }
}

pub(super) fn validate(
    spec: &Value,
    at: &FieldPath,
    kubernetes: KubernetesVersion,
    errors: &mut Vec<FieldError>,
) {
    let versions = list(&spec["versions"]);
    let parts = SHAREABLE.map(|(field, older)| {
        let shared = versions
            .windows(2)
            .all(|pair| pair[0][field] == pair[1][field]);
        Part {
            field,
            shared_at: shared.then(|| at.child(older)),
        }
    });
    validate_list(&spec["versions"], &parts, at, errors);
    let [schemas, subresources, columns, selectable] = parts;
    for (holder, at, versions) in schemas.places(versions) {
        let has_status = versions
            .iter()
            .any(|version| version["subresources"].get("status").is_some());
        if let Some(schema) = holder.get("openAPIV3Schema") {
            errors.extend(validate_schema(
                schema,
                has_status,
                &at.child("openAPIV3Schema"),
                kubernetes,
            ));
        }
    }
    for (subresources, at, _) in subresources.places(versions) {
        if let Some(scale) = subresources.get("scale") {
            validate_scale(scale, &at.child("scale"), errors);
        }
    }
    for (columns, at, _) in columns.places(versions) {
        for (index, column) in list(columns).iter().enumerate() {
            validate_column(column, &at.index(index), errors);
        }
    }
    // Kubernetes looks for the schema only where it has put the selectable fields.
    for (fields, at, versions) in selectable.places(versions) {
        let schema = versions
            .first()
            .and_then(|version| version["schema"].get("openAPIV3Schema"));
        match schema.filter(|_| schemas.shared_at.is_some() == selectable.shared_at.is_some()) {
            _ if list(fields).is_empty() => {}
            Some(schema) => validate_selectable(list(fields), schema, &at, errors),
            None if selectable.shared_at.is_some() => {
                errors.push(at.invalid("", "may only be set when validations.schema is included"))
            }
            None => errors.push(at.invalid(
                "",
                "may only be set when `version.schema.openAPIV3Schema` is not included",
            )),
        }
    }
}

fn validate_list(given: &Value, parts: &[Part], spec_at: &FieldPath, errors: &mut Vec<FieldError>) {
    let (versions, at) = (list(given), spec_at.child("versions"));
    for (index, version) in versions.iter().enumerate() {
        let at = at.index(index);
        if version["schema"].get("openAPIV3Schema").is_none() {
            errors.push(at.child("schema.openAPIV3Schema").required(""));
        }
        errors.extend(names::check(
            NameRule::Label1035,
            text(&version["name"]),
            &at.child("name"),
        ));
        if let Some(warning) = version["deprecationWarning"].as_str() {
            let fault = warning_fault(warning, version["deprecated"] == true);
            errors
                .extend(fault.map(|fault| at.child("deprecationWarning").invalid(warning, fault)));
        }
    }
    let mut refuse = |detail| {
        let mut shown = given.clone();
        for version in shown
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            version.retain(|field, _| {
                !parts
                    .iter()
                    .any(|part| part.field == field && part.shared_at.is_some())
            });
        }
        errors.push(dump::invalid(&at, VERSIONS, &shown, detail));
    };
    if versions
        .iter()
        .map(|version| text(&version["name"]))
        .collect::<HashSet<_>>()
        .len()
        < versions.len()
    {
        refuse("must contain unique version names");
    }
    if versions
        .iter()
        .filter(|version| version["storage"] == true)
        .count()
        != 1
    {
        refuse("must have exactly one version marked as storage version");
    }
    let first = Some(text(&given[0]["name"])).filter(|name| !name.is_empty());
    errors.extend(
        first.and_then(|name| names::check(NameRule::Label1035, name, &spec_at.child("version"))),
    );
}

fn warning_fault(warning: &str, deprecated: bool) -> Option<String> {
    Some(match warning.len() {
        _ if !deprecated => "can only be set for deprecated versions".to_owned(),
        0 => "must not be an empty string".to_owned(),
        length if length > MAX_WARNING_BYTES => {
            format!("must be <= {MAX_WARNING_BYTES} characters long")
        }
        _ => format!(
            "must only contain printable UTF-8 characters; non-printable character found at index {}",
            warning.find(|c| !is_printable(c))?
        ),
    })
}

/// Defaults are checked only in a sound structure, and rules only in a schema without any other fault.
fn validate_schema(
    schema: &Value,
    has_status: bool,
    at: &FieldPath,
    kubernetes: KubernetesVersion,
) -> Vec<FieldError> {
    let mut errors = Vec::new();
    let unreadable = structure::unreadable(schema);
    if unreadable.is_none() {
        errors = structure::validate(schema, at);
        if errors.is_empty() {
            errors = defaults::validate(schema, at, kubernetes);
        }
    }
    errors.extend(keywords::validate(schema, has_status, at));
    if errors.is_empty() {
        errors.extend(unreadable.map(|why| at.invalid("", why)));
    }
    if errors.is_empty()
        && uses(schema, RULES)
        && let Ok(schema) = Deserialize::deserialize(schema)
    {
        errors = rules::check(&schema, at, kubernetes);
    }
    errors
}

fn validate_path(path: &str, at: &FieldPath) -> Option<FieldError> {
    match path {
        "" => Some(at.required("")),
        _ => (!path.starts_with('.'))
            .then(|| at.invalid(path, "must be a simple json path starting with .")),
    }
}

fn validate_scale(scale: &Value, at: &FieldPath, errors: &mut Vec<FieldError>) {
    let paths = [
        ("specReplicasPath", &[".spec."][..], ".spec"),
        ("statusReplicasPath", &[".status."], ".status"),
        (
            "labelSelectorPath",
            &[".spec.", ".status."],
            "either .spec or .status",
        ),
    ];
    for (field, roots, place) in paths {
        let (path, at) = (text(&scale[field]), at.child(field));
        let is_left_out = path.is_empty() && field == "labelSelectorPath";
        if !is_left_out && !roots.iter().any(|root| path.starts_with(root)) {
            errors.push(validate_path(path, &at).unwrap_or_else(|| {
                at.invalid(path, format!("should be a json path under {place}"))
            }));
        }
    }
}

fn validate_column(column: &Value, at: &FieldPath, errors: &mut Vec<FieldError>) {
    let demand = |choices: &[&str]| format!("must be one of {}", choices.join(","));
    if text(&column["name"]).is_empty() {
        errors.push(at.child("name").required(""));
    }
    if text(&column["type"]).is_empty() {
        errors.push(at.child("type").required(demand(&COLUMN_TYPES)));
    }
    for (field, choices) in [("type", &COLUMN_TYPES[..]), ("format", &COLUMN_FORMATS)] {
        let value = text(&column[field]);
        if !value.is_empty() && !choices.contains(&value) {
            errors.push(at.child(field).invalid(value, demand(choices)));
        }
    }
    errors.extend(validate_path(
        text(&column["jsonPath"]),
        &at.child("JSONPath"),
    ));
}

fn validate_selectable(
    fields: &[Value],
    schema: &Value,
    at: &FieldPath,
    errors: &mut Vec<FieldError>,
) {
    let mut distinct = HashSet::new();
    for (index, field) in fields.iter().enumerate() {
        let (path, at) = (text(&field["jsonPath"]), at.index(index).child("jsonPath"));
        match resolve(schema, path) {
            _ if path.is_empty() => errors.push(at.required("")),
            Err(why) => errors.push(at.invalid(path, format!("is an invalid path: {why}"))),
            Ok(target) => {
                if path.split('.').nth(1) == Some("metadata") {
                    errors.push(at.invalid(path, "must not point to fields in metadata"));
                }
                if !matches!(text(&target["type"]), "string" | "boolean" | "integer") {
                    let detail = "must point to a field of type string, boolean or integer. \
                                  Enum string fields and strings with formats are allowed.";
                    errors.push(at.invalid(path, detail));
                }
                errors.extend((!distinct.insert(path)).then(|| at.duplicate(path)));
            }
        }
    }
    if distinct.len() > MAX_SELECTABLE_FIELDS {
        errors.push(at.too_many(distinct.len(), MAX_SELECTABLE_FIELDS as i64));
    }
}

/// The schema of the field at a path such as `.spec.size`.
fn resolve<'a>(mut schema: &'a Value, mut rest: &str) -> Result<&'a Value, String> {
    let token = |text: &str| {
        text.find(['.', '[', ']'])
            .map_or(text.len(), |end| end.max(1))
    };
    while !rest.is_empty() {
        let (name, after) = match rest.split_at_checked(token(rest)).unwrap_or_default() {
            (".", "") => return Err("unexpected end of JSON path".to_owned()),
            (".", after) => after.split_at_checked(token(after)).unwrap_or_default(),
            ("[", _) => return Err("array notation is not allowed".to_owned()),
            (other, _) => return Err(format!("expected [ or . but got: {other}")),
        };
        let field = schema["properties"].get(name).or(schema
            .get("additionalProperties")
            .filter(|values| values.is_object()));
        (schema, rest) = (field.ok_or("does not refer to a valid field")?, after);
    }
    Ok(schema)
}

pub(super) fn validate_stored(crd: &Value, errors: &mut Vec<FieldError>) {
    let (stored, versions) = (
        list(&crd["status"]["storedVersions"]),
        list(&crd["spec"]["versions"]),
    );
    let at = FieldPath::from("status.storedVersions");
    if stored.is_empty() {
        return errors.push(at.invalid(Value::Null, "must have at least one stored version"));
    }
    for version in versions.iter().filter(|version| version["storage"] == true) {
        let name = text(&version["name"]);
        if !stored.iter().any(|stored| stored == name) {
            errors.push(at.invalid(stored, format!("must have the storage version {name}")));
        }
    }
    for (index, name) in stored.iter().map(text).enumerate() {
        if !versions
            .iter()
            .any(|version| text(&version["name"]) == name)
        {
            let detail = format!(
                "missing from spec.versions; {name} was previously a storage version, and must remain in spec.versions \
                 until a storage migration ensures no data remains persisted in {name} and removes {name} from status.storedVersions"
            );
            errors.push(at.index(index).invalid(name, detail));
        }
    }
}
