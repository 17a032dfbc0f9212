//! The names, group and scope of a definition, and the approval that Kubernetes' own groups need.

use serde_json::Value;

use super::walk::{list, text};
use crate::meta::{FieldError, FieldPath, NameRule, Object};
use crate::schema::embedded::check_kind;
use crate::schema::uri::Uri;

pub(crate) const APPROVAL_ANNOTATION: &str = "api-approved.kubernetes.io";

/// What the approval annotation of a definition says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approval {
    Approved,
    Bypassed,
    Missing,
    Invalid,
}

impl Approval {
    fn of(crd: &Value) -> Option<Self> {
        Self::new(text(&crd["spec"]["group"]), annotation(crd))
    }

    /// None for a group that is not protected.
    pub(crate) fn new(group: &str, annotation: &str) -> Option<Self> {
        let mut labels = group.rsplit('.');
        let protected =
            labels.next() == Some("io") && matches!(labels.next(), Some("k8s" | "kubernetes"));
        protected.then(|| match annotation {
            "" => Self::Missing,
            reason if reason.starts_with("unapproved") => Self::Bypassed,
            link if Uri::parse_request(link).is_ok_and(|link| !link.host.is_empty()) => {
                Self::Approved
            }
            _ => Self::Invalid,
        })
    }
}

fn annotation(crd: &Value) -> &str {
    text(&crd["metadata"]["annotations"][APPROVAL_ANNOTATION])
}

pub(super) fn validate_approval(crd: &Value, old: Option<&Value>) -> Option<FieldError> {
    const SEE: &str = "see https://github.com/kubernetes/enhancements/pull/1111";
    let approval =
        Approval::of(crd).filter(|approval| old.and_then(Approval::of) != Some(*approval))?;
    let at = FieldPath::from("metadata.annotations").index(APPROVAL_ANNOTATION);
    let demand =
        format!(r#"protected groups must have approval annotation "{APPROVAL_ANNOTATION}""#);
    match approval {
        Approval::Approved | Approval::Bypassed => None,
        Approval::Missing => Some(at.required(format!("{demand}, {SEE}"))),
        Approval::Invalid => Some(at.invalid(
            annotation(crd),
            format!(r#"{demand} with either a URL or a reason starting with "unapproved", {SEE}"#),
        )),
    }
}

pub(super) fn validate_own_name(crd: &Value, errors: &mut Vec<FieldError>) {
    let wanted = format!(
        "{}.{}",
        text(&crd["spec"]["names"]["plural"]),
        text(&crd["spec"]["group"])
    );
    for field in ["generateName", "name"] {
        let name = crd.meta_str(field);
        if !name.is_empty() && name != wanted {
            errors.push(
                FieldPath::from("metadata")
                    .child(field)
                    .invalid(name, r#"must be spec.names.plural+"."+spec.group"#),
            );
        }
    }
}

pub(super) fn validate_spec(spec: &Value, at: &FieldPath, errors: &mut Vec<FieldError>) {
    let (group, group_at) = (text(&spec["group"]), at.child("group"));
    errors.extend(match group {
        "" => Some(group_at.required("")),
        _ => check(NameRule::Subdomain, group, &group_at).or_else(|| {
            (!group.contains('.'))
                .then(|| group_at.invalid(group, "should be a domain with at least one dot"))
        }),
    });
    errors.extend(one_of(
        text(&spec["scope"]),
        &["Cluster", "Namespaced"],
        &at.child("scope"),
    ));
    let (names, at) = (&spec["names"], at.child("names"));
    let missing = ["plural", "singular", "kind", "listKind"]
        .into_iter()
        .filter(|field| text(&names[field]).is_empty());
    errors.extend(missing.map(|field| at.child(field).required("")));
    validate_names(names, &at, errors);
}

pub(super) fn validate_names(names: &Value, at: &FieldPath, errors: &mut Vec<FieldError>) {
    let given = |field| Some(text(&names[field])).filter(|name| !name.is_empty());
    for field in ["plural", "singular"] {
        errors.extend(
            given(field).and_then(|name| check(NameRule::Label1035, name, &at.child(field))),
        );
    }
    for field in ["kind", "listKind"] {
        errors.extend(given(field).and_then(|kind| check_kind(kind, &at.child(field))));
    }
    if let Some(kind) = given("kind").filter(|kind| names["listKind"] == *kind) {
        errors.push(
            at.child("listKind")
                .invalid(kind, "kind and listKind may not be the same"),
        );
    }
    for field in ["shortNames", "categories"] {
        for (index, name) in list(&names[field]).iter().enumerate() {
            errors.extend(check(
                NameRule::Label1035,
                text(name),
                &at.child(field).index(index),
            ));
        }
    }
}

/// All the faults of a name, in one cause.
pub(super) fn check(rule: NameRule, name: &str, at: &FieldPath) -> Option<FieldError> {
    let faults = rule.check(name);
    (!faults.is_empty()).then(|| at.invalid(name, faults.join(",")))
}

pub(super) fn one_of(value: &str, choices: &[&str], at: &FieldPath) -> Option<FieldError> {
    match value {
        "" => Some(at.required("")),
        _ => (!choices.contains(&value)).then(|| at.not_supported(value, choices)),
    }
}
