//! StorageVersionMigration: a request to rewrite the objects of one type.

use super::kind::{EMPTY_STATUS, Kind, PLAIN};
use crate::admin::migration::PATCH_ANNOTATION;
use crate::meta::Lookup;

pub(super) const MIGRATION: Kind = Kind {
    put_needs_version: true,
    initial_status: EMPTY_STATUS,
    check: |root| {
        root.get("spec.resource.resource").required();
    },
    // Half of the objects would get one patch and half the other.
    check_update: |root, old| {
        let patch = root.get("metadata.annotations").key(PATCH_ANNOTATION);
        if *patch.value != old["metadata"]["annotations"][PATCH_ANNOTATION] {
            patch.forbidden("the patch of a migration cannot be changed");
        }
        let group = root.get("spec.resource.group");
        if group.text() != old.text("spec.resource.group") {
            group.invalid("field is immutable");
        }
    },
    immutable: &["spec.resource.resource"],
    ..PLAIN
};
