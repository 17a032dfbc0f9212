//! The `lifecycle.crdlite/` annotations of a CRD.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::meta::{FieldError, FieldPath};
use crate::schema::conversion::RULES_ANNOTATION;

const PREFIX: &str = "lifecycle.crdlite/";
const SECONDS: &str = "lifecycle.crdlite/grace-period-seconds";
const PATH: &str = "lifecycle.crdlite/grace-period-path";
const URL: &str = "lifecycle.crdlite/pre-stop-url";
const CA_BUNDLE: &str = "lifecycle.crdlite/pre-stop-ca-bundle";
/// The only one that any object may have.
pub(crate) const PROTECT: &str = "lifecycle.crdlite/protect";
const TRASH: &str = "lifecycle.crdlite/trash";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Policy {
    /// The type's default period. Only a type that has one is graceful.
    pub grace_period: Option<i64>,
    /// The field that overrides it.
    pub grace_path: Option<Vec<String>>,
    pub pre_stop: Option<Hook>,
    pub protection: Option<Protection>,
    /// The trash keeps none of the type's objects.
    pub is_never_trashed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hook {
    pub url: String,
    /// PEM. If it is empty, the system's authorities are trusted.
    pub ca_bundle: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protection {
    WhileInstancesExist,
    Always,
}

impl Protection {
    /// Whether an object with this metadata refuses every DELETE. It is too late for a terminating one.
    pub(crate) fn is_always(metadata: &Value) -> bool {
        metadata["annotations"][PROTECT] == "always" && metadata["deletionTimestamp"].is_null()
    }

    /// For an object other than a CRD, whose writer may take it to be protected.
    pub(crate) fn warning(metadata: &Value) -> Option<String> {
        let value = metadata["annotations"][PROTECT].as_str()?;
        (value != "always").then(|| {
            format!("{PROTECT}: {value:?} does not protect this object; only \"always\" does")
        })
    }
}

impl Policy {
    /// Reads what is well-formed, and says what is not.
    pub(crate) fn read(annotations: &Value) -> (Self, Vec<FieldError>) {
        let (mut policy, mut errors) = (Self::default(), Vec::new());
        let mut ca_bundle = Vec::new();
        for (name, value) in annotations.as_object().into_iter().flatten() {
            if !name.starts_with(PREFIX) {
                continue;
            }
            let (at, text) = (Self::path_of(name), value.as_str().unwrap_or_default());
            let (needs, read) = match name.as_str() {
                SECONDS => (
                    None,
                    seconds(text).map(|seconds| policy.grace_period = Some(seconds)),
                ),
                PATH => (
                    Some(SECONDS),
                    field_steps(text).map(|steps| policy.grace_path = Some(steps)),
                ),
                URL => (
                    Some(SECONDS),
                    hook(text).map(|hook| policy.pre_stop = Some(hook)),
                ),
                CA_BUNDLE => (Some(URL), certificates(text).map(|pem| ca_bundle = pem)),
                RULES_ANNOTATION => continue,
                PROTECT => {
                    policy.protection = protection(text);
                    if policy.protection.is_none() {
                        errors.push(at.not_supported(text, &["always", "while-instances-exist"]));
                    }
                    continue;
                }
                TRASH => {
                    policy.is_never_trashed = text == "never";
                    if !policy.is_never_trashed {
                        errors.push(at.not_supported(text, &["never"]));
                    }
                    continue;
                }
                _ => {
                    let known = [
                        RULES_ANNOTATION,
                        PATH,
                        SECONDS,
                        CA_BUNDLE,
                        URL,
                        PROTECT,
                        TRASH,
                    ];
                    errors.push(
                        FieldPath::from("metadata.annotations")
                            .not_supported(name.as_str(), &known),
                    );
                    continue;
                }
            };
            errors.extend(read.err().map(|why| at.invalid(text, why)));
            if let Some(needed) = needs.filter(|needed| annotations.get(needed).is_none()) {
                errors.push(
                    Self::path_of(needed).required(format!("{name} has no effect without it")),
                );
            }
        }
        if let Some(hook) = &mut policy.pre_stop {
            hook.ca_bundle = ca_bundle;
        }
        (policy, errors)
    }

    fn path_of(annotation: &str) -> FieldPath {
        FieldPath::from("metadata.annotations").index(annotation)
    }

    /// The cause for a `grace-period-path` that the schema rules out.
    pub(crate) fn bad_grace_path(annotations: &Value, why: String) -> FieldError {
        Self::path_of(PATH).invalid(annotations[PATH].clone(), why)
    }

    /// The request's period, else the object's, else the type's. `object` is only read if that is needed.
    pub(crate) fn effective_period<E>(
        &self,
        requested: Option<i64>,
        object: impl FnOnce() -> Result<Value, E>,
    ) -> Result<Option<i64>, E> {
        let Some(default) = self.grace_period else {
            return Ok(None);
        };
        let chosen = match (requested, &self.grace_path) {
            (None, Some(steps)) => steps
                .iter()
                .fold(&object()?, |value, step| &value[step])
                .as_i64(),
            _ => requested,
        };
        Ok(Some(chosen.unwrap_or(default)))
    }
}

fn seconds(text: &str) -> Result<i64, &'static str> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse()
        .ok()
        .filter(|_| is_digits)
        .ok_or("must be a whole number of seconds, 0 or more")
}

fn field_steps(text: &str) -> Result<Vec<String>, &'static str> {
    let is_name = |step: &str| {
        !step.is_empty()
            && step
                .chars()
                .all(|c| c.is_alphanumeric() || "-_".contains(c))
    };
    match text.strip_prefix('.') {
        Some(path) if path.split('.').all(is_name) => {
            Ok(path.split('.').map(str::to_owned).collect())
        }
        _ => Err("must be a path of field names, such as .spec.grace"),
    }
}

fn hook(text: &str) -> Result<Hook, &'static str> {
    let url =
        url::Url::parse(text).map_err(|_| "must be a URL, such as https://example.com/pre-stop")?;
    if url.scheme() != "https" {
        return Err("must start with https://");
    }
    if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        return Err("may not hold a user, a password or a fragment");
    }
    Ok(Hook {
        url: url.into(),
        ca_bundle: Vec::new(),
    })
}

fn certificates(text: &str) -> Result<Vec<u8>, &'static str> {
    let packed: String = text.split_whitespace().collect();
    let pem = STANDARD.decode(packed).map_err(|_| "must be base64")?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(pem),
        _ => Err("must be the base64 of one or more PEM certificates"),
    }
}

fn protection(text: &str) -> Option<Protection> {
    match text {
        "always" => Some(Protection::Always),
        "while-instances-exist" => Some(Protection::WhileInstancesExist),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_malformed_or_unknown_annotation_is_a_cause() {
        let cases = [
            (json!({SECONDS: "30s"}), "must be a whole number"),
            (json!({SECONDS: "-1"}), "must be a whole number"),
            (json!({SECONDS: "1", PATH: "spec.grace"}), "must be a path"),
            (
                json!({SECONDS: "1", PATH: ".spec.list[0]"}),
                "must be a path",
            ),
            (json!({PATH: ".spec.grace"}), "has no effect without it"),
            (
                json!({SECONDS: "1", URL: "http://example.com"}),
                "must start with https://",
            ),
            (
                json!({SECONDS: "1", URL: "https://example.com", CA_BUNDLE: "aGk="}),
                "PEM certificates",
            ),
            (json!({PROTECT: "true"}), "supported values"),
            (json!({TRASH: "no"}), "supported values"),
            (json!({"lifecycle.crdlite/grace": "1"}), "supported values"),
        ];
        for (annotations, want) in cases {
            let (_, errors) = Policy::read(&annotations);
            assert!(
                matches!(&errors[..], [only] if only.detail.contains(want)),
                "{annotations}: {errors:?}"
            );
        }
    }

    #[test]
    fn the_period_is_the_requests_else_the_objects_else_the_types() {
        let (graceful, _) = Policy::read(&json!({SECONDS: "30", PATH: ".spec.grace"}));
        let cases = [
            (&graceful, Some(0), json!({"spec": {"grace": 9}}), Some(0)),
            (&graceful, None, json!({"spec": {"grace": 0}}), Some(0)),
            (&graceful, None, json!({"spec": {"grace": "9"}}), Some(30)),
            (&graceful, None, json!({}), Some(30)),
            (&Policy::default(), Some(5), json!({}), None),
        ];
        for (policy, requested, object, want) in cases {
            assert_eq!(
                policy.effective_period(requested, || Ok::<_, ()>(object.clone())),
                Ok(want),
                "{object}"
            );
        }
    }
}
