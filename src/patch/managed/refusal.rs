//! The two ways in which an apply is refused: conflicts, and values that the schema has no place for.

use serde_json::Value;

use super::config::Misfit;
use super::entries::{Operation, Owner};
use super::fieldset::{self, FieldSet};
use crate::meta::{ApiError, Cause, Details, Fault, Object, Reason, Status, split_api_version};

/// For each owner, its fields that an apply would change.
pub(super) type Conflicts = Vec<(Owner, FieldSet)>;

pub(super) fn conflicting(conflicts: &Conflicts) -> ApiError {
    let (mut causes, mut lines) = (Vec::new(), Vec::new());
    for (owner, fields) in conflicts {
        let owner = describe(owner);
        lines.push(format!("conflicts with {owner}:"));
        for field in fieldset::paths(fields) {
            lines.push(format!("- {field}"));
            let reason = "FieldManagerConflict".to_owned();
            causes.push(Cause {
                reason,
                message: format!("conflict with {owner}"),
                field,
            });
        }
    }
    let message = match causes.as_slice() {
        [only] => format!(
            "Apply failed with 1 conflict: {}: {}",
            only.message, only.field
        ),
        several => format!(
            "Apply failed with {} conflicts: {}",
            several.len(),
            lines.join("\n")
        ),
    };
    failure(Reason::Conflict, message, causes)
}

fn describe(owner: &Owner) -> String {
    let mut text = format!("{:?}", owner.manager);
    if !owner.subresource.is_empty() {
        text += &format!(" with subresource {:?}", owner.subresource);
    }
    if owner.operation == Operation::Update {
        text += &format!(" using {}", owner.api_version);
    }
    text
}

/// Kubernetes answers 500 with these words. The fault is the client's, so this is a 400.
pub(super) fn misfitting(config: &Value, misfits: Vec<Misfit>) -> ApiError {
    let lines: Vec<_> = misfits
        .iter()
        .map(|misfit| format!("{}: {}", misfit.path, misfit.why))
        .collect();
    let summary = match lines.as_slice() {
        [only] => only.clone(),
        several => format!("errors:\n  {}", several.join("\n  ")),
    };
    let (group, version) = split_api_version(config["apiVersion"].as_str().unwrap_or_default());
    let message = format!(
        "failed to create typed patch object ({}/{}; {group}/{version}, Kind={}): {summary}",
        config.meta_str("namespace"),
        config.meta_str("name"),
        config["kind"].as_str().unwrap_or_default(),
    );
    let cause = |misfit: Misfit| Cause {
        reason: Fault::Invalid.reason().to_owned(),
        message: misfit.why,
        field: misfit.path,
    };
    failure(
        Reason::BadRequest,
        message,
        misfits.into_iter().map(cause).collect(),
    )
}

fn failure(reason: Reason, message: String, causes: Vec<Cause>) -> ApiError {
    Status::failure(
        reason,
        message,
        Some(Details {
            causes,
            ..Details::default()
        }),
    )
    .into()
}
