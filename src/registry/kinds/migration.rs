//! StorageVersionMigration: a request to rewrite the objects of one type.

use serde_json::Value;

use super::kind::{Kind, PLAIN};
use crate::admin::migration::PATCH_ANNOTATION;
use crate::meta::{FieldError, FieldPath, Lookup};
use crate::registry::write::strategy::Change;

pub(super) const MIGRATION: Kind = Kind {
    put_needs_version: true,
    check: check_patch_stays,
    ..PLAIN
};

/// Half of the objects would get one patch and half the other.
fn check_patch_stays(migration: &Value, change: Change<'_>) -> Vec<FieldError> {
    let patch = |migration: &Value| migration.at("metadata.annotations")[PATCH_ANNOTATION].clone();
    let has_changed = change.old.is_some_and(|old| patch(old) != patch(migration));
    let at = || FieldPath::from("metadata.annotations").index(PATCH_ANNOTATION);
    Vec::from_iter(
        has_changed.then(|| at().forbidden("the patch of a migration cannot be changed")),
    )
}
