//! What one kind adds to the write pipeline that all kinds share.

use jiff::Timestamp;
use serde_json::Value;

use crate::meta::{FieldError, KubernetesVersion, NameRule};
use crate::schema::{Schema, Verdict, builtin};

/// The route through which an object is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Status,
    Scale,
    /// A namespace's `finalize`.
    Finalize,
    /// A CertificateSigningRequest's `approval`.
    Approval,
    /// A Pod's `resize`.
    Resize,
    /// A Pod's `ephemeralcontainers`.
    EphemeralContainers,
}

impl Part {
    pub(crate) fn subresource(self) -> &'static str {
        match self {
            Self::Whole => "",
            Self::Status => "status",
            Self::Scale => "scale",
            Self::Finalize => "finalize",
            Self::Approval => "approval",
            Self::Resize => "resize",
            Self::EphemeralContainers => "ephemeralcontainers",
        }
    }

    /// Whether it writes the status, and leaves the spec as it is.
    pub(crate) fn writes_status(self) -> bool {
        matches!(self, Self::Status | Self::Approval)
    }
}

/// A write, as a strategy sees it.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    /// The stored object; none on a create.
    pub old: Option<&'a Value>,
    pub part: Part,
    pub now: Timestamp,
}

/// What raises `metadata.generation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    /// The kind has none.
    Absent,
    /// Any change outside the metadata and, where it is a subresource, the status.
    Content,
    /// As `Content`, and a change of the annotations.
    ContentAndAnnotations,
}

/// The rules of one kind. Every method is pure. The pipeline calls them in this order: `apply_defaults`,
/// `prepare`, `validate`, `warnings`. It handles metadata, pruning and the split of spec and status itself.
pub(crate) trait Strategy: Send + Sync {
    fn name_rule(&self) -> NameRule {
        NameRule::Subdomain
    }

    fn generation(&self) -> Generation {
        Generation::Absent
    }

    /// Whether a PUT may leave the `resourceVersion` out.
    fn allows_unconditional_update(&self) -> bool {
        true
    }

    /// Whether a PUT may create.
    fn allows_create_on_update(&self) -> bool {
        false
    }

    /// Whether a DELETE that removes the object answers with it, rather than with a `Status`.
    fn returns_deleted_object(&self) -> bool {
        false
    }

    /// Whether a create may set the status, although the kind has a status subresource.
    fn keeps_status_on_create(&self) -> bool {
        false
    }

    /// Whether a write to the status subresource may change the metadata too.
    fn status_writes_metadata(&self) -> bool {
        true
    }

    /// Drops the fields outside the metadata that the kind does not have, and gives their paths.
    fn normalize(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, String> {
        builtin::normalize(schema, object)
    }

    /// Fills in what the client left out. Field managers own what this sets.
    fn apply_defaults(&self, _object: &mut Value) {}

    /// Sets what the server decides. No field manager owns it.
    fn prepare(&self, _object: &mut Value, _change: Change<'_>) {}

    fn validate(&self, _object: &Value, _change: Change<'_>) -> Vec<FieldError> {
        Vec::new()
    }

    /// As `validate`, and also gives the faults that an update is excused.
    fn judge(&self, object: &Value, change: Change<'_>) -> Verdict {
        self.validate(object, change).into()
    }

    /// The strategies of the later versions of Kubernetes that may accept more, oldest first.
    fn successors(&self) -> Vec<(KubernetesVersion, Box<dyn Strategy>)> {
        Vec::new()
    }

    /// What `validate` may cost beyond a few passes over the object, for `load::spend`. It must be quick.
    fn validation_cost(&self, _object: &Value, _part: Part) -> usize {
        0
    }

    fn warnings(&self, _object: &Value, _change: Change<'_>) -> Vec<String> {
        Vec::new()
    }

    /// Whether a field selector may name this field. Every kind has `metadata.name` and `metadata.namespace`.
    fn is_selectable(&self, _field: &str) -> bool {
        false
    }

    /// The text that a field selector compares.
    fn selected_value(&self, object: &Value, field: &str) -> String {
        match field.split('.').fold(object, |value, name| &value[name]) {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// The one path that `selected_value` reads for a field, and the text that it gives if nothing is there.
    fn selected_path<'a>(&self, field: &'a str) -> Option<(&'a str, &'a str)> {
        Some((field, ""))
    }

    /// The grace period of a DELETE that asks for `requested`; none if the kind is not graceful.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }
}
