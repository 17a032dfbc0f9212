//! Which fields of the storage version belong to a manager of another version, where rules move fields.

use serde_json::Value;

use super::batch::{Outcome, off_runtime};
use crate::meta::{Lookup, Object};
use crate::patch::managed;
use crate::registry::conversion::hook::ConversionError;
use crate::registry::{Endpoint, ResourceType};
use crate::schema::conversion::OnFailure;

/// Adds to each entry of `managedFields` the paths that its fields have in the storage version. The caller then
/// converts the objects and restates the entries, which drops their former paths.
pub(super) async fn widen_by_rules(
    storage: &Endpoint,
    mut objects: Vec<Outcome>,
) -> Result<Vec<Outcome>, ConversionError> {
    let storage = storage.clone();
    let widen_all = move || {
        for object in objects.iter_mut().flatten() {
            for version in &storage.versions.all {
                widen(&storage, version, object);
            }
        }
        objects
    };
    let widened = off_runtime(widen_all).await;
    widened.map_err(|error| ConversionError::of_object(error.to_string()))
}

/// Widens the entries of one version. Gives none if there are none, or no rules lead there and back.
fn widen(storage: &Endpoint, version: &ResourceType, object: &mut Value) -> Option<()> {
    let mut entries = object.list("metadata.managedFields").iter();
    if version.version == storage.version
        || entries.all(|entry| entry["apiVersion"] != version.api_version)
    {
        return None;
    }
    let rules = storage.conversion_rules()?.ok()?;
    let whole = rules
        .convert(object.clone(), &version.version, OnFailure::Skip)
        .ok()?;
    let rests = managed::without_each_owner(&version.schema, &whole);
    // No client of that version has written the fields that it cannot see, so kept values stay out of this.
    let mut made = rules.project(whole, &storage.version)?;
    for (entry, rest) in rests {
        let rest = rules.project(rest, &storage.version)?;
        managed::grant_difference(&storage.schema, &mut made, entry, &rest);
    }
    object.set_meta("managedFields", made["metadata"]["managedFields"].take());
    Some(())
}
