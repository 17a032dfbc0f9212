//! Migrating a type: counting its objects by version, trying a new CRD on them, and rewriting them.
//!
//! Invariant: a batch of rewrites commits together with the progress in its StorageVersionMigration, under the
//! version checks of all of them. No crash, second replica or concurrent write can therefore repeat a patch
//! or lose a change.

mod batch;
mod census;
mod check;
mod instructions;
mod owners;
mod patch;
mod requester;
mod reversal;
mod rewrite;
mod selection;
mod step;
mod trips;
mod undo;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[cfg(feature = "cli")]
pub(crate) use self::check::Candidate;
use self::instructions::Instructions;
use self::patch::PatchOptions;
pub(crate) use self::requester::RequesterPlugin;
pub(crate) use self::step::Step;
use crate::access::Authorizer;
use crate::meta::{Clock, GroupResource, Lookup, ObjectKey, Uid};
use crate::registry::{Admission, Catalog, Converter, Editor, Registry, User};
use crate::store::{Revision, Store};

/// A JSON patch or a merge patch for each object.
pub(crate) const PATCH_ANNOTATION: &str = "lifecycle.crdlite/patch";
/// `true` skips each operation of the patch whose field an object lacks.
pub(crate) const SKIP_MISSING_ANNOTATION: &str = "lifecycle.crdlite/patch-skip-missing";
/// `true` lets a `move` or a `copy` replace a value that its target has already.
pub(crate) const OVERWRITE_ANNOTATION: &str = "lifecycle.crdlite/patch-overwrite";
/// A map from paths to CEL expressions, in JSON or YAML. They are set after the patch.
pub(crate) const SET_ANNOTATION: &str = "lifecycle.crdlite/set";
/// These three narrow a migration: a CEL expression, a label selector, and one namespace.
pub(crate) const WHERE_ANNOTATION: &str = "lifecycle.crdlite/where";
pub(crate) const SELECTOR_ANNOTATION: &str = "lifecycle.crdlite/selector";
pub(crate) const NAMESPACE_ANNOTATION: &str = "lifecycle.crdlite/namespace";
/// The name of a migration, which this one takes back.
pub(crate) const UNDO_ANNOTATION: &str = "lifecycle.crdlite/undo";
/// The user on whose behalf the patch is applied, as a `UserInfo`. Only the server sets it.
const REQUESTER_ANNOTATION: &str = "lifecycle.crdlite/requested-by";
/// Any change of it sets a migration going again.
pub(crate) const ATTEMPT_ANNOTATION: &str = "lifecycle.crdlite/attempt";

/// The reason of the `Running` condition while the conversion hook is out of reach.
pub(crate) const WAITING_REASON: &str = "WaitingForWebhook";

/// The most objects that one commit rewrites.
pub(crate) const BATCH_OBJECTS: usize = 512;

/// Told how many objects are done, and of how many.
pub(crate) type Observer<'a> = &'a (dyn Fn(i64, i64) + Sync);

/// Reads and rewrites all objects of a type.
pub(crate) struct Migrator<'a> {
    store: &'a Store,
    catalog: &'a Catalog,
    clock: &'a Clock,
    authorizer: &'a Authorizer,
    admission: &'a Admission,
    converter: &'a Converter,
    editor: &'a Editor,
}

impl<'a> Migrator<'a> {
    pub(crate) fn new(registry: &'a Registry) -> Self {
        Self {
            store: &registry.store,
            catalog: &registry.catalog,
            clock: &registry.clock,
            authorizer: &registry.authorizer,
            admission: &registry.admission,
            converter: &registry.converter,
            editor: &registry.editor,
        }
    }
}

/// A StorageVersionMigration, of any version.
#[derive(Clone, Debug)]
pub(crate) struct Migration {
    uid: Uid,
    pub resource: GroupResource,
    pub attempt: String,
    pub progress: Progress,
    instructions: Instructions,
    options: PatchOptions,
    requester: Option<User>,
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
            uid: object.text("metadata.uid").into(),
            resource: GroupResource::new(named.text("group"), named.text("resource")),
            attempt: attempt.unwrap_or("1").to_owned(),
            progress: Progress::deserialize(object.at("status.progress")).unwrap_or_default(),
            instructions: Instructions::read(object),
            options: PatchOptions {
                skips_missing: annotation(SKIP_MISSING_ANNOTATION) == Some("true"),
                overwrites: annotation(OVERWRITE_ANNOTATION) == Some("true"),
            },
            requester: annotation(REQUESTER_ANNOTATION).and_then(requester::parse),
            has_ended: object.list("status.conditions").iter().any(is_ending),
        }
    }

    /// Whether it does more than convert, and is no undo.
    #[cfg(feature = "cli")]
    pub(crate) fn edits_objects(&self) -> bool {
        self.instructions.has_patch() && self.instructions.undo.is_none()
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
    pub definition_uid: Uid,
    pub storage_version: String,
    /// How many objects there were when the walk began.
    pub total: i64,
    pub seen: i64,
    /// How many objects this run has stored. A rerun counts from zero.
    pub rewritten: i64,
    /// `NAMESPACE/NAME` of the last object seen.
    pub after: String,
    /// The walk has passed the last object.
    pub walked: bool,
    /// An earlier walk gave the patch to every object, so this one only converts.
    pub patched: bool,
    pub failures: Vec<Failure>,
    /// What to try before the walk goes on: the last attempt's failures, and objects created behind the walk.
    pub retries: Vec<Failure>,
    /// Objects created behind the walk have been looked for up to this revision. An undo has come this far
    /// through the rewrites.
    pub checked_revision: Revision,
    /// No object that has had its turn was created after this second of Unix time.
    pub checked_at: i64,
    /// The walks that had to be begun again, latest last.
    pub earlier_walks: Vec<EarlierWalk>,
    /// How many versions the patch has replaced in all runs.
    #[serde(skip_serializing_if = "is_zero")]
    pub replaced: i64,
    /// In an undo: how many objects it has left alone, and the first of them.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_alone: Vec<Failure>,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

/// How far a walk had come when history no longer said which objects were created behind it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EarlierWalk {
    /// `NAMESPACE/NAME` of the last object that it passed; empty if it passed them all.
    pub through: String,
    /// Its `checked_at`. It has not seen the objects that were created later.
    pub checked_at: i64,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Failure {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub cause: String,
    /// The object has had the patch, and only its conversion failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_patched: bool,
}

/// An object as reports name it.
fn label(key: &ObjectKey) -> String {
    match &*key.namespace {
        "" => key.name.to_string(),
        namespace => format!("{namespace}/{}", key.name),
    }
}
