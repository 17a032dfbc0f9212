//! What a CustomResourceDefinition may say: its defaults, its validation and its warnings.
//!
//! Every function here but `normalize` expects a definition that went through `normalize`.

mod conversion;
mod defaults;
mod dump;
mod keywords;
mod names;
mod normalize;
mod shapes;
mod structure;
#[cfg(test)]
mod tests;
mod versions;
mod walk;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::format;
use crate::meta::{FieldError, FieldPath, KubernetesVersion};
pub(crate) use conversion::{bundle_fault, validate_client_config};
pub(crate) use names::{APPROVAL_ANNOTATION, Approval};
pub(crate) use normalize::normalize;
use walk::{list, text};

pub(crate) fn apply_defaults(crd: &mut Value) {
    let Some(Value::Object(spec)) = crd.get_mut("spec") else {
        return;
    };
    if let Some(Value::Object(names)) = spec.get_mut("names")
        && let Some(kind) = names.get("kind").map(text).filter(|kind| !kind.is_empty())
    {
        for (field, default) in [
            ("singular", kind.to_lowercase()),
            ("listKind", format!("{kind}List")),
        ] {
            if names.get(field).is_none_or(|name| text(name).is_empty()) {
                names.insert(field.to_owned(), default.into());
            }
        }
    }
    let conversion = spec
        .entry("conversion")
        .or_insert_with(|| json!({"strategy": "None"}));
    if let Some(Value::Object(service)) = conversion.pointer_mut("/webhook/clientConfig/service") {
        service.entry("port").or_insert(443.into());
    }
    if conversion["webhook"].get("clientConfig").is_none()
        && list(&conversion["webhook"]["conversionReviewVersions"]).is_empty()
        && let Value::Object(conversion) = conversion
    {
        conversion.remove("webhook");
    }
}

/// Checks a create or an update, once `status.storedVersions` has the storage version.
pub(crate) fn validate(
    crd: &Value,
    old: Option<&Value>,
    kubernetes: KubernetesVersion,
) -> Vec<FieldError> {
    let (spec, at) = (&crd["spec"], FieldPath::from("spec"));
    let mut errors = Vec::new();
    // Finalizers and labels change often, and a large schema takes a while.
    if old.is_none_or(|old| old["spec"] != *spec) {
        match old {
            None => names::validate_own_name(crd, &mut errors),
            Some(old) => validate_immutable(spec, old, &mut errors),
        }
        names::validate_spec(spec, &at, &mut errors);
        versions::validate(spec, &at, kubernetes, &mut errors);
        conversion::validate(spec, old, &at.child("conversion"), &mut errors);
        validate_preserving(spec, &at, &mut errors);
    }
    versions::validate_stored(crd, &mut errors);
    errors.extend(names::validate_approval(crd, old));
    errors
}

/// Checks a write to the status subresource.
pub(crate) fn validate_status(crd: &Value) -> Vec<FieldError> {
    let mut errors = Vec::new();
    names::validate_names(
        &crd["status"]["acceptedNames"],
        &"status.acceptedNames".into(),
        &mut errors,
    );
    errors
}

/// Names what the schemas ask for in vain, unless the old definition did too.
pub(crate) fn warnings(
    crd: &Value,
    old: Option<&Value>,
    kubernetes: KubernetesVersion,
) -> Vec<String> {
    let mut warnings = all_warnings(crd, kubernetes);
    if let Some(old) = old.filter(|_| !warnings.is_empty()) {
        warnings = &warnings - &all_warnings(old, kubernetes);
    }
    warnings.into_iter().collect()
}

fn all_warnings(crd: &Value, kubernetes: KubernetesVersion) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    for version in list(&crd["spec"]["versions"]) {
        walk::each_node(&version["schema"]["openAPIV3Schema"], &mut |node| {
            warnings.extend(format_warning(node, kubernetes));
            let items = &node["items"]["type"];
            if kubernetes >= KubernetesVersion::V1_37
                && node["x-kubernetes-list-type"] == "set"
                && (items == "object" || items == "array")
            {
                warnings.insert(format!(
                    "x-kubernetes-list-type: set for items of type {items} is not supported by server-side apply or CEL validation rules"
                ));
            }
        });
    }
    warnings
}

fn format_warning(node: &Value, kubernetes: KubernetesVersion) -> Option<String> {
    let name = node["format"].as_str()?;
    let warning = || format!("unrecognized format {}", node["format"]);
    match text(&node["type"]) {
        kind if kind != "string" && kubernetes < KubernetesVersion::V1_36 => None,
        "string" | "" if format::since(name) > kubernetes => {
            Some(format!("{} {}", warning(), format::since(name).advice()))
        }
        "string" | "" => format::find(name).is_none().then(warning),
        kind => format::range(kind, name).is_none().then(warning),
    }
}

fn is_established(crd: &Value) -> bool {
    let conditions = list(&crd["status"]["conditions"]);
    conditions
        .iter()
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

fn validate_immutable(spec: &Value, old: &Value, errors: &mut Vec<FieldError>) {
    // Until the type is served no object holds its scope or kind.
    let served = is_established(old);
    for (path, frozen) in [
        ("scope", served),
        ("names.kind", served),
        ("group", true),
        ("names.plural", true),
    ] {
        let [new, old] = [spec, &old["spec"]]
            .map(|spec| text(path.split('.').fold(spec, |value, name| &value[name])));
        if frozen && new != old {
            errors.push(
                FieldPath::from("spec")
                    .child(path)
                    .invalid(new, "field is immutable"),
            );
        }
    }
}

fn validate_preserving(spec: &Value, at: &FieldPath, errors: &mut Vec<FieldError>) {
    if spec["preserveUnknownFields"] != true {
        return;
    }
    let flag = at.child("preserveUnknownFields");
    if list(&spec["versions"])
        .iter()
        .any(|version| walk::uses(&version["schema"]["openAPIV3Schema"], "default"))
    {
        errors.push(flag.invalid(true, "must be false in order to use defaults in the schema"));
    }
    let strategy = text(&spec["conversion"]["strategy"]);
    if strategy != "None" {
        errors.push(at.child("conversion.strategy").invalid(
            strategy,
            "must be None if spec.preserveUnknownFields is true",
        ));
    }
    errors.push(flag.invalid(
        true,
        "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead",
    ));
}
