//! The checks on normalised metadata that every kind shares.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::Value;

use super::{Fault, FieldError, FieldPath, MAX_CAUSES, NameRule, OwnerReference, names};

/// The most that the keys and values of an object's annotations may add up to.
pub(crate) const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
/// Carries what a version cannot hold. It may be as large as those fields, so the limit does not count it.
pub(crate) const KEPT_ANNOTATION: &str = "lifecycle.crdlite/kept";
const MAX_MANAGER_BYTES: usize = 128;
const MAX_SUBRESOURCE_BYTES: usize = 256;

/// Checks metadata on its own, on a create and on an update. `at` is the path of the metadata.
pub(crate) fn validate_metadata(
    metadata: &Value,
    namespaced: bool,
    rule: NameRule,
    at: &FieldPath,
) -> Vec<FieldError> {
    let mut check = Check {
        at,
        errors: Vec::new(),
    };
    match text(&metadata["generateName"]) {
        "" => {}
        prefix => check.invalid("generateName", prefix, rule.check_prefix(prefix)),
    }
    match text(&metadata["name"]) {
        "" => check.errors.push(
            at.child("name")
                .required("name or generateName is required"),
        ),
        name => check.invalid("name", name, rule.check(name)),
    }
    match (text(&metadata["namespace"]), namespaced) {
        ("", false) => {}
        ("", true) => check.errors.push(at.child("namespace").required("")),
        (_, false) => check
            .errors
            .push(at.child("namespace").forbidden("not allowed on this type")),
        (namespace, true) => check.invalid("namespace", namespace, names::dns_label(namespace)),
    }
    if let Some(generation) = metadata["generation"].as_i64().filter(|number| *number < 0) {
        let detail = "must be greater than or equal to 0";
        check
            .errors
            .push(at.child("generation").invalid(generation, detail));
    }
    check.labels(&metadata["labels"]);
    check.annotations(&metadata["annotations"]);
    check.owner_references(items(&metadata["ownerReferences"]));
    check.finalizers(&metadata["finalizers"]);
    check.managed_fields(items(&metadata["managedFields"]));
    check.errors
}

/// Checks what an update may not change. It adds to [`validate_metadata`] and repeats none of it.
pub(crate) fn validate_metadata_update(new: &Value, old: &Value) -> Vec<FieldError> {
    const IMMUTABLE: [&str; 6] = [
        "name",
        "namespace",
        "uid",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
    ];
    let at = |field| FieldPath::from("metadata").child(field);
    let mut errors = Vec::new();
    if !old["deletionTimestamp"].is_null() {
        let added: Vec<_> = added_finalizers(new, Some(old))
            .map(|name| Value::from(name).to_string())
            .collect();
        if !added.is_empty() {
            errors.push(at("finalizers").forbidden(format!(
                "no new finalizers can be added if the object is being deleted, found new finalizers []string{{{}}}",
                added.join(", ")
            )));
        }
    }
    for field in IMMUTABLE {
        if new[field] != old[field] {
            errors.push(at(field).invalid(new[field].clone(), "field is immutable"));
        }
    }
    errors
}

/// Warns of each finalizer that a write adds under a name which others might choose too.
pub(crate) fn finalizer_warnings(new: &Value, old: Option<&Value>) -> Vec<String> {
    added_finalizers(new, old)
        .filter(|name| !name.contains('/') && !matches!(*name, "kubernetes" | "orphan" | "foregroundDeletion"))
        .map(|name| {
            let path = if name.contains('.') { " including a path (/)" } else { "" };
            format!(
                "metadata.finalizers: {name:?}: prefer a domain-qualified finalizer name{path} to avoid accidental conflicts with other finalizer writers"
            )
        })
        .collect()
}

/// Drops owner references that repeat an earlier one exactly, and returns the warning about it.
pub(crate) fn dedup_owner_references(metadata: &mut Value) -> Option<String> {
    let references = metadata.get_mut("ownerReferences")?.as_array_mut()?;
    if references.len() < 2 {
        return None;
    }
    let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
    references.retain(|reference| {
        let is_first = seen.insert(reference.to_string());
        if !is_first {
            repeated.push(text(&reference["uid"]).to_owned());
        }
        is_first
    });
    (!repeated.is_empty()).then(|| {
        format!(
            ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: {}",
            repeated.join(", ")
        )
    })
}

/// Checks the name of a field manager, in an entry or in a request's options.
pub(crate) fn validate_field_manager(name: &str, at: impl Fn() -> FieldPath) -> Vec<FieldError> {
    let too_long =
        (name.len() > MAX_MANAGER_BYTES).then(|| at().too_long(MAX_MANAGER_BYTES as i64));
    let unprintable = name
        .char_indices()
        .find(|(_, c)| c.is_control() || c.is_whitespace() && *c != ' ');
    let unprintable = unprintable.map(|(position, c)| {
        let detail = format!(
            "invalid character U+{:04X} (at position {position})",
            u32::from(c)
        );
        at().invalid(name, detail)
    });
    too_long.into_iter().chain(unprintable).collect()
}

/// In the order of their names.
fn added_finalizers<'a>(new: &'a Value, old: Option<&'a Value>) -> impl Iterator<Item = &'a str> {
    let of = |metadata: &'a Value| -> BTreeSet<_> {
        items(&metadata["finalizers"]).iter().map(text).collect()
    };
    let before = old.map(of).unwrap_or_default();
    of(new)
        .into_iter()
        .filter(move |name| !before.contains(name))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn pairs(value: &Value) -> impl Iterator<Item = (&str, &str)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), text(value)))
}

/// Collects errors. A path is built only when there is something to say about it.
struct Check<'a> {
    at: &'a FieldPath,
    errors: Vec<FieldError>,
}

impl Check<'_> {
    /// A `Status` lists only so many causes, so further errors need not be built.
    fn is_full(&self) -> bool {
        self.errors.len() > MAX_CAUSES
    }

    fn invalid(
        &mut self,
        field: &str,
        value: &str,
        complaints: impl IntoIterator<Item: Into<String>>,
    ) {
        if self.is_full() {
            return;
        }
        for complaint in complaints {
            self.errors
                .push(self.at.child(field).invalid(value, complaint));
        }
    }

    fn labels(&mut self, labels: &Value) {
        for (key, value) in pairs(labels) {
            self.invalid("labels", key, names::qualified_name(key));
            self.invalid("labels", value, names::label_value(value));
        }
    }

    fn annotations(&mut self, annotations: &Value) {
        let mut size = 0;
        for (key, value) in pairs(annotations) {
            self.invalid(
                "annotations",
                key,
                names::qualified_name(&key.to_ascii_lowercase()),
            );
            if key != KEPT_ANNOTATION {
                size += key.len() + value.len();
            }
        }
        if size > MAX_ANNOTATION_BYTES {
            self.errors.push(
                self.at
                    .child("annotations")
                    .too_long(MAX_ANNOTATION_BYTES as i64),
            );
        }
    }

    fn owner_references(&mut self, references: &[Value]) {
        let mut controller = None;
        let mut reported = false;
        for reference in references {
            let api_version = text(&reference["apiVersion"]);
            let (_, version) = super::split_api_version(api_version);
            if version.is_empty() || version.contains('/') {
                self.invalid(
                    "ownerReferences.apiVersion",
                    api_version,
                    ["version must not be empty"],
                );
            }
            for field in ["kind", "name", "uid"] {
                if text(&reference[field]).is_empty() {
                    self.invalid(
                        &format!("ownerReferences.{field}"),
                        "",
                        ["must not be empty"],
                    );
                }
            }
            if api_version == "v1" && reference["kind"] == "Event" {
                let detail = "/v1, Kind=Event is disallowed from being an owner";
                self.bad_owners(show_owner(reference), detail.to_owned());
            }
            // Only the first pair is reported, because each report quotes the whole list.
            if reference["controller"] == true
                && !reported
                && let Some(first) = controller.replace(reference)
            {
                let title =
                    |owner: &Value| format!("{}/{}", text(&owner["kind"]), text(&owner["name"]));
                let detail = format!(
                    r#"Only one reference can have Controller set to true. Found "true" in references for {} and {}"#,
                    title(first),
                    title(reference)
                );
                let all: Vec<_> = references.iter().map(show_owner).collect();
                self.bad_owners(format!("[{}]", all.join(",")), detail);
                reported = true;
            }
        }
    }

    fn bad_owners(&mut self, shown: String, detail: String) {
        let error = self
            .at
            .child("ownerReferences")
            .error(Fault::Invalid, None, detail);
        self.errors.push(FieldError {
            value: Some(shown),
            ..error
        });
    }

    fn finalizers(&mut self, finalizers: &Value) {
        let all = || items(finalizers).iter().map(text);
        for name in all() {
            self.invalid("finalizers", name, names::qualified_name(name));
        }
        if all().any(|name| name == "orphan") && all().any(|name| name == "foregroundDeletion") {
            let detail = "finalizer orphan and foregroundDeletion cannot be both set";
            self.errors.push(
                self.at
                    .child("finalizers")
                    .invalid(finalizers.clone(), detail),
            );
        }
    }

    fn managed_fields(&mut self, entries: &[Value]) {
        for (index, entry) in entries.iter().enumerate() {
            if self.is_full() {
                return;
            }
            let at = |field| self.at.child("managedFields").index(index).child(field);
            let operation = text(&entry["operation"]);
            if !matches!(operation, "Apply" | "Update") {
                self.errors
                    .push(at("operation").invalid(operation, "must be `Apply` or `Update`"));
            }
            let fields_type = text(&entry["fieldsType"]);
            if !matches!(fields_type, "" | "FieldsV1") {
                self.errors
                    .push(at("fieldsType").invalid(fields_type, "must be `FieldsV1`"));
            }
            self.errors
                .extend(validate_field_manager(text(&entry["manager"]), || {
                    at("manager")
                }));
            if text(&entry["subresource"]).len() > MAX_SUBRESOURCE_BYTES {
                self.errors
                    .push(at("subresource").too_long(MAX_SUBRESOURCE_BYTES as i64));
            }
        }
    }
}

/// With the fields in the order of their declaration, as messages have them.
fn show_owner(reference: &Value) -> String {
    let typed = OwnerReference::deserialize(reference).unwrap_or_default();
    serde_json::to_string(&typed).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owner(name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "X", "name": name, "uid": name, "controller": true})
    }

    #[test]
    fn each_fault_is_one_cause() {
        let cases = [
            ("name", json!(""), "metadata.name: Required value"),
            (
                "namespace",
                json!("a.b"),
                r#"metadata.namespace: Invalid value: "a.b": must not"#,
            ),
            (
                "labels",
                json!({"a": "-"}),
                r#"metadata.labels: Invalid value: "-""#,
            ),
            (
                "annotations",
                json!({"A.B/c": "x".repeat(MAX_ANNOTATION_BYTES)}),
                "metadata.annotations: Too long",
            ),
            (
                "finalizers",
                json!(["orphan", "foregroundDeletion"]),
                r#"metadata.finalizers: Invalid value: ["orphan","#,
            ),
            (
                "ownerReferences",
                json!([owner("a"), owner("b")]),
                r#"metadata.ownerReferences: Invalid value: [{"apiVersion":"v1","kind":"X","name":"a","uid":"a","controller":true},"#,
            ),
            (
                "managedFields",
                json!([{"operation": "Apply", "manager": "a\n"}]),
                "metadata.managedFields[0].manager: Invalid",
            ),
        ];
        for (field, value, start) in cases {
            let mut metadata = json!({"name": "a", "namespace": "b"});
            metadata[field] = value;
            let errors =
                validate_metadata(&metadata, true, NameRule::Subdomain, &"metadata".into());
            assert!(
                matches!(&errors[..], [only] if only.to_string().starts_with(start)),
                "{errors:?}"
            );
        }
    }

    #[test]
    fn a_terminating_object_may_only_lose_finalizers() {
        let holding = |names: &[&str]| json!({"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": names});
        assert_eq!(
            validate_metadata_update(&holding(&["a"]), &holding(&["a", "b"])),
            []
        );
        let errors = validate_metadata_update(&holding(&["d", "a", "c"]), &holding(&["a"]));
        assert!(errors[0].detail.ends_with(r#"[]string{"c", "d"}"#));
        let errors = validate_metadata_update(&holding(&[]), &json!({}));
        assert_eq!(errors[0].path.as_str(), "metadata.deletionTimestamp");
    }

    #[test]
    fn only_new_unqualified_finalizers_draw_a_warning() {
        let new = json!({"finalizers": ["old", "orphan", "x/y", "a.b"]});
        let warnings = finalizer_warnings(&new, Some(&json!({"finalizers": ["old"]})));
        assert!(matches!(&warnings[..], [only] if only.contains("including a path")));
    }

    #[test]
    fn repeated_owners_are_dropped() {
        let mut metadata = json!({"ownerReferences": [owner("a"), owner("b"), owner("a")]});
        assert!(
            dedup_owner_references(&mut metadata)
                .unwrap()
                .ends_with(": a")
        );
        assert_eq!(metadata["ownerReferences"], json!([owner("a"), owner("b")]));
    }
}
