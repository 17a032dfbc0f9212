//! Migrating a type: counting its objects by version, trying a new CRD on them, and rewriting them.
//!
//! Invariant: a batch of rewrites commits together with the progress in its StorageVersionMigration, under the
//! version checks of all of them. No crash, second replica or concurrent write can therefore repeat a patch
//! or lose a change.

mod batch;
mod census;
mod check;
mod patch;
mod rewrite;
mod step;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::step::Step;
use crate::meta::{GroupResource, Lookup, ObjectKey};

/// A JSON patch or a merge patch for each object.
pub(crate) const PATCH_ANNOTATION: &str = "lifecycle.crdlite/patch";
/// `true` skips each operation of the patch whose field an object lacks.
pub(crate) const SKIP_MISSING_ANNOTATION: &str = "lifecycle.crdlite/patch-skip-missing";
/// Any change of it sets a migration going again.
pub(crate) const ATTEMPT_ANNOTATION: &str = "lifecycle.crdlite/attempt";

/// The reason of the `Running` condition while the conversion hook is out of reach.
pub(crate) const WAITING_REASON: &str = "WaitingForWebhook";

/// The most objects that one commit rewrites.
pub(crate) const BATCH_OBJECTS: usize = 512;

/// Told how many objects are done, and of how many.
pub(crate) type Observer<'a> = &'a (dyn Fn(i64, i64) + Sync);

/// A StorageVersionMigration, of any version.
#[derive(Clone, Debug)]
pub(crate) struct Migration {
    pub resource: GroupResource,
    pub attempt: String,
    pub progress: Progress,
    patch: Option<String>,
    skips_missing: bool,
    has_ended: bool,
}

impl Migration {
    pub(crate) fn read(object: &Value) -> Self {
        let annotation = |name: &str| object["metadata"]["annotations"][name].as_str();
        let is_ending = |condition: &Value| {
            matches!(condition.text("type"), "Succeeded" | "Failed")
                && condition["status"] == "True"
        };
        let named = object.at("spec.resource");
        let attempt = annotation(ATTEMPT_ANNOTATION).filter(|attempt| !attempt.is_empty());
        Self {
            resource: GroupResource::new(named.text("group"), named.text("resource")),
            attempt: attempt.unwrap_or("1").to_owned(),
            progress: Progress::deserialize(object.at("status.progress")).unwrap_or_default(),
            patch: annotation(PATCH_ANNOTATION).map(str::to_owned),
            skips_missing: annotation(SKIP_MISSING_ANNOTATION) == Some("true"),
            has_ended: object.list("status.conditions").iter().any(is_ending),
        }
    }

    /// Whether the status is about the latest attempt.
    pub(crate) fn has_begun(&self) -> bool {
        self.progress.attempt == self.attempt
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        !self.has_begun() || !self.has_ended
    }
}

/// `status.progress`: all that a migration needs to go on.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Progress {
    pub attempt: String,
    #[serde(rename = "definitionUID")]
    pub definition_uid: String,
    pub storage_version: String,
    /// How many objects there were when the walk began.
    pub total: i64,
    pub seen: i64,
    pub rewritten: i64,
    /// `NAMESPACE/NAME` of the last object seen.
    pub after: String,
    /// The walk has passed the last object.
    pub walked: bool,
    /// Every object has had the patch, so a further walk only converts.
    pub patched: bool,
    pub failures: Vec<Failure>,
    /// The failures of the last attempt that this one has yet to try.
    pub retries: Vec<Failure>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct Failure {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub cause: String,
}

/// An object as reports name it.
fn label(key: &ObjectKey) -> String {
    match &*key.namespace {
        "" => key.name.to_string(),
        namespace => format!("{namespace}/{}", key.name),
    }
}
